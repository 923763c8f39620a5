"""A window's shape, and where it can stand on a pyramid.

A window's place is the index of its top-left cell, on the first plane, in the flat buffer.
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

MOST_ENLARGED = -2 * STEPS_PER_OCTAVE  # the step of four times the image's size

Cells = Annotated[int, Meta(ge=1, le=256)]
Extent = Annotated[float, Meta(ge=0.25, le=256)]


@kernel
def _runs(levels: Ints, columns: int, rows: int, stride: int, row_bytes: int) -> Ints:
    lanes = 0
    for lane in range(0, WIDE, stride):
        lanes |= 1 << lane
    most = 0
    for n in range(len(levels)):
        most += levels[n, 1] * (levels[n, 2] // WIDE + 1)
    runs, count = np.empty((most, 2), np.int64), 0
    for n in range(len(levels)):
        across = levels[n, 2] - columns + 1
        for y in range(0, levels[n, 1] - rows + 1, stride):
            for x in range(0, across, WIDE):
                runs[count, 0] = (levels[n, 0] + y) * row_bytes + x
                runs[count, 1] = lanes & (1 << min(across - x, WIDE)) - 1
                count += 1
    return runs[:count]


@kernel
def _gather(cells: Bytes, places: Ints, offsets: Offsets, features: Bytes) -> None:
    for n in range(len(places)):
        corner = cells[places[n] :]
        for feature in range(len(offsets)):
            features[n, feature] = corner[offsets[feature]]


@kernel
def _boxes(
    places: Ints, row_bytes: int, levels: Ints, cell_sizes: Boxes, edges: tuple[float, ...]
) -> Boxes:
    boxes = np.empty((len(places), 4))
    for n in range(len(places)):
        row, level = places[n] // row_bytes, 0
        while level + 1 < len(levels) and levels[level + 1, 0] <= row:
            level += 1
        corner = places[n] - row * row_bytes, row - levels[level, 0]
        for k in range(4):
            boxes[n, k] = (corner[k % 2] + edges[k]) * cell_sizes[level, k % 2]
    return boxes


def gather(pyramid: Pyramid, places: Ints, offsets: Offsets) -> Bytes:
    """(N, F) the bytes at these offsets from each place."""
    features = np.empty((len(places), len(offsets)), np.uint8)
    _gather(pyramid.cells.ravel(), places, offsets, features)
    return features


@functools.lru_cache(maxsize=512)
def _offsets(window: "Window", planes: int, pitch: int) -> Offsets:
    apart = window.spacing
    row, plane, column = np.ogrid[: window.rows : apart, :planes, : window.columns : apart]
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
    first_step: Annotated[int, Meta(ge=MOST_ENLARGED, le=128)] = 0  # finds the smallest objects
    stride: Annotated[int, Meta(ge=1, le=2)] = 1  # cells from one place to the next
    spacing: Annotated[int, Meta(ge=1, le=2)] = 1  # cells from one feature to the next

    def feature_count(self, planes: int) -> int:
        return planes * math.ceil(self.rows / self.spacing) * math.ceil(self.columns / self.spacing)

    def step_for(self, size: float, cell: int) -> float:
        """The step at which the box's longer side spans `size` pixels of the image."""
        return STEPS_PER_OCTAVE * math.log2(size / (cell * max(self.box)))

    def last_step(self, width: int, height: int, cell: int) -> int:
        """The last step at which the box fits into an image of this size in pixels."""
        room = min(width / self.box[0], height / self.box[1]) / cell
        return math.floor(STEPS_PER_OCTAVE * math.log2(room) + 1e-9)

    def offsets(self, pyramid: Pyramid) -> Offsets:
        """(F,) from a place to each feature."""
        _, planes, pitch = pyramid.cells.shape
        return _offsets(self, planes, pitch)

    def runs(self, pyramid: Pyramid, steps: range) -> Ints:
        """(R, 2) every place at `steps`, in runs along rows: the first, and a bit for each."""
        first, stop = np.searchsorted(pyramid.steps, (steps.start, steps.stop))
        levels = pyramid.levels[first:stop]
        return _runs(levels, self.columns, self.rows, self.stride, pyramid.cells.strides[0])

    def features(self, pyramid: Pyramid, places: Ints) -> Bytes:
        """(N, F) the features at `places`."""
        return gather(pyramid, places, self.offsets(pyramid))

    def boxes(self, pyramid: Pyramid, places: Ints) -> Boxes:
        """(N, 4) the box of the window at each place, in the image's pixels, unclipped."""
        left = (self.columns - self.box[0]) / 2 - pyramid.pad[0]
        top = (self.rows - self.box[1]) / 2 - pyramid.pad[1]
        edges = left, top, left + self.box[0], top + self.box[1]
        return _boxes(places, pyramid.cells.strides[0], pyramid.levels, pyramid.cell_sizes, edges)

    def places_near(self, pyramid: Pyramid, boxes: Boxes) -> Ints:
        """(N,) the place nearest to each box in centre and area; none if no level holds one."""
        usable = np.flatnonzero((pyramid.levels[:, 1:] >= (self.rows, self.columns)).all(axis=1))
        if not len(usable):
            return np.empty(0, np.int64)
        areas = (pyramid.cell_sizes[usable] * self.box).prod(axis=1)
        level = usable[np.abs(np.log(geometry.areas(boxes)[:, None] / areas)).argmin(axis=1)]
        size = np.array([self.columns, self.rows])
        corner = geometry.centres(boxes) / pyramid.cell_sizes[level] + pyramid.pad - size / 2
        x, y = np.clip(np.rint(corner), 0, pyramid.levels[level, :0:-1] - size).astype(np.int64).T
        return np.asarray((pyramid.levels[level, 0] + y) * pyramid.cells.strides[0] + x)
