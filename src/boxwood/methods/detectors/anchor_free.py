"""The default detector: each cell of a pyramid predicts its distances to an object's four sides.

It follows FCOS (Tian and others, ICCV 2019), with the task-aligned assignment of TOOD (Feng and
others, ICCV 2021): a cell learns from the object that it already predicts well, and its score
learns how well.
"""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torchvision.ops import box_iou, complete_box_iou_loss

from boxwood.nn.anchors import cell_grid
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.box_coding import centres, scale_by_exp, sizes
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, TopDownNeck, Tower
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.training import train_network

_TOP_K = 10  # positive cells an object
_BOX_LOSS_WEIGHT = 5


class AnchorFree(DetectionNetwork):
    """A neck, a tower that all levels share, and class and box predictors."""

    PRETRAINED = Path(__file__).with_name("anchor_free.safetensors")
    CPU_BFLOAT16 = True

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

    @classmethod
    def backbone_strides(cls, settings: AnchorFreeSettings) -> tuple[int, ...]:
        return tuple(stride for stride in cls.STRIDES if stride >= settings.stride)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, A, classes) logits, (B, A, 4) boxes, and the (A, 4) cells that they come from."""
        levels = self.tower(self.pyramid(self.backbone(images)))
        cells = cell_grid(levels, self.strides)
        outwards = 2 * sizes(cells).repeat(1, 2) * cells.new_tensor([-1, -1, 1, 1])
        boxes = centres(cells).repeat(1, 2) + scale_by_exp(outwards, self.sides.on_levels(levels))
        return self.classes.on_levels(levels), boxes, cells

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        """The quality focal loss of the classes, and the CIoU loss of the boxes."""
        logits, boxes, cells = self(images)
        per_image = zip(logits.detach().sigmoid(), boxes.detach(), targets, strict=True)
        assigned = [self._task_aligned_assign(cells, *image) for image in per_image]
        matches = Matches.gather([rows for rows, _ in assigned], targets)
        quality = torch.stack([quality for _, quality in assigned])
        positive, total = matches.is_positive, quality.sum().clamp(min=1)

        expected = self.class_targets(matches) * quality[..., None]
        focal = binary_cross_entropy(logits, expected) * (expected - logits.sigmoid()) ** 2
        box_losses = complete_box_iou_loss(boxes[positive], matches.boxes[positive])
        return {
            "class": (focal.sum(dim=2) * (matches.labels != IGNORED)).sum() / total,
            "box": _BOX_LOSS_WEIGHT * (box_losses * quality[positive]).sum() / total,
        }

    def class_targets(self, matches: Matches) -> Tensor:
        """(B, A, classes) 1 for each class that a cell should predict."""
        return matches.one_hot(self.classes.values)

    def predict(self, image: Tensor) -> Predictions:
        logits, boxes, _ = self(image)
        return postprocess(boxes[0], logits[0].sigmoid(), self.settings.overlap, min_score=0.05)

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
