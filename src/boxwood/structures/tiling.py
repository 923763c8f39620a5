"""Covering a large image with overlapping tiles.

`tile_grid` lays out the tiles of every task. `Tiling` adds a pyramid for detection, so that every
object lies whole in some tile. Objects that are too large for the overlap are left to the tiles of
the image at half the size, and so on until one tile holds everything. The tiles' ranges of position
and size overlap a little, so an object on a border is found twice rather than not at all.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine, Size
from boxwood.structures.boxes import Boxes

_MAX_OBJECT = 0.75  # of the overlap: the largest object that a tile is responsible for
_MIN_OBJECT = 0.3  # of the overlap: the smallest, in a halved image
_GRID = 32  # pixels; tiles start on multiples of it, so that their cells and strides line up
_STRIP_ROWS = 128  # rows of a halved image that are computed at once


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

    area: tuple[int, int, int, int]  # x0, y0, x1, y1 in the halved image
    core: tuple[float, float, float, float]  # where its objects' centres lie, in its own pixels
    size_range: SizeRange = ANY_SIZE

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        return self.area[2] - self.area[0], self.area[3] - self.area[1]

    def cut(self, halved: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Crop the tile from the (H, W, 3) image at its pyramid level."""
        x0, y0, x1, y1 = self.area
        return np.ascontiguousarray(halved[y0:y1, x0:x1])

    def to_image(self, size: Size) -> Affine:
        """The transform from the tile's pixels to those of the original image, of this size."""
        scale = 2**self.size_range.halvings
        return Affine((scale, scale), (self.area[0] * scale, self.area[1] * scale), size)

    def owns(self, boxes: Boxes) -> NDArray[np.bool_]:
        """(N,) which boxes, in the tile's pixels, it is responsible for."""
        centre, size = geometry.centres(boxes), geometry.longer_sides(boxes)
        inside = ((centre >= self.core[:2]) & (centre <= self.core[2:])).all(axis=1)
        return np.asarray(
            inside & (self.size_range.smallest <= size) & (size <= self.size_range.largest)
        )


def halve(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The next pyramid level of an (H, W, 3) image. Pillow copies its input, so it gets strips."""
    height, width = rgb.shape[0] // 2, rgb.shape[1] // 2
    halved = np.empty((height, width, 3), np.uint8)
    for top in range(0, height if width else 0, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, height)
        halved[top:bottom] = Image.fromarray(rgb[2 * top : 2 * bottom, : 2 * width]).reduce(2)
    return halved


def tile_grid(
    size: Size,
    tile: Sequence[int],
    stride: Sequence[float],
    *,
    snap: Callable[[float], int] = math.floor,
    margin: float = 0.0,
    size_range: SizeRange = ANY_SIZE,
) -> list[Tile]:
    """The fewest tiles that cover an image of this size, evenly spaced, row by row.

    Args:
        tile: A tile's width and height. The image's edge cuts it short.
        stride: The most pixels from one tile to the next, in x and in y.
        snap: Rounds a tile's start to a whole pixel.
        margin: Pixels by which a tile's core reaches past the middle of each overlap.
    """

    def spans(length: int, side: int, step: float) -> Iterator[tuple[int, int, float, float]]:
        """Along one axis: each tile's start and stop, and its core from its own start."""
        count = math.ceil((length - side) / step) if length > side else 0
        starts = [0, *(snap((length - side) * n / count) for n in range(1, count + 1))]
        seams = [-math.inf, *((a + side + b) / 2 for a, b in itertools.pairwise(starts))]
        for start, low, high in zip(starts, seams, [*seams[1:], math.inf], strict=True):
            yield start, min(start + side, length), low - margin - start, high + margin - start

    columns, rows = map(spans, size, tile, stride)
    return [
        Tile((x0, y0, x1, y1), (left, top, right, bottom), size_range)
        for (y0, y1, top, bottom), (x0, x1, left, right) in itertools.product(rows, columns)
    ]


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
        side = self.side or max(width, height)
        stride = (side - self.overlap) // _GRID * _GRID
        for halvings in itertools.count():
            is_split = self.splits(width, height)
            smallest = _MIN_OBJECT * self.overlap if halvings else 0.0
            largest = _MAX_OBJECT * self.overlap if is_split else math.inf
            yield from tile_grid(
                (width, height),
                (side, side),
                (stride, stride),
                snap=lambda start: math.ceil(start / _GRID) * _GRID,
                margin=(1 - _MAX_OBJECT) / 2 * self.overlap,
                size_range=SizeRange(smallest, largest, halvings),
            )
            if not is_split or min(width, height) < 2:
                return
            width, height = width // 2, height // 2
