"""Fitting a window's box to its object: ridge regression from the window's own cells.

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
from boxwood.methods.sliding.window import Window, gather
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import LANES, load, store, zeros
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes

_MOST_FEATURES = 2000
_PENALTY = 1.0
_FARTHEST = 0.7  # offset; no window that overlaps its object by half is further from it


@kernel
def _predict(cells: Bytes, places: Ints, starts: Ints, weights: Floats, sums: Floats) -> None:
    for n in range(len(places)):
        x = y = width = height = zeros()
        for piece in range(len(starts)):
            values = load(cells, places[n] + starts[piece])
            x += values * load(weights, (piece, 0, 0))
            y += values * load(weights, (piece, 1, 0))
            width += values * load(weights, (piece, 2, 0))
            height += values * load(weights, (piece, 3, 0))
        store(sums, (n, 0, 0), x)
        store(sums, (n, 1, 0), y)
        store(sums, (n, 2, 0), width)
        store(sums, (n, 3, 0), height)


def lines_of(window: Window, planes: int) -> Ints:
    """(L,) the rows of cells that a refiner reads, each as row * planes + plane.

    Of several planes for a channel it takes the first, and of a large window only some rows.
    """
    chosen = np.arange(0, planes, math.ceil(planes / CHANNELS))
    apart = math.ceil(window.rows * len(chosen) * window.columns / _MOST_FEATURES)
    rows = np.arange((window.rows - 1) % apart // 2, window.rows, apart)
    return (rows[:, None] * planes + chosen).ravel()


def features_to_refine(window: Window, pyramid: Pyramid, places: Ints) -> Bytes:
    """(N, L * columns) what `Refiner.fitted` learns from."""
    _, planes, pitch = pyramid.cells.shape
    offsets = lines_of(window, planes)[:, None] * pitch + np.arange(window.columns)
    return gather(pyramid, places, offsets.astype(np.uint32).ravel())


@dataclass(frozen=True, eq=False)
class Refiner:
    lines: Ints  # (L,) see `lines_of`
    slopes: Floats  # (L, columns, 4) towards the offsets of `boxes.offsets_to`
    intercepts: Floats  # (4,)

    @classmethod
    def fitted(cls, window: Window, planes: int, features: Bytes, offsets: Boxes) -> Self:
        from boxwood.learning.linear import fit_ridge  # loads SciPy

        slopes, intercepts = fit_ridge(features, offsets, _PENALTY)
        return cls(lines_of(window, planes), slopes.reshape(-1, window.columns, 4), intercepts)

    def check(self, window: Window, planes: int) -> None:
        lines, slopes, intercepts = self.lines, self.slopes, self.intercepts
        shapes = lines.shape, slopes.shape, intercepts.shape
        if not (
            shapes == ((lines.size,), (lines.size, window.columns, 4), (4,))
            and lines.dtype == np.int64
            and 0 <= lines.min() <= lines.max() < window.rows * planes
            and np.isfinite(slopes.sum() + intercepts.sum())
        ):
            raise ValueError("a box regression does not fit its window")

    def refined(self, boxes: Boxes, pyramid: Pyramid, places: Ints) -> Boxes:
        """The (N, 4) boxes of the windows at `places`, moved onto their objects."""
        pieces = np.arange(0, self.slopes.shape[1], LANES)
        starts = (self.lines[:, None] * pyramid.cells.shape[2] + pieces).ravel()
        sums = np.empty((len(places), 4, LANES), np.float32)
        _predict(pyramid.cells.ravel(), places, starts, self._weights, sums)
        offsets = sums @ np.ones(LANES, np.float32) + self.intercepts
        return geometry.decode_deltas(offsets.clip(-_FARTHEST, _FARTHEST), boxes)

    def arrays(self) -> Arrays:
        return asdict(self)

    @cached_property
    def _weights(self) -> Floats:
        """(pieces, 4, 16) the slopes for each vector of a line."""
        padded = np.pad(self.slopes, ((0, 0), (0, -self.slopes.shape[1] % LANES), (0, 0)))
        return np.ascontiguousarray(padded.reshape(-1, LANES, 4).transpose(0, 2, 1), np.float32)
