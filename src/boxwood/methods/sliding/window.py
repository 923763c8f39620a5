"""A detection window's shape, and its positions on a pyramid.

A position is the index of the window's top-left cell, on the first plane, in the flat buffer. A
run is up to 32 neighbouring positions in one row, which are scored together.
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import WIDE
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes

Offsets = NDArray[np.uint32]

MIN_STEP = -2 * STEPS_PER_OCTAVE  # the pyramid step that enlarges the image four times

Cells = Annotated[int, Meta(ge=1, le=256)]
Extent = Annotated[float, Meta(ge=0.25, le=256)]


@kernel
def _runs(
    levels: Ints, columns: int, rows: int, stride: int, row_stride: int, row_bytes: int
) -> Ints:
    lanes = 0
    for lane in range(0, WIDE, stride):
        lanes |= 1 << lane
    capacity = 0
    for n in range(len(levels)):
        capacity += levels[n, 1] * (levels[n, 2] // WIDE + 1)
    runs, count = np.empty((capacity, 2), np.int64), 0
    for n in range(len(levels)):
        across = levels[n, 2] - columns + 1
        for y in range(0, levels[n, 1] - rows + 1, row_stride):
            for x in range(0, across, WIDE):
                runs[count, 0] = (levels[n, 0] + y) * row_bytes + x
                runs[count, 1] = lanes & (1 << min(across - x, WIDE)) - 1
                count += 1
    return runs[:count]


@kernel
def _gather(cells: Bytes, positions: Ints, offsets: Offsets, features: Bytes) -> None:
    for n in range(len(positions)):
        corner = cells[positions[n] :]
        for feature in range(len(offsets)):
            features[n, feature] = corner[offsets[feature]]


@kernel
def _boxes(
    positions: Ints, row_bytes: int, levels: Ints, cell_sizes: Boxes, edges: tuple[float, ...]
) -> Boxes:
    boxes = np.empty((len(positions), 4))
    for n in range(len(positions)):
        row, level = positions[n] // row_bytes, 0
        while level + 1 < len(levels) and levels[level + 1, 0] <= row:
            level += 1
        corner = positions[n] - row * row_bytes, row - levels[level, 0]
        for k in range(4):
            boxes[n, k] = (corner[k % 2] + edges[k]) * cell_sizes[level, k % 2]
    return boxes


def gather(pyramid: Pyramid, positions: Ints, offsets: Offsets) -> Bytes:
    """(N, F) the bytes at these offsets from each position."""
    features = np.empty((len(positions), len(offsets)), np.uint8)
    _gather(pyramid.cells.ravel(), positions, offsets, features)
    return features


@functools.lru_cache(maxsize=512)
def _offsets(window: "Window", planes: int, pitch: int) -> Offsets:
    spacing = window.spacing
    row, plane, column = np.ogrid[: window.rows : spacing, :planes, : window.columns : spacing]
    return np.asarray((row * planes + plane) * pitch + column, np.uint32).ravel()


@dataclass(frozen=True, slots=True)
class Window:
    """The cells that a classifier sees, with an object's box in their middle.

    Its features are its bytes in the order row, plane, column.
    """

    label: Annotated[int, Meta(ge=0)]
    columns: Cells
    rows: Cells
    box: tuple[Extent, Extent]  # the object's width and height, in cells
    first_step: Annotated[int, Meta(ge=MIN_STEP, le=128)] = 0  # the largest scale scanned
    stride: Annotated[int, Meta(ge=1, le=2)] = 1  # cells between positions
    spacing: Annotated[int, Meta(ge=1, le=2)] = 1  # cells from one feature to the next

    def feature_count(self, planes: int) -> int:
        """The length of the window's feature vector."""
        return planes * math.ceil(self.rows / self.spacing) * math.ceil(self.columns / self.spacing)

    def step_for(self, size: float, cell: int) -> float:
        """The step at which the box's longer side spans `size` pixels of the image."""
        return STEPS_PER_OCTAVE * math.log2(size / (cell * max(self.box)))

    def last_step(self, width: int, height: int, cell: int) -> int:
        """The last step at which the box fits into an image of this size in pixels."""
        max_scale = min(width / self.box[0], height / self.box[1]) / cell
        return math.floor(STEPS_PER_OCTAVE * math.log2(max_scale) + 1e-9)

    def offsets(self, pyramid: Pyramid) -> Offsets:
        """(F,) the offset of each feature from the window's position."""
        _, planes, pitch = pyramid.cells.shape
        return _offsets(self, planes, pitch)

    def runs(self, pyramid: Pyramid, steps: range) -> Ints:
        """(R, 2) the runs on the levels at `steps`: a first position, and a mask of lanes."""
        return self.runs_on(pyramid.levels[pyramid.levels_at(steps)], pyramid, self.stride)

    def runs_on(self, levels: Ints, pyramid: Pyramid, row_stride: int) -> Ints:
        """(R, 2) the runs on some (L, 3) of the pyramid's levels, in rows `row_stride` apart."""
        row_bytes = pyramid.cells.strides[0]
        return _runs(levels, self.columns, self.rows, self.stride, row_stride, row_bytes)

    def features(self, pyramid: Pyramid, positions: Ints) -> Bytes:
        """(N, F) the features at `positions`."""
        return gather(pyramid, positions, self.offsets(pyramid))

    def boxes(self, pyramid: Pyramid, positions: Ints) -> Boxes:
        """(N, 4) the object box at each position, in the image's pixels, unclipped."""
        left = (self.columns - self.box[0]) / 2 - pyramid.pad[0]
        top = (self.rows - self.box[1]) / 2 - pyramid.pad[1]
        edges = left, top, left + self.box[0], top + self.box[1]
        row_bytes = pyramid.cells.strides[0]
        return _boxes(positions, row_bytes, pyramid.levels, pyramid.cell_sizes, edges)

    def nearest_positions(self, pyramid: Pyramid, boxes: Boxes) -> Ints:
        """(N,) the position nearest to each box in centre and area. Empty if no level fits."""
        usable = np.flatnonzero((pyramid.levels[:, 1:] >= (self.rows, self.columns)).all(axis=1))
        if not len(usable):
            return np.empty(0, np.int64)
        areas = (pyramid.cell_sizes[usable] * self.box).prod(axis=1)
        level = usable[np.abs(np.log(geometry.areas(boxes)[:, None] / areas)).argmin(axis=1)]
        size = np.array([self.columns, self.rows])
        corner = geometry.centres(boxes) / pyramid.cell_sizes[level] + pyramid.pad - size / 2
        x, y = np.clip(np.rint(corner), 0, pyramid.levels[level, :0:-1] - size).astype(np.int64).T
        return np.asarray((pyramid.levels[level, 0] + y) * pyramid.cells.strides[0] + x)
