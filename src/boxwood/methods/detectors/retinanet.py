"""Lin, Goyal, Girshick, He and Dollár, "Focal Loss for Dense Object Detection", ICCV 2017."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from boxwood.nn.anchors import (
    Anchors,
    Sizes,
    anchor_grid,
    anchor_shapes,
    median_aspect,
    scale_range,
)
from boxwood.nn.backend import load_network
from boxwood.nn.box_coding import decode_deltas
from boxwood.nn.heads.base import BoxLoss, Features, OneStageHead
from boxwood.nn.layers import (
    ClassPredictor,
    FeaturePyramid,
    Predictor,
    Tower,
)
from boxwood.nn.losses import (
    focal_loss,
    smooth_l1_box_loss,
)
from boxwood.nn.matching import Assignment, Matches, Targets, match_by_iou
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.postprocess import Predictions, postprocess, top_k_threshold
from boxwood.nn.settings import (
    RetinaNetSettings,
)
from boxwood.nn.training import (
    Recipe,
    train_network,
)

_SCALES = 2**0, 2 ** (1 / 3), 2 ** (2 / 3)
_RATIOS = 0.5, 1, 2
_TOP_K_PER_LEVEL = 1000


class RetinaNetOutput(NamedTuple):
    """The predictions for every anchor of a batch."""

    logits: list[Tensor]  # (B, anchors of the level, classes) for each level
    deltas: Tensor  # (B, A, 4)
    anchors: Tensor  # (A, 4)


class RetinaNetHead(OneStageHead):
    """Anchors on a feature pyramid, with one tower for classes and one for boxes."""

    min_score = 0.05

    def __init__(self, width: int, depth: int, shapes: Anchors, num_classes: int) -> None:
        super().__init__()
        levels, per_cell = len(shapes), len(shapes[0])
        self.strides, self.shapes = [8 << level for level in range(levels)], shapes
        self.class_tower = Tower(width, depth, levels)
        self.box_tower = Tower(width, depth, levels)
        self.classes = ClassPredictor(width, num_classes, per_cell, kernel_size=3, prior=0.01)
        self.offsets = Predictor(width, 4, per_cell, kernel_size=3)

    def forward(self, levels: Sequence[Tensor]) -> RetinaNetOutput:
        return RetinaNetOutput(
            logits=[self.classes(level) for level in self.class_tower(levels)],
            deltas=self.offsets.on_levels(self.box_tower(levels)),
            anchors=anchor_grid(levels, self.strides, self.shapes),
        )

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        output = self.forward(features.levels)
        anchors = output.anchors
        rows = [match_by_iou(anchors, t, positive_iou=0.5, negative_iou=0.4) for t in targets]
        matches = Matches.gather(rows, targets)
        classes = focal_loss(torch.cat(output.logits, dim=1), matches)
        boxes = smooth_l1_box_loss(output.deltas, anchors, matches).sum()
        terms = {"class": classes / matches.num_positives, "box": boxes / matches.num_positives}
        return BoxLoss(terms, Assignment([anchors] * len(targets), rows, targets))

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        output = self.forward(features.levels)
        scores = torch.cat(output.logits, dim=1).sigmoid()
        return decode_deltas(output.deltas, output.anchors), scores

    def predict(self, features: Features, settings: RetinaNetSettings) -> Predictions:
        output = self.forward(features.levels)
        scores = [level[0].sigmoid() for level in output.logits]
        min_scores = [
            top_k_threshold(level, _TOP_K_PER_LEVEL).clamp(min=self.min_score).expand(len(level), 1)
            for level in scores
        ]
        boxes = decode_deltas(output.deltas[0], output.anchors)
        return postprocess(boxes, torch.cat(scores), settings.overlap, torch.cat(min_scores))


def build(spec: NetworkSpec[RetinaNetSettings]) -> DetectionNetwork:
    """The network, with a pyramid level for each level of anchors."""
    settings, shapes, backbone = spec.settings, spec.config.anchors, spec.backbone(8, 16, 32)
    neck = FeaturePyramid(backbone.channels, settings.width, extra=len(shapes) - 3)
    head = RetinaNetHead(settings.width, settings.tower, shapes, spec.num_classes)
    return DetectionNetwork(spec, backbone, neck, head)


def choose_anchors(sizes: Sizes) -> Anchors:
    """Nine shapes on each of three to five levels, which span the objects' sizes."""
    small, large = scale_range(sizes)
    finest = min(max(small, 12), 32)
    levels = min(max(math.ceil(math.log2(large / finest)), 3), 5)
    ratios = [ratio * median_aspect(sizes) for ratio in _RATIOS]
    return tuple(anchor_shapes([finest * 2**n * s for s in _SCALES], ratios) for n in range(levels))


RECIPE = Recipe(build, choose_anchors)
train, load = partial(train_network, RECIPE), partial(load_network, build)
