"""Anchor boxes: choosing their shapes from the data, and placing them on feature maps."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Shape = tuple[float, float]  # width and height, in pixels
Anchors = tuple[tuple[Shape, ...], ...]  # the shapes of each level, from the finest
Sizes = NDArray[np.float64]  # (N, 2) widths and heights of objects, in pixels


def anchor_grid(
    levels: Sequence[Tensor], strides: Sequence[int], shapes: Sequence[Sequence[Shape]]
) -> Tensor:
    """(A, 4) anchors for (B, C, H, W) levels, ordered by level, row, column and shape."""
    grids = []
    for level, stride, level_shapes in zip(levels, strides, shapes, strict=True):
        y, x = (np.indices([int(side) for side in level.shape[2:]]) + 0.5) * stride
        centres, half = np.stack([x, y], axis=-1)[:, :, None], np.array(level_shapes) / 2
        grids.append(np.concatenate([centres - half, centres + half], axis=-1).reshape(-1, 4))
    return torch.tensor(np.concatenate(grids), dtype=torch.float32, device=levels[0].device)


def cell_grid(levels: Sequence[Tensor], strides: Sequence[int], repeats: int = 1) -> Tensor:
    """(A, 4) the grid cell of each anchor, where every cell has `repeats` anchors.

    In a trace it follows the size of the input, whereas `anchor_grid` becomes a constant.
    """
    grids = []
    for level, stride in zip(levels, strides, strict=True):
        y, x = (torch.arange(side, device=level.device).float() for side in level.shape[2:])
        step_x, step_y = y.new_tensor([stride, 0] * 2), y.new_tensor([0, stride] * 2)
        first_cell = y.new_tensor([0, 0, stride, stride])
        cells = first_cell + y[:, None, None] * step_y + x[:, None] * step_x
        grids.append(cells.reshape(-1, 4))
    grid = torch.cat(grids)
    return grid if repeats == 1 else grid.repeat(1, repeats).reshape(-1, 4)


def anchor_shapes(scales: Sequence[float], aspects: Sequence[float]) -> tuple[Shape, ...]:
    """Every scale (the square root of the area) at every aspect ratio (width over height)."""
    return tuple((side * aspect**0.5, side / aspect**0.5) for aspect in aspects for side in scales)


def median_aspect(sizes: Sizes) -> float:
    """The median of width over height."""
    return float(np.median(sizes[:, 0] / sizes[:, 1]))


def scale_range(sizes: Sizes) -> tuple[float, float]:
    """The square root of the area of a small object, and of a large one."""
    small, large = np.quantile(np.sqrt(sizes.prod(axis=1)), [0.05, 0.98]).tolist()
    return small, large


def kmeans_anchors(sizes: Sizes, count: int) -> tuple[Shape, ...]:
    """Anchor shapes by k-means with 1 - IoU as the distance, from the smallest up."""
    by_area = sizes[np.argsort(sizes.prod(axis=1))]
    centres = by_area[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(50):
        intersection = np.minimum(sizes[:, None], centres).prod(axis=2)
        union = sizes.prod(axis=1)[:, None] + centres.prod(axis=1) - intersection
        nearest = (intersection / union).argmax(axis=1)
        for k in np.unique(nearest):
            centres[k] = sizes[nearest == k].mean(axis=0)
    return tuple((w, h) for w, h in centres[np.argsort(centres.prod(axis=1))].tolist())


def pyramid_anchors(sizes: Sizes) -> Anchors:
    """Three k-means shapes for each of three levels."""
    shapes = kmeans_anchors(sizes, 9)
    return shapes[:3], shapes[3:6], shapes[6:]
