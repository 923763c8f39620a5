"""What the networks that judge regions share: the second stage, and a first that proposes."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from boxwood.nn.anchors import Sizes, three_by_three
from boxwood.nn.backbone import Backbone
from boxwood.nn.decoding import Found
from boxwood.nn.layers import FeaturePyramid, OneLevel
from boxwood.nn.matching import Targets
from boxwood.nn.network import Anchors, Network, Plan
from boxwood.nn.proposals import ProposalNetwork
from boxwood.nn.regions import Sample, Verdicts, sample_regions
from boxwood.nn.settings import LEAST_PROPOSALS, ProposalSettings, RegionSettings

POOLED = 7  # cells a side


class SecondStage(Network):
    """Judges regions on one level of features or, with `fpn`, on a pyramid."""

    REGIONS: ClassVar[int] = 64  # an image, to learn from
    neck: nn.Module

    def __init__(
        self, backbone: Backbone, plan: Plan, settings: RegionSettings, classes: int, *, fpn: bool
    ):
        super().__init__(backbone, plan, settings, classes)
        self.count = settings.proposals or LEAST_PROPOSALS
        if fpn:
            self.neck, self.strides = FeaturePyramid(backbone.channels, settings.width), [8, 16, 32]
        else:
            self.neck, self.strides = OneLevel(backbone.channels[-2:], settings.width), [16]

    @abstractmethod
    def judge(self, levels: Sequence[Tensor], regions: list[Tensor]) -> Verdicts:
        """The class and the better box of each image's (R, 4) regions."""

    def region_loss(self, levels: Sequence[Tensor], sample: Sample) -> dict[str, Tensor]:
        classes, boxes = self.judge(levels, sample.regions).losses(sample)
        return {"class": classes.mean(), "box": boxes.sum() / sample.matches.total}


class TwoStages(SecondStage):
    """Proposes its own regions, from the same features."""

    def __init__(
        self, backbone: Backbone, plan: Plan, settings: ProposalSettings, classes: int, *, fpn: bool
    ):
        super().__init__(backbone, plan, settings, classes, fpn=fpn)
        shapes = plan.anchors if fpn else (tuple(itertools.chain(*plan.anchors)),)
        self.proposing = ProposalNetwork(settings.width, self.strides, shapes)

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        return three_by_three(sizes)

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        levels = self.neck(features)
        guesses = self.proposing.forward(levels)
        sample = sample_regions(guesses.proposals(self.count + 100), targets, self.REGIONS)
        second = self.region_loss(levels, sample) if sample.matches.labels.numel() else {}
        return guesses.loss(targets) | second

    def find(self, image: Tensor) -> Found:
        return self.find_on(self.neck(self.backbone(image)))

    def find_on(self, levels: Sequence[Tensor]) -> Found:
        [regions] = self.proposing.forward(levels).proposals(self.count)
        return self.judge(levels, [regions]).best(regions, self.overlap)
