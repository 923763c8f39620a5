"""Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.anchors import Sizes, clustered_shapes
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import conv_leaky
from boxwood.nn.matching import Targets
from boxwood.nn.network import Anchors, Network, Plan
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import train_network
from boxwood.nn.yolo import Predictions, YoloLayer


class YoloV2(Network):
    STRIDES = (16, 32)
    SIZE_STEPS = 2

    def __init__(self, backbone: Backbone, plan: Plan, settings: YoloSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        (fine, coarse), width, thin = backbone.channels, settings.width, settings.width // 4
        self.deep = nn.Sequential(conv_leaky(coarse, width, 1), conv_leaky(width, width, 3))
        self.passthrough = nn.Sequential(conv_leaky(fine, thin, 1), nn.PixelUnshuffle(2))
        self.joined = conv_leaky(width + 4 * thin, width, 3)
        self.output = YoloLayer([width], [32], plan.anchors, classes)

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        return (clustered_shapes(sizes, 5),)

    def forward(self, features: Sequence[Tensor]) -> Predictions:
        both = torch.cat([self.passthrough(features[0]), self.deep(features[1])], dim=1)
        return self.output.forward([self.joined(both)])

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        predicted = self.forward(features)
        matches = predicted.match(targets, ignored_from=0.6)
        classes = predicted.classes[matches.objects], matches.labels[matches.objects]
        return predicted.losses(matches, 5, functional.cross_entropy(*classes, reduction="sum"))

    def find(self, image: Tensor) -> Found:
        predicted = self.forward(self.backbone(image))
        scores = predicted.objectness[0, :, None].sigmoid() * predicted.classes[0].softmax(dim=1)
        return best_of(predicted.boxes[0], scores, self.overlap)


train, load = partial(train_network, YoloV2), partial(load_network, YoloV2)
