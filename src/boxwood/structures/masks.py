"""Geometry of masks, which is done on their runs, so that its cost follows their outlines.

A mask's *edges* are the places at which it starts and stops, in turn, when the image is read down
its columns: place = x * height + y.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.structures.detections import Boxes
from boxwood.structures.outlines import Outline, Polygons, RunLengths

Edges = NDArray[np.int64]
Size = tuple[int, int]  # of an image: width and height

BOX_MASK_SIZE = 56  # cells a side, for a labelled object
_FINE = 5  # COCO traces a polygon on a grid this many times as fine


class BoxMask(RunLengths):
    """A small grey image stretched over a box, and cut at half height. Its runs are put off."""

    __slots__ = ("box", "grey")

    def __init__(self, grey: NDArray[np.uint8], box: Boxes, size: Size) -> None:
        self.grey, self.box, (self.width, self.height) = grey, box, size

    @classmethod
    def of(cls, outline: Outline, box: Boxes, size: Size) -> Self:
        """What lies within `box` of an outline in an image of this size."""
        x0, y0, x1, y1 = whole = _covering(box, size)
        image = Image.fromarray(window(edges_of(outline, size), size[1], whole) * np.uint8(255))
        part = tuple((box - (x0, y0, x0, y0)).clip(0, (x1 - x0, y1 - y0) * 2))
        return cls(
            np.asarray(image.resize((BOX_MASK_SIZE, BOX_MASK_SIZE), Image.Resampling.BOX, part)),
            box,
            size,
        )

    def over(self, box: Boxes, size: Size) -> Self:
        return type(self)(self.grey, box, size)

    def transform(self, scale: Sequence[float], shift: Sequence[float], size: Size) -> Self:
        """With each point at point * scale + shift. A negative scale along x mirrors it."""
        box = np.sort(self.box.reshape(2, 2) * scale + shift, axis=0).ravel()
        return type(self)(self.grey[:, ::-1] if scale[0] < 0 else self.grey, box, size)

    @property
    def counts(self) -> tuple[int, ...]:
        x0, y0, x1, y1 = _covering(self.box, (self.width, self.height))
        (left, top, right, bottom), (rows, cells) = self.box, self.grey.shape
        across = _interpolation(np.arange(x0, x1) + 0.5, left, right, cells)
        down = _interpolation(np.arange(y0, y1) + 0.5, top, bottom, rows)
        columns = across @ self.grey.T @ down.T > 127.5
        x, y = np.nonzero(np.diff(columns, prepend=False, append=False))
        return counts_of(_toggled((x + x0) * self.height + y + y0), (self.width, self.height))


def edges_of(outline: Outline, size: Size) -> Edges:
    """Polygons are filled exactly as pycocotools fills them."""
    if isinstance(outline, Polygons):
        return _union([_filled(np.reshape(ring, (-1, 2)), size) for ring in outline.rings])
    runs = outline.runs
    if (outline.width, outline.height) != size or runs.sum() != math.prod(size) or runs.min() < 0:
        raise ValueError(f"a mask's runs do not fit an image of {size[0]} x {size[1]} pixels")
    return _toggled(runs.cumsum()[: len(runs) // 2 * 2])


def counts_of(edges: Edges, size: Size) -> tuple[int, ...]:
    counts = np.diff(edges, prepend=0, append=math.prod(size)).tolist()
    return tuple(counts if counts[-1] or len(counts) == 1 else counts[:-1])


def window(edges: Edges, height: int, box: Sequence[int]) -> NDArray[np.bool_]:
    """(y1 - y0, x1 - x0) the mask's pixels within x0, y0, x1, y1."""
    x0, y0, x1, y1 = box
    runs = np.diff(edges.clip(x0 * height, x1 * height), prepend=x0 * height, append=x1 * height)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height)[:, y0:y1].T


def extent(edges: Edges, height: int) -> tuple[int, int, int, int]:
    """The mask's box; an empty one has no size."""
    if not len(edges):
        return 0, 0, 0, 0
    (left, top), (right, bottom) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
    y0, y1 = (0, height) if (left < right).any() else (top.min(), bottom.max() + 1)
    return int(left[0]), int(y0), int(right[-1]) + 1, int(y1)


def area(edges: Edges) -> int:
    return int((edges[1::2] - edges[::2]).sum())


def shared_area(first: Edges, second: Edges) -> int:
    if not (len(first) and len(second)) or first[-1] <= second[0] or second[-1] <= first[0]:
        return 0
    before = np.append(0, np.cumsum(np.diff(first) * (np.arange(len(first) - 1) % 2 == 0)))
    return area(np.interp(second, first, before).round().astype(np.int64))


def _toggled(places: NDArray[np.integer]) -> Edges:
    """Edges from places at which the mask changes: two changes in one place are none."""
    unique, counts = np.unique(places, return_counts=True)
    return np.asarray(unique[counts % 2 == 1], np.int64)


def _union(masks: list[Edges]) -> Edges:
    if len(masks) == 1:
        return masks[0]
    places = np.concatenate([np.empty(0, np.int64), *masks])
    order = np.argsort(places, kind="stable")
    is_covered = np.cumsum(1 - 2 * (order % 2)) > 0
    return _toggled(places[order][np.diff(is_covered, prepend=False)])


def _filled(corners: NDArray[np.float64], size: Size) -> Edges:
    """Walk round a ring on the fine grid, and note where it crosses the middle of a column."""
    width, height = size
    reach = 2 * max(size)  # a stray corner must not cost an endless walk
    starts = (corners.clip(-reach, reach) * _FINE + 0.5).astype(np.int64)
    stops = np.roll(starts, -1, axis=0)
    spans = np.abs(stops - starts)
    steps = spans.max(axis=1)
    # Each side is interpolated from its lower end, so that both ways round round alike.
    is_falling = np.take_along_axis(stops - starts, spans.argmax(axis=1)[:, None], 1) < 0
    low, high = np.where(is_falling, (stops, starts), (starts, stops))
    side = np.repeat(np.arange(len(starts)), steps + 1)
    along = np.arange(len(side)) - (np.cumsum(steps + 1) - steps - 1)[side]
    along = np.where(is_falling[side, 0], steps[side] - along, along)
    slopes = (high - low) / np.maximum(steps, 1)[:, None]
    is_along = np.arange(2) == spans.argmax(axis=1)[:, None]
    x, y = (low[side] + slopes[side] * along[:, None] + 0.5 * ~is_along[side]).astype(np.int64).T

    turns = np.flatnonzero(np.diff(x))
    column, place = np.divmod(x[turns + 1] - (x[turns + 1] > x[turns]), _FINE)
    row = np.ceil(((np.minimum(y[turns], y[turns + 1]) + 0.5) / _FINE - 0.5).clip(0, height))
    crosses = (place == _FINE // 2) & (column >= 0) & (column < width)
    edges = _toggled((column * height + row.astype(np.int64))[crosses])
    return np.append(edges, width * height) if len(edges) % 2 else edges


def _covering(box: Boxes, size: Size) -> tuple[int, int, int, int]:
    """The whole pixels of the image that a box touches."""
    x0, y0, x1, y1 = (
        np.r_[np.floor(box[:2]), np.ceil(box[2:])].clip(0, size * 2).astype(int).tolist()
    )
    return x0, y0, x1, y1


def _interpolation(
    places: NDArray[np.floating], start: float, stop: float, cells: int
) -> NDArray[np.float32]:
    """(P, cells) linear weights for cells that span from `start` to `stop`, and 0 outside."""
    at = ((places - start) / max(stop - start, 1e-9) * cells - 0.5).clip(0, cells - 1)
    weights = np.maximum(1 - np.abs(at[:, None] - np.arange(cells)), 0)
    return np.asarray(weights * ((start <= places) & (places <= stop))[:, None], np.float32)
