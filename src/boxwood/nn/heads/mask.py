"""Mask R-CNN's mask head."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.heads.base import Features, Losses, ObjectHead
from boxwood.nn.heads.roi import multi_scale_roi_align
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import Assignment, Targets
from boxwood.nn.postprocess import Predictions

_MASK_SIZE = 28
_MASKS_PER_IMAGE = 4  # in training
_LOSS_WEIGHT = 2


class MaskHead(ObjectHead):
    """Convolutions on each box's pooled features, which give (N, 28, 28) probabilities over it."""

    def __init__(self, width: int, depth: int, strides: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.strides, self.convs = strides, nn.Sequential()
        for _ in range(depth):
            self.convs.extend([nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True)])
        self.convs.extend([nn.ConvTranspose2d(width, width // 2, 2, 2), nn.ReLU(inplace=True)])
        self.logits = ClassPredictor(width // 2, num_classes)

    def forward(self, features: Features, rois: list[Tensor], labels: Tensor) -> Tensor:
        """(R, 28, 28) logits of each region's own class."""
        pooled = multi_scale_roi_align(features.levels, self.strides, rois, _MASK_SIZE // 2)
        index = labels[:, None, None, None].expand(-1, 1, _MASK_SIZE, _MASK_SIZE)
        return self.logits.feature_map(self.convs(pooled)).gather(1, index)[:, 0]

    def loss(self, features: Features, assignment: Assignment) -> Losses:
        rois, labels, expected = [], [], []
        per_image = zip(assignment.boxes, assignment.rows, assignment.targets, strict=True)
        for boxes, rows, target in per_image:
            has_mask = target.has_mask(rows)
            boxes, rows = boxes[has_mask][:_MASKS_PER_IMAGE], rows[has_mask][:_MASKS_PER_IMAGE]
            rois.append(boxes)
            labels.append(target.labels[rows])
            if len(rows):
                expected.append(_crop_masks(target, boxes, rows))
        if not any(map(len, rois)):
            return {}
        logits = self.forward(features, rois, torch.cat(labels))
        return {"mask": _LOSS_WEIGHT * binary_cross_entropy(logits, torch.cat(expected)).mean()}

    def predict(self, features: Features, found: Predictions) -> Tensor:
        return self.forward(features, [found.boxes], found.labels).sigmoid()


def _crop_masks(target: Targets, boxes: Tensor, rows: Tensor) -> Tensor:
    """(R, 28, 28) the masks of these rows over the (R, 4) boxes, from four points in each cell."""
    low, high = boxes.cpu().numpy().reshape(-1, 2, 2, 1).swapaxes(0, 1)
    shares = (np.arange(2 * _MASK_SIZE) + 0.5) / (2 * _MASK_SIZE)
    return functional.avg_pool2d(target.sample_masks(rows, low + shares * (high - low)), 2)
