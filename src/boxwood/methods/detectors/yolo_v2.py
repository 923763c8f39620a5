"""Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.anchors import (
    kmeans_anchors,
)
from boxwood.nn.backend import load_network
from boxwood.nn.heads.yolo import YoloHead
from boxwood.nn.layers import conv_leaky
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import Recipe, train_network


class PassthroughNeck(nn.Module):
    """One level at stride 32, which also holds the level at stride 16, folded into channels."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        (fine, coarse), thin = channels, width // 4
        self.deep = nn.Sequential(conv_leaky(coarse, width, 1), conv_leaky(width, width, 3))
        self.passthrough = nn.Sequential(conv_leaky(fine, thin, 1), nn.PixelUnshuffle(2))
        self.joined = conv_leaky(width + 4 * thin, width, 3)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        both = torch.cat([self.passthrough(features[0]), self.deep(features[1])], dim=1)
        return [self.joined(both)]


class YoloV2Head(YoloHead):
    """A softmax over the classes."""

    def class_scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="sum")


def build(spec: NetworkSpec[YoloSettings]) -> DetectionNetwork:
    """The network, with five k-means anchors on one level."""
    width, shapes, backbone = spec.settings.width, spec.config.anchors, spec.backbone(16, 32)
    neck = PassthroughNeck(backbone.channels, width)
    head = YoloV2Head([width], [32], shapes, spec.num_classes, ignore_iou=0.6, box_weight=5)
    return DetectionNetwork(spec, backbone, neck, head)


RECIPE = Recipe(build, lambda sizes: (kmeans_anchors(sizes, 5),), size_jitter=2)
train, load = partial(train_network, RECIPE), partial(load_network, build)
