"""Girshick, "Fast R-CNN", ICCV 2015.

Unlike R-CNN, the backbone sees the image once, and each proposal is pooled from its features.
Class and box are learnt together, with no stage after.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor
from torchvision.ops import roi_pool

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found
from boxwood.nn.matching import Targets
from boxwood.nn.network import Plan
from boxwood.nn.proposing import Proposer
from boxwood.nn.regions import BoxHead, Verdicts, sample_regions
from boxwood.nn.settings import FastRcnnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import POOLED, SecondStage


class FastRcnn(SecondStage):
    STRIDES = (16, 32)

    def __init__(self, backbone: Backbone, plan: Plan, settings: FastRcnnSettings, classes: int):
        super().__init__(backbone, plan, settings, classes, fpn=False)
        self.head = BoxHead(settings.width * POOLED**2, [settings.hidden] * 2, classes)
        self.proposer = Proposer(self.count, max(plan.frame.size))

    def judge(self, levels: Sequence[Tensor], regions: list[Tensor]) -> Verdicts:
        return self.head(roi_pool(levels[0], regions, POOLED, 1 / self.strides[0]))

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        levels = self.neck(features)
        sample = sample_regions([own.proposals for own in targets], targets, self.REGIONS, 0.75)
        return self.region_loss(levels, sample) if sample.matches.labels.numel() else {}

    def find(self, image: Tensor) -> Found:
        assert self.proposer
        regions = self.proposer(image)
        if not len(regions):
            return Found(regions, regions[:, 0], regions[:, 0].long())
        return self.judge(self.neck(self.backbone(image)), [regions]).best(regions, self.overlap)


train, load = partial(train_network, FastRcnn), partial(load_network, FastRcnn)
