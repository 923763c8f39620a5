"""The head of key points: for each, an offset from the box's centre and a visibility."""

import torch
from torch import Tensor
from torch.nn import functional

from boxwood.nn.box_coding import centres, sizes
from boxwood.nn.heads.base import Features, Losses
from boxwood.nn.heads.cell import CellHead, Positives
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import Assignment
from boxwood.structures.keypoints import OCCLUDED

_OFFSET_WEIGHT, _VISIBILITY_WEIGHT = 4.0, 0.5


class KeypointHead(CellHead):
    """Gives (N, K, 3) x, y, and the probability that the point would be labelled."""

    def __init__(self, width: int, num_keypoints: int) -> None:
        super().__init__(width, values=3 * num_keypoints)
        self.num_keypoints = num_keypoints

    def decode(self, values: Tensor, boxes: Tensor) -> Tensor:
        offsets, logits = values.reshape(-1, self.num_keypoints, 3).split([2, 1], dim=2)
        points = centres(boxes)[:, None] + offsets * sizes(boxes)[:, None] / 2
        return torch.cat([points, logits.sigmoid()], dim=2)

    def loss(self, features: Features, assignment: Assignment) -> Losses:
        padded = [
            functional.pad(
                target.keypoints, (0, 0, 0, self.num_keypoints - target.keypoints.shape[1])
            )
            for target in assignment.targets
        ]
        return self.loss_on(features, assignment, padded)

    def losses(self, positives: Positives) -> Losses:
        # An object with no point at all was skipped by whoever labelled it, and is not hidden.
        has_points = (positives.expected[..., 2] >= OCCLUDED).any(dim=1)
        values, boxes, expected = (part[has_points] for part in positives)
        is_labelled = expected[..., 2] >= OCCLUDED
        errors = self.decode(values, boxes)[..., :2] - expected[..., :2]
        distances = errors.norm(dim=2) / sizes(boxes).norm(dim=1, keepdim=True)
        visibility = binary_cross_entropy(values[:, 2::3], is_labelled.float())
        return {
            "keypoint": _OFFSET_WEIGHT * distances[is_labelled].sum() / is_labelled.sum().clamp(1),
            "visibility": _VISIBILITY_WEIGHT * visibility.sum() / max(visibility.numel(), 1),
        }
