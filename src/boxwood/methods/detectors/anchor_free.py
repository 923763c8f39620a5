"""Each cell of a pyramid predicts its distances to an object's four sides.

It follows FCOS (Tian and others, ICCV 2019), with the task-aligned assignment of TOOD (Feng and
others, ICCV 2021): a cell learns from the object that it already predicts well, and its score
learns how well.
"""

from functools import partial

import torch
from torch import Tensor
from torchvision.ops import box_iou, complete_box_iou_loss

from boxwood.nn import box_coding
from boxwood.nn.anchors import cell_grid
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, Tower
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.training import train_network

_TOP_K = 10


class AnchorFree(DetectionNetwork):
    """A feature pyramid, a shared tower, and class and box predictors."""

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: AnchorFreeSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        self.pyramid = FeaturePyramid(backbone.channels, settings.width)
        self.tower = Tower(settings.width, settings.tower, len(self.STRIDES))
        self.classes = ClassPredictor(settings.width, num_classes, prior=0.01)
        self.sides = Predictor(settings.width, 4, kernel_size=3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, A, classes) logits, (B, A, 4) boxes, and the (A, 4) cells that they come from."""
        levels = self.tower(self.pyramid(self.backbone(images)))
        cells = cell_grid(levels, self.STRIDES)
        outwards = 2 * box_coding.sizes(cells).repeat(1, 2) * cells.new_tensor([-1, -1, 1, 1])
        boxes = box_coding.centres(cells).repeat(1, 2) + box_coding.scale_by_exp(
            outwards, self.sides.on_levels(levels)
        )
        return self.classes.on_levels(levels), boxes, cells

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        logits, boxes, cells = self(images)
        per_image = zip(logits.detach().sigmoid(), boxes.detach(), targets, strict=True)
        rows, qualities = zip(
            *(_task_aligned_assign(cells, *image) for image in per_image), strict=True
        )
        matches, quality = Matches.gather(list(rows), targets), torch.stack(qualities)
        objects, total = matches.is_positive, quality.sum().clamp(min=1)

        expected = matches.one_hot(logits.shape[2]) * quality[..., None]
        focal = binary_cross_entropy(logits, expected) * (expected - logits.sigmoid()) ** 2
        box_losses = complete_box_iou_loss(boxes[objects], matches.boxes[objects])
        return {
            "class": (focal.sum(dim=2) * (matches.labels != IGNORED)).sum() / total,
            "box": 5 * (box_losses * quality[objects]).sum() / total,
        }

    def predict(self, image: Tensor) -> Predictions:
        logits, boxes, _ = self(image)
        return postprocess(boxes[0], logits[0].sigmoid(), self.settings.overlap, min_score=0.05)


def _task_aligned_assign(
    cells: Tensor, scores: Tensor, boxes: Tensor, target: Targets
) -> tuple[Tensor, Tensor]:
    """(A,) each cell's row of the targets, and the score that it should give."""
    rest = torch.where(target.ignores(cells) | target.ignores(boxes), IGNORED, BACKGROUND)
    if not len(target.boxes):
        return rest, scores.new_zeros(len(cells))
    # An object thinner than the finest cell is widened, so that it covers some cell's centre.
    reach = box_coding.sizes(target.boxes).clamp(min=AnchorFree.STRIDES[0]) / 2
    apart = (box_coding.centres(cells) - box_coding.centres(target.boxes)[:, None]).abs()
    ious = box_iou(target.boxes, boxes) * (apart <= reach[:, None]).all(dim=2)
    alignment = scores.T[target.labels].sqrt() * ious**4
    least = alignment.topk(min(_TOP_K, len(cells))).values[:, -1:]
    ious = ious * (alignment >= least)
    most, rows = ious.max(dim=0)  # a cell that two objects want goes to the better fit
    is_own = (rows == torch.arange(len(target.boxes), device=rows.device)[:, None]) & (most > 0)
    alignment, ious = alignment * is_own, ious * is_own
    to_overlap = ious.amax(dim=1) / alignment.amax(dim=1).clamp(min=1e-30)
    return torch.where(most > 0, rows, rest), (alignment * to_overlap[:, None]).amax(dim=0)


train, load = partial(train_network, AnchorFree), partial(load_network, AnchorFree)
