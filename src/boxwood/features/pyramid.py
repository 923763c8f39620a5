"""The fast feature pyramid: channels at a few real scales, and a power law for those between.

Scales are counted in steps: step s is the image at 2 ** (-s / 8) of its size, so negative steps
enlarge it. Every eighth step is an octave, where channels are computed from pixels.
"""

import functools
import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.features.channels import (
    CHANNELS,
    COLOURS,
    ORIENTATIONS,
    Floats,
    aggregate_channels,
    side_tap,
)
from boxwood.features.resampling import Bytes, Ints, fill_levels, halve, octaves
from boxwood.io.images import Rgb
from boxwood.runtime.simd import LANES, WIDE, aligned_empty

_FIT_CELL = 4  # pixels; the cell size at which the power law is fitted
STEPS_PER_OCTAVE = 8

# A channel's value times its entry is the byte that the pyramid holds.
BYTES_PER_UNIT = 255 / np.array([0.375, 1.0, 1.0, 1.75] + [1.25] * ORIENTATIONS, np.float32)

Radius = Annotated[float, Meta(ge=0, le=1)]
Exponent = Annotated[float, Meta(ge=-2, le=2)]
Padding = Annotated[int, Meta(ge=0, le=128)]


@dataclass(frozen=True, slots=True)
class PyramidSpec:
    """The parameters of a channel pyramid."""

    cell: Literal[2, 4, 8] = 4  # pixels a side
    pad: tuple[Padding, Padding] = (0, 0)  # cells added on each side, along x and y
    lambdas: tuple[Exponent, Exponent, Exponent] = (0, 0, 0)  # colour, magnitude, orientations
    pixel_smoothing: Radius = 1.0
    cell_smoothing: Radius = 1.0
    soft_cells: bool = False  # a pixel shares its orientation votes among four cells


@dataclass(frozen=True, slots=True, eq=False)
class Pyramid:
    """All levels of one image, one above the other in a buffer with a single row pitch.

    A feature is then the same offset from its window's corner on every level.
    """

    cells: Bytes  # (rows, planes, pitch); each row ends in `WIDE` or more bytes of any value
    levels: Ints  # (L, 3) first row, height and width in cells, padding included
    steps: Ints  # (L,) ascending
    cell_sizes: NDArray[np.float64]  # (L, 2) width and height of a cell in the image's pixels
    pad: tuple[float, float]  # cells between a level's corner and the image's, along x and y

    def levels_at(self, steps: range) -> slice:
        """The indices of the levels at those of `steps` that the pyramid has."""
        own = self.steps.tolist()
        return slice(bisect_left(own, steps.start), bisect_left(own, steps.stop))

    def level(self, index: int) -> Bytes:
        """(height, width, planes) a view of one level."""
        top, height, width = self.levels[index]
        return self.cells[top : top + height, :, :width].transpose(0, 2, 1)


@dataclass(frozen=True, slots=True, eq=False)
class _Layout:
    levels: Ints
    steps: Ints
    cell_sizes: NDArray[np.float64]
    by_octave: tuple[tuple[Ints, NDArray[np.float64], Floats], ...]  # levels, ratios and gains
    shape: tuple[int, int, int]


def buffer_shape(levels: Ints, planes: int) -> tuple[int, int, int]:
    """The shape of the `Pyramid.cells` buffer that holds (L, 3) `levels`."""
    widest = int(levels[:, 2].max(initial=0))
    return int(levels[:, 1].sum()), planes, widest + -widest % LANES + WIDE


def stack_levels(sizes: Ints) -> Ints:
    """(L, 3) rows of `Pyramid.levels` from (L, 2) widths and heights."""
    return np.column_stack([np.cumsum(sizes[:, 1]) - sizes[:, 1], sizes[:, 1], sizes[:, 0]])


def nearest_octave(step: int) -> int:
    """The octave that a step is approximated from. Octave 0 is the original size."""
    return (step + STEPS_PER_OCTAVE // 2 - 1) // STEPS_PER_OCTAVE


def _whole_cells(size: NDArray[np.float64], steps: Ints) -> Ints:
    """(L, 2) cells along x and y, with each scale nudged so that both come out nearly whole."""
    short = size.min()
    nominal = np.floor(short * 2.0 ** (-steps / STEPS_PER_OCTAVE) + 0.5)
    candidates = (nominal[:, None] + np.linspace(-0.25, 0.25, 101)[:-1])[..., None] * (size / short)
    best = np.abs(candidates - np.rint(candidates)).max(axis=2).argmin(axis=1)
    return np.asarray(np.rint(candidates[np.arange(len(steps)), best]), np.int64)


@functools.lru_cache(maxsize=16)
def _layout(width: int, height: int, spec: PyramidSpec, requested: range) -> _Layout:
    size = np.array([width, height], np.float64)
    large_enough = [s for s in requested if size.min() * 2.0 ** -nearest_octave(s) >= 2 * spec.cell]
    steps = np.array(large_enough, np.int64)
    octave = nearest_octave(steps)[:, None]  # type: ignore[arg-type, index]
    octave_cell = spec.cell * 2.0**octave
    counts = _whole_cells(size / spec.cell, steps)
    cell_sizes = size / counts
    # Octaves are not resampled, since a fraction of a cell would only blur them.
    exact = steps[:, None] % STEPS_PER_OCTAVE == 0
    counts = np.where(exact, size // octave_cell, counts).astype(np.int64)
    cell_sizes = np.where(exact, octave_cell, cell_sizes)

    ratios = cell_sizes / octave_cell
    lambdas = np.repeat(spec.lambdas, (COLOURS, 1, ORIENTATIONS))
    gains = ratios.mean(axis=1, keepdims=True) ** lambdas * BYTES_PER_UNIT
    starts = [*np.unique(octave, return_index=True)[1], len(steps)]
    levels = stack_levels(counts + 2 * np.array(spec.pad))
    by_octave = tuple(
        (levels[start:stop], ratios[start:stop], gains[start:stop].astype(np.float32))
        for start, stop in itertools.pairwise(starts)
    )
    return _Layout(levels, steps, cell_sizes, by_octave, buffer_shape(levels, CHANNELS))


def build_pyramid(rgb: Rgb, spec: PyramidSpec, steps: range) -> Pyramid:
    """Compute the levels of `rgb` at `steps`, leaving out any under two cells a side."""
    layout = _layout(rgb.shape[1], rgb.shape[0], spec, steps)
    cells, side = aligned_empty(layout.shape, np.uint8), side_tap(spec.cell_smoothing)
    images = octaves(rgb, nearest_octave(steps.start))
    for (levels, ratios, gains), image in zip(layout.by_octave, images, strict=False):
        source = aggregate_channels(
            image, cell=spec.cell, smoothing=spec.pixel_smoothing, soft=spec.soft_cells
        )
        columns = image.shape[1] // spec.cell
        fill_levels(source, columns, levels, ratios, gains, side, *spec.pad, cells)
    return Pyramid(cells, layout.levels, layout.steps, layout.cell_sizes, spec.pad)


def fit_lambdas(images: Iterable[Rgb]) -> tuple[float, float, float]:
    """Measure how colour, magnitude and orientation channels grow as images shrink.

    A channel's mean at scale s is taken to be s ** -lambda times that at scale 1. Colour means do
    not depend on scale, and the orientations add up to the magnitude, so one fit serves.
    """

    def mean_magnitude(rgb: Rgb) -> np.float32:
        channels = aggregate_channels(next(octaves(rgb, 0)), cell=_FIT_CELL, smoothing=1.0)
        return np.float32(channels[:, COLOURS, : rgb.shape[1] // _FIT_CELL].mean())

    usable = (rgb for rgb in images if min(rgb.shape[:2]) >= 4 * _FIT_CELL)
    pairs = [(mean_magnitude(rgb), mean_magnitude(halve(rgb))) for rgb in usable]
    full, half = np.reshape(pairs, (-1, 2)).T
    textured = full > full.max(initial=0) / 50  # a flat image's ratio is noise
    if not textured.any():
        return 0.0, 0.0, 0.0
    fitted = math.log2(np.clip(np.mean(half[textured] / full[textured]), 0.5, 2))
    return 0.0, round(fitted, 5), round(fitted, 5)
