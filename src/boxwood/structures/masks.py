"""Masks as a per-object field, and their geometry on run-length encodings (RLE), without bitmaps.

A mask's *edges* are the pixel indices at which its runs start and stop, alternately. As in COCO,
pixels are counted down the columns: index = x * height + y.
"""

import math
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.structures.affine import Affine
from boxwood.structures.affine import Size as Size
from boxwood.structures.boxes import Boxes, areas
from boxwood.structures.fields import Field, Rows
from boxwood.structures.outlines import Outline, Polygons, RunLengths

Edges = NDArray[np.int64]
Outlines = tuple[Outline | None, ...]

_MAX_CELLS = 256  # a side, to which a labelled mask is resampled to move it
_THRESHOLD = np.float32(127.5)
_TINY = 1e-9
_UPSAMPLING = 5  # COCO traces a polygon on a grid that is upsampled by this factor


class BoxMask(RunLengths):
    """A low-resolution soft mask in box coordinates, thresholded at 0.5.

    `grey` is (rows, columns) from 0 to 255, and spans `box`. The RLE is computed lazily.
    """

    __slots__ = ("box", "grey")

    def __init__(self, grey: NDArray[np.uint8], box: Boxes, size: Size) -> None:
        self.grey, self.box, (self.width, self.height) = grey, box, size

    @classmethod
    def of(cls, outline: Outline, box: Boxes, size: Size, scale: float = 1.0) -> Self:
        """The part of an outline in the pixels of the (4,) `box`, in an image of this size.

        A cell is a pixel, unless `scale` is under 1 or the box is very large.
        """
        pixel_box = _covering_pixels(box, size)
        bitmap = window(edges_of(outline, size), size[1], pixel_box) * np.uint8(255)
        cells = [min(math.ceil(side * min(scale, 1)), _MAX_CELLS) for side in bitmap.shape]
        resized = Image.fromarray(bitmap).resize((cells[1], cells[0]), Image.Resampling.BOX)
        return cls(np.asarray(resized), np.array(pixel_box, np.float64), size)

    def sample(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.float32]:
        """(len(y), len(x)) the soft mask from 0 to 1, at a grid of points in pixels."""
        weights = []
        for axis, positions in enumerate((x, y)):
            start, stop = self.box[axis::2]
            shares = (positions - start) / max(stop - start, _TINY)
            is_inside = (shares >= 0) & (shares <= 1)
            weights.append(linear_weights(shares, self.grey.shape[1 - axis]) * is_inside[:, None])
        return np.asarray(weights[1] @ self.grey @ weights[0].T / 255)

    @property
    def counts(self) -> tuple[int, ...]:
        """The run lengths over the whole image."""
        return tuple(self.runs.tolist())

    @property
    def runs(self) -> NDArray[np.int64]:
        """Columns are interpolated, and then solved for where they cross the threshold."""
        (left, top, right, bottom), (rows, cells) = self.box.tolist(), self.grey.shape
        x0, x1 = max(math.ceil(left - 0.5), 0), min(math.floor(right + 0.5), self.width)
        shares = np.arange(x0 + 0.5 - left, x1 - left) / max(right - left, _TINY)
        columns = np.empty((len(shares), rows + 2), np.float32)
        columns[:, 1:-1] = linear_weights(shares, cells) @ (self.grey.T - _THRESHOLD)
        # With these outer cells, a mask that reaches its box ends at the box's edge.
        columns[:, :: rows + 1] = -np.abs(columns[:, [1, rows]])
        values = columns.ravel()
        is_inside = values > 0
        (before,) = (is_inside[1:] != is_inside[:-1]).nonzero()
        x, cell = np.divmod(before, rows + 2)
        first, step = values[before], (bottom - top) / rows
        y = (cell + first / (first - values[before + 1])) * step + (top - step / 2 + 0.5)
        edges = (x + x0) * self.height + np.minimum(np.maximum(y, 0), self.height).astype(np.int64)
        return _runs_of(_edges_from_changes(edges), self.width * self.height)


class MaskField(Field):
    """A tuple of `RunLengths`. A network gives (N, S, S) probabilities, each spanning its box."""

    def select(self, values: Outlines, rows: Rows) -> Outlines:
        return tuple(values[row] for row in np.arange(len(values))[rows].tolist())

    def join(self, parts: Sequence[Outlines]) -> Outlines:
        return tuple(outline for part in parts for outline in part)

    def fill(self, boxes: Boxes, size: Size | None) -> Outlines:
        """Each box's rectangle, as in COCO's tools."""
        return self.from_network(np.ones((len(boxes), 1, 1)), boxes, size) if size else ()

    def transform(self, values: Outlines, affine: Affine) -> Outlines:
        movable = [_as_box_mask(one) if isinstance(one, RunLengths) else one for one in values]
        # An image may have hundreds of masks, so their boxes are moved together.
        boxes = [one.box for one in movable if isinstance(one, BoxMask)]
        moved = iter(affine.apply_to_boxes(np.array(boxes)) if boxes else ())
        step_x, step_y = (-1 if scale < 0 else 1 for scale in affine.scale)
        return tuple(
            BoxMask(one.grey[::step_y, ::step_x], next(moved), affine.canvas)
            if isinstance(one, BoxMask)
            else one and _transform_polygons(one, affine)
            for one in movable
        )

    def follow_boxes(self, values: Outlines, old: Boxes, new: Boxes) -> Outlines:
        moved = list(values)
        for row in np.flatnonzero((old != new).any(axis=1)):
            if outline := moved[row]:
                size = (0, 0) if isinstance(outline, Polygons) else (outline.width, outline.height)
                moved[row] = transform_outline(outline, Affine.between(old[row], new[row], size))
        return tuple(moved)

    def from_network(self, output: NDArray[Any], boxes: Boxes, size: Size) -> Outlines:
        rows = zip(np.rint(output * 255).astype(np.uint8), boxes, strict=True)
        return tuple(BoxMask(grey, box, size) for grey, box in rows)

    def to_json(self, values: Sequence[RunLengths]) -> list[Any]:
        return [mask.as_coco() for mask in values]

    def from_json(self, values: list[Any]) -> Outlines:
        return tuple(RunLengths(one["size"][0], one["size"][1], one["counts"]) for one in values)


class OutlineField(MaskField):
    """A tuple of labelled outlines: `Polygons`, `RunLengths`, or None for an object without one."""

    def fill(self, boxes: Boxes, size: Size | None) -> Outlines:
        return (None,) * len(boxes)


def is_whole_box(mask: RunLengths) -> bool:
    """Whether it only stands in for the mask of an object that has none, as `fill` makes it."""
    return isinstance(mask, BoxMask) and mask.grey.size == 1


def transform_outline(outline: Outline, affine: Affine) -> Outline:
    """The outline on the transform's canvas. Run lengths become a `BoxMask`."""
    return cast(Outline, MaskField("").transform((outline,), affine)[0])


def _transform_polygons(polygons: Polygons, affine: Affine) -> Polygons:
    rings = (affine.apply_to_points(np.reshape(ring, (-1, 2))) for ring in polygons.rings)
    return Polygons(tuple(tuple(ring.ravel().tolist()) for ring in rings))


def _as_box_mask(mask: RunLengths) -> BoxMask:
    if isinstance(mask, BoxMask):
        return mask
    size = mask.width, mask.height
    return BoxMask.of(mask, np.array(extent(edges_of(mask, size), mask.height), np.float64), size)


def signed_area(ring: NDArray[np.float64]) -> float:
    """The area of (N, 2) corners in square pixels; positive if they run clockwise on the screen."""
    x, y = ring.T
    return float(np.sum(x * np.roll(y, -1) - y * np.roll(x, -1)) / 2)


def edges_of(outline: Outline, size: Size) -> Edges:
    """An outline's edges in an image of this size. Polygons fill exactly as in pycocotools."""
    if isinstance(outline, Polygons):
        return _union(
            [_rasterise_polygon(np.reshape(ring, (-1, 2)), size) for ring in outline.rings]
        )
    runs = outline.runs
    if (outline.width, outline.height) != size or runs.sum() != math.prod(size) or runs.min() < 0:
        raise ValueError(f"a mask's runs do not fit an image of {size[0]} x {size[1]} pixels")
    return _edges_from_changes(runs.cumsum()[: len(runs) // 2 * 2])


def counts_of(edges: Edges, size: Size) -> tuple[int, ...]:
    """COCO's run lengths for a mask's edges, background first."""
    return tuple(_runs_of(edges, math.prod(size)).tolist())


def _runs_of(edges: Edges, pixels: int) -> NDArray[np.int64]:
    runs = np.empty(len(edges) + 1, np.int64)
    runs[:-1], runs[-1] = edges, pixels
    runs[1:] -= edges
    return runs if runs[-1] or len(runs) == 1 else runs[:-1]


def window(edges: Edges, height: int, box: Sequence[int]) -> NDArray[np.bool_]:
    """(y1 - y0, x1 - x0) the mask's pixels within x0, y0, x1, y1."""
    x0, y0, x1, y1 = box
    runs = np.diff(edges.clip(x0 * height, x1 * height), prepend=x0 * height, append=x1 * height)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height)[:, y0:y1].T


def extent(edges: Edges, height: int) -> tuple[int, int, int, int]:
    """The mask's bounding box as x0, y0, x1, y1; all zeros for an empty mask."""
    if not len(edges):
        return 0, 0, 0, 0
    (left, top), (right, bottom) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
    y0, y1 = (0, height) if (left < right).any() else (top.min(), bottom.max() + 1)
    return int(left[0]), int(y0), int(right[-1]) + 1, int(y1)


def area(edges: Edges) -> int:
    """A mask's area in pixels."""
    return int((edges[1::2] - edges[::2]).sum())


def object_areas(boxes: Boxes, outlines: Outlines | None) -> NDArray[np.float64]:
    """(N,) square pixels: the area of each object's outline or, if it has none, of its box."""
    found = areas(boxes)
    for row, outline in enumerate(outlines or ()):
        if isinstance(outline, RunLengths):
            found[row] = outline.runs[1::2].sum()
        elif outline and outline.rings:
            found[row] = sum(abs(signed_area(np.reshape(ring, (-1, 2)))) for ring in outline.rings)
    return found


def shared_area(first: Edges, second: Edges) -> int:
    """The area of the intersection of two masks, in pixels."""
    if not (len(first) and len(second)) or first[-1] <= second[0] or second[-1] <= first[0]:
        return 0
    before = np.append(0, np.cumsum(np.diff(first) * (np.arange(len(first) - 1) % 2 == 0)))
    return area(np.interp(second, first, before).round().astype(np.int64))


def _edges_from_changes(positions: NDArray[np.integer]) -> Edges:
    """Edges from the indices at which a mask changes. Two changes at one index cancel."""
    if (positions[1:] > positions[:-1]).all():
        return np.asarray(positions, np.int64)
    unique, counts = np.unique(positions, return_counts=True)
    return np.asarray(unique[counts % 2 == 1], np.int64)


def _union(masks: list[Edges]) -> Edges:
    if len(masks) == 1:
        return masks[0]
    positions = np.concatenate([np.empty(0, np.int64), *masks])
    order = np.argsort(positions, kind="stable")
    is_covered = np.cumsum(1 - 2 * (order % 2)) > 0
    return _edges_from_changes(positions[order][np.diff(is_covered, prepend=False)])


def _rasterise_polygon(corners: NDArray[np.float64], size: Size) -> Edges:
    """Trace a polygon on the upsampled grid, and record where it crosses each column's centre."""
    width, height = size
    limit = 2 * max(size)  # a stray corner must not make the trace endless
    starts = (corners.clip(-limit, limit) * _UPSAMPLING + 0.5).astype(np.int64)
    stops = np.roll(starts, -1, axis=0)
    spans = np.abs(stops - starts)
    steps = spans.max(axis=1)
    # Each side is interpolated from its lower end, so that rounding ignores its direction.
    is_falling = np.take_along_axis(stops - starts, spans.argmax(axis=1)[:, None], 1) < 0
    low, high = np.where(is_falling, (stops, starts), (starts, stops))
    side = np.repeat(np.arange(len(starts)), steps + 1)
    along = np.arange(len(side)) - (np.cumsum(steps + 1) - steps - 1)[side]
    along = np.where(is_falling[side, 0], steps[side] - along, along)
    slopes = (high - low) / np.maximum(steps, 1)[:, None]
    is_major_axis = np.arange(2) == spans.argmax(axis=1)[:, None]
    rounding = np.where(is_major_axis[side], 0.0, 0.5)
    x, y = (low[side] + slopes[side] * along[:, None] + rounding).astype(np.int64).T

    x_changes = np.flatnonzero(np.diff(x))
    column, phase = np.divmod(x[x_changes + 1] - (x[x_changes + 1] > x[x_changes]), _UPSAMPLING)
    row = np.ceil(
        ((np.minimum(y[x_changes], y[x_changes + 1]) + 0.5) / _UPSAMPLING - 0.5).clip(0, height)
    )
    crosses = (phase == _UPSAMPLING // 2) & (column >= 0) & (column < width)
    edges = _edges_from_changes((column * height + row.astype(np.int64))[crosses])
    return np.append(edges, width * height) if len(edges) % 2 else edges


def _covering_pixels(box: Boxes, size: Size) -> tuple[int, int, int, int]:
    """The whole pixels of the image that a box touches; at least one."""
    low = np.floor(box[:2]).clip(0, np.subtract(size, 1))
    x0, y0, x1, y1 = np.r_[low, np.ceil(box[2:]).clip(low + 1, size)].astype(int).tolist()
    return x0, y0, x1, y1


def linear_weights(shares: NDArray[np.floating], cells: int) -> NDArray[np.float32]:
    """(..., cells) weights that interpolate a row of cells at shares of its length, 0 to 1."""
    coordinates = np.minimum(np.maximum(shares * cells - 0.5, 0), cells - 1).astype(np.float32)
    distances = np.abs(coordinates[..., None] - np.arange(cells, dtype=np.float32))
    return np.asarray(np.maximum(1 - distances, 0))
