"""Running an attentional cascade of Haar-like features.

Sixteen windows, two pixels apart, are scored at once until all of them are rejected. An integral
image keeps its even and its odd columns apart, so that each corner of those windows is one load.
It is computed for a band of rows at a time, which stays in the cache. Its sums may overflow, which
leaves their differences right.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.haar import RECTANGLES, HaarFeatures
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.methods.sliding.window import Offsets
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import (
    LANES,
    WIDE,
    Vector,
    bits,
    floats,
    load_integers,
    sqrt,
    store,
    where,
    zeros,
)

Sums = NDArray[np.int32]

MAX_SIDE = 256  # pixels
MAX_AREA = 2**15  # pixels: the sum of their squares must fit into 31 bits
# Where a node's vote comes from: its two leaves, or on one side the node before it.
LEAVES, LEFT_CHILD, RIGHT_CHILD = range(3)

_PIXELS, _SQUARES, _TILTED = range(3)  # the integral images
_BAND = 96  # rows of windows
_EVEN_LANES = 0x55555555


@step
def _integrate(image: Bytes, width: int, integrals: Sums) -> None:
    """Fill the upright (3, rows + 1, 2, pitch) integrals of an image's first `width` columns."""
    for y in range(len(image)):
        row, total, squares = image[y], np.int64(0), np.int64(0)
        sums, square_sums = integrals[_PIXELS, y + 1], integrals[_SQUARES, y + 1]
        for x in range(width // 2 + 1):
            first, second = np.int64(row[2 * x]), np.int64(row[2 * x + 1])
            sums[0, x], square_sums[0, x] = total, squares
            sums[1, x], square_sums[1, x] = total + first, squares + first * first
            total += first + second
            squares += first * first + second * second
        for plane in range(_TILTED):
            for parity in range(2):
                above, below = integrals[plane, y, parity], integrals[plane, y + 1, parity]
                for x in range(width // 2 + 1):
                    below[x] += above[x]


@step
def _integrate_tilted(image: Bytes, width: int, diagonals: Sums, integrals: Sums) -> None:
    """Fill the tilted integral: the triangle above a point, from row sums along its two sides."""
    for i in range(diagonals.shape[1]):
        diagonals[0, i] = diagonals[1, i] = 0
    for y in range(len(image)):
        rising, falling, total = diagonals[0, y:], diagonals[1, len(image) - y :], 0
        for x in range(width + 1):
            falling[x] += total
            if x:
                total += image[y, x - 1]
            rising[x] += total
            integrals[_TILTED, y + 1, x & 1, x >> 1] = rising[x] - falling[x]


@step
def _rectangle(origin: Sums, corners: Offsets, node: int, k: int) -> Vector:
    a, b = load_integers(origin, corners[node, k, 0]), load_integers(origin, corners[node, k, 1])
    c, d = load_integers(origin, corners[node, k, 2]), load_integers(origin, corners[node, k, 3])
    return floats(a - b - c + d)


@step
def _score(
    origin: Sums, corners: Offsets, weights: Floats, splits: Floats, links: Bytes, ends: Ints,
    thresholds: Floats, area: float, min_deviation: float,
) -> tuple[int, Vector]:  # fmt: skip
    """Which of 16 windows pass, as bits, and the sums of their margins over all stages."""
    inner = len(corners) - 1
    pixels, squares = _rectangle(origin, corners, inner, 0), _rectangle(origin, corners, inner, 1)
    contrast = sqrt(max(area * squares - pixels * pixels, 0))
    alive, margins, start = bits(contrast > area * min_deviation), zeros(), 0
    for stage in range(len(ends)):
        if not alive:
            break
        total = vote = zeros()
        for node in range(np.uint64(start), np.uint64(ends[stage])):
            value = weights[node, 0] * _rectangle(origin, corners, node, 0)
            value += weights[node, 1] * _rectangle(origin, corners, node, 1)
            if weights[node, 2]:
                value += weights[node, 2] * _rectangle(origin, corners, node, 2)
            is_left = value < splits[node, 0] * contrast
            if links[node] == LEAVES:
                total += vote
                vote = where(is_left, splits[node, 1], splits[node, 2])
            elif links[node] == LEFT_CHILD:
                vote = where(is_left, vote, splits[node, 2])
            else:
                vote = where(is_left, splits[node, 1], vote)
        margin = total + vote - thresholds[stage]
        alive &= ~bits(margin < 0)
        margins += margin
        start = ends[stage]
    return alive, margins


@kernel
def _scan(
    image: Bytes, runs: Ints, columns: int, rows: int, has_tilted: bool, integrals: Sums,
    corners: Offsets, weights: Floats, splits: Floats, links: Bytes, ends: Ints,
    thresholds: Floats, min_deviation: float, passed: Ints, scores: Floats,
) -> None:  # fmt: skip
    """Fill (R, 2) `passed` and (R, 2, 16) `scores`, for each run's even and odd windows."""
    pitch, flat, area = image.shape[1], integrals.ravel(), float((columns - 2) * (rows - 2))
    diagonals = np.empty((2, pitch + _BAND + rows + 1), np.int32)
    first = 0
    while first < len(runs):
        top, stop, width = runs[first, 0] // pitch, first, 0
        while stop < len(runs) and runs[stop, 0] < (top + _BAND) * pitch:
            width = max(width, runs[stop, 0] % pitch + WIDE + columns - 1)
            stop += 1
        band = image[top : runs[stop - 1, 0] // pitch + rows]
        _integrate(band, width, integrals)
        if has_tilted:
            _integrate_tilted(band, width, diagonals, integrals)
        for run in range(first, stop):
            y, x = divmod(runs[run, 0], pitch)
            origin = flat[2 * (y - top) * integrals.shape[3] + x // 2 :]
            for parity in range(2):
                if runs[run, 1] >> parity & _EVEN_LANES:
                    passed[run, parity], margins = _score(
                        origin, corners[parity], weights, splits, links, ends, thresholds, area,
                        min_deviation,
                    )  # fmt: skip
                    if passed[run, parity]:
                        store(scores, (run, parity, 0), margins)
        first = stop


@dataclass(frozen=True, eq=False)
class HaarCascade:
    """Stages of boosted stumps. A window passes if its votes reach every stage's threshold.

    A deeper tree is a chain of nodes, from its deepest to its root. Making a cascade validates
    it, so that the kernels read nothing outside a window.
    """

    size: Ints  # (2,) the window's columns and rows
    rectangles: Ints  # (N, 3, 4) the feature of each node, as in `HaarFeatures`
    weights: Floats  # (N, 3)
    is_tilted: Bytes  # (N,)
    splits: Floats  # (N, 3) a threshold, the vote under it, and the vote otherwise
    links: Bytes  # (N,) LEAVES, LEFT_CHILD or RIGHT_CHILD
    ends: Ints  # (S,) the node after each stage's last
    thresholds: Floats  # (S,)
    min_deviation: Floats  # (1,) a window's grey values must vary by more than this

    def __post_init__(self) -> None:
        nodes, stages = self.links.size, self.ends.size
        expected: list[tuple[np.ndarray, tuple[int, ...], type]] = [
            (self.size, (2,), np.int64),
            (self.rectangles, (nodes, RECTANGLES, 4), np.int64),
            (self.weights, (nodes, RECTANGLES), np.float32),
            (self.is_tilted, (nodes,), np.uint8),
            (self.splits, (nodes, 3), np.float32),
            (self.links, (nodes,), np.uint8),
            (self.ends, (stages,), np.int64),
            (self.thresholds, (stages,), np.float32),
            (self.min_deviation, (1,), np.float32),
        ]
        for array, shape, dtype in expected:
            if array.shape != shape or array.dtype != np.dtype(dtype):
                raise ValueError("the cascade's arrays differ in shape or type")
            if not np.isfinite(array).all():
                raise ValueError("a number of the cascade is not finite")
        columns, rows = self.size.tolist()
        if min(columns, rows) < 3 or max(columns, rows) > MAX_SIDE or columns * rows > MAX_AREA:
            raise ValueError(
                f"the window is {columns} x {rows}, but must have 3 to {MAX_SIDE} pixels a side "
                f"and at most {MAX_AREA} in all"
            )
        if not stages or self.ends[-1] != nodes or (self.ends <= [0, *self.ends[:-1]]).any():
            raise ValueError("the cascade has no stages, or an empty one")
        xs, ys = self._corners
        is_in_range = 0 <= self.rectangles.min() <= self.rectangles.max() <= MAX_SIDE
        if not is_in_range or xs.min() < 0 or xs.max() > columns or ys.max() > rows:
            raise ValueError("a feature's rectangle lies outside the window")

    @cached_property
    def _corners(self) -> tuple[Ints, Ints]:
        return HaarFeatures(self.rectangles, self.weights, self.is_tilted > 0).corners()

    @cached_property
    def _addresses(self) -> tuple[Ints, Ints]:
        """(2, N + 1, 3, 4) each corner's row and column in the integrals, for even and odd x.

        The last entry holds the corners that give a window's contrast.
        """
        columns, rows = self.size
        inner = np.full((1, RECTANGLES, 4), [1, 1, columns - 2, rows - 2])
        inner_corners = HaarFeatures(inner, self.weights[:1], np.array([False])).corners()
        xs, ys = map(np.concatenate, zip(self._corners, inner_corners, strict=True))
        planes = np.full((len(xs), RECTANGLES, 1), _PIXELS)
        planes[np.flatnonzero(self.is_tilted)], planes[-1, 1] = _TILTED, _SQUARES
        xs = np.stack([xs, xs + 1])
        return 2 * (planes * (_BAND + rows) + ys) + xs % 2, xs // 2

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        """See `WindowClassifier.scan`. The runs are sorted, and start at even columns."""
        columns, rows = self.size.tolist()
        pitch = int(offsets[columns])
        integrals = np.zeros((3, _BAND + rows, 2, pitch // 2), np.int32)
        lines, places = self._addresses
        corners = np.ascontiguousarray(lines * (pitch // 2) + places, np.uint32)
        passed = np.zeros((len(runs), 2), np.int64)
        scores = np.empty((len(runs), 2, LANES), np.float32)
        _scan(
            cells.reshape(-1, pitch), runs, columns, rows, bool(self.is_tilted.any()), integrals,
            corners, self.weights, self.splits, self.links, self.ends, self.thresholds,
            float(self.min_deviation[0]), passed, scores,
        )  # fmt: skip
        run, parity = np.nonzero(passed)
        hit, lane = np.nonzero(passed[run, parity, None] >> np.arange(LANES) & 1)
        run, parity = run[hit], parity[hit]
        shift = 2 * lane + parity
        is_valid = runs[run, 1] >> shift & 1 == 1
        return (runs[run, 0] + shift)[is_valid], scores[run, parity, lane][is_valid]

    def arrays(self) -> Arrays:
        """The arrays to save."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
