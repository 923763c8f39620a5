"""Object heads that regress a few numbers from the cell that detected the object."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.heads.base import Features, Losses, ObjectHead
from boxwood.nn.matching import Assignment
from boxwood.nn.postprocess import Predictions

_WINDOW = 3  # cells a side
_HIDDEN = 128


class Positives(NamedTuple):
    """A batch's cells that are assigned to an object."""

    values: Tensor  # (P, values) what the head gives there
    boxes: Tensor  # (P, 4) what the box head gives there
    expected: Tensor  # (P, ...) the object's row of the head's targets


class CellHead(ObjectHead):
    """A 3 x 3 convolution and two 1 x 1 ones, computed only at the cells that need them."""

    def __init__(self, width: int, values: int) -> None:
        super().__init__()
        predictor = nn.Linear(_HIDDEN, values)
        nn.init.normal_(predictor.weight, std=0.001)
        nn.init.zeros_(predictor.bias)
        # Without the norms, offsets grow with the strength of the features, and so overshoot.
        self.layers = nn.Sequential(
            nn.Linear(_WINDOW**2 * width, _HIDDEN),
            nn.LayerNorm(_HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.LayerNorm(_HIDDEN),
            nn.ReLU(inplace=True),
            predictor,
        )

    @abstractmethod
    def decode(self, values: Tensor, boxes: Tensor) -> Tensor:
        """The output for (N, values) at cells that predict these (N, 4) boxes."""

    @abstractmethod
    def losses(self, positives: Positives) -> Losses:
        """The losses on at least one positive."""

    def forward(self, features: Features, images: Tensor, rows: Tensor) -> Tensor:
        """(N, values) for (N,) images of the batch and (N,) cells, numbered through the levels."""
        values: Tensor = self.layers(_windows(features.levels, images, rows))
        return values.float()

    def loss_on(self, features: Features, assignment: Assignment, targets: list[Tensor]) -> Losses:
        """`losses` on the positives, given each image's (objects, ...) targets."""
        assigned = torch.stack(assignment.rows)
        images, rows = (assigned >= 0).nonzero().T
        if not len(rows):
            return {}
        pairs = zip(targets, assigned, strict=True)
        expected = torch.cat([own[row[row >= 0]] for own, row in pairs if len(own)])
        boxes = torch.stack(assignment.boxes)[images, rows]
        return self.losses(Positives(self.forward(features, images, rows), boxes, expected))

    def predict(self, features: Features, found: Predictions) -> Tensor:
        return self.decode(self.forward(features, found.rows * 0, found.rows), found.boxes)


def _windows(levels: list[Tensor], images: Tensor, rows: Tensor) -> Tensor:
    """(N, 9 * C) the features of each cell and its neighbours, with zeros outside the level."""
    tables, corners, pitches, start = [], [], [], 0
    for level in levels:
        padded = functional.pad(level.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        y, x = (torch.arange(side, device=level.device) for side in level.shape[2:])
        pitch = padded.shape[2]
        corners.append((start + y[:, None] * pitch + x).flatten())
        pitches.append(torch.zeros_like(corners[-1]) + pitch)
        tables.append(padded.flatten(1, 2))
        start = start + padded.shape[1] * pitch
    steps = torch.arange(_WINDOW, device=rows.device)
    corner, pitches_of_rows = torch.cat(corners)[rows] + images * start, torch.cat(pitches)[rows]
    index = corner[:, None, None] + steps[:, None] * pitches_of_rows[:, None, None] + steps
    table = torch.cat(tables, dim=1).flatten(0, 1)
    return functional.embedding(index, table).flatten(1)
