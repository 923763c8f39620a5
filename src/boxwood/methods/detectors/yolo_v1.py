"""Redmon, Divvala, Girshick and Farhadi, "You Only Look Once", CVPR 2016.

The paper's fully connected output needs examples in every cell, which a few hundred images do not
give. So here the predictors are convolutional, and the fully connected layers only add features.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from boxwood.nn import box_coding
from boxwood.nn.backend import load_network
from boxwood.nn.heads.base import BoxLoss, Features, OneStageHead
from boxwood.nn.layers import (
    ClassPredictor,
    Predictor,
    conv_leaky,
)
from boxwood.nn.matching import BACKGROUND, IGNORED, Assignment, Targets
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import (
    YoloV1Settings,
)
from boxwood.nn.training import (
    Recipe,
    train_network,
)

_BOX_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 0.5
_NARROW, _HIDDEN = 16, 256  # channels a cell, and units, of the fully connected layers


class GridNeck(nn.Module):
    """Features on an S x S grid, joined by those of fully connected layers over all cells."""

    def __init__(self, channels: int, width: int, side: int) -> None:
        super().__init__()
        self.side, flat = side, _NARROW * side**2
        self.reduce = conv_leaky(channels, width, 1)
        self.convs = nn.Sequential(conv_leaky(width, width, 3), conv_leaky(width, width, 3))
        self.connected = nn.Sequential(
            conv_leaky(width, _NARROW, 1),
            nn.Flatten(),
            nn.Linear(flat, _HIDDEN),
            nn.LeakyReLU(0.1),
            nn.Dropout(0.5),
            nn.Linear(_HIDDEN, flat),
            nn.Unflatten(1, (_NARROW, self.side, self.side)),
        )

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        reduced = self.reduce(features[0])
        grid = self.convs(functional.interpolate(reduced, self.side, mode="bilinear"))
        return [torch.cat([grid, self.connected(grid)], dim=1)]


class YoloV1Head(OneStageHead):
    """B boxes and one class for each cell."""

    def __init__(self, spec: NetworkSpec[YoloV1Settings]) -> None:
        super().__init__()
        self.side, self.input_size = spec.settings.grid, spec.config.letterbox.size
        self.boxes = Predictor(spec.settings.width + _NARROW, 5, spec.settings.boxes)
        self.classes = ClassPredictor(spec.settings.width + _NARROW, spec.num_classes)

    def _box_values(self, grid: Tensor) -> Tensor:
        """(N, S * S, B, 5) x, y, the square roots of width and height, and confidence."""
        start = grid.new_tensor([0.5, 0.5, 0.5, 0.5, 0])
        return self.boxes(grid).unflatten(1, (self.side**2, -1)) + start

    def _decode(self, values: Tensor) -> Tensor:
        cells = torch.arange(self.side**2, device=values.device)[:, None]
        corners = torch.stack([cells % self.side, cells // self.side], dim=2)
        input_size = values.new_tensor(self.input_size)
        centres = (corners + values[..., :2]) / self.side
        return box_coding.from_centres(centres * input_size, values[..., 2:4] ** 2 * input_size)

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        values, classes = self._box_values(features.levels[0]), self.classes(features.levels[0])
        boxes = self._decode(values.detach())
        per_image = zip(values, classes, boxes, targets, strict=True)
        errors, rows = zip(*(self._errors(*image) for image in per_image), strict=True)
        means = torch.stack(errors).mean(dim=0)
        terms = dict(zip(("box", "object", "no object", "class"), means, strict=True))
        return BoxLoss(terms, Assignment([*boxes.flatten(1, 2)], [*rows], targets))

    def _errors(
        self, values: Tensor, classes: Tensor, boxes: Tensor, target: Targets
    ) -> tuple[Tensor, Tensor]:
        """One image's four squared errors, and (S * S * B,) each box's row of the targets."""
        input_size = values.new_tensor(self.input_size)
        positions = box_coding.centres(target.boxes) / input_size * self.side
        corners = positions.long().clamp(0, self.side - 1)
        cells = corners[:, 1] * self.side + corners[:, 0]
        first = (cells[:, None] == cells).tril(-1).sum(dim=1) == 0  # a cell holds one object
        cells, rows = cells[first], torch.arange(int(first.sum()), device=cells.device)
        overlaps = box_iou(target.boxes[first], boxes.flatten(0, 1)).unflatten(1, boxes.shape[:2])
        overlap, responsible = overlaps[rows, cells].max(dim=1)

        chosen = values[cells, responsible]
        expected = torch.cat(
            [positions - corners, (box_coding.sizes(target.boxes) / input_size).sqrt()], dim=1
        )
        is_empty = ~target.ignores(boxes.flatten(0, 1)).view(boxes.shape[:2])
        is_empty[cells, responsible] = False
        one_hot = functional.one_hot(target.labels[first], classes.shape[1])
        errors = [
            _BOX_WEIGHT * (chosen[:, :4] - expected[first]).square().sum(),
            (chosen[:, 4] - overlap).square().sum(),
            _NO_OBJECT_WEIGHT * values[..., 4][is_empty].square().sum(),
            (classes[cells] - one_hot).square().sum(),
        ]
        assigned = torch.where(is_empty, BACKGROUND, IGNORED)
        assigned[cells, responsible] = first.nonzero()[:, 0]
        return torch.stack(errors), assigned.flatten()

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        values, classes = self._box_values(features.levels[0]), self.classes(features.levels[0])
        scores = values[..., 4:].clamp(0, 1) * classes[:, :, None].clamp(0, 1)
        return self._decode(values).flatten(1, 2), scores.flatten(1, 2)


def build(spec: NetworkSpec[YoloV1Settings]) -> DetectionNetwork:
    """The network, on the backbone's last level."""
    backbone = spec.backbone(32)
    neck = GridNeck(backbone.channels[0], spec.settings.width, spec.settings.grid)
    return DetectionNetwork(spec, backbone, neck, YoloV1Head(spec))


RECIPE = Recipe(build, min_crop=None)
train, load = partial(train_network, RECIPE), partial(load_network, build)
