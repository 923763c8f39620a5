"""Bounding-box regression: ridge regression from the window's own cells.

Girshick, Donahue, Darrell and Malik, "Rich Feature Hierarchies", CVPR 2014, appendix C.
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from boxwood.features.channels import CHANNELS, Floats
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.learning.linear import fit_ridge
from boxwood.methods.sliding.window import Window, gather
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import LANES, aligned_empty, load, store, zeros
from boxwood.structures.detections import Boxes

_MAX_FEATURES = 2000
_MAX_DELTA = 0.7  # no window with an IoU of 0.5 or more needs a larger delta


@kernel
def _refine(
    cells: Bytes, positions: Ints, starts: Ints, weights: Floats, intercepts: Floats, boxes: Boxes
) -> Boxes:
    """Predict each box's deltas, and apply them as `boxes.decode_deltas` does."""
    sums, deltas = np.empty((4, LANES), np.float32), np.empty(4)
    refined = np.empty_like(boxes)
    for n in range(len(positions)):
        x = y = width = height = zeros()
        for vector in range(len(starts)):
            values = load(cells, positions[n] + starts[vector])
            x += values * load(weights, (vector, 0, 0))
            y += values * load(weights, (vector, 1, 0))
            width += values * load(weights, (vector, 2, 0))
            height += values * load(weights, (vector, 3, 0))
        store(sums, (0, 0), x)
        store(sums, (1, 0), y)
        store(sums, (2, 0), width)
        store(sums, (3, 0), height)
        for k in range(4):
            delta = intercepts[k]
            for lane in range(LANES):
                delta += sums[k, lane]
            deltas[k] = min(max(delta, -_MAX_DELTA), _MAX_DELTA)
        for axis in range(2):
            size = boxes[n, axis + 2] - boxes[n, axis]
            centre = boxes[n, axis] + (0.5 + deltas[axis]) * size
            half = 0.5 * size * math.exp(deltas[axis + 2])
            refined[n, axis], refined[n, axis + 2] = centre - half, centre + half
    return refined


def regression_lines(window: Window, planes: int) -> Ints:
    """(L,) the rows of cells that a regressor reads, each as row * planes + plane.

    To limit the feature count, it reads one plane per channel, and skips rows of a large window.
    """
    chosen = np.arange(0, planes, math.ceil(planes / CHANNELS))
    row_step = math.ceil(window.rows * len(chosen) * window.columns / _MAX_FEATURES)
    rows = np.arange((window.rows - 1) % row_step // 2, window.rows, row_step)
    return (rows[:, None] * planes + chosen).ravel()


def regression_features(window: Window, pyramid: Pyramid, positions: Ints) -> Bytes:
    """(N, L * columns) what `BoxRegressor.fit` learns from."""
    _, planes, pitch = pyramid.cells.shape
    offsets = regression_lines(window, planes)[:, None] * pitch + np.arange(window.columns)
    return gather(pyramid, positions, offsets.astype(np.uint32).ravel())


@dataclass(frozen=True, eq=False)
class BoxRegressor:
    """A linear map from a window's cells to the deltas that move its box onto the object."""

    lines: Ints  # (L,) see `regression_lines`
    slopes: Floats  # (L, columns, 4) predict the deltas of `boxes.encode_deltas`
    intercepts: Floats  # (4,)

    @classmethod
    def fit(
        cls, window: Window, planes: int, features: Bytes, deltas: Boxes, penalty: float = 1.0
    ) -> Self:
        """Fit (N, F) `regression_features` to (N, 4) box deltas."""
        slopes, intercepts = fit_ridge(features, deltas, penalty)
        slopes = slopes.reshape(-1, window.columns, 4)
        return cls(regression_lines(window, planes), slopes, intercepts)

    def check(self, window: Window, planes: int) -> None:
        """Raise `ValueError` unless the arrays are valid for this window."""
        lines, slopes, intercepts = self.lines, self.slopes, self.intercepts
        shapes = lines.shape, slopes.shape, intercepts.shape
        if not (
            shapes == ((lines.size,), (lines.size, window.columns, 4), (4,))
            and lines.dtype == np.int64
            and intercepts.dtype == np.float32
            and 0 <= lines.min() <= lines.max() < window.rows * planes
            and np.isfinite(slopes.sum() + intercepts.sum())
        ):
            raise ValueError("a box regression does not fit its window")

    def refine(self, boxes: Boxes, pyramid: Pyramid, positions: Ints) -> Boxes:
        """The (N, 4) boxes of the windows at `positions`, moved onto their objects."""
        columns = np.arange(0, self.slopes.shape[1], LANES)
        starts = (self.lines[:, None] * pyramid.cells.shape[2] + columns).ravel()
        cells = pyramid.cells.ravel()
        return _refine(cells, positions, starts, self._weights, self.intercepts, boxes)

    def arrays(self) -> Arrays:
        """The arrays to save."""
        return asdict(self)

    @cached_property
    def _weights(self) -> Floats:
        """(vectors, 4, 16) the slopes for each vector of a line."""
        padded = np.pad(self.slopes, ((0, 0), (0, -self.slopes.shape[1] % LANES), (0, 0)))
        weights = aligned_empty((padded.size // (4 * LANES), 4, LANES), np.float32)
        weights[:] = padded.reshape(-1, LANES, 4).transpose(0, 2, 1)
        return weights
