"""A pyramid of grey images, and Haar-like features of its windows.

A feature is a weighted sum of up to three rectangles, each of which takes four values of an
integral image. It is divided by the window's contrast: the standard deviation of the pixels inside
a border of one pixel, times their number. These are OpenCV's conventions.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid, buffer_shape, stack_levels
from boxwood.features.resampling import Bytes, Ints, octaves
from boxwood.io.images import Rgb
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import aligned_zeros

RECTANGLES = 3  # of a feature; unused ones have the weight 0
_BYTE_RANGE = 6.0  # standard deviations of a feature that its 256 values span

# Each pattern is a grid of equal blocks: the whole grid, and the blocks of the other sign.
_PATTERNS = np.array(
    [
        [(0, 0, 2, 1), (1, 0, 1, 1), (0, 0, 0, 0)],  # two rectangles
        [(0, 0, 1, 2), (0, 1, 1, 1), (0, 0, 0, 0)],
        [(0, 0, 3, 1), (1, 0, 1, 1), (0, 0, 0, 0)],  # three
        [(0, 0, 1, 3), (0, 1, 1, 1), (0, 0, 0, 0)],
        [(0, 0, 2, 2), (0, 0, 1, 1), (1, 1, 1, 1)],  # four
    ]
)
_PATTERN_WEIGHTS = np.array([(-1, 2, 0)] * 2 + [(-1, 3, 0)] * 2 + [(-1, 2, 2)], np.float32)


@kernel
def _grey(rgb: Rgb) -> Bytes:
    grey = np.empty(rgb.shape[:2], np.uint8)
    source, out = rgb.ravel(), grey.ravel()
    for i in range(len(out)):
        luma = 77 * source[3 * i] + 150 * source[3 * i + 1] + 29 * source[3 * i + 2]
        out[i] = (luma + 128) >> 8
    return grey


@step
def _tap(index: int, outputs: int, inputs: int) -> tuple[int, int]:
    """An output's first input, and the weight of the next in 256ths. Padding repeats the edge."""
    centre = (min(max(index, 0), outputs - 1) + 0.5) * inputs / outputs - 0.5
    fixed = int(256 * min(max(centre, 0.0), inputs - 1.0) + 0.5)
    return fixed >> 8, fixed & 255


@kernel
def _resize(grey: Bytes, width: int, pad_x: int, pad_y: int, level: Bytes) -> None:
    """Fill the first `width` columns of a (height, 1, pitch) level, bilinearly."""
    rows, columns = grey.shape
    lefts, shares = np.empty(width, np.uint32), np.empty(width, np.uint32)
    for x in range(width):
        lefts[x], shares[x] = _tap(x - pad_x, width - 2 * pad_x, columns)
    blend = np.zeros(columns + 1, np.uint16)
    following = blend[1:]
    for y in range(len(level)):
        top, share = _tap(y - pad_y, len(level) - 2 * pad_y, rows)
        upper, lower, out = grey[top], grey[min(top + 1, rows - 1)], level[y, 0]
        for x in range(columns):
            blend[x] = (256 - share) * upper[x] + share * lower[x]
        for x in range(width):
            left, right = np.int64(blend[lefts[x]]), np.int64(following[lefts[x]])
            out[x] = (256 * left + (right - left) * np.int64(shares[x]) + 32768) >> 16


def grey_pyramid(rgb: Rgb, pad: tuple[int, int], steps: range) -> Pyramid:
    """The levels of `rgb` at `steps`, with one plane whose cells are grey pixels."""
    size = np.array([rgb.shape[1], rgb.shape[0]])
    kept = np.array([s for s in steps if size.min() >= 2 ** (s / STEPS_PER_OCTAVE + 1)], np.int64)
    halvings = np.maximum(kept // STEPS_PER_OCTAVE, 0)[:, None]
    spanned = size >> halvings << halvings  # halving leaves out an odd row or column
    counts = np.rint(spanned * 2.0 ** (-kept[:, None] / STEPS_PER_OCTAVE)).astype(np.int64)
    levels = stack_levels(counts + 2 * np.array(pad))
    cells = aligned_zeros(buffer_shape(levels, 1), np.uint8)
    images = itertools.islice(octaves(rgb, 0), halvings.max(initial=-1) + 1)
    for octave, image in enumerate(images):
        if len(own := levels[halvings[:, 0] == octave]):
            grey = _grey(image)
            for top, height, width in own.tolist():
                _resize(grey, width, *pad, cells[top : top + height])
    return Pyramid(cells, levels, kept, spanned / counts, pad)


@kernel
def _quantised_values(
    integrals: Floats, corners: Ints, weights: Floats, values: Bytes, ranges: Floats
) -> None:
    sums = np.empty(integrals.shape[1], np.float32)
    for n in range(len(corners)):
        sums[:] = 0
        for k in range(RECTANGLES):
            a, b = integrals[corners[n, k, 0]], integrals[corners[n, k, 1]]
            c, d = integrals[corners[n, k, 2]], integrals[corners[n, k, 3]]
            weight = weights[n, k]
            for i in range(len(sums)):
                sums[i] += weight * (a[i] - b[i] - c[i] + d[i])
        total = squares = np.float32(0)
        for i in range(len(sums)):
            total += sums[i]
            squares += sums[i] * sums[i]
        mean = total / len(sums)
        span = _BYTE_RANGE * math.sqrt(max(float(squares / len(sums) - mean * mean), 1e-8))
        low, gain, out = np.float32(mean - span / 2), np.float32(256 / span), values[n]
        ranges[n, 0], ranges[n, 1] = low, span / 256
        for i in range(len(sums)):
            out[i] = np.int32(min(max((sums[i] - low) * gain, np.float32(0)), np.float32(255)))


@dataclass(frozen=True, slots=True, eq=False)
class HaarFeatures:
    """N features of a window."""

    rectangles: Ints  # (N, 3, 4) x, y, width, height
    weights: Floats  # (N, 3)
    is_tilted: NDArray[np.bool_]  # (N,) turned clockwise by 45 degrees about x, y

    @classmethod
    def random(cls, count: int, columns: int, rows: int, rng: np.random.Generator) -> Self:
        """Draw upright two-, three- and four-rectangle features that fit into a window."""
        pattern, size = rng.integers(len(_PATTERNS), size=count), np.array([columns, rows])
        grid = _PATTERNS[pattern, 0, 2:]
        # Small blocks are drawn more often, because they have more positions.
        block = 1 + (rng.random((count, 2)) ** 2 * (size // grid)).astype(np.int64)
        rectangles = _PATTERNS[pattern] * np.tile(block, 2)[:, None]
        rectangles[..., :2] += rng.integers(size - block * grid + 1)[:, None]
        return cls(rectangles, _PATTERN_WEIGHTS[pattern], np.zeros(count, bool))

    def corners(self) -> tuple[Ints, Ints]:
        """(N, 3, 4) x, and y, of the integral's values a, b, c, d. A sum is a - b - c + d."""
        x, y, w, h = np.moveaxis(self.rectangles, 2, 0)
        upright = [x, x + w, x, x + w], [y, y, y + h, y + h]
        tilted = [x, x - h, x + w, x + w - h], [y, y + h, y + w, y + w + h]
        xs, ys = np.moveaxis(np.where(self.is_tilted[:, None], tilted, upright), 1, 3)
        return xs, ys

    def quantised(self, windows: Bytes) -> tuple[Bytes, Floats]:
        """The values of upright features in (M, rows, columns) windows, as (M, N) bytes.

        Also returns (N, 2) the value at which a feature's byte 0 starts, and the width of a byte.
        """
        inner = windows[:, 1:-1, 1:-1]
        contrast = np.maximum(inner.std(axis=(1, 2), dtype=np.float32), 1) * inner[0].size
        pixels = np.pad(windows.transpose(1, 2, 0), ((1, 0), (1, 0), (0, 0)))
        integrals = pixels.cumsum(axis=0, dtype=np.float32).cumsum(axis=1) / contrast
        xs, ys = self.corners()
        values = np.empty((len(xs), len(windows)), np.uint8)
        ranges = np.empty((len(xs), 2), np.float32)
        corners = np.ascontiguousarray(ys * integrals.shape[1] + xs)
        flat = np.ascontiguousarray(integrals.reshape(-1, len(windows)))
        _quantised_values(flat, corners, self.weights, values, ranges)
        return np.ascontiguousarray(values.T), ranges
