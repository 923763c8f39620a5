"""Target assignment: matching anchors or proposals to the ground truth."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import box_area, box_iou

from boxwood.structures.masks import BoxMask

BACKGROUND, IGNORED = -1, -2

_IGNORE_IOA = 0.5  # a box with more of its area in an ignore region is ignored
_IGNORE_IOU = 0.4  # so is one that could be the region's own box


@dataclass(frozen=True, slots=True, eq=False)
class Targets:
    """One image's ground truth, in the pixels of the network's input."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1
    labels: Tensor  # (N,) class indices
    ignored: Tensor  # (R, 4) crowds, and objects that are difficult or mostly out of view
    proposals: Tensor = field(default_factory=lambda: torch.zeros(0, 4))  # from selective search
    masks: tuple[BoxMask | None, ...] = ()  # empty if no object has one
    rotated_boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 5))  # NaN for none
    keypoints: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 3))  # (N, K, 3)

    def to(self, device: torch.device) -> Self:
        """A copy on another device."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return replace(self, **{k: v.to(device) for k, v in parts.items() if k != "masks"})

    def has_mask(self, rows: Tensor) -> Tensor:
        """(R,) whether each row is an object with a mask."""
        # BACKGROUND and IGNORED are negative, so they index the two appended values.
        flags = [mask is not None for mask in self.masks] or [False] * len(self.boxes)
        return torch.tensor([*flags, False, False], device=rows.device)[rows]

    def sample_masks(self, rows: Tensor, points: NDArray[np.floating]) -> Tensor:
        """(R, P, P) the mask of each row's object from 0 to 1, on grids of (R, 2, P) x and y."""
        pairs = zip(rows.tolist(), points, strict=True)
        values = np.stack([cast(BoxMask, self.masks[row]).sample(*grid) for row, grid in pairs])
        # In a mosaic, only an object's box was cut at the seams.
        low, high = self.boxes[rows].cpu().numpy().reshape(-1, 2, 2, 1).swapaxes(0, 1)
        across, down = ((low <= points) & (points <= high)).swapaxes(0, 1)
        return self.boxes.new_tensor(values * across[:, None] * down[..., None])

    def ignores(self, boxes: Tensor) -> Tensor:
        """(A,) which of the (A, 4) boxes lie in an ignore region, and so are not background."""
        low = torch.maximum(boxes[:, None, :2], self.ignored[:, :2])
        high = torch.minimum(boxes[:, None, 2:], self.ignored[:, 2:])
        intersection, area = (high - low).clamp(min=0).prod(dim=2), box_area(boxes)[:, None]
        union = area + box_area(self.ignored) - intersection
        is_inside = (intersection > _IGNORE_IOA * area) | (intersection > _IGNORE_IOU * union)
        return is_inside.any(dim=1)


@dataclass(frozen=True, slots=True, eq=False)
class Assignment:
    """Which object each candidate (an anchor, a cell or a region) is to learn, by image."""

    boxes: list[Tensor]  # (A, 4) the candidates' boxes, without gradients
    rows: list[Tensor]  # (A,) rows of the image's targets, or BACKGROUND or IGNORED
    targets: list[Targets]


class Matches(NamedTuple):
    """What a batch's anchors should predict."""

    labels: Tensor  # (B, A) a class, BACKGROUND or IGNORED
    boxes: Tensor  # (B, A, 4) meaningful only for positives

    @classmethod
    def gather(cls, rows: list[Tensor], targets: list[Targets]) -> Self:
        """From each image's (A,) rows of its targets, with BACKGROUND and IGNORED among them."""
        labels, boxes = [], []
        for row, target in zip(rows, targets, strict=True):
            # BACKGROUND and IGNORED are negative, so they index the two appended rows.
            labels.append(torch.cat([target.labels, row.new_tensor([IGNORED, BACKGROUND])])[row])
            boxes.append(torch.cat([target.boxes, target.boxes.new_zeros(2, 4)])[row])
        return cls(torch.stack(labels), torch.stack(boxes))

    @property
    def is_positive(self) -> Tensor:
        """(B, A) which anchors are matched to an object."""
        return self.labels >= 0

    @property
    def num_positives(self) -> Tensor:
        """At least 1, to divide by."""
        return self.is_positive.sum().clamp(min=1)

    def one_hot(self, num_classes: int) -> Tensor:
        """(B, A, classes), all zero for the background."""
        classes = torch.arange(num_classes, device=self.labels.device)
        return (self.labels[..., None] == classes).float()


def match_by_iou(
    anchors: Tensor,
    targets: Targets,
    *,
    positive_iou: float,
    negative_iou: float,
    allow_low_quality: bool = True,
) -> Tensor:
    """(A,) each anchor's row of `targets`, or BACKGROUND, or IGNORED between the two thresholds.

    With `allow_low_quality`, an object also takes the anchors that overlap it most, however little.
    """
    rows = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(targets.boxes) and len(anchors):
        ious = box_iou(targets.boxes, anchors)
        best_iou, nearest = ious.max(dim=0)
        is_positive = best_iou >= positive_iou
        if allow_low_quality:
            is_positive |= (ious == ious.amax(dim=1, keepdim=True)).any(dim=0) & (best_iou > 0)
        rows[best_iou >= negative_iou] = IGNORED
        rows = torch.where(is_positive, nearest, rows)
    return rows.masked_fill((rows == BACKGROUND) & targets.ignores(anchors), IGNORED)


def random_subset(mask: Tensor, count: int) -> Tensor:
    """Up to `count` of the indices at which `mask` is true, at random."""
    rows = mask.nonzero()[:, 0]
    return rows[torch.randperm(len(rows))[:count]]
