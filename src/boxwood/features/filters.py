"""Filter banks over a pyramid's channels, which turn each channel into several planes.

Nam, Dollár and Han, "Local Decorrelation for Improved Pedestrian Detection", NIPS 2014.
Zhang, Benenson and Schiele, "Filtered Channel Features for Pedestrian Detection", CVPR 2015.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from boxwood.features.channels import CHANNELS, Floats
from boxwood.features.pyramid import Pyramid, buffer_shape, stack_levels
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.runtime import simd
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import BLOCK, LANES, WIDE, load, load_block, store, zeros, zeros_block

MAX_FILTER_SIDE = 16  # cells a side


@step
def _read_row(level: Bytes, y: int, channel: int, width: int, phases: Floats) -> None:
    """Load a row as floats, split into one phase per cell of the stride, with zero padding."""
    stride = len(phases)
    if not 0 <= y < len(level):
        for phase in range(stride):
            for x in range(0, phases.shape[1], LANES):
                store(phases, (phase, x), zeros())
        return
    if stride == 1:
        for x in range(0, width, LANES):
            store(phases, (0, LANES + x), load(level, (y, channel, x)))
    else:
        for x in range(0, width, 2 * LANES):
            even, odd = simd.load_pairs(level, (y, channel, x))
            store(phases, (0, LANES + x // 2), even)
            store(phases, (1, LANES + x // 2), odd)
    for phase in range(stride):
        store(phases, (phase, LANES + (width - phase + stride - 1) // stride), zeros())


@step
def _filter_row(
    ring: Floats, taps: Ints, weights: Floats, biases: Floats, out: Bytes, width: int
) -> None:
    """Compute one row of one channel's planes, four filters at a time to share the loads."""
    last = len(biases) - 1
    for k0 in range(0, last + 1, 4):
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        for x in range(0, width, BLOCK):
            a0, a1 = zeros_block() + biases[k0], zeros_block() + biases[k1]
            a2, a3 = zeros_block() + biases[k2], zeros_block() + biases[k3]
            for t in range(len(taps)):
                values = load_block(ring, (0, 0, taps[t] + x))
                a0 += values * weights[k0, t]
                a1 += values * weights[k1, t]
                a2 += values * weights[k2, t]
                a3 += values * weights[k3, t]
            store(out, (k0, x), a0)
            store(out, (k1, x), a1)
            store(out, (k2, x), a2)
            store(out, (k3, x), a3)


@step
def _filter_channel(
    level: Bytes, width: int, channel: int, weights: Floats, biases: Floats, taps: Ints,
    ring: Floats, out: Bytes,
) -> None:  # fmt: skip
    """`taps` gives each weight's input offset in the ring buffer, for each possible first row."""
    count, rows, stride, rows_read = len(weights), len(ring), ring.shape[1], 0
    for y in range(len(out)):
        for row in range(rows_read, y * stride + rows):
            _read_row(level, row - (rows - stride) // 2, channel, width, ring[row % rows])
        rows_read = y * stride + rows
        planes, columns = out[y, channel * count :], (width + stride - 1) // stride
        _filter_row(ring, taps[y * stride % rows], weights, biases, planes, columns)


@kernel
def _filter_level(
    level: Bytes, width: int, weights: Floats, biases: Floats, ring: Floats, out: Bytes
) -> None:
    rows, stride, pitch = ring.shape
    columns = weights.shape[2] // rows
    taps = np.empty((rows, rows * columns), np.int64)
    for first in range(rows):
        for tap in range(rows * columns):
            x = LANES * stride + tap % columns - (columns - stride) // 2
            line = (first + tap // columns) % rows * stride + x % stride
            taps[first, tap] = line * pitch + x // stride
    for c in range(CHANNELS):
        _filter_channel(level, width, c, weights[c], biases[c], taps, ring, out)


@dataclass(frozen=True, slots=True, eq=False)
class FilterBank:
    """Correlates each channel, as bytes and with zeros outside, with its own K filters.

    Filter k of channel c gives plane c * K + k.
    """

    weights: Floats  # (10, K, side, side)
    biases: Floats  # (10, K)
    stride: int = 1  # input cells per output cell, along both axes

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if len(shape) != 4 or not self.biases.shape == shape[:2] == (CHANNELS, max(shape[1], 1)):
            raise ValueError(f"filters of shape {shape} do not fit the channels and their biases")
        if not (self.stride in (1, 2) and self.stride <= shape[2] == shape[3] <= MAX_FILTER_SIDE):
            raise ValueError(f"filters of {shape[2:]} cells cannot have a stride of {self.stride}")
        if not np.isfinite(self.weights.sum() + self.biases.sum()):
            raise ValueError("a filter has a value that is not finite")

    @classmethod
    def of(cls, weights: ArrayLike, biases: ArrayLike, stride: int = 1) -> Self:
        """Convert the arrays to the type and layout that the kernels need."""
        weights = np.ascontiguousarray(weights, np.float32)
        return cls(weights, np.ascontiguousarray(biases, np.float32), stride)

    @classmethod
    def scaled_to_bytes(cls, filters: NDArray[np.float64], patches: Floats) -> Self:
        """Scale (10, K, h, w) filters so that responses to (N, 10, h, w) patches fill a byte."""
        responses = np.einsum("ckhw,nchw->nck", filters, patches, optimize=True)
        low, high = np.quantile(responses, [0.001, 0.999], axis=0)
        margin = 0.1 * (high - low) + 4  # objects can give responses beyond these quantiles
        gains = 255 / (high - low + 2 * margin)
        return cls.of(filters * gains[..., None, None], (margin - low) * gains)

    @property
    def planes(self) -> int:
        """The number of output planes."""
        return self.biases.size

    def __call__(self, pyramid: Pyramid) -> Pyramid:
        stride, weights = self.stride, self.weights.reshape(*self.biases.shape, -1)
        levels = stack_levels(-(-pyramid.levels[:, :0:-1] // stride))
        cells = simd.aligned_empty(buffer_shape(levels, self.planes), np.uint8)
        pairs = zip(pyramid.levels.tolist(), levels.tolist(), strict=True)
        for (top, height, width), (first, rows, _) in pairs:
            pitch = (width // stride // WIDE + 3) * WIDE
            ring = simd.aligned_zeros((self.weights.shape[2], stride, pitch), np.float32)
            level, out = pyramid.cells[top : top + height], cells[first : first + rows]
            _filter_level(level, width, weights, self.biases, ring, out)
        pad = pyramid.pad[0] / stride, pyramid.pad[1] / stride
        return Pyramid(cells, levels, pyramid.steps, pyramid.cell_sizes * stride, pad)

    def arrays(self) -> Arrays:
        """The arrays to save."""
        return {"weights": self.weights, "biases": self.biases}


def sample_patches(pyramids: Iterable[Pyramid], side: int, rng: np.random.Generator) -> Floats:
    """(N, 10, side, side) random patches from every level, without its padding."""
    patches = [np.zeros((1, CHANNELS, side, side), np.uint8)]
    for pyramid in pyramids:
        x, y = map(int, pyramid.pad)
        for level in map(pyramid.level, range(len(pyramid.levels))):
            inner = level[y : len(level) - y, x : level.shape[1] - x]
            if min(inner.shape[:2]) >= side:
                windows = sliding_window_view(inner, (side, side), axis=(0, 1))
                patches.append(windows[*rng.integers(windows.shape[:2], size=(64, 2)).T])
    return np.concatenate(patches).astype(np.float32)


def decorrelation_filters(patches: Floats, count: int) -> NDArray[np.float64]:
    """(10, count, h, w) the leading principal components of each channel's patches."""
    flat = patches.reshape(len(patches), CHANNELS, -1).transpose(1, 0, 2).astype(np.float64)
    flat -= flat.mean(axis=(1, 2), keepdims=True)
    _, vectors = np.linalg.eigh(flat.transpose(0, 2, 1) @ flat)
    leading = vectors.transpose(0, 2, 1)[:, ::-1][:, :count]
    return np.asarray(leading.reshape(CHANNELS, -1, *patches.shape[2:]))


def checkerboard_filters(reach: int) -> NDArray[np.float64]:
    """(10, K, reach, reach) uniform, step and checkerboard filters of every size up to `reach`."""
    patterns = []
    for height, width in itertools.product(range(1, reach + 1), repeat=2):
        y, x = np.mgrid[:height, :width]
        signs = []
        if height == width:
            signs.append(x >= 0)
        signs += [x < cut for cut in range(1, width)] + [y < cut for cut in range(1, height)]
        if min(height, width) > 1:
            signs.append((x + y) % 2 == 0)
        margins = (0, reach - height), (0, reach - width)
        patterns += [np.pad(np.where(sign, 1.0, -1.0), margins) for sign in signs]
    return np.broadcast_to(patterns, (CHANNELS, len(patterns), reach, reach))
