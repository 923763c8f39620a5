"""Boxes of fixed shapes on every cell of every level."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Shape = tuple[float, float]  # width and height, in pixels
Sizes = NDArray[np.float64]  # (N, 2) widths and heights


def anchor_grid(
    levels: Sequence[Tensor], strides: Sequence[int], shapes: Sequence[Sequence[Shape]]
) -> Tensor:
    """(A, 4) boxes for (B, C, H, W) levels: by level, row, column and shape, as `Predictor` is."""
    grids = []
    for level, stride, own in zip(levels, strides, shapes, strict=True):
        y, x = (np.indices(tuple(level.shape[2:])) + 0.5) * stride
        centres, half = np.stack([x, y], axis=-1)[:, :, None], np.array(own) / 2
        grids.append(np.concatenate([centres - half, centres + half], axis=-1).reshape(-1, 4))
    return torch.tensor(np.concatenate(grids), dtype=torch.float32, device=levels[0].device)


def cell_grid(levels: Sequence[Tensor], strides: Sequence[int], repeats: int = 1) -> Tensor:
    """(A, 4) the cell of each anchor, where every cell has `repeats` of them."""
    return anchor_grid(levels, strides, [[(stride, stride)] * repeats for stride in strides])


def shapes_of(sides: Sequence[float], aspects: Sequence[float]) -> tuple[Shape, ...]:
    """Each root of an area with each ratio of width to height."""
    return tuple((side * aspect**0.5, side / aspect**0.5) for aspect in aspects for side in sides)


def usual_aspect(sizes: Sizes) -> float:
    return float(np.median(sizes[:, 0] / sizes[:, 1]))


def side_range(sizes: Sizes) -> tuple[float, float]:
    """The root of the area of a small object, and of a large one."""
    small, large = np.quantile(np.sqrt(sizes.prod(axis=1)), [0.05, 0.98]).tolist()
    return small, large


def shape_iou(first: Sizes, second: Sizes) -> NDArray[np.float64]:
    """(N, M) the IoU of boxes that share a centre."""
    shared = np.minimum(first[:, None], second).prod(axis=2)
    return np.asarray(shared / (first.prod(axis=1)[:, None] + second.prod(axis=1) - shared))


def clustered_shapes(sizes: Sizes, count: int) -> tuple[Shape, ...]:
    """k-means with 1 - IoU as the distance; from the smallest shape up."""
    by_area = sizes[np.argsort(sizes.prod(axis=1))]
    centres = by_area[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(50):
        nearest = shape_iou(sizes, centres).argmax(axis=1)
        for k in np.unique(nearest):
            centres[k] = sizes[nearest == k].mean(axis=0)
    return tuple((w, h) for w, h in centres[np.argsort(centres.prod(axis=1))].tolist())


def three_by_three(sizes: Sizes) -> tuple[tuple[Shape, ...], ...]:
    """Three clustered shapes for each of three levels, from the finest."""
    shapes = clustered_shapes(sizes, 9)
    return shapes[:3], shapes[3:6], shapes[6:]
