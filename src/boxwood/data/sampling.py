"""Choosing the images that differ most, from any number of them, in bounded memory.

Each next choice is the image farthest from those before (Gonzalez, 1985). A long stream is
thinned that way again and again, which keeps what is rare in it.
"""

import functools
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.images import Rgb

Key = TypeVar("Key")
Thumbnail = NDArray[np.uint8]  # (48, 48, 5)

_SIDE = 48
_PATCH = 12  # pixels a side
_SAME = 5  # levels of 255: near-duplicates differ by no more in any cell, brightness aside
_DIMENSIONS = 128  # of the random projection in which distances are taken
_FEWEST_WAITING = 2000  # images, before the stream is thinned


def thumbnail(rgb: Rgb) -> Thumbnail:
    """For each cell its mean colour, and its darkest and brightest patch: small objects show there.

    A small image gets fewer cells, so that a patch still averages a codec's noise away.
    """
    patches = np.floor_divide(rgb.shape[1::-1], _PATCH).clip(_SIDE // 6)
    cells = np.minimum(patches, _SIDE)
    (columns, rows), (across, down) = cells, np.rint(patches / cells).astype(int)
    fine = Image.fromarray(rgb).resize((columns * across, rows * down), Image.Resampling.BOX)
    greys = np.asarray(fine.convert("L")).reshape(rows, down, columns, across)
    planes = [
        np.asarray(fine.reduce((across, down))),
        greys.min(axis=(1, 3)),
        greys.max(axis=(1, 3)),
    ]
    places = np.arange(_SIDE)
    return np.asarray(np.dstack(planes)[places * rows // _SIDE][:, places * columns // _SIDE])


def farthest_point_sampling(glances: Iterable[tuple[Key, Thumbnail]], count: int) -> list[Key]:
    """Up to `count` keys, in their own order. No two are of near-duplicates."""
    kept: list[tuple[Key, Thumbnail]] = []
    for pair in glances:
        kept.append(pair)
        if len(kept) > count + max(count, _FEWEST_WAITING):
            kept = [kept[row] for row in _farthest([one for _, one in kept], count)]
    return [kept[row][0] for row in _farthest([one for _, one in kept], count)] if kept else []


def _farthest(glances: list[Thumbnail], count: int) -> list[int]:
    points = np.array([_levelled(one) @ _projection() for one in glances])
    gaps = np.full(len(points), np.inf, np.float32)  # to the nearest choice; -1 once settled
    nearest, chosen = np.zeros(len(points), np.intp), list[int]()
    while len(chosen) < count and gaps[row := int(gaps.argmax())] >= 0:
        gaps[row] = -1
        change = _levelled(glances[row]) - _levelled(glances[nearest[row]])
        if chosen and np.abs(change).max() <= _SAME:
            continue
        chosen.append(row)
        offsets = points - points[row]
        apart = np.einsum("nd,nd->n", offsets, offsets)
        closer = apart < gaps
        gaps[closer], nearest[closer] = apart[closer], row
    return sorted(chosen)


def _levelled(one: Thumbnail) -> NDArray[np.float32]:
    cells = one.astype(np.float32).ravel()
    return np.asarray(cells - cells.mean())


@functools.cache
def _projection() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((5 * _SIDE**2, _DIMENSIONS), np.float32)
