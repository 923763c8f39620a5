"""Covering a large image with overlapping tiles, so that every object lies whole in one of them.

Objects that are too large for the overlap are left to the tiles of the image at half the size, and
so on up a pyramid until one tile holds everything. The tiles' ranges of position and size overlap a
little, so an object on a border is found twice rather than not at all.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes

_MAX_OBJECT = 0.75  # of the overlap: the largest object that a tile is responsible for
_MIN_OBJECT = 0.3  # of the overlap: the smallest, in a halved image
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
    """One tile at one level of the pyramid."""

    size_range: SizeRange
    area: tuple[int, int, int, int]  # x0, y0, x1, y1 in the halved image
    core: tuple[float, float, float, float]  # where its objects' centres lie, in its own pixels

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        return self.area[2] - self.area[0], self.area[3] - self.area[1]

    def cut(self, halved: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Crop the tile from the (H, W, 3) image at its pyramid level."""
        x0, y0, x1, y1 = self.area
        return np.ascontiguousarray(halved[y0:y1, x0:x1])

    def to_image(self, boxes: Boxes) -> Boxes:
        """Convert (N, 4) boxes from the tile's pixels to those of the original image."""
        return np.asarray((boxes + self.area[:2] * 2) * 2**self.size_range.halvings)

    def owns(self, boxes: Boxes) -> NDArray[np.bool_]:
        """(N,) which boxes, in the tile's pixels, it is responsible for."""
        centre, size = geometry.centres(boxes), geometry.longer_sides(boxes)
        inside = ((centre >= self.core[:2]) & (centre <= self.core[2:])).all(axis=1)
        return np.asarray(
            inside & (self.size_range.smallest <= size) & (size <= self.size_range.largest)
        )


@dataclass(frozen=True, slots=True)
class Tiling:
    """How large images are cut into square tiles."""

    side: int = 0  # pixels; 0 leaves every image whole
    overlap: int = 0  # pixels, at most half the side

    def splits(self, width: int, height: int) -> bool:
        """Whether an image of this size needs more than one tile."""
        return 0 < self.side < max(width, height)

    def tiles(self, width: int, height: int) -> Iterator[Tile]:
        """The tiles of the full-size image, then those of each smaller pyramid level."""
        for halvings in itertools.count():
            is_split = self.splits(width, height)
            smallest = _MIN_OBJECT * self.overlap if halvings else 0.0
            size_range = SizeRange(
                smallest, _MAX_OBJECT * self.overlap if is_split else math.inf, halvings
            )
            for y0, y1, top, bottom in self._spans(height):
                for x0, x1, left, right in self._spans(width):
                    yield Tile(size_range, (x0, y0, x1, y1), (left, top, right, bottom))
            if not is_split or min(width, height) < 2:
                return
            width, height = width // 2, height // 2

    def _spans(self, length: int) -> Iterator[tuple[int, int, float, float]]:
        """Along one axis: each tile's start and stop, and its core from its own start."""
        starts = [0]
        if self.splits(length, 0):
            stride = (self.side - self.overlap) // _GRID * _GRID
            count = math.ceil((length - self.side) / stride)
            # Spread evenly, so that the last tile is as full as the others.
            starts += [
                math.ceil((length - self.side) * n / count / _GRID) * _GRID
                for n in range(1, count + 1)
            ]
        margin = (1 - _MAX_OBJECT) / 2 * self.overlap
        seams = [-math.inf, *((a + self.side + b) / 2 for a, b in itertools.pairwise(starts))]
        for start, low, high in zip(starts, seams, [*seams[1:], math.inf], strict=True):
            stop = min(start + (self.side or length), length)
            yield start, stop, low - margin - start, high + margin - start
