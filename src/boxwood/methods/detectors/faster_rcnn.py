"""Ren, He, Girshick and Sun, "Faster R-CNN", NIPS 2015.

Unlike Fast R-CNN, a network on the same features proposes the regions. With `fpn`, those features
are a pyramid, and a region's size picks its level.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.network import Plan
from boxwood.nn.pooling import aligned_by_size
from boxwood.nn.regions import BoxHead, Verdicts
from boxwood.nn.settings import FasterRcnnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import POOLED, TwoStages


class FasterRcnn(TwoStages):
    def __init__(self, backbone: Backbone, plan: Plan, settings: FasterRcnnSettings, classes: int):
        super().__init__(backbone, plan, settings, classes, fpn=settings.fpn)
        self.head = BoxHead(settings.width * POOLED**2, [settings.hidden] * 2, classes)

    def judge(self, levels: Sequence[Tensor], regions: list[Tensor]) -> Verdicts:
        return self.head(aligned_by_size(levels, self.strides, regions, POOLED))


train, load = partial(train_network, FasterRcnn), partial(load_network, FasterRcnn)
