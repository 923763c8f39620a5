"""Choosing the regions that a second stage learns from, and the layers that judge them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from boxwood.nn.coding import decode_deltas, sizes
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import offset_losses, softmax_losses
from boxwood.nn.matching import BACKGROUND, Matches, Targets, match_by_iou

_OFFSET_UNIT = 0.2  # a proposal lies near its object, so what it predicts is small
_BOX_WEIGHT = 2.0


class Sample(NamedTuple):
    """A batch's regions. `matches` has them all in one row."""

    regions: list[Tensor]  # (R, 4) for each image
    rows: list[Tensor]  # (R,) of its targets, or BACKGROUND
    targets: list[Targets]
    matches: Matches


class Verdicts(NamedTuple):
    logits: Tensor  # (R, classes + 1), the background last
    offsets: Tensor  # (R, classes, 4), or (R, 1, 4) for all classes alike

    def losses(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """(R,) of the class, and (R,) of the box, which is 0 off objects."""
        labels, rows = sample.matches.labels[0], torch.arange(len(self.logits))
        own = _OFFSET_UNIT * self.offsets[rows, labels.clamp(0, self.offsets.shape[1] - 1)]
        boxes = offset_losses(own[None], torch.cat(sample.regions), sample.matches, beta=0.02)
        return softmax_losses(self.logits, labels), _BOX_WEIGHT * boxes[0]

    def best(self, regions: Tensor, overlap: float) -> Found:
        scores = self.logits.softmax(dim=1)[:, :-1]
        boxes = decode_deltas(_OFFSET_UNIT * self.offsets, regions[:, None])
        return best_of(boxes.expand(-1, scores.shape[1], -1), scores, overlap, least=0.05)


def some_of(chosen: Tensor, most: int) -> Tensor:
    """Up to `most` of the rows at which `chosen` holds, at random."""
    rows = chosen.nonzero()[:, 0]
    return rows[torch.randperm(len(rows))[:most]]


def sample_regions(
    proposals: list[Tensor], targets: list[Targets], count: int, near_share: float = 0
) -> Sample:
    """Up to `count` regions an image, a quarter of them on objects, whose own boxes are added.

    `near_share` of the background is taken where it overlaps an object by 0.1 or more.
    """
    regions, rows = [], []
    for proposed, own in zip(proposals, targets, strict=True):
        boxes = torch.cat([proposed, own.boxes])
        boxes = boxes[sizes(boxes).amin(dim=1) >= 1]
        row = match_by_iou(boxes, own, object_from=0.5, background_below=0.5, take_best=False)
        objects, is_background = some_of(row >= 0, count // 4), row == BACKGROUND
        is_near = is_background & (box_iou(boxes, own.boxes) >= 0.1).any(dim=1)
        near = some_of(is_near, round(near_share * (count - len(objects))))
        is_background[near] = False
        chosen = torch.cat(
            [objects, near, some_of(is_background, count - len(objects) - len(near))]
        )
        regions.append(boxes[chosen])
        rows.append(row[chosen])
    each = [Matches.of([row], [own]) for row, own in zip(rows, targets, strict=True)]
    return Sample(
        regions, rows, targets, Matches(*(torch.cat(part, 1) for part in zip(*each, strict=True)))
    )


class BoxHead(nn.Module):
    """Fully connected layers on each region's features, then its class and a box for each class."""

    def __init__(self, inputs: int, hidden: list[int], classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Flatten())
        for outputs in hidden:
            self.hidden.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
            inputs = outputs
        self.classes = ClassPredictor(inputs, classes + 1)
        self.offsets = ClassPredictor(inputs, classes, anchors=4)

    def forward(self, pooled: Tensor) -> Verdicts:
        hidden = self.hidden(pooled)
        return Verdicts(self.classes.of_rows(hidden)[:, 0], self.offsets.of_rows(hidden).mT)
