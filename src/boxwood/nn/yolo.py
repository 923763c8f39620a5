"""The prediction layer that YOLO's second and third versions share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from boxwood.nn import coding
from boxwood.nn.anchors import Shape, anchor_grid, cell_grid
from boxwood.nn.layers import ClassPredictor, Predictor
from boxwood.nn.losses import binary_loss
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets


class Predictions(NamedTuple):
    values: Tensor  # (B, A, 4) tx, ty, tw, th
    objectness: Tensor  # (B, A) logits
    classes: Tensor  # (B, A, classes) logits
    anchors: Tensor  # (A, 4)
    cells: Tensor  # (A, 4)

    @property
    def boxes(self) -> Tensor:
        """(B, A, 4) centre = cell + sigmoid(t), and size = anchor * exp(t)."""
        centres = self.cells[:, :2] + self.values[..., :2].sigmoid() * coding.sizes(self.cells)
        return coding.from_centres(
            centres, coding.grown(coding.sizes(self.anchors), self.values[..., 2:])
        )

    def match(self, targets: list[Targets], ignored_from: float) -> Matches:
        """An object goes to the anchor most like it in the cell that holds its centre.

        Other anchors are ignored where their boxes overlap an object by `ignored_from`.
        """
        rows = []
        for boxes, own in zip(self.boxes.detach(), targets, strict=True):
            near = (box_iou(boxes, own.boxes) > ignored_from).any(dim=1)
            row = torch.where(near | own.ignores(boxes), IGNORED, BACKGROUND)
            centres, sizes = coding.centres(own.boxes)[:, None], coding.sizes(own.boxes)[:, None]
            holds = ((self.cells[:, :2] <= centres) & (centres < self.cells[:, 2:])).all(dim=2)
            shapes = coding.sizes(self.anchors)
            shared = torch.minimum(sizes, shapes).prod(dim=2)
            likeness = shared / (sizes.prod(dim=2) + shapes.prod(dim=1) - shared)
            row[(likeness * holds).argmax(dim=1)] = torch.arange(len(centres), device=row.device)
            rows.append(row)
        return Matches.of(rows, targets)

    def losses(self, matches: Matches, box_weight: float, classes: Tensor) -> dict[str, Tensor]:
        """For each object. `classes` is their summed loss, which the versions take differently."""
        objectness = binary_loss(self.objectness, matches.objects.float())
        parts = {
            "box": box_weight * self._box_loss(matches),
            "object": objectness[matches.labels != IGNORED].sum(),
            "class": classes,
        }
        return {name: part / matches.total for name, part in parts.items()}

    def _box_loss(self, matches: Matches) -> Tensor:
        """Summed squared errors of the place in the cell and the logs of the size."""
        objects = matches.objects
        which, truth, values = objects.nonzero()[:, 1], matches.boxes[objects], self.values[objects]
        place = (coding.centres(truth) - self.cells[which, :2]) / coding.sizes(self.cells[which])
        logs = (coding.sizes(truth) / coding.sizes(self.anchors[which])).log()
        return (values[:, :2].sigmoid() - place).square().sum() + (
            values[:, 2:] - logs
        ).square().sum()


class YoloLayer(nn.Module):
    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        shapes: Sequence[Sequence[Shape]],
        classes: int,
    ) -> None:
        super().__init__()
        self.strides, self.shapes, count = strides, shapes, len(shapes[0])
        self.values = nn.ModuleList(Predictor(inputs, 4, count) for inputs in channels)
        self.objectness = nn.ModuleList(Predictor(c, 1, count, prior=0.01) for c in channels)
        self.classes = nn.ModuleList(ClassPredictor(c, classes, count) for c in channels)

    def forward(self, levels: Sequence[Tensor]) -> Predictions:
        values, objectness, classes = (
            torch.cat([layer(level) for layer, level in zip(layers, levels, strict=True)], dim=1)
            for layers in (self.values, self.objectness, self.classes)
        )
        anchors = anchor_grid(levels, self.strides, self.shapes)
        cells = cell_grid(levels, self.strides, len(self.shapes[0]))
        return Predictions(values, objectness[..., 0], classes, anchors, cells)
