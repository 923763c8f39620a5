"""Dai, Li, He and Sun, "R-FCN: Object Detection via Region-based Fully Convolutional Networks".

NIPS 2016. Unlike Faster R-CNN, nothing is learnt after the pooling: each bin of a region reads a
map of its own, and the bins vote. Regions then cost so little that all are judged, and the hardest
are learnt from.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import ClassPredictor, Predictor, Tower
from boxwood.nn.network import Plan
from boxwood.nn.pooling import position_sensitive
from boxwood.nn.regions import Sample, Verdicts
from boxwood.nn.settings import RfcnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import TwoStages

_HARDEST = 64  # regions an image


class Rfcn(TwoStages):
    REGIONS = 1000  # at most; as a rule, all that are proposed

    def __init__(self, backbone: Backbone, plan: Plan, settings: RfcnSettings, classes: int):
        super().__init__(backbone, plan, settings, classes, fpn=False)
        self.head, self.bins = Tower(settings.width, 2, levels=1), settings.bins
        self.classes = ClassPredictor(settings.width, classes + 1, settings.bins**2)
        self.offsets = Predictor(settings.width, 4, settings.bins**2)

    def judge(self, levels: Sequence[Tensor], regions: list[Tensor]) -> Verdicts:
        [hidden] = self.head(levels)
        logits, offsets = (
            position_sensitive(nn.Conv2d.forward(maps, hidden), self.strides[0], regions, self.bins)
            for maps in (self.classes, self.offsets)
        )
        return Verdicts(self.bins * logits, self.bins * offsets[:, None])  # a mean learns slowly

    def region_loss(self, levels: Sequence[Tensor], sample: Sample) -> dict[str, Tensor]:
        classes, boxes = self.judge(levels, sample.regions).losses(sample)
        most = min(_HARDEST * len(sample.regions), len(classes))
        hardest = torch.topk(classes + boxes, most).indices
        objects = sample.matches.objects[0, hardest].sum().clamp(min=1)
        return {"class": classes[hardest].mean(), "box": boxes[hardest].sum() / objects}


train, load = partial(train_network, Rfcn), partial(load_network, Rfcn)
