"""Ren, He, Girshick and Sun, "Faster R-CNN", NIPS 2015.

Unlike Fast R-CNN, a network on the same features proposes the regions. With `fpn`, those features
are a pyramid, and a region's size picks its level.
"""

import itertools
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from boxwood.neural.finder import load_network
from boxwood.neural.network import Anchors, Plan
from boxwood.neural.parts.anchors import Sizes, clustered_shapes
from boxwood.neural.parts.backbone import Backbone
from boxwood.neural.parts.decoding import Found
from boxwood.neural.parts.layers import FeaturePyramid
from boxwood.neural.parts.matching import Targets
from boxwood.neural.parts.pooling import aligned_by_size
from boxwood.neural.parts.proposals import ProposalNetwork
from boxwood.neural.parts.regions import Verdicts, sample_regions
from boxwood.neural.settings import LEAST_PROPOSALS, ProposalSettings
from boxwood.neural.training import train_network
from boxwood.neural.two_stage.fast_rcnn import POOLED, FastRcnn


class FasterRcnn(FastRcnn):
    STRIDES = (8, 16, 32)

    def __init__(self, backbone: Backbone, plan: Plan, settings: ProposalSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        self.proposer, self.count = None, settings.proposals or LEAST_PROPOSALS
        shapes: Anchors = (tuple(itertools.chain(*plan.anchors)),)
        if getattr(settings, "fpn", False):
            self.neck, self.strides = FeaturePyramid(backbone.channels, settings.width), [8, 16, 32]
            shapes = plan.anchors
        self.proposing = ProposalNetwork(settings.width, self.strides, shapes)

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        shapes = clustered_shapes(sizes, 9)
        return shapes[:3], shapes[3:6], shapes[6:]

    def judge(self, levels: Sequence[Tensor], regions: list[Tensor]) -> Verdicts:
        return self.head(aligned_by_size(levels, self.strides, regions, POOLED))

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        levels = self.neck(features)
        guesses = self.proposing.forward(levels)
        sample = sample_regions(guesses.proposals(self.count + 100), targets, self.REGIONS)
        second = self.region_loss(levels, sample) if sample.matches.labels.numel() else {}
        return guesses.loss(targets) | second

    def find(self, picture: Tensor) -> Found:
        return self.find_on(self.neck(self.backbone(picture)))

    def find_on(self, levels: Sequence[Tensor]) -> Found:
        [regions] = self.proposing.forward(levels).proposals(self.count)
        return self.judge(levels, [regions]).best(regions, self.overlap)


train, load = partial(train_network, FasterRcnn), partial(load_network, FasterRcnn)
