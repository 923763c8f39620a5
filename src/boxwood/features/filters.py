"""Filter banks over a pyramid's channels, which give it several planes for each.

Nam, Dollár and Han, "Local Decorrelation for Improved Pedestrian Detection", NIPS 2014.
Zhang, Benenson and Schiele, "Filtered Channel Features for Pedestrian Detection", CVPR 2015.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from boxwood.features.channels import CHANNELS, Floats
from boxwood.features.pyramid import Pyramid, blank_cells, stack_levels
from boxwood.features.resampling import Bytes, Ints
from boxwood.machine.jit import kernel, step
from boxwood.machine.lanes import LANES, WIDE, load, load_pairs, load_wide, store, zeros_wide
from boxwood.machine.memory import aligned_zeros
from boxwood.storage import Arrays

MOST_TAPS = 16  # cells a side

_RING = MOST_TAPS  # rows


@step
def _read_row(level: Bytes, y: int, channel: int, width: int, phases: Floats) -> None:
    """A row as floats, dealt into one phase for each cell of the stride. Outside it are zeros."""
    stride, inside = len(phases), 0 <= y < len(level)
    if inside and stride == 1:
        for x in range(0, width, LANES):
            store(phases, (0, LANES + x), load(level, (y, channel, x)))
    elif inside:
        for x in range(0, width, 2 * LANES):
            even, odd = load_pairs(level, (y, channel, x))
            store(phases, (0, LANES + x // 2), even)
            store(phases, (1, LANES + x // 2), odd)
    for phase in range(stride):
        for x in range((width - phase + stride - 1) // stride * inside, phases.shape[1] - LANES):
            phases[phase, LANES + x] = 0


@step
def _filter_row(
    ring: Floats, taps: Ints, weights: Floats, biases: Floats, out: Bytes, width: int
) -> None:
    """One row of one channel's planes, four at once, to share the loads."""
    last = len(biases) - 1
    for k0 in range(0, last + 1, 4):
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        for x in range(0, width, WIDE):
            a0, a1 = zeros_wide() + biases[k0], zeros_wide() + biases[k1]
            a2, a3 = zeros_wide() + biases[k2], zeros_wide() + biases[k3]
            for t in range(len(taps)):
                values = load_wide(ring, taps[t] + x)
                a0 += values * weights[k0, t]
                a1 += values * weights[k1, t]
                a2 += values * weights[k2, t]
                a3 += values * weights[k3, t]
            store(out, (k0, x), a0)
            store(out, (k1, x), a1)
            store(out, (k2, x), a2)
            store(out, (k3, x), a3)


@kernel
def _filter_level(
    level: Bytes, width: int, weights: Floats, biases: Floats, stride: int, ring: Floats, out: Bytes
) -> None:
    count, rows, columns = weights.shape[1:]
    top, left, pitch = (rows - stride) // 2, (columns - stride) // 2, ring.shape[2]
    taps, flat = np.empty(rows * columns, np.int64), ring.reshape(-1)
    for c in range(CHANNELS):
        own, read = weights[c].reshape(count, -1), 0
        for y in range(len(out)):
            for row in range(read, y * stride + rows):
                _read_row(level, row - top, c, width, ring[row % _RING])
            read = y * stride + rows
            for i in range(rows):
                line = (y * stride + i) % _RING * stride
                for j in range(columns):
                    x = LANES * stride + j - left
                    phase, shift = x & stride - 1, x >> stride - 1
                    taps[i * columns + j] = (line + phase) * pitch + shift
            planes = out[y, c * count : (c + 1) * count]
            _filter_row(flat, taps, own, biases[c], planes, (width + stride - 1) // stride)


@dataclass(frozen=True, slots=True, eq=False)
class FilterBank:
    """Correlates each channel, as bytes and with zeros outside, with its own K filters.

    Filter k of channel c gives plane c * K + k.
    """

    weights: Floats  # (10, K, height, width)
    biases: Floats  # (10, K)
    stride: int = 1  # cells in for each cell out, along both axes

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if len(shape) != 4 or not self.biases.shape == shape[:2] == (CHANNELS, max(shape[1], 1)):
            raise ValueError(f"filters of shape {shape} do not fit the channels and their biases")
        if (
            self.stride not in (1, 2)
            or not self.stride <= min(shape[2:]) <= max(shape[2:]) <= MOST_TAPS
        ):
            raise ValueError(f"filters of {shape[2:]} cells cannot have a stride of {self.stride}")
        if not np.isfinite(self.weights.sum() + self.biases.sum()):
            raise ValueError("a filter is not a number")

    @classmethod
    def of(cls, weights: NDArray[np.generic], biases: NDArray[np.generic], stride: int = 1) -> Self:
        return cls(
            np.ascontiguousarray(weights, np.float32),
            np.ascontiguousarray(biases, np.float32),
            stride,
        )

    @classmethod
    def fitted(cls, filters: NDArray[np.float64], patches: Floats) -> Self:
        """(10, K, h, w) filters, scaled so that bytes span their answers to (N, 10, h, w)."""
        answers = np.einsum("ckhw,nchw->nck", filters, patches, optimize=True)
        low, high = np.quantile(answers, [0.001, 0.999], axis=0)
        margin = 0.1 * (high - low) + 4  # objects may be rarer than that, and more vivid
        gains = 255 / (high - low + 2 * margin)
        return cls.of(filters * gains[..., None, None], (margin - low) * gains)

    @property
    def planes(self) -> int:
        return self.biases.size

    def __call__(self, pyramid: Pyramid) -> Pyramid:
        stride = self.stride
        levels = stack_levels(-(-pyramid.levels[:, :0:-1] // stride))
        cells = blank_cells(levels, self.planes)
        for (top, height, width), (first, rows, _) in zip(
            pyramid.levels.tolist(), levels.tolist(), strict=True
        ):
            pitch = (width // stride // WIDE + 3) * WIDE
            _filter_level(
                pyramid.cells[top : top + height], width, self.weights, self.biases, stride,
                aligned_zeros((_RING, stride, pitch), np.float32), cells[first : first + rows],
            )  # fmt: skip
        pad = pyramid.pad[0] / stride, pyramid.pad[1] / stride
        return Pyramid(cells, levels, pyramid.steps, pyramid.cell_sizes * stride, pad)

    def arrays(self) -> Arrays:
        return {"weights": self.weights, "biases": self.biases}


def patches_of(pyramids: Iterable[Pyramid], side: int, rng: np.random.Generator) -> Floats:
    """(N, 10, side, side) random patches from every level, without its padding."""
    patches = [np.zeros((1, CHANNELS, side, side), np.uint8)]
    for pyramid in pyramids:
        x, y = map(int, pyramid.pad)
        for level in map(pyramid.level, range(len(pyramid.levels))):
            inner = level[y : len(level) - y, x : level.shape[1] - x]
            if min(inner.shape[:2]) >= side:
                every = sliding_window_view(inner, (side, side), axis=(0, 1))
                patches.append(every[*rng.integers(every.shape[:2], size=(64, 2)).T])
    return np.concatenate(patches).astype(np.float32)


def decorrelating(patches: Floats, count: int) -> NDArray[np.float64]:
    """(10, count, h, w) the leading principal components of each channel's patches."""
    flat = patches.reshape(len(patches), CHANNELS, -1).transpose(1, 0, 2).astype(np.float64)
    flat -= flat.mean(axis=(1, 2), keepdims=True)
    _, vectors = np.linalg.eigh(flat.transpose(0, 2, 1) @ flat)
    leading = vectors.transpose(0, 2, 1)[:, ::-1][:, :count]
    return np.asarray(leading.reshape(CHANNELS, -1, *patches.shape[2:]))


def checkerboards(reach: int) -> NDArray[np.float64]:
    """(10, K, reach, reach) for every size: a square's sum, each step, and a checkerboard."""
    patterns = []
    for height, width in itertools.product(range(1, reach + 1), repeat=2):
        y, x = np.mgrid[:height, :width]
        signs = [x >= 0] if height == width else []
        signs += [x < cut for cut in range(1, width)] + [y < cut for cut in range(1, height)]
        signs += [(x + y) % 2 == 0] if min(height, width) > 1 else []
        margins = (0, reach - height), (0, reach - width)
        patterns += [np.pad(np.where(sign, 1.0, -1.0), margins) for sign in signs]
    return np.broadcast_to(patterns, (CHANNELS, len(patterns), reach, reach))
