"""Redmon and Farhadi, "YOLOv3: An Incremental Improvement", 2018."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from boxwood.nn.anchors import Sizes, three_by_three
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import conv_leaky, doubled
from boxwood.nn.losses import binary_loss
from boxwood.nn.matching import Targets
from boxwood.nn.network import Anchors, Network, Plan
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import train_network
from boxwood.nn.yolo import Predictions, YoloLayer


class YoloV3(Network):
    def __init__(self, backbone: Backbone, plan: Plan, settings: YoloSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        widths = [settings.width // 4, settings.width // 2, settings.width]
        self.routes = nn.ModuleList(conv_leaky(width, width // 2, 1) for width in widths[1:])
        joined = [widths[1] // 2, widths[2] // 2, 0]
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_leaky(own + more, width, 1), conv_leaky(width, width, 3))
            for own, more, width in zip(backbone.channels, joined, widths, strict=True)
        )
        self.heads = nn.ModuleList(conv_leaky(width, width, 3) for width in widths)
        self.output = YoloLayer(widths, self.STRIDES, plan.anchors, classes)

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        return three_by_three(sizes)

    def forward(self, features: Sequence[Tensor]) -> Predictions:
        levels = [self.blocks[2](features[2])]
        for n in 1, 0:
            from_above = doubled(self.routes[n](levels[0]))
            levels.insert(0, self.blocks[n](torch.cat([features[n], from_above], dim=1)))
        return self.output.forward([head(x) for head, x in zip(self.heads, levels, strict=True)])

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        predicted = self.forward(features)
        matches = predicted.match(targets, ignored_from=0.5)
        one_hot = matches.one_hot(predicted.classes.shape[2])[matches.objects]
        classes = binary_loss(predicted.classes[matches.objects], one_hot).sum()
        return predicted.losses(matches, 3, classes)

    def find(self, image: Tensor) -> Found:
        predicted = self.forward(self.backbone(image))
        scores = predicted.objectness[0, :, None].sigmoid() * predicted.classes[0].sigmoid()
        return best_of(predicted.boxes[0], scores, self.overlap)


train, load = partial(train_network, YoloV3), partial(load_network, YoloV3)
