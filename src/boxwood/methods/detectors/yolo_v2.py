"""Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.anchors import Anchors, Sizes, kmeans_anchors
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import conv_leaky
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import train_network
from boxwood.nn.yolo import YoloHead, YoloOutput


class YoloV2(DetectionNetwork):
    """Five k-means anchors on one level, with a passthrough layer."""

    STRIDES = (16, 32)
    SIZE_JITTER = 2

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: YoloSettings, num_classes: int
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        (fine, coarse), width, thin = backbone.channels, settings.width, settings.width // 4
        self.deep = nn.Sequential(conv_leaky(coarse, width, 1), conv_leaky(width, width, 3))
        self.passthrough = nn.Sequential(conv_leaky(fine, thin, 1), nn.PixelUnshuffle(2))
        self.joined = conv_leaky(width + 4 * thin, width, 3)
        self.output = YoloHead([width], [32], config.anchors, num_classes)

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        return (kmeans_anchors(sizes, 5),)

    def forward(self, images: Tensor) -> YoloOutput:
        features = self.backbone(images)
        both = torch.cat([self.passthrough(features[0]), self.deep(features[1])], dim=1)
        return self.output.forward([self.joined(both)])

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        predicted = self.forward(images)
        matches = predicted.match(targets, ignore_iou=0.6)
        classes = predicted.classes[matches.is_positive], matches.labels[matches.is_positive]
        return predicted.losses(matches, 5, functional.cross_entropy(*classes, reduction="sum"))

    def predict(self, image: Tensor) -> Predictions:
        predicted = self.forward(image)
        scores = predicted.objectness[0, :, None].sigmoid() * predicted.classes[0].softmax(dim=1)
        return postprocess(predicted.boxes[0], scores, self.settings.overlap)


train, load = partial(train_network, YoloV2), partial(load_network, YoloV2)
