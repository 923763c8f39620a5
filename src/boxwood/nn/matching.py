"""Deciding what each anchor should predict."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, box_iou, roi_align

from boxwood.nn.coding import sizes

BACKGROUND, IGNORED = -1, -2

_INSIDE = 0.5  # of its own area: a box with this much in a region is ignored
_ALIKE = 0.4  # IoU: so is one that could be the region's own box


@dataclass(frozen=True, slots=True, eq=False)
class Targets:
    """One image's labels."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1; pixels of the network's input
    labels: Tensor  # (N,) class indices
    regions: Tensor  # (R, 4) crowds, and objects that are difficult or mostly out of view
    proposals: Tensor = field(default_factory=lambda: torch.zeros(0, 4))  # from selective search
    stencils: Tensor = field(default_factory=lambda: torch.zeros(0, 1, 1))  # (N, S, S) 0 to 1
    extents: Tensor = field(default_factory=lambda: torch.zeros(0, 4))  # their boxes; NaN for none

    def to(self, device: torch.device) -> Self:
        return type(self)(*(getattr(self, part.name).to(device) for part in fields(self)))

    def has_mask(self, rows: Tensor) -> Tensor:
        """(R,) whether each row is an object with an outline."""
        return torch.isin(rows, self.extents[:, 0].isfinite().nonzero())

    def masks_in(self, boxes: Tensor, rows: Tensor, side: int) -> Tensor:
        """(R, side, side) the mask of each row's object, as it lies in each box."""
        cells = self.stencils.shape[1]
        corners = (boxes - self.extents[rows, :2].repeat(1, 2)) / sizes(self.extents[rows]).repeat(
            1, 2
        )
        rois = torch.cat([rows[:, None], corners * cells + 1], dim=1)
        framed = functional.pad(self.stencils[:, None], (1, 1, 1, 1))
        return roi_align(framed, rois, side, sampling_ratio=2, aligned=True)[:, 0]

    def ignores(self, boxes: Tensor) -> Tensor:
        """(A,) which of the (A, 4) boxes must not be taught as background."""
        low = torch.maximum(boxes[:, None, :2], self.regions[:, :2])
        high = torch.minimum(boxes[:, None, 2:], self.regions[:, 2:])
        shared, own = (high - low).clamp(min=0).prod(dim=2), box_area(boxes)[:, None]
        union = own + box_area(self.regions) - shared
        return ((shared > _INSIDE * own) | (shared > _ALIKE * union)).any(dim=1)


class Matches(NamedTuple):
    """What a batch's anchors should predict."""

    labels: Tensor  # (B, A) a class, BACKGROUND or IGNORED
    boxes: Tensor  # (B, A, 4) meaningful only on objects

    @classmethod
    def of(cls, rows: list[Tensor], targets: list[Targets]) -> Self:
        """From each image's (A,) rows of its targets, with BACKGROUND and IGNORED among them."""
        labels, boxes = [], []
        for row, own in zip(rows, targets, strict=True):
            # The two negative rows count from the end, and find themselves there.
            labels.append(torch.cat([own.labels, row.new_tensor([IGNORED, BACKGROUND])])[row])
            boxes.append(torch.cat([own.boxes, own.boxes.new_zeros(2, 4)])[row])
        return cls(torch.stack(labels), torch.stack(boxes))

    @property
    def objects(self) -> Tensor:
        return self.labels >= 0

    @property
    def total(self) -> Tensor:
        """How many anchors lie on objects; at least 1, to divide by."""
        return self.objects.sum().clamp(min=1)

    def one_hot(self, classes: int) -> Tensor:
        """(B, A, classes)"""
        return (self.labels[..., None] == torch.arange(classes, device=self.labels.device)).float()


def match_by_iou(
    anchors: Tensor,
    targets: Targets,
    *,
    object_from: float,
    background_below: float,
    take_best: bool = True,
) -> Tensor:
    """(A,) each anchor's row of `targets`, or BACKGROUND, or IGNORED between the two thresholds.

    With `take_best` an object also takes the anchors that overlap it most, however little that is.
    """
    rows = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(targets.boxes) and len(anchors):
        overlaps = box_iou(targets.boxes, anchors)
        most, nearest = overlaps.max(dim=0)
        is_object = most >= object_from
        if take_best:
            is_object |= (overlaps == overlaps.amax(dim=1, keepdim=True)).any(dim=0) & (most > 0)
        rows[most >= background_below] = IGNORED
        rows = torch.where(is_object, nearest, rows)
    return rows.masked_fill((rows == BACKGROUND) & targets.ignores(anchors), IGNORED)
