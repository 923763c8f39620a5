"""The default detector's mask head, which follows BlendMask. `structures/blending.py` decodes it.

Its loss is taken at points between cells, so it learns where within a cell an edge lies.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.heads.base import Features, Losses, ObjectHead
from boxwood.nn.layers import Predictor, conv_norm, conv_relu
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import Assignment, Targets, random_subset
from boxwood.nn.postprocess import Predictions
from boxwood.structures.blending import PROTOTYPE_STRIDE, PROTOTYPES, regions_of
from boxwood.structures.boxes import Boxes
from boxwood.structures.masks import linear_weights

_PROTOTYPES = 8
_ATTENTION_SIZE = 7  # cells a side
_WIDTH, _HIDDEN = 32, 128  # channels before the prototypes, and before the attention maps
_MASKS_PER_IMAGE = 12  # in training
_POINTS = 40_000  # at which a batch's masks are compared
_MIN_SIDE = 16  # points
_LOSS_WEIGHT = 2.0


class BlendMaskHead(ObjectHead):
    """Gives (N, K, M, M) attention maps, and (1, K, H / 4, W / 4) prototypes that all share."""

    def __init__(self, fine_channels: int, width: int, strides: Sequence[int]) -> None:
        """`fine_channels` are those of the backbone's first level, at `PROTOTYPE_STRIDE`."""
        super().__init__()
        self.finest_level = strides.index(min(strides))
        self.upsampling = min(strides) / PROTOTYPE_STRIDE
        self.coarse, self.fine = conv_relu(width, _WIDTH, 3), conv_norm(fine_channels, _WIDTH, 1)
        self.merge = conv_relu(_WIDTH, _WIDTH, 3)
        self.prototypes = Predictor(_WIDTH, _PROTOTYPES)
        self.hidden = nn.Linear(width, _HIDDEN)
        self.attention = nn.Linear(_HIDDEN, _PROTOTYPES * _ATTENTION_SIZE**2)
        with torch.no_grad():
            self.attention.weight.mul_(0.1)
            self.attention.bias.copy_(_first_attention().flatten())

    def shared_outputs(self, features: Features) -> dict[str, Tensor]:
        coarse = self.coarse(features.levels[self.finest_level])
        coarse = functional.interpolate(coarse, scale_factor=self.upsampling)
        merged = self.merge(coarse + self.fine(features.backbone[0]))
        return {PROTOTYPES: self.prototypes.feature_map(merged)}

    def forward(self, cells: Tensor) -> Tensor:
        """(N, K, M, M) attention maps for the (N, C) features of cells."""
        maps: Tensor = self.attention(self.hidden(cells).relu()).float()
        return maps.reshape(-1, _PROTOTYPES, _ATTENTION_SIZE, _ATTENTION_SIZE)

    def predict(self, features: Features, found: Predictions) -> Tensor:
        return self.forward(_by_cell(features.levels)[0][found.rows])

    def candidates(self, features: Features, every_cell: Predictions) -> Tensor:
        return self.forward(_by_cell(features.levels))[None]

    def loss(self, features: Features, assignment: Assignment) -> Losses:
        """Cross-entropy and Dice, of which the second keeps thin objects from being neglected."""
        chosen = [*map(_choose_cells, assignment.rows, assignment.targets)]
        if not (count := sum(map(len, chosen))):
            return {}
        side = max(math.isqrt(_POINTS // count), _MIN_SIDE)
        prototypes, by_cell = self.shared_outputs(features)[PROTOTYPES], _by_cell(features.levels)
        canvas = PROTOTYPE_STRIDE * np.array(prototypes.shape[:1:-1])[:, None]
        logits, expected = [], []
        for image, cells in enumerate(chosen):
            if not len(cells):
                continue
            regions = regions_of(assignment.boxes[image][cells].cpu().numpy())
            low, high = regions.reshape(-1, 2, 2, 1).swapaxes(0, 1).clip(0, canvas)
            jitter = torch.rand(len(cells), 2, side).numpy()
            points = low + (np.arange(side) + jitter) / side * (high - low)
            attention = self.forward(by_cell[image, cells])
            logits.append(_blend_at(prototypes[image], attention, regions, points))
            rows = assignment.rows[image][cells]
            expected.append(assignment.targets[image].sample_masks(rows, points))
        return _losses(torch.cat(logits), torch.cat(expected))


def _first_attention() -> Tensor:
    """(K, M, M) a constant, two slopes, a dome, and noise for the other prototypes."""
    steps = torch.linspace(-1, 1, _ATTENTION_SIZE)
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    maps = torch.stack([torch.ones_like(x), 2 * x, 2 * y, 1 - 2 * (x.square() + y.square())])
    return torch.cat([maps, torch.randn(_PROTOTYPES - len(maps), *x.shape) / 4])


def _by_cell(levels: list[Tensor]) -> Tensor:
    """(B, A, C) the features of every cell, in the box head's order."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)


def _choose_cells(rows: Tensor, target: Targets) -> Tensor:
    """Some of the cells whose objects have masks, given each cell's (A,) row of the targets."""
    return random_subset(target.has_mask(rows), _MASKS_PER_IMAGE)


def _blend_at(
    prototypes: Tensor, attention: Tensor, regions: Boxes, points: NDArray[np.floating]
) -> Tensor:
    """(R, P, P) the logits of R masks, on grids of (R, 2, P) x and y in pixels.

    As in `blend`, cells are blended and then interpolated. The other order would move edges.
    """
    to_cells, to_points = [], []
    for axis, cells in enumerate(prototypes.shape[:0:-1]):
        low, high = regions[:, axis::2].T[..., None] / PROTOTYPE_STRIDE
        shares = (np.arange(cells) + 0.5 - low) / (high - low)
        to_cells.append(prototypes.new_tensor(linear_weights(shares, _ATTENTION_SIZE)))
        shares = points[:, axis] / (PROTOTYPE_STRIDE * cells)
        to_points.append(prototypes.new_tensor(linear_weights(shares, cells)))
    with torch.autocast(prototypes.device.type, enabled=False):
        rows = torch.einsum("rym,rkmn->yrkn", to_cells[1], attention)
        columns = torch.einsum("yrkn,kyx->yrnx", rows, prototypes)
        logits = (columns * to_cells[0].mT).sum(dim=2).transpose(0, 1)
        return to_points[1] @ logits @ to_points[0].mT


def _losses(logits: Tensor, expected: Tensor) -> Losses:
    probabilities = logits.sigmoid()
    shared = (probabilities * expected).sum(dim=(1, 2))
    total = (probabilities.square() + expected.square()).sum(dim=(1, 2))
    return {
        "mask": _LOSS_WEIGHT * binary_cross_entropy(logits, expected).mean(),
        "dice": _LOSS_WEIGHT * (1 - 2 * shared / (total + 1)).mean(),
    }
