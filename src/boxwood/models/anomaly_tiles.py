"""Cutting a large image into an anomaly detector's inputs, and joining their maps again."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.io.drawing import resize_heat
from boxwood.io.images import Rgb
from boxwood.models.letterbox import SIZE_DIVISOR, Letterbox, resize_to_square
from boxwood.structures.tiling import Tile, tile_grid

_OVERLAP = 1 / 8  # of a tile's side, at least
_MAX_SHRINK = 2.5  # of an image that is left whole
_TILE_SHRINK = 2
_MAX_TILES = 64  # of a typical training image
_MIN_DETAIL = 2  # times the pixels of the square, for a view in detail to be worth its time
_MAX_PIXELS, _MAX_SIDE = 2048**2, 4096  # of an input that holds the whole image


def choose_size(width: int, height: int, size: int, largest: int) -> int:
    """An input side from `size` to `largest` at which such images need no tiles, or else `size`.

    Whole images are preferred, since in a tile a missing part looks like ordinary background.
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
    while len(anomaly_tiles(width, height, tile)) > _MAX_TILES:
        tile += size // 4
    return tile


def choose_detail(width: int, height: int, size: int) -> int:
    """`choose_tile` for a network that takes the whole image. 0 where it would show little more."""
    return _TILE_SHRINK * size if width * height >= _MIN_DETAIL * (_TILE_SHRINK * size) ** 2 else 0


def whole_input(width: int, height: int, size: int, tile: int | None) -> Letterbox:
    """The input in which each tile's side has `size` pixels, or the square if that is larger."""
    if not tile or width * height <= tile**2:
        return Letterbox(size, size)
    scale = min(size / tile, math.sqrt(_MAX_PIXELS / (width * height)))
    sides = (SIZE_DIVISOR * round(scale * side / SIZE_DIVISOR) for side in (width, height))
    return Letterbox(*(min(max(side, SIZE_DIVISOR), _MAX_SIDE) for side in sides))


def anomaly_tiles(width: int, height: int, tile: int | None) -> list[Tile]:
    """Overlapping tiles of equal size. An axis that is barely longer than a tile is not split."""
    sides = [tile if tile and side > tile * (1 + _OVERLAP) else side for side in (width, height)]
    return tile_grid((width, height), sides, [side * (1 - _OVERLAP) for side in sides])


def cut_tiles(rgb: Rgb, tiles: Sequence[Tile], size: int) -> Iterator[Rgb]:
    """Each tile as a (size, size, 3) input."""
    return (resize_to_square(tile.cut(rgb), size) for tile in tiles)


def join_maps(maps: Sequence[NDArray[np.float32]], tiles: Sequence[Tile]) -> NDArray[np.float32]:
    """One map of the whole image, at the tiles' resolution. Overlaps take the higher value."""
    if len(maps) == 1:
        return maps[0]
    cells_per_pixel = np.divide(maps[0].shape[::-1], tiles[0].size)
    areas = np.array([tile.area for tile in tiles])
    corners = np.rint(areas * np.tile(cells_per_pixel, 2)).astype(int).tolist()
    joined = np.full(corners[-1][:1:-1], -np.inf, np.float32)
    for cells, (x0, y0, x1, y1) in zip(maps, corners, strict=True):
        part = joined[y0:y1, x0:x1]
        np.maximum(part, resize_heat(cells, x1 - x0, y1 - y0), out=part)
    return joined
