"""Lin, Goyal, Girshick, He and Dollár, "Focal Loss for Dense Object Detection", ICCV 2017."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from boxwood.nn.anchors import Sizes, anchor_grid, shapes_of, side_range, usual_aspect
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.coding import decode_deltas
from boxwood.nn.decoding import Found, best_of, floor_for
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, Tower
from boxwood.nn.losses import focal_loss, offset_losses
from boxwood.nn.matching import Matches, Targets, match_by_iou
from boxwood.nn.network import Anchors, Network, Plan
from boxwood.nn.settings import RetinaNetSettings
from boxwood.nn.training import train_network

_SCALES = 2**0, 2 ** (1 / 3), 2 ** (2 / 3)
_RATIOS = 0.5, 1, 2
_LEAST, _MOST_A_LEVEL = 0.05, 1000


class RetinaNet(Network):
    def __init__(self, backbone: Backbone, plan: Plan, settings: RetinaNetSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        width, levels, per_cell = settings.width, len(plan.anchors), len(plan.anchors[0])
        self.strides = [8 << level for level in range(levels)]
        self.pyramid = FeaturePyramid(backbone.channels, width, extra=levels - 3)
        self.class_tower = Tower(width, settings.tower, levels)
        self.box_tower = Tower(width, settings.tower, levels)
        self.classes = ClassPredictor(width, classes, per_cell, side=3, prior=0.01)
        self.offsets = Predictor(width, 4, per_cell, side=3)

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        small, large = side_range(sizes)
        finest = min(max(small, 12), 32)
        levels = min(max(math.ceil(math.log2(large / finest)), 3), 5)
        ratios = [ratio * usual_aspect(sizes) for ratio in _RATIOS]
        return tuple(shapes_of([finest * 2**n * s for s in _SCALES], ratios) for n in range(levels))

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each level's (B, a, classes) logits; (B, A, 4) offsets; (A, 4) anchors."""
        levels = self.pyramid(features)
        logits = [self.classes(level) for level in self.class_tower(levels)]
        anchors = anchor_grid(levels, self.strides, self.plan.anchors)
        return logits, self.offsets.over(self.box_tower(levels)), anchors

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        logits, offsets, anchors = self(features)
        rows = [match_by_iou(anchors, t, object_from=0.5, background_below=0.4) for t in targets]
        matches = Matches.of(rows, targets)
        return {
            "class": focal_loss(torch.cat(logits, dim=1), matches) / matches.total,
            "box": offset_losses(offsets, anchors, matches).sum() / matches.total,
        }

    def find(self, image: Tensor) -> Found:
        logits, offsets, anchors = self(self.backbone(image))
        scores = [level[0].sigmoid() for level in logits]
        least = torch.cat(
            [floor_for(s, _MOST_A_LEVEL).clamp(min=_LEAST).expand(len(s), 1) for s in scores]
        )
        return best_of(decode_deltas(offsets[0], anchors), torch.cat(scores), self.overlap, least)


train, load = partial(train_network, RetinaNet), partial(load_network, RetinaNet)
