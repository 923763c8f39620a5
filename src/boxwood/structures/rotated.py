"""Rotated boxes: a per-object field, their corners, and their exact IoU.

A rotated box is centre x, centre y, width, height, and degrees clockwise on the screen. In its
canonical form the width is the longer side, and the angle is from -90 up to 90.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine, Size
from boxwood.structures.boxes import Boxes
from boxwood.structures.fields import DECIMALS, Field
from boxwood.structures.polygons import Points, cross

RotatedBoxes = NDArray[np.float64]  # (N, 5); NaN for an object that has none

COLUMNS = "rotated_x", "rotated_y", "rotated_width", "rotated_height", "rotated_angle"  # in CSV

_UNIT_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_ROWS_AT_ONCE = 64  # so that memory does not grow with the square of the count
_TINY = 1e-12


class RotatedBoxField(Field):
    """(N, 5) canonical rotated boxes."""

    def fill(self, boxes: Boxes, size: Size | None) -> RotatedBoxes:
        return from_upright(boxes)

    def transform(self, values: RotatedBoxes, affine: Affine) -> RotatedBoxes:
        return _scale_and_shift(values, np.array(affine.scale), np.array(affine.shift))

    def follow_boxes(self, values: RotatedBoxes, old: Boxes, new: Boxes) -> RotatedBoxes:
        return _scale_and_shift(values, *geometry.scale_and_shift(old, new))

    def from_network(self, output: NDArray[Any], boxes: Boxes, size: Size) -> RotatedBoxes:
        return canonical(output)

    def to_json(self, values: RotatedBoxes) -> list[Any]:
        return list(values.round(DECIMALS).tolist())

    def from_json(self, values: list[Any]) -> RotatedBoxes:
        return np.array(values, np.float64).reshape(-1, 5)


class LabelledRotatedBoxField(RotatedBoxField):
    """Rotated boxes of which some may be missing."""

    def fill(self, boxes: Boxes, size: Size | None) -> RotatedBoxes:
        return np.full((len(boxes), 5), np.nan)


def canonical(rotated: ArrayLike) -> RotatedBoxes:
    """The same (N, 5) rectangles, with the longer side as the width and angles in [-90, 90)."""
    x, y, width, height, degrees = np.asarray(rotated, np.float64).reshape(-1, 5).T
    # Without the rounding, an angle just under -90 would become 90.
    degrees = (degrees + 90 * (height > width) + 90).round(9) % 180 - 90
    return np.column_stack([x, y, np.maximum(width, height), np.minimum(width, height), degrees])


def from_upright(boxes: Boxes) -> RotatedBoxes:
    """(N, 5) the rectangles of (N, 4) upright boxes."""
    return canonical(np.c_[geometry.centres(boxes), geometry.sizes(boxes), np.zeros(len(boxes))])


def or_upright(rotated: RotatedBoxes | None, boxes: Boxes) -> RotatedBoxes:
    """(N, 5) each object's rotated box or, if it has none, its upright box."""
    upright = from_upright(boxes)
    return upright if rotated is None else np.where(np.isnan(rotated), upright, rotated)


def from_convex_polygon(ring: Points) -> RotatedBoxes:
    """(5,) the smallest rectangle around the (P, 2) corners of a convex polygon, in their order."""
    sides = np.roll(ring, -1, axis=0) - ring
    return np.asarray(_smallest_rectangles(ring[None], sides[None])[0])


def from_corners(points: Points) -> RotatedBoxes:
    """(N, 5) the smallest rectangle around each of (N, 4, 2) corners, in any order."""
    first, second = np.triu_indices(4, 1)
    return _smallest_rectangles(points, points[:, second] - points[:, first])


def corners(rotated: RotatedBoxes) -> Points:
    """(N, 4, 2) clockwise on the screen, from the top left corner of the box before rotation."""
    offsets = _UNIT_CORNERS * rotated[:, None, 2:4]
    return np.asarray(rotated[:, None, :2] + offsets @ rotation_matrices(np.radians(rotated[:, 4])))


def enclosing_boxes(rotated: RotatedBoxes) -> Boxes:
    """(N, 4) the upright box around each."""
    points = corners(rotated)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def overlapping_pairs(
    first: RotatedBoxes, second: RotatedBoxes
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """For pairs that may overlap: the rows in `first`, ascending, those in `second`, and areas."""
    boxes, others = enclosing_boxes(first), enclosing_boxes(second)
    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
    for start in range(0, len(first), _ROWS_AT_ONCE):
        rows, columns = geometry.intersections(boxes[start:][:_ROWS_AT_ONCE], others).nonzero()
        rows = rows + start
        parts.append((rows, columns, _paired_intersections(first[rows], second[columns])))
    rows, columns, shared = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, shared


def intersections(first: RotatedBoxes, second: RotatedBoxes) -> NDArray[np.float64]:
    """(N, M) the area that each pair shares, in square pixels."""
    table = np.zeros((len(first), len(second)))
    rows, columns, shared = overlapping_pairs(first, second)
    table[rows, columns] = shared
    return table


def areas(rotated: RotatedBoxes) -> NDArray[np.float64]:
    """(N,) square pixels."""
    return rotated[:, 2] * rotated[:, 3]


def iou(first: RotatedBoxes, second: RotatedBoxes) -> NDArray[np.float64]:
    """(N, M) the exact intersection over union of the rectangles."""
    shared = intersections(first, second)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, _TINY))


def _smallest_rectangles(points: Points, sides: Points) -> RotatedBoxes:
    """(N, 5) around each of (N, P, 2) points, and along one of its (N, S, 2) directions."""
    angles = np.arctan2(sides[..., 1], sides[..., 0])
    turns = rotation_matrices(angles.ravel()).reshape(*angles.shape, 2, 2)
    aligned = points[:, None] @ turns.swapaxes(2, 3)  # (N, S, P, 2)
    low, high = aligned.min(axis=2), aligned.max(axis=2)
    best = np.arange(len(points)), (high - low).prod(axis=2).argmin(axis=1)
    centres = ((low + high)[best][:, None] / 2 @ turns[best])[:, 0]
    return canonical(np.c_[centres, (high - low)[best], np.degrees(angles[best])])


def _paired_intersections(first: RotatedBoxes, second: RotatedBoxes) -> NDArray[np.float64]:
    """(N,) areas. In the axes of `second`, the outline of `first` is clamped to that rectangle.

    Clamping flattens what lies outside onto the rectangle's sides, where it encloses nothing. It is
    linear between the places at which the outline crosses a side's line, so those are corners too.
    """
    turns = rotation_matrices(np.radians(second[:, 4])).transpose(0, 2, 1)
    starts = (corners(first) - second[:, None, :2]) @ turns  # (N, 4, 2)
    sides, half = np.roll(starts, -1, axis=1) - starts, second[:, None, 2:4] / 2
    divisors = np.where(sides == 0, _TINY, sides)
    crossings = np.dstack([(-half - starts) / divisors, (half - starts) / divisors])
    along = np.sort(np.pad(crossings, ((0, 0), (0, 0), (1, 0))).clip(0, 1), axis=2)  # (N, 4, 5)
    outline = starts[:, :, None] + along[..., None] * sides[:, :, None]
    outline = outline.reshape(len(first), 4 * 5, 2).clip(-half, half)
    return np.asarray(np.abs(cross(outline, np.roll(outline, -1, axis=1)).sum(axis=1)) / 2)


def rotation_matrices(radians: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N, 2, 2) matrices that turn row vectors clockwise on the screen."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)


def _scale_and_shift(rotated: RotatedBoxes, scale: Points, shift: Points) -> RotatedBoxes:
    """Unequal scales make a parallelogram. The result keeps its long axis and its area."""
    axis = rotation_matrices(np.radians(rotated[:, 4]))[:, 0] * scale
    stretch = np.maximum(np.hypot(axis[:, 0], axis[:, 1]), _TINY)
    width, height = rotated[:, 2] * stretch, rotated[:, 3] * np.abs(scale.prod(axis=-1)) / stretch
    degrees = np.degrees(np.arctan2(axis[:, 1], axis[:, 0]))
    return canonical(np.c_[rotated[:, :2] * scale + shift, width, height, degrees])
