"""Anchor-free box heads: each cell of a pyramid predicts its distances to an object's four sides.

They follow FCOS (Tian and others, ICCV 2019), with the task-aligned assignment of TOOD (Feng and
others, ICCV 2021): a cell is assigned to the object that it already predicts well, and the target
of its score is the quality of that prediction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import box_iou, complete_box_iou_loss

from boxwood.nn.anchors import cell_grid
from boxwood.nn.box_coding import centres, scale_by_exp, sizes
from boxwood.nn.heads.base import BoxLoss, Features, Losses, OneStageHead
from boxwood.nn.layers import ClassPredictor, Predictor, Tower
from boxwood.nn.losses import quality_focal_loss, softmax_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Assignment, Matches, Targets
from boxwood.nn.optimizer import ParamGroup

_TOP_K = 10  # positive cells an object
_BOX_LOSS_WEIGHT = 5
_CLASS_LR_FACTOR = 10  # with so few inputs, the class predictor would learn too slowly
_CONTEXT_SCALE = 0.5  # so many inputs would otherwise learn too fast


class DenseOutput(NamedTuple):
    """The predictions for every cell of a batch."""

    boxes: Tensor  # (B, A, 4)
    logits: Tensor  # (B, A, classes or 1), whose sigmoid learns the quality of a match
    class_logits: Tensor  # (B, A, classes)
    cells: Tensor  # (A, 4)


class AnchorFreeHead(OneStageHead):
    """A tower that all levels share, a box predictor, and a sigmoid for each class."""

    takes_any_size = True

    def __init__(self, width: int, depth: int, strides: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.strides = strides
        self.tower = Tower(width, depth, len(strides))
        self.classes = ClassPredictor(width, num_classes, prior=0.01)
        self.sides = Predictor(width, 4, kernel_size=3)

    def forward(self, features: Features) -> DenseOutput:
        return self._decode(self.tower(features.levels))

    def _decode(self, hidden: list[Tensor]) -> DenseOutput:
        cells = cell_grid(hidden, self.strides)
        outwards = 2 * sizes(cells).repeat(1, 2) * cells.new_tensor([-1, -1, 1, 1])
        boxes = centres(cells).repeat(1, 2) + scale_by_exp(outwards, self.sides.on_levels(hidden))
        logits = self.classes.on_levels(hidden)
        return DenseOutput(boxes, logits, logits, cells)

    def scores(self, output: DenseOutput) -> Tensor:
        """(B, A, classes) probabilities."""
        return output.logits.sigmoid()

    def score_losses(self, output: DenseOutput, matches: Matches, quality: Tensor) -> Losses:
        """The summed losses of `scores`, given the (B, A) quality of each match."""
        expected = matches.one_hot(self.classes.values) * quality[..., None]
        return {"score": quality_focal_loss(output.logits, expected, matches)}

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        """The score losses and the CIoU loss, each weighted by a match's quality."""
        output = self.forward(features)
        boxes = output.boxes.detach()
        rows, qualities = [], []
        for image in zip(self.scores(output).detach(), boxes, targets, strict=True):
            row, quality = _task_aligned_assign(output.cells, min(self.strides), *image)
            rows.append(row)
            qualities.append(quality)
        matches, quality = Matches.gather(rows, targets), torch.stack(qualities)
        positive = matches.is_positive
        ciou = complete_box_iou_loss(output.boxes[positive], matches.boxes[positive])
        sums = self.score_losses(output, matches, quality)
        sums["box"] = _BOX_LOSS_WEIGHT * (ciou * quality[positive]).sum()
        terms = {name: total / quality.sum().clamp(min=1) for name, total in sums.items()}
        return BoxLoss(terms, Assignment([*boxes], rows, targets))

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        output = self.forward(features)
        return output.boxes, self.scores(output)


class ObjectnessHead(AnchorFreeHead):
    """One objectness for all classes, which can be pretrained, times a softmax over the classes.

    With `context_channels`, the softmax also reads the backbone's last level, whose ImageNet
    features separate far more classes than the neck's do. The last `num_hidden` classes of the
    softmax are not reported, so an object of one of those gets a low score in all the others.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        strides: Sequence[int],
        num_classes: int,
        context_channels: int | None,
        num_hidden: int = 0,
    ) -> None:
        super().__init__(width, depth, strides, num_classes + num_hidden)
        self.num_hidden = num_hidden
        self.objectness = Predictor(width, 1, prior=0.01)
        self.context_classes = None
        if context_channels:
            self.context_classes = ClassPredictor(context_channels, num_classes + num_hidden)

    def forward(self, features: Features) -> DenseOutput:
        hidden = self.tower(features.levels)
        output = self._decode(hidden)
        class_logits = output.class_logits
        if self.context_classes is not None:
            context = _CONTEXT_SCALE * self.context_classes.feature_map(features.backbone[-1])
            resized = [interpolate(context, level.shape[2:], mode="bilinear") for level in hidden]
            by_cell = torch.cat([level.flatten(2) for level in resized], dim=2).transpose(1, 2)
            class_logits = class_logits + by_cell
        return output._replace(logits=self.objectness.on_levels(hidden), class_logits=class_logits)

    def scores(self, output: DenseOutput) -> Tensor:
        probabilities = output.class_logits.softmax(dim=2)
        if self.num_hidden:
            probabilities = probabilities[..., : self.classes.values - self.num_hidden]
        return output.logits.sigmoid() * probabilities

    def score_losses(self, output: DenseOutput, matches: Matches, quality: Tensor) -> Losses:
        expected = (matches.is_positive * quality)[..., None]
        labels = matches.labels.where(matches.is_positive, IGNORED)
        return {
            "score": quality_focal_loss(output.logits, expected, matches),
            "class": (softmax_cross_entropy(output.class_logits, labels) * quality).sum(),
        }

    def param_groups(self, lr: float) -> list[ParamGroup]:
        return [ParamGroup([*self.classes.parameters()], _CLASS_LR_FACTOR * lr)]


def _task_aligned_assign(
    cells: Tensor, finest_stride: int, scores: Tensor, boxes: Tensor, target: Targets
) -> tuple[Tensor, Tensor]:
    """(A,) each cell's row of the targets, and the score that it should give."""
    unmatched = torch.full((len(cells),), BACKGROUND, device=cells.device)
    if len(target.ignored):
        unmatched[target.ignores(cells) | target.ignores(boxes)] = IGNORED
    if not len(target.boxes):
        return unmatched, scores.new_zeros(len(cells))
    # An object thinner than the finest cell is widened, so that it covers some cell's centre.
    reach = sizes(target.boxes).clamp(min=finest_stride) / 2
    distances = (centres(cells) - centres(target.boxes)[:, None]).abs()
    ious = box_iou(target.boxes, boxes) * (distances <= reach[:, None]).all(dim=2)
    alignment = scores.T[target.labels].sqrt() * ious.square().square()
    kth_best = alignment.topk(min(_TOP_K, len(cells))).values[:, -1:]
    ious = ious * (alignment >= kth_best)
    best_iou, rows = ious.max(dim=0)  # a cell that two objects want goes to the better fit
    objects = torch.arange(len(target.boxes), device=rows.device)[:, None]
    is_assigned = (rows == objects) & (best_iou > 0)
    alignment, ious = alignment * is_assigned, ious * is_assigned
    normaliser = ious.amax(dim=1) / alignment.amax(dim=1).clamp(min=1e-30)
    quality = (alignment * normaliser[:, None]).amax(dim=0)
    return torch.where(best_iou > 0, rows, unmatched), quality
