"""Redmon and Farhadi, "YOLOv3: An Incremental Improvement", 2018."""

from functools import partial

import torch
from torch import Tensor, nn

from boxwood.nn.anchors import Anchors, Sizes, pyramid_anchors
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import conv_leaky, upsample
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import train_network
from boxwood.nn.yolo import YoloHead, YoloOutput


class YoloV3(DetectionNetwork):
    """Nine k-means anchors on three levels that are merged top-down."""

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: YoloSettings, num_classes: int
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        widths = [settings.width // 4, settings.width // 2, settings.width]
        self.routes = nn.ModuleList(conv_leaky(width, width // 2, 1) for width in widths[1:])
        joined = [widths[1] // 2, widths[2] // 2, 0]
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_leaky(inputs + more, width, 1), conv_leaky(width, width, 3))
            for inputs, more, width in zip(backbone.channels, joined, widths, strict=True)
        )
        self.heads = nn.ModuleList(conv_leaky(width, width, 3) for width in widths)
        self.output = YoloHead(widths, self.STRIDES, config.anchors, num_classes)

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        return pyramid_anchors(sizes)

    def forward(self, images: Tensor) -> YoloOutput:
        features = self.backbone(images)
        levels = [self.blocks[2](features[2])]
        for n in 1, 0:
            from_above = upsample(self.routes[n](levels[0]))
            levels.insert(0, self.blocks[n](torch.cat([features[n], from_above], dim=1)))
        return self.output.forward([head(x) for head, x in zip(self.heads, levels, strict=True)])

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        predicted = self.forward(images)
        matches = predicted.match(targets, ignore_iou=0.5)
        one_hot = matches.one_hot(predicted.classes.shape[2])[matches.is_positive]
        classes = binary_cross_entropy(predicted.classes[matches.is_positive], one_hot).sum()
        return predicted.losses(matches, 3, classes)

    def predict(self, image: Tensor) -> Predictions:
        predicted = self.forward(image)
        scores = predicted.objectness[0, :, None].sigmoid() * predicted.classes[0].sigmoid()
        return postprocess(predicted.boxes[0], scores, self.settings.overlap)


train, load = partial(train_network, YoloV3), partial(load_network, YoloV3)
