"""Choosing the most varied images from a stream of any length, in bounded memory.

This is farthest-point sampling (Gonzalez, 1985): each next choice is the image farthest from those
already chosen. A long stream is thinned that way repeatedly, which keeps its rare images.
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
_PLANES = 5
_PATCH = 12  # side, in pixels
_DUPLICATE_TOLERANCE = 5  # grey levels in any cell, after subtracting the mean brightness
_DIMENSIONS = 128  # of the random projection in which distances are taken
_BATCH = 256  # thumbnails that are projected at once
_MIN_BUFFER = 2000  # images, before the stream is thinned


def thumbnail(rgb: Rgb) -> Thumbnail:
    """Each cell's mean colour, and its darkest and brightest patch, which show small objects.

    A small image gets fewer cells, so that a patch still averages a codec's noise away.
    """
    patches = np.floor_divide(rgb.shape[1::-1], _PATCH).clip(_SIDE // 6)
    cells = np.minimum(patches, _SIDE)
    (columns, rows), (step_x, step_y) = cells, np.rint(patches / cells).astype(int)
    fine = Image.fromarray(rgb).resize((columns * step_x, rows * step_y), Image.Resampling.BOX)
    greys = np.asarray(fine.convert("L")).reshape(rows, step_y, columns, step_x)
    planes = [
        np.asarray(fine.reduce((step_x, step_y))),
        greys.min(axis=(1, 3)),
        greys.max(axis=(1, 3)),
    ]
    positions = np.arange(_SIDE)
    return np.asarray(np.dstack(planes)[positions * rows // _SIDE][:, positions * columns // _SIDE])


def farthest_point_sampling(thumbnails: Iterable[tuple[Key, Thumbnail]], count: int) -> list[Key]:
    """Choose up to `count` keys, in their original order. No two are of near-duplicates."""
    keys: list[Key] = []
    # One buffer for all: a small array kept from each frame fragments the heap, so that the
    # memory of the decoded frames is never used again.
    kept = np.empty((count + max(count, _MIN_BUFFER) + 1, _SIDE, _SIDE, _PLANES), np.uint8)
    for key, image in thumbnails:
        kept[len(keys)] = image
        keys.append(key)
        if len(keys) == len(kept):
            rows = _select(kept, count)
            keys, kept[: len(rows)] = [keys[row] for row in rows], kept[rows]
    return [keys[row] for row in _select(kept[: len(keys)], count)]


def _select(thumbnails: NDArray[np.uint8], count: int) -> list[int]:
    """The rows to keep of (N, 48, 48, 5) thumbnails, in order."""
    if not len(thumbnails):
        return []
    batches = (thumbnails[start : start + _BATCH] for start in range(0, len(thumbnails), _BATCH))
    points = np.concatenate([np.stack([*map(_centred, one)]) @ _projection() for one in batches])
    min_distances = np.full(len(points), np.inf, np.float32)  # -1 once visited
    nearest, chosen = np.zeros(len(points), np.intp), list[int]()
    while len(chosen) < count and min_distances[row := int(min_distances.argmax())] >= 0:
        min_distances[row] = -1
        change = _centred(thumbnails[row]) - _centred(thumbnails[nearest[row]])
        if chosen and np.abs(change).max() <= _DUPLICATE_TOLERANCE:
            continue
        chosen.append(row)
        offsets = points - points[row]
        distances = np.einsum("nd,nd->n", offsets, offsets)
        closer = distances < min_distances
        min_distances[closer], nearest[closer] = distances[closer], row
    return sorted(chosen)


def _centred(image: Thumbnail) -> NDArray[np.float32]:
    cells = image.astype(np.float32).ravel()
    return np.asarray(cells - cells.mean())


@functools.cache
def _projection() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((_PLANES * _SIDE**2, _DIMENSIONS), np.float32)
