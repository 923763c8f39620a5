"""Cutting a large image into an anomaly detector's inputs, and joining their maps again."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.io.drawing import resize_heat
from boxwood.io.images import Rgb
from boxwood.models.letterbox import SIZE_DIVISOR, resize_to_square

Area = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels

_OVERLAP = 1 / 8  # of a tile's side, at least
_MAX_SHRINK = 2.5  # of an image that is left whole
_TILE_SHRINK = 2
_MAX_TILES = 64  # of a typical training image


def choose_size(width: int, height: int, size: int, largest: int) -> int:
    """An input side from `size` to `largest` that keeps such images whole; or else `size`.

    That is better than tiles, in which a missing part looks like any other piece of background.
    """
    longer = max(width, height)
    if not _MAX_SHRINK * size < longer <= _MAX_SHRINK * largest:
        return size
    return min(SIZE_DIVISOR * math.ceil(longer / _TILE_SHRINK / SIZE_DIVISOR), largest)


def choose_tile(width: int, height: int, size: int) -> int:
    """The tile side for such images and a network input of side `size`; 0 leaves them whole."""
    if max(width, height) <= _MAX_SHRINK * size:
        return 0
    tile = max(_TILE_SHRINK * size, 64)
    while len(tile_areas(width, height, tile)) > _MAX_TILES:
        tile += size // 4
    return tile


def tile_areas(width: int, height: int, tile: int | None) -> list[Area]:
    """Overlapping tiles of equal size that cover an image."""
    columns, rows = _spans(width, tile), _spans(height, tile)
    return [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]


def cut_tiles(rgb: Rgb, areas: Sequence[Area], size: int) -> Iterator[Rgb]:
    """Each area as a (size, size, 3) input."""
    for x0, y0, x1, y1 in areas:
        yield resize_to_square(rgb[y0:y1, x0:x1], size)


def join_maps(maps: Sequence[NDArray[np.float32]], areas: Sequence[Area]) -> NDArray[np.float32]:
    """One map of the whole image, at the tiles' resolution. Overlaps take the higher value."""
    if len(maps) == 1:
        return maps[0]
    cells_per_pixel = np.divide(maps[0].shape[::-1], areas[0][2:])
    corners = np.rint(np.array(areas) * np.tile(cells_per_pixel, 2)).astype(int).tolist()
    joined = np.full(corners[-1][:1:-1], -np.inf, np.float32)
    for cells, (x0, y0, x1, y1) in zip(maps, corners, strict=True):
        part = joined[y0:y1, x0:x1]
        np.maximum(part, resize_heat(cells, x1 - x0, y1 - y0), out=part)
    return joined


def _spans(length: int, tile: int | None) -> list[tuple[int, int]]:
    if not tile or length <= tile * (1 + _OVERLAP):
        return [(0, length)]
    steps = math.ceil((length - tile) / (tile * (1 - _OVERLAP)))
    starts = ((length - tile) * step // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]
