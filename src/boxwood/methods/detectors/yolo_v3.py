"""Redmon and Farhadi, "YOLOv3: An Incremental Improvement", 2018."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.anchors import (
    pyramid_anchors,
)
from boxwood.nn.backend import load_network
from boxwood.nn.heads.yolo import YoloHead
from boxwood.nn.layers import conv_leaky, upsample
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import YoloSettings
from boxwood.nn.training import Recipe, train_network


class YoloV3Neck(nn.Module):
    """Three levels that are concatenated top-down."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.routes = nn.ModuleList(conv_leaky(width, width // 2, 1) for width in widths[1:])
        joined = [widths[1] // 2, widths[2] // 2, 0]
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_leaky(inputs + more, width, 1), conv_leaky(width, width, 3))
            for inputs, more, width in zip(channels, joined, widths, strict=True)
        )
        self.heads = nn.ModuleList(conv_leaky(width, width, 3) for width in widths)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [self.blocks[2](features[2])]
        for n in 1, 0:
            from_above = upsample(self.routes[n](levels[0]))
            levels.insert(0, self.blocks[n](torch.cat([features[n], from_above], dim=1)))
        return [conv(level) for conv, level in zip(self.heads, levels, strict=True)]


class YoloV3Head(YoloHead):
    """A sigmoid for each class."""

    def class_scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        one_hot = functional.one_hot(labels, logits.shape[1]).float()
        return binary_cross_entropy(logits, one_hot).sum()


def build(spec: NetworkSpec[YoloSettings]) -> DetectionNetwork:
    """The network, with nine k-means anchors on three levels."""
    strides, shapes, width = (8, 16, 32), spec.config.anchors, spec.settings.width
    widths, backbone = [width // 4, width // 2, width], spec.backbone(*strides)
    neck = YoloV3Neck(backbone.channels, widths)
    head = YoloV3Head(widths, strides, shapes, spec.num_classes, ignore_iou=0.5, box_weight=3)
    return DetectionNetwork(spec, backbone, neck, head)


RECIPE = Recipe(build, pyramid_anchors)
train, load = partial(train_network, RECIPE), partial(load_network, build)
