"""Liu and others, "SSD: Single Shot MultiBox Detector", ECCV 2016."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn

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
    Predictor,
    conv_leaky,
    per_level,
)
from boxwood.nn.losses import (
    smooth_l1_box_loss,
    softmax_cross_entropy,
)
from boxwood.nn.matching import BACKGROUND, Assignment, Matches, Targets, match_by_iou
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import (
    SsdSettings,
)
from boxwood.nn.training import (
    Recipe,
    train_network,
)

_STRIDES = 8, 16, 32, 64  # the backbone's three levels, and an extra one
_NEGATIVES_PER_POSITIVE = 3


class SsdNeck(nn.Module):
    """The backbone's levels at one width, and an extra level."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        # The paper normalises its first level. A mobile backbone's are all narrow and unscaled.
        self.scaling = nn.ModuleList(conv_leaky(inputs, width, 1) for inputs in channels)
        self.extra = nn.Sequential(
            conv_leaky(width, width // 2, 1), conv_leaky(width // 2, width, 3, 2)
        )

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [layer(level) for layer, level in zip(self.scaling, features, strict=True)]
        return [*levels, self.extra(levels[-1])]


class SsdHead(OneStageHead):
    """Default boxes with separate predictors for each level, and hard negative mining."""

    min_score = 0.05

    def __init__(self, width: int, shapes: Anchors, num_classes: int) -> None:
        super().__init__()
        self.shapes, counts = shapes, [len(level) for level in shapes]
        self.classes = nn.ModuleList(
            ClassPredictor(width, num_classes + 1, n, kernel_size=3) for n in counts
        )
        self.offsets = nn.ModuleList(Predictor(width, 4, n, kernel_size=3) for n in counts)
        for layer, count in zip(self.classes, counts, strict=True):
            background_bias = layer.get_parameter("bias")[-count:]
            nn.init.constant_(background_bias, math.log(100 * num_classes))

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        logits = per_level(self.classes, features.levels)
        deltas = per_level(self.offsets, features.levels)
        anchors = anchor_grid(features.levels, _STRIDES, self.shapes)
        rows = [match_by_iou(anchors, t, positive_iou=0.5, negative_iou=0.5) for t in targets]
        matches = Matches.gather(rows, targets)
        losses = softmax_cross_entropy(logits, matches.labels)
        # Mined over the batch, so that an image without objects contributes too.
        background = losses[matches.labels == BACKGROUND]
        hardest = background.topk(
            min(_NEGATIVES_PER_POSITIVE * int(matches.num_positives), len(background))
        ).values
        terms = {
            "class": (losses[matches.is_positive].sum() + hardest.sum()) / matches.num_positives,
            "box": 4 * smooth_l1_box_loss(deltas, anchors, matches).sum() / matches.num_positives,
        }
        return BoxLoss(terms, Assignment([anchors] * len(targets), rows, targets))

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        scores = per_level(self.classes, features.levels).softmax(dim=2)[..., :-1]
        anchors = anchor_grid(features.levels, _STRIDES, self.shapes)
        return decode_deltas(per_level(self.offsets, features.levels), anchors), scores


def build(spec: NetworkSpec[SsdSettings]) -> DetectionNetwork:
    """The network."""
    width, backbone = spec.settings.width, spec.backbone(*_STRIDES[:-1])
    neck = SsdNeck(backbone.channels, width)
    head = SsdHead(width, spec.config.anchors, spec.num_classes)
    return DetectionNetwork(spec, backbone, neck, head)


def choose_anchors(sizes: Sizes) -> Anchors:
    """The paper's default boxes, scaled to span the objects' sizes."""
    small, large = scale_range(sizes)
    sides = np.geomspace(min(small, 32), 1.2 * max(large, 64), len(_STRIDES) + 1).tolist()
    aspect, few, many = median_aspect(sizes), (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
    return tuple(
        anchor_shapes([sides[n]], [aspect * ratio for ratio in ratios])
        + anchor_shapes([(sides[n] * sides[n + 1]) ** 0.5], [aspect])
        for n, ratios in enumerate([few, many, many, few])
    )


RECIPE = Recipe(build, choose_anchors, scale_jitter=0.8)  # the paper's random crops and zoom-out
train, load = partial(train_network, RECIPE), partial(load_network, build)
