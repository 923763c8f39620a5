"""The default detector: each cell of a pyramid predicts its distances to an object's four sides.

It follows FCOS (Tian and others, ICCV 2019), with the task-aligned assignment of TOOD (Feng and
others, ICCV 2021): a cell learns from the object that it already predicts well, and its score
learns how well.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import box_iou, complete_box_iou_loss

from boxwood.nn.anchors import cell_grid
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.box_coding import centres, scale_by_exp, sizes
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, TopDownNeck, Tower
from boxwood.nn.losses import binary_cross_entropy, softmax_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.training import train_network

_TOP_K = 10  # positive cells an object
_BOX_LOSS_WEIGHT = 5
_CLASS_LR_FACTOR = 10  # with so few inputs, the class predictor would learn too slowly
_CONTEXT_SCALE = 0.5  # so many inputs would otherwise learn too fast
_MIN_SCORE = 0.02


class DenseOutput(NamedTuple):
    """The predictions for every cell of a batch."""

    logits: Tensor  # (B, A, 1) objectness; or (B, A, classes) in a network without objectness
    class_logits: Tensor | None  # (B, A, classes) for a softmax, given that there is an object
    boxes: Tensor  # (B, A, 4)
    cells: Tensor  # (A, 4)

    @property
    def scores(self) -> Tensor:
        """(B, A, classes) probabilities."""
        if self.class_logits is None:
            return self.logits.sigmoid()
        return self.logits.sigmoid() * self.class_logits.softmax(dim=2)


class AnchorFree(DetectionNetwork):
    """A neck, a tower that all levels share, and predictors of objectness, class and box.

    All classes learn one objectness together, which pretraining has begun. The classes are told
    apart by a softmax, which also reads a pretrained backbone's last features: those know far more
    kinds of things than the neck has seen.
    """

    PRETRAINED = Path(__file__).with_name("anchor_free.safetensors")
    CPU_BFLOAT16 = True
    MIN_CROP = 160
    BLANK_SHARE = 0.05  # or its objectness may take any flat area for an object

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: AnchorFreeSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        neck = TopDownNeck if config.top_down_neck else FeaturePyramid
        self.strides = backbone.strides[::-1] if config.top_down_neck else backbone.strides
        self.pyramid = neck(backbone.channels, settings.width)
        self.tower = Tower(settings.width, settings.tower, len(self.strides))
        self.classes = ClassPredictor(settings.width, num_classes, prior=0.01)
        self.sides = Predictor(settings.width, 4, kernel_size=3)
        if config.has_objectness:
            self.objectness = Predictor(settings.width, 1, prior=0.01)
        if config.has_objectness and settings.pretrained:
            self.context_classes = ClassPredictor(backbone.channels[-1], num_classes)

    @classmethod
    def backbone_strides(cls, settings: AnchorFreeSettings) -> tuple[int, ...]:
        return tuple(stride for stride in cls.STRIDES if stride >= settings.stride)

    def param_groups(self) -> list[ParamGroup]:
        head, backbone = super().param_groups()
        if not self.config.has_objectness:
            return [head, backbone]
        fast = {*self.classes.parameters()}
        rest = head._replace(parameters=[one for one in head.parameters if one not in fast])
        classes = ParamGroup([*self.classes.parameters()], _CLASS_LR_FACTOR * head.peak_lr)
        return [rest, backbone, classes]

    def forward(self, images: Tensor) -> DenseOutput:
        features = self.backbone(images)
        levels = self.tower(self.pyramid(features))
        cells = cell_grid(levels, self.strides)
        outwards = 2 * sizes(cells).repeat(1, 2) * cells.new_tensor([-1, -1, 1, 1])
        boxes = centres(cells).repeat(1, 2) + scale_by_exp(outwards, self.sides.on_levels(levels))
        class_logits = self.classes.on_levels(levels)
        if not self.config.has_objectness:
            return DenseOutput(class_logits, None, boxes, cells)
        if self.settings.pretrained:
            context = _CONTEXT_SCALE * self.context_classes.feature_map(features[-1])
            resized = [interpolate(context, level.shape[2:], mode="bilinear") for level in levels]
            by_cell = torch.cat([one.flatten(2) for one in resized], dim=2).transpose(1, 2)
            class_logits = class_logits + by_cell
        return DenseOutput(self.objectness.on_levels(levels), class_logits, boxes, cells)

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        """Quality focal loss, CIoU loss and cross-entropy, each weighted by a match's quality."""
        output = self.forward(images)
        per_image = zip(output.scores.detach(), output.boxes.detach(), targets, strict=True)
        assigned = [self._task_aligned_assign(output.cells, *image) for image in per_image]
        matches = Matches.gather([rows for rows, _ in assigned], targets)
        quality = torch.stack([quality for _, quality in assigned])
        positive = matches.is_positive

        logits, expected = output.logits, self.score_targets(matches) * quality[..., None]
        focal = binary_cross_entropy(logits, expected) * (expected - logits.sigmoid()) ** 2
        ciou = complete_box_iou_loss(output.boxes[positive], matches.boxes[positive])
        sums = {
            "score": (focal.sum(dim=2) * (matches.labels != IGNORED)).sum(),
            "box": _BOX_LOSS_WEIGHT * (ciou * quality[positive]).sum(),
        }
        if output.class_logits is not None:
            losses = softmax_cross_entropy(
                output.class_logits, matches.labels.where(positive, IGNORED)
            )
            sums["class"] = (losses * quality).sum()
        return {name: total / quality.sum().clamp(min=1) for name, total in sums.items()}

    def score_targets(self, matches: Matches) -> Tensor:
        """1 for each of `DenseOutput.logits` that should be high, and otherwise 0."""
        if self.config.has_objectness:
            return matches.is_positive[..., None]
        return matches.one_hot(self.classes.values)

    def predict(self, image: Tensor) -> Predictions:
        output = self.forward(image)
        return postprocess(output.boxes[0], output.scores[0], self.settings.overlap, _MIN_SCORE)

    def _task_aligned_assign(
        self, cells: Tensor, scores: Tensor, boxes: Tensor, target: Targets
    ) -> tuple[Tensor, Tensor]:
        """(A,) each cell's row of the targets, and the score that it should give."""
        unmatched = torch.full((len(cells),), BACKGROUND, device=cells.device)
        if len(target.ignored):
            unmatched[target.ignores(cells) | target.ignores(boxes)] = IGNORED
        if not len(target.boxes):
            return unmatched, scores.new_zeros(len(cells))
        # An object thinner than the finest cell is widened, so that it covers some cell's centre.
        reach = sizes(target.boxes).clamp(min=self.settings.stride) / 2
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


train, load = partial(train_network, AnchorFree), partial(load_network, AnchorFree)
