"""Liu and others, "SSD: Single Shot MultiBox Detector", ECCV 2016."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.nn.anchors import Sizes, anchor_grid, shapes_of, side_range, usual_aspect
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.coding import decode_deltas
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import ClassPredictor, Predictor, conv_leaky
from boxwood.nn.losses import offset_losses, softmax_losses
from boxwood.nn.matching import BACKGROUND, Matches, Targets, match_by_iou
from boxwood.nn.network import Anchors, Network, Plan
from boxwood.nn.settings import SsdSettings
from boxwood.nn.training import train_network

_STRIDES = 8, 16, 32, 64  # the backbone's three levels, and an extra one
_NEGATIVES = 3  # for each anchor on an object


class Ssd(Network):
    ZOOM = 0.8  # the paper's random crops and zoom-out

    def __init__(self, backbone: Backbone, plan: Plan, settings: SsdSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        width, counts = settings.width, [len(shapes) for shapes in plan.anchors]
        # The paper normalises its first level. A mobile backbone's are all narrow and unscaled.
        self.scaling = nn.ModuleList(conv_leaky(inputs, width, 1) for inputs in backbone.channels)
        self.extra = nn.Sequential(
            conv_leaky(width, width // 2, 1), conv_leaky(width // 2, width, 3, 2)
        )
        self.classes = nn.ModuleList(ClassPredictor(width, classes + 1, n, side=3) for n in counts)
        self.offsets = nn.ModuleList(Predictor(width, 4, n, side=3) for n in counts)
        for layer, count in zip(self.classes, counts, strict=True):
            nn.init.constant_(
                layer.get_parameter("bias")[-count:], math.log(100 * classes)
            )  # background

    @staticmethod
    def anchors_for(sizes: Sizes) -> Anchors:
        small, large = side_range(sizes)
        sides = np.geomspace(min(small, 32), 1.2 * max(large, 64), len(_STRIDES) + 1).tolist()
        aspect, few, many = usual_aspect(sizes), (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
        return tuple(
            shapes_of([sides[n]], [aspect * ratio for ratio in ratios])
            + shapes_of([(sides[n] * sides[n + 1]) ** 0.5], [aspect])
            for n, ratios in enumerate([few, many, many, few])
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """(B, A, classes + 1) logits, (B, A, 4) offsets and (A, 4) default boxes."""
        levels = [layer(level) for layer, level in zip(self.scaling, features, strict=True)]
        levels.append(self.extra(levels[-1]))
        logits, offsets = (
            torch.cat([layer(level) for layer, level in zip(layers, levels, strict=True)], dim=1)
            for layers in (self.classes, self.offsets)
        )
        return logits, offsets, anchor_grid(levels, _STRIDES, self.plan.anchors)

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        logits, offsets, anchors = self(features)
        rows = [match_by_iou(anchors, t, object_from=0.5, background_below=0.5) for t in targets]
        matches = Matches.of(rows, targets)
        losses = softmax_losses(logits, matches.labels)
        # Mined over the batch, so that an image without objects teaches too.
        background = losses[matches.labels == BACKGROUND]
        hardest = background.topk(min(_NEGATIVES * int(matches.total), len(background))).values
        return {
            "class": (losses[matches.objects].sum() + hardest.sum()) / matches.total,
            "box": 4 * offset_losses(offsets, anchors, matches).sum() / matches.total,
        }

    def find(self, image: Tensor) -> Found:
        logits, offsets, anchors = self(self.backbone(image))
        scores = logits[0].softmax(dim=1)[:, :-1]
        return best_of(decode_deltas(offsets[0], anchors), scores, self.overlap, least=0.05)


train, load = partial(train_network, Ssd), partial(load_network, Ssd)
