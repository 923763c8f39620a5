"""The box head that YOLOv2 and YOLOv3 share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from boxwood.nn.anchors import Anchors, anchor_grid, cell_grid
from boxwood.nn.box_coding import centres, from_centres, scale_by_exp, sizes
from boxwood.nn.heads.base import BoxLoss, Features, OneStageHead
from boxwood.nn.layers import ClassPredictor, Predictor, per_level
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Assignment, Matches, Targets


class YoloOutput(NamedTuple):
    """The head's predictions for every anchor of a batch."""

    deltas: Tensor  # (B, A, 4) tx, ty, tw, th
    objectness: Tensor  # (B, A) logits
    classes: Tensor  # (B, A, classes) logits
    anchors: Tensor  # (A, 4)
    cells: Tensor  # (A, 4)

    @property
    def boxes(self) -> Tensor:
        """(B, A, 4) centre = cell + sigmoid(t), and size = anchor * exp(t)."""
        centre = self.cells[:, :2] + self.deltas[..., :2].sigmoid() * sizes(self.cells)
        return from_centres(centre, scale_by_exp(sizes(self.anchors), self.deltas[..., 2:]))

    def assign(self, targets: list[Targets], ignore_iou: float) -> Assignment:
        """Assign each object to the anchor of the most similar shape in the cell of its centre.

        Other anchors are ignored where their boxes overlap an object by more than `ignore_iou`.
        """
        rows, anchor_sizes, predicted = [], sizes(self.anchors), [*self.boxes.detach()]
        for boxes, target in zip(predicted, targets, strict=True):
            is_near = (box_iou(boxes, target.boxes) > ignore_iou).any(dim=1)
            row = torch.where(is_near | target.ignores(boxes), IGNORED, BACKGROUND)
            centre, size = centres(target.boxes)[:, None], sizes(target.boxes)[:, None]
            is_in_cell = ((self.cells[:, :2] <= centre) & (centre < self.cells[:, 2:])).all(dim=2)
            intersection = torch.minimum(size, anchor_sizes).prod(dim=2)
            shape_iou = intersection / (size.prod(dim=2) + anchor_sizes.prod(dim=1) - intersection)
            best = (shape_iou * is_in_cell).argmax(dim=1)
            row[best] = torch.arange(len(best), device=row.device)
            rows.append(row)
        return Assignment(predicted, rows, targets)

    def box_loss(self, matches: Matches) -> Tensor:
        """Summed squared errors of the position in the cell and of the logs of the size."""
        positive = matches.is_positive
        rows, boxes = positive.nonzero()[:, 1], matches.boxes[positive]
        deltas = self.deltas[positive]
        position = (centres(boxes) - self.cells[rows, :2]) / sizes(self.cells[rows])
        log_size = (sizes(boxes) / sizes(self.anchors[rows])).log()
        position_error = (deltas[:, :2].sigmoid() - position).square().sum()
        return position_error + (deltas[:, 2:] - log_size).square().sum()


class YoloHead(OneStageHead):
    """Predicts box deltas, objectness and classes, with separate layers for each level."""

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        shapes: Anchors,
        num_classes: int,
        *,
        ignore_iou: float,
        box_weight: float,
    ) -> None:
        super().__init__()
        self.ignore_iou, self.box_weight = ignore_iou, box_weight
        self.strides, self.shapes, count = strides, shapes, len(shapes[0])
        self.values = nn.ModuleList(Predictor(inputs, 4, count) for inputs in channels)
        self.objectness = nn.ModuleList(Predictor(c, 1, count, prior=0.01) for c in channels)
        self.classes = nn.ModuleList(ClassPredictor(c, num_classes, count) for c in channels)

    @abstractmethod
    def class_scores(self, logits: Tensor) -> Tensor:
        """Probabilities for (B, A, classes) logits."""

    @abstractmethod
    def class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The summed loss of the positives' (P, classes) logits."""

    def forward(self, levels: Sequence[Tensor]) -> YoloOutput:
        return YoloOutput(
            deltas=per_level(self.values, levels),
            objectness=per_level(self.objectness, levels)[..., 0],
            classes=per_level(self.classes, levels),
            anchors=anchor_grid(levels, self.strides, self.shapes),
            cells=cell_grid(levels, self.strides, len(self.shapes[0])),
        )

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        output = self.forward(features.levels)
        assignment = output.assign(targets, self.ignore_iou)
        matches = Matches.gather(assignment.rows, targets)
        positive = matches.is_positive
        objectness = binary_cross_entropy(output.objectness, positive.float())
        sums = {
            "box": self.box_weight * output.box_loss(matches),
            "objectness": objectness[matches.labels != IGNORED].sum(),
            "class": self.class_loss(output.classes[positive], matches.labels[positive]),
        }
        terms = {name: total / matches.num_positives for name, total in sums.items()}
        return BoxLoss(terms, assignment)

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        output = self.forward(features.levels)
        scores = output.objectness[..., None].sigmoid() * self.class_scores(output.classes)
        return output.boxes, scores
