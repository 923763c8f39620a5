"""Dai, Li, He and Sun, "R-FCN: Object Detection via Region-based Fully Convolutional Networks".

NIPS 2016. Unlike Faster R-CNN, nothing is learnt after the pooling: each bin of a region reads a
map of its target, and the bins vote. Regions then cost so little that all are scored, and the
hardest are trained on.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import ClassPredictor, Predictor, Tower
from boxwood.nn.network import NetworkConfig
from boxwood.nn.roi_heads import BoxHeadOutput, RoiSample, position_sensitive_pool
from boxwood.nn.settings import RfcnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import RpnNetwork

_HARD_ROIS_PER_IMAGE = 64


class Rfcn(RpnNetwork):
    """An RPN and position-sensitive score maps, with online hard example mining."""

    ROIS_PER_IMAGE = 1000  # at most; as a rule, all that are proposed

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: RfcnSettings, num_classes: int
    ) -> None:
        super().__init__(backbone, config, settings, num_classes, fpn=False)
        self.head, self.bins = Tower(settings.width, 2, levels=1), settings.bins
        self.classes = ClassPredictor(settings.width, num_classes + 1, settings.bins**2)
        self.offsets = Predictor(settings.width, 4, settings.bins**2)

    def box_head(self, levels: Sequence[Tensor], rois: list[Tensor]) -> BoxHeadOutput:
        [hidden] = self.head(levels)
        logits, offsets = (
            position_sensitive_pool(maps.feature_map(hidden), self.strides[0], rois, self.bins)
            for maps in (self.classes, self.offsets)
        )
        return BoxHeadOutput(
            self.bins * logits, self.bins * offsets[:, None]
        )  # a mean learns slowly

    def roi_loss(self, levels: Sequence[Tensor], sample: RoiSample) -> dict[str, Tensor]:
        classes, boxes = self.box_head(levels, sample.rois).losses(sample)
        count = min(_HARD_ROIS_PER_IMAGE * len(sample.rois), len(classes))
        hardest = torch.topk(classes + boxes, count).indices
        positives = sample.matches.is_positive[0, hardest].sum().clamp(min=1)
        return {"class": classes[hardest].mean(), "box": boxes[hardest].sum() / positives}


train, load = partial(train_network, Rfcn), partial(load_network, Rfcn)
