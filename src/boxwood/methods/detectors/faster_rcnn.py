"""Ren, He, Girshick and Sun, "Faster R-CNN", NIPS 2015.

Unlike Fast R-CNN, a network on the same features proposes regions. With `fpn`, those features
are a pyramid, and a region's size picks its level.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from boxwood.nn.anchors import (
    pyramid_anchors,
)
from boxwood.nn.backend import load_network
from boxwood.nn.heads.roi import (
    ROI_SIZE,
    RoiClassifier,
    RoiOutput,
    RpnRoiHead,
    multi_scale_roi_align,
)
from boxwood.nn.layers import FeaturePyramid, SingleLevelNeck
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import FasterRcnnSettings
from boxwood.nn.training import Recipe, train_network


class FasterRcnnHead(RpnRoiHead):
    """An RPN, RoIAlign and fully connected layers."""

    def __init__(self, spec: NetworkSpec[Any]) -> None:
        settings = spec.settings
        super().__init__(settings, (8, 16, 32) if settings.fpn else (16,), spec.config.anchors)
        inputs = settings.width * ROI_SIZE**2
        self.classifier = RoiClassifier(inputs, [settings.hidden] * 2, spec.num_classes)

    def forward(self, levels: Sequence[Tensor], rois: list[Tensor]) -> RoiOutput:
        return self.classifier(multi_scale_roi_align(levels, self.strides, rois, ROI_SIZE))


def build_neck(channels: Sequence[int], settings: FasterRcnnSettings) -> nn.Module:
    """A feature pyramid, or one level at stride 16."""
    if settings.fpn:
        return FeaturePyramid(channels, settings.width)
    return SingleLevelNeck(channels[-2:], settings.width)


def build(spec: NetworkSpec[FasterRcnnSettings]) -> DetectionNetwork:
    """The network."""
    backbone = spec.backbone(8, 16, 32)
    neck = build_neck(backbone.channels, spec.settings)
    return DetectionNetwork(spec, backbone, neck, FasterRcnnHead(spec))


RECIPE = Recipe(build, pyramid_anchors)
train, load = partial(train_network, RECIPE), partial(load_network, build)
