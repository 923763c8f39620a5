"""From an image of any size to its label map, through a network that takes tiles.

The image is scaled, and cut into overlapping tiles if it is large. Their logits are cross-faded, so
there are no seams. They are interpolated to the image's own pixels before the best class is taken.
Only one row of tiles is in memory at a time.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.pixels import Rgb, resize
from boxwood.models.backends import SemanticBackend
from boxwood.models.letterbox import PAD_VALUE, SIZE_DIVISOR
from boxwood.structures.affine import Size
from boxwood.structures.label_maps import LabelMap

Logits = NDArray[np.float32]  # (1 + classes, rows, columns), the background first

_TILE, _OVERLAP = 1024, 128  # input pixels, where the network takes any size
_CONTEXT_ROWS = 2  # of logits, that interpolation reads beyond a strip
_STRIP_PIXELS = 2**20  # of the label map, that are interpolated at once


def predict_labels(
    backend: SemanticBackend, rgb: Rgb, size: Size, offsets: NDArray[np.float32] | None = None
) -> LabelMap:
    """The best class of each pixel.

    Args:
        size: The width and height at which the network sees the image.
        offsets: (1 + classes,) are added to the logits.
    """
    height, width = rgb.shape[:2]
    scaled = resize(rgb, size)
    labels = np.empty((height, width), np.uint8)
    strip, done, first_row = max(_STRIP_PIXELS // width, 1), 0, 0
    kept: Logits | None = None
    for band, stride, is_last in _logit_bands(backend, scaled):
        if offsets is not None:
            band = band + offsets[:, None, None]
        logits = band if kept is None else np.concatenate([kept, band], axis=1)
        step = scaled.shape[0] / stride / height  # rows of logits for each row of the image
        available = first_row + logits.shape[1]
        stop = height if is_last else max(int((available - _CONTEXT_ROWS) / step), done)
        candidates = _candidates(logits)
        for top in range(done, stop, strip):
            bottom = min(top + strip, stop)
            y0, y1 = top * step - first_row, min(bottom * step, available) - first_row
            box = 0, max(y0, 0), scaled.shape[1] / stride, y1
            _write_best(candidates, box, labels[top:bottom])
        kept = logits[:, -2 * _CONTEXT_ROWS :]
        done, first_row = stop, available - kept.shape[1]
    return labels


def _candidates(logits: Logits) -> list[tuple[int, Image.Image | None]]:
    """The classes that win somewhere, each with its logits above those of the first of them."""
    first, *others = np.flatnonzero((logits >= logits.max(axis=0)).any(axis=(1, 2))).tolist()
    return [(first, None), *((k, Image.fromarray(logits[k] - logits[first])) for k in others)]


def _write_best(
    candidates: list[tuple[int, Image.Image | None]],
    box: tuple[float, float, float, float],
    labels: LabelMap,
) -> None:
    """Fill `labels` from the part of the logits within x0, y0, x1, y1."""
    best: NDArray[np.float32] | float = 0.0
    for value, plane in candidates:
        if plane is None:
            labels[:] = value
            continue
        scores = np.asarray(plane.resize(labels.shape[::-1], Image.Resampling.BILINEAR, box))
        np.copyto(labels, np.uint8(value), where=scores > best)
        best = np.maximum(scores, best)


def _logit_bands(backend: SemanticBackend, rgb: Rgb) -> Iterator[tuple[Logits, int, bool]]:
    """The logits from the top down, with their stride, and whether they are the last."""
    if backend.takes_any_size:
        sides, overlaps = (_TILE, _TILE), (_OVERLAP, _OVERLAP)
    else:
        sides = backend.letterbox.size
        overlaps = _overlap_of(sides[0]), _overlap_of(sides[1])
    columns, rows = (
        range(0, max(length - overlap, 1), side - overlap)
        for length, side, overlap in zip(rgb.shape[1::-1], sides, overlaps, strict=True)
    )
    below: Logits | None = None
    for y in rows:
        parts: list[Logits] = []
        for x in columns:
            tile = _padded(rgb[y : y + sides[1], x : x + sides[0]], backend)
            logits = backend.logits(tile)
            stride = tile.shape[0] // logits.shape[1]
            if parts:
                parts[-1], shared = np.split(parts[-1], [-overlaps[0] // stride], axis=2)
                _cross_fade(shared.swapaxes(1, 2), logits.swapaxes(1, 2))
            parts.append(logits)
        band = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        if below is not None:
            _cross_fade(below, band)
        if y != rows[-1]:
            band, below = np.split(band, [-overlaps[1] // stride], axis=1)
        yield band, stride, y == rows[-1]


def _overlap_of(side: int) -> int:
    """About a third. Tiles start on multiples of the coarsest stride, so their cells line up."""
    return min(max(side // 3 // SIZE_DIVISOR, 1) * SIZE_DIVISOR, _OVERLAP)


def _cross_fade(earlier: Logits, later: Logits) -> None:
    """Make the first rows of `later` start as the same rows of the tile before, and fade over."""
    count = earlier.shape[1]
    weights = (np.arange(count, dtype=np.float32)[:, None] + 0.5) / count
    later[:, :count] = earlier + weights * (later[:, :count] - earlier)


def _padded(tile: Rgb, backend: SemanticBackend) -> Rgb:
    rows, columns = tile.shape[:2]
    width, height = backend.letterbox.size
    if backend.takes_any_size:
        width, height = (SIZE_DIVISOR * math.ceil(one / SIZE_DIVISOR) for one in (columns, rows))
    if (width, height) == (columns, rows):
        return np.ascontiguousarray(tile)
    padded = np.full((height, width, 3), PAD_VALUE, np.uint8)
    padded[:rows, :columns] = tile
    return padded
