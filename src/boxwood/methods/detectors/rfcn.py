"""Dai, Li, He and Sun, "R-FCN: Object Detection via Region-based Fully Convolutional Networks".

NIPS 2016. Unlike Faster R-CNN, no layer follows the pooling: each bin of a region is pooled from
its own score map, and the bins are averaged. Regions then cost so little that all are scored, and
the hardest are trained on.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from boxwood.nn.anchors import (
    Anchors,
    pyramid_anchors,
)
from boxwood.nn.backend import load_network
from boxwood.nn.heads.base import Losses
from boxwood.nn.heads.roi import RoiOutput, RoiSample, RpnRoiHead, position_sensitive_pool
from boxwood.nn.layers import ClassPredictor, Predictor, SingleLevelNeck, Tower
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import RfcnSettings
from boxwood.nn.training import Recipe, train_network

_ROIS_PER_IMAGE = 1000  # at most; as a rule, all that are proposed
_HARD_ROIS_PER_IMAGE = 64
_STRIDE = 16


class RfcnHead(RpnRoiHead):
    """An RPN and position-sensitive score maps, with online hard example mining."""

    def __init__(self, settings: RfcnSettings, anchors: Anchors, num_classes: int) -> None:
        super().__init__(settings, [_STRIDE], anchors, _ROIS_PER_IMAGE)
        self.tower, self.bins = Tower(settings.width, 2, levels=1), settings.bins
        self.classes = ClassPredictor(settings.width, num_classes + 1, settings.bins**2)
        self.offsets = Predictor(settings.width, 4, settings.bins**2)

    def forward(self, levels: Sequence[Tensor], rois: list[Tensor]) -> RoiOutput:
        [hidden] = self.tower(levels)
        logits, offsets = (
            position_sensitive_pool(maps.feature_map(hidden), _STRIDE, rois, self.bins)
            for maps in (self.classes, self.offsets)
        )
        # Scaled up, since the mean over the bins gives each map a small gradient.
        return RoiOutput(self.bins * logits, self.bins * offsets[:, None])

    def roi_losses(self, output: RoiOutput, sample: RoiSample) -> Losses:
        classes, boxes = output.losses(sample)
        count = min(_HARD_ROIS_PER_IMAGE * len(sample.boxes), len(classes))
        hardest = torch.topk(classes + boxes, count).indices
        positives = sample.matches.is_positive[0, hardest].sum().clamp(min=1)
        return {"class": classes[hardest].mean(), "box": boxes[hardest].sum() / positives}


def build(spec: NetworkSpec[RfcnSettings]) -> DetectionNetwork:
    """The network, on one level of features."""
    backbone = spec.backbone(8, 16, 32)
    neck = SingleLevelNeck(backbone.channels[-2:], spec.settings.width)
    head = RfcnHead(spec.settings, spec.config.anchors, spec.num_classes)
    return DetectionNetwork(spec, backbone, neck, head)


RECIPE = Recipe(build, pyramid_anchors)
train, load = partial(train_network, RECIPE), partial(load_network, build)
