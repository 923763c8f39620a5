"""Lin, Goyal, Girshick, He and Dollár, "Focal Loss for Dense Object Detection", ICCV 2017."""

import math
from functools import partial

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
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.box_coding import decode_deltas
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, Tower
from boxwood.nn.losses import focal_loss, smooth_l1_box_loss
from boxwood.nn.matching import Matches, Targets, match_by_iou
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess, top_k_threshold
from boxwood.nn.settings import RetinaNetSettings
from boxwood.nn.training import train_network

_SCALES = 2**0, 2 ** (1 / 3), 2 ** (2 / 3)
_RATIOS = 0.5, 1, 2
_MIN_SCORE, _TOP_K_PER_LEVEL = 0.05, 1000


class RetinaNet(DetectionNetwork):
    """Anchors on a feature pyramid, with one tower for classes and one for boxes."""

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: RetinaNetSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        width, levels, per_cell = settings.width, len(config.anchors), len(config.anchors[0])
        self.strides = [8 << level for level in range(levels)]
        self.pyramid = FeaturePyramid(backbone.channels, width, extra=levels - 3)
        self.class_tower = Tower(width, settings.tower, levels)
        self.box_tower = Tower(width, settings.tower, levels)
        self.classes = ClassPredictor(width, num_classes, per_cell, kernel_size=3, prior=0.01)
        self.offsets = Predictor(width, 4, per_cell, kernel_size=3)

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        small, large = scale_range(sizes)
        finest = min(max(small, 12), 32)
        levels = min(max(math.ceil(math.log2(large / finest)), 3), 5)
        ratios = [ratio * median_aspect(sizes) for ratio in _RATIOS]
        return tuple(
            anchor_shapes([finest * 2**n * s for s in _SCALES], ratios) for n in range(levels)
        )

    def forward(self, images: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each level's (B, a, classes) logits; (B, A, 4) deltas; (A, 4) anchors."""
        levels = self.pyramid(self.backbone(images))
        logits = [self.classes(level) for level in self.class_tower(levels)]
        anchors = anchor_grid(levels, self.strides, self.config.anchors)
        return logits, self.offsets.on_levels(self.box_tower(levels)), anchors

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        logits, deltas, anchors = self(images)
        rows = [match_by_iou(anchors, t, positive_iou=0.5, negative_iou=0.4) for t in targets]
        matches = Matches.gather(rows, targets)
        return {
            "class": focal_loss(torch.cat(logits, dim=1), matches) / matches.num_positives,
            "box": smooth_l1_box_loss(deltas, anchors, matches).sum() / matches.num_positives,
        }

    def predict(self, image: Tensor) -> Predictions:
        logits, deltas, anchors = self(image)
        scores = [level[0].sigmoid() for level in logits]
        min_score = torch.cat(
            [
                top_k_threshold(s, _TOP_K_PER_LEVEL).clamp(min=_MIN_SCORE).expand(len(s), 1)
                for s in scores
            ]
        )
        return postprocess(
            decode_deltas(deltas[0], anchors), torch.cat(scores), self.settings.overlap, min_score
        )


train, load = partial(train_network, RetinaNet), partial(load_network, RetinaNet)
