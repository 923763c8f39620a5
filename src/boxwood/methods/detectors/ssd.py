"""Liu and others, "SSD: Single Shot MultiBox Detector", ECCV 2016."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.nn.anchors import (
    Anchors,
    Sizes,
    anchor_grid,
    anchor_shapes,
    median_aspect,
    scale_range,
)
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.box_coding import decode_deltas
from boxwood.nn.layers import ClassPredictor, Predictor, conv_leaky
from boxwood.nn.losses import smooth_l1_box_loss, softmax_cross_entropy
from boxwood.nn.matching import BACKGROUND, Matches, Targets, match_by_iou
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import SsdSettings
from boxwood.nn.training import train_network

_STRIDES = 8, 16, 32, 64  # the backbone's three levels, and an extra one
_NEGATIVES_PER_POSITIVE = 3


class Ssd(DetectionNetwork):
    """Default boxes on the backbone's levels, with hard negative mining."""

    SCALE_JITTER = 0.8  # the paper's random crops and zoom-out

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: SsdSettings, num_classes: int
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        width, counts = settings.width, [len(shapes) for shapes in config.anchors]
        # The paper normalises its first level. A mobile backbone's are all narrow and unscaled.
        self.scaling = nn.ModuleList(conv_leaky(inputs, width, 1) for inputs in backbone.channels)
        self.extra = nn.Sequential(
            conv_leaky(width, width // 2, 1), conv_leaky(width // 2, width, 3, 2)
        )
        self.classes = nn.ModuleList(
            ClassPredictor(width, num_classes + 1, n, kernel_size=3) for n in counts
        )
        self.offsets = nn.ModuleList(Predictor(width, 4, n, kernel_size=3) for n in counts)
        for layer, count in zip(self.classes, counts, strict=True):
            background_bias = layer.get_parameter("bias")[-count:]
            nn.init.constant_(background_bias, math.log(100 * num_classes))

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        small, large = scale_range(sizes)
        sides = np.geomspace(min(small, 32), 1.2 * max(large, 64), len(_STRIDES) + 1).tolist()
        aspect, few, many = median_aspect(sizes), (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
        return tuple(
            anchor_shapes([sides[n]], [aspect * ratio for ratio in ratios])
            + anchor_shapes([(sides[n] * sides[n + 1]) ** 0.5], [aspect])
            for n, ratios in enumerate([few, many, many, few])
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, A, classes + 1) logits, (B, A, 4) deltas and (A, 4) default boxes."""
        features = self.backbone(images)
        levels = [layer(level) for layer, level in zip(self.scaling, features, strict=True)]
        levels.append(self.extra(levels[-1]))
        logits, deltas = (
            torch.cat([layer(level) for layer, level in zip(layers, levels, strict=True)], dim=1)
            for layers in (self.classes, self.offsets)
        )
        return logits, deltas, anchor_grid(levels, _STRIDES, self.config.anchors)

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        logits, deltas, anchors = self(images)
        rows = [match_by_iou(anchors, t, positive_iou=0.5, negative_iou=0.5) for t in targets]
        matches = Matches.gather(rows, targets)
        losses = softmax_cross_entropy(logits, matches.labels)
        # Mined over the batch, so that an image without objects contributes too.
        background = losses[matches.labels == BACKGROUND]
        hardest = background.topk(
            min(_NEGATIVES_PER_POSITIVE * int(matches.num_positives), len(background))
        ).values
        return {
            "class": (losses[matches.is_positive].sum() + hardest.sum()) / matches.num_positives,
            "box": 4 * smooth_l1_box_loss(deltas, anchors, matches).sum() / matches.num_positives,
        }

    def predict(self, image: Tensor) -> Predictions:
        logits, deltas, anchors = self(image)
        scores = logits[0].softmax(dim=1)[:, :-1]
        return postprocess(
            decode_deltas(deltas[0], anchors), scores, self.settings.overlap, min_score=0.05
        )


train, load = partial(train_network, Ssd), partial(load_network, Ssd)
