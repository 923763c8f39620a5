"""The quick default: each cell of a pyramid predicts its distances to an object's four sides.

It follows FCOS (Tian and others, ICCV 2019), with the task-aligned assignment of TOOD (Feng and
others, ICCV 2021): a cell learns from the object that it already predicts well, and its score
learns how well.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torchvision.ops import box_iou, complete_box_iou_loss

from boxwood.nn import coding
from boxwood.nn.anchors import cell_grid
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import ClassPredictor, FeaturePyramid, Predictor, Tower
from boxwood.nn.losses import binary_loss
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets
from boxwood.nn.network import Network, Plan
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.training import train_network

_CELLS_AN_OBJECT = 10


class AnchorFree(Network):
    def __init__(self, backbone: Backbone, plan: Plan, settings: AnchorFreeSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        self.pyramid = FeaturePyramid(backbone.channels, settings.width)
        self.tower = Tower(settings.width, settings.tower, len(self.STRIDES))
        self.classes = ClassPredictor(settings.width, classes, prior=0.01)
        self.sides = Predictor(settings.width, 4, side=3)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """(B, A, classes) logits, (B, A, 4) boxes, and the (A, 4) cells that they come from."""
        levels = self.tower(self.pyramid(features))
        cells = cell_grid(levels, self.STRIDES)
        outwards = 2 * coding.sizes(cells).repeat(1, 2) * cells.new_tensor([-1, -1, 1, 1])
        boxes = coding.centres(cells).repeat(1, 2) + coding.grown(outwards, self.sides.over(levels))
        return self.classes.over(levels), boxes, cells

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        logits, boxes, cells = self(features)
        images = zip(logits.detach().sigmoid(), boxes.detach(), targets, strict=True)
        rows, qualities = zip(*(_assign(cells, *image) for image in images), strict=True)
        matches, quality = Matches.of(list(rows), targets), torch.stack(qualities)
        objects, total = matches.objects, quality.sum().clamp(min=1)

        wanted = matches.one_hot(logits.shape[2]) * quality[..., None]
        focal = binary_loss(logits, wanted) * (wanted - logits.sigmoid()) ** 2
        misfit = complete_box_iou_loss(boxes[objects], matches.boxes[objects])
        return {
            "class": (focal.sum(dim=2) * (matches.labels != IGNORED)).sum() / total,
            "box": 5 * (misfit * quality[objects]).sum() / total,
        }

    def find(self, image: Tensor) -> Found:
        logits, boxes, _ = self(self.backbone(image))
        return best_of(boxes[0], logits[0].sigmoid(), self.overlap, least=0.05)


def _assign(cells: Tensor, scores: Tensor, boxes: Tensor, own: Targets) -> tuple[Tensor, Tensor]:
    """(A,) each cell's row of the targets, and the score that it should give."""
    rest = torch.where(own.ignores(cells) | own.ignores(boxes), IGNORED, BACKGROUND)
    if not len(own.boxes):
        return rest, scores.new_zeros(len(cells))
    # An object thinner than the finest cell is widened, so that it covers some cell's centre.
    reach = coding.sizes(own.boxes).clamp(min=AnchorFree.STRIDES[0]) / 2
    apart = (coding.centres(cells) - coding.centres(own.boxes)[:, None]).abs()
    overlaps = box_iou(own.boxes, boxes) * (apart <= reach[:, None]).all(dim=2)
    alignment = scores.T[own.labels].sqrt() * overlaps**4
    least = alignment.topk(min(_CELLS_AN_OBJECT, len(cells))).values[:, -1:]
    overlaps = overlaps * (alignment >= least)
    most, rows = overlaps.max(dim=0)  # a cell that two objects want goes to the better fit
    is_own = (rows == torch.arange(len(own.boxes), device=rows.device)[:, None]) & (most > 0)
    alignment, overlaps = alignment * is_own, overlaps * is_own
    to_overlap = overlaps.amax(dim=1) / alignment.amax(dim=1).clamp(min=1e-30)
    return torch.where(most > 0, rows, rest), (alignment * to_overlap[:, None]).amax(dim=0)


train, load = partial(train_network, AnchorFree), partial(load_network, AnchorFree)
