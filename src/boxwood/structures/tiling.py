"""Covering a large image with tiles, so that every object lies whole in one of them.

Neighbouring tiles overlap. Objects too large for that overlap are left to the tiles of the halved
image, and so on until one tile holds everything. Tiles hand objects over with some slack, in
place and in size, so an object on a border is found twice rather than not at all.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes

_LARGEST = 0.75  # of the overlap: the largest object that a tile answers for
_SMALLEST = 0.3  # of the overlap: the smallest, in a halved image
_GRID = 32  # pixels; tiles start on multiples of it, so that their cells and strides line up


@dataclass(frozen=True, slots=True)
class SizeRange:
    """Which objects to look for in an image."""

    smallest: float = 0.0  # longer side, in this image's pixels
    largest: float = math.inf
    halvings: int = 0  # how often the user's image was halved to give this one


ANY_SIZE = SizeRange()


@dataclass(frozen=True, slots=True)
class Tile:
    scope: SizeRange
    area: tuple[int, int, int, int]  # x0, y0, x1, y1 in the halved image
    core: tuple[float, float, float, float]  # where its objects' centres lie, in its own pixels

    @property
    def size(self) -> tuple[int, int]:
        return self.area[2] - self.area[0], self.area[3] - self.area[1]

    def cut(self, halved: NDArray[np.uint8]) -> NDArray[np.uint8]:
        x0, y0, x1, y1 = self.area
        return np.ascontiguousarray(halved[y0:y1, x0:x1])

    def to_image(self, boxes: Boxes) -> Boxes:
        return np.asarray((boxes + self.area[:2] * 2) * 2**self.scope.halvings)

    def owns(self, boxes: Boxes) -> NDArray[np.bool_]:
        """(N,) which boxes, in the tile's pixels, it answers for."""
        centre, size = geometry.centres(boxes), geometry.longer_sides(boxes)
        inside = ((centre >= self.core[:2]) & (centre <= self.core[2:])).all(axis=1)
        return np.asarray(inside & (self.scope.smallest <= size) & (size <= self.scope.largest))


@dataclass(frozen=True, slots=True)
class Tiling:
    side: int = 0  # pixels; 0 leaves every image whole
    overlap: int = 0  # pixels, at most half the side

    def splits(self, width: int, height: int) -> bool:
        return 0 < self.side < max(width, height)

    def tiles(self, width: int, height: int) -> Iterator[Tile]:
        """Those of the image itself, then those of each halving."""
        for halvings in itertools.count():
            more = self.splits(width, height)
            smallest = _SMALLEST * self.overlap if halvings else 0.0
            scope = SizeRange(smallest, _LARGEST * self.overlap if more else math.inf, halvings)
            for y0, y1, top, bottom in self._spans(height):
                for x0, x1, left, right in self._spans(width):
                    yield Tile(scope, (x0, y0, x1, y1), (left, top, right, bottom))
            if not more or min(width, height) < 2:
                return
            width, height = width // 2, height // 2

    def _spans(self, length: int) -> Iterator[tuple[int, int, float, float]]:
        """Along one axis: each tile's start and stop, and its core from its own start."""
        starts = [0]
        if self.splits(length, 0):
            pace = (self.side - self.overlap) // _GRID * _GRID
            count = math.ceil((length - self.side) / pace)
            # Spread evenly, so that the last tile is as full as the others.
            starts += [
                math.ceil((length - self.side) * n / count / _GRID) * _GRID
                for n in range(1, count + 1)
            ]
        slack = (1 - _LARGEST) / 2 * self.overlap
        seams = [-math.inf, *((a + self.side + b) / 2 for a, b in itertools.pairwise(starts))]
        for start, low, high in zip(starts, seams, [*seams[1:], math.inf], strict=True):
            stop = min(start + (self.side or length), length)
            yield start, stop, low - slack - start, high + slack - start
