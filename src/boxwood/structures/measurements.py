"""The area, length, width and angle of objects, in pixels or millimetres.

Length and width are the sides of the rectangle around an object, along and across its long axis.
Masks are measured on their runs, so the time does not depend on the image's size.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.structures import boxes as geometry
from boxwood.structures import masks, rotated
from boxwood.structures.affine import Size
from boxwood.structures.boxes import Boxes
from boxwood.structures.detections import Detections
from boxwood.structures.outlines import RunLengths

Values = NDArray[np.float64]

_PIXEL_SIZES = 1e-9, 1e9  # millimetres
_ELONGATED = 1.1  # the ratio of the principal axes from which a mask has a long axis
_STAIRCASE = 1.5  # pixels by which a length and a width can differ through sampling alone
_SMALLEST_SQUARE = 100  # square pixels; a smaller one cannot be told from a disc
_COMPACT = 2.0  # the ratio under which a rectangle's sides are a better guide than its axes
_RECTANGULAR = 0.9  # of the rectangle around it, that a mask fills; an ellipse fills 0.79
_DIRECTIONS = np.radians(np.arange(0, 90, 0.5))  # in which the smallest rectangle is sought
_EDGE_PIXELS, _EDGE_SHARE = 1.0, 0.02  # a detector's box stops a little short of the image's edge
_DIGITS = 6  # significant, in files
_TINY = 1e-6


def check_pixel_size(pixel_size: float | None) -> None:
    """Refuse a pixel size that is not a positive number of millimetres."""
    low, high = _PIXEL_SIZES
    if pixel_size is not None and not (isinstance(pixel_size, Real) and low <= pixel_size <= high):
        raise UsageError(
            f"The pixel size must be a positive number of millimetres; got {pixel_size!r}. "
            "Divide a known length in millimetres by its length in pixels."
        )


def unit_suffixes(pixel_size: float | None) -> tuple[str, str]:
    """How the name of a column of lengths ends, and that of a column of areas."""
    return ("px", "px") if pixel_size is None else ("mm", "mm2")


def measurement_columns(pixel_size: float | None) -> list[str]:
    """The names of an object's measurements in CSV and JSON."""
    length, area = unit_suffixes(pixel_size)
    return [f"area_{area}", f"length_{length}", f"width_{length}", "angle_deg", "at_edge"]


@dataclass(frozen=True, slots=True, eq=False)
class Measurements:
    """The measurements of an image's objects. Each is (N,), in millimetres with a `pixel_size`."""

    area: Values
    length: Values
    width: Values
    # Of the long axis, in degrees clockwise from the horizontal: -90 up to 90. It is NaN for a
    # round object, and for one that has only an upright box.
    angle: Values
    at_edge: NDArray[np.bool_]  # it reaches the image's edge, so it may be larger than measured
    pixel_size: float | None = None  # millimetres

    def columns(self) -> dict[str, NDArray[Any]]:
        """The measurements by their names in CSV and JSON, rounded as they are there."""
        sizes = map(_round_significant, (self.area, self.length, self.width))
        values = *sizes, self.angle.round(2) + 0.0, self.at_edge  # -0.0 + 0.0 is 0.0
        return dict(zip(measurement_columns(self.pixel_size), values, strict=True))


def _round_significant(values: Values) -> Values:
    """A pixel can be of any size, so no fixed number of decimals fits. No whole digit is lost."""
    rounded = (round(one) if one >= 10**_DIGITS else f"{one:.{_DIGITS}g}" for one in values)
    return np.array([*map(float, rounded)])


def measure(found: Detections, size: Size | None, pixel_size: float | None = None) -> Measurements:
    """Measure each object by its mask, or else its rotated box, or else its upright box.

    Args:
        size: The image's width and height. Without it, only its top and left edges are known.
        pixel_size: The side of a pixel, in millimetres.
    """
    check_pixel_size(pixel_size)
    rectangles = rotated.or_upright(found.rotated_boxes, found.boxes)
    table = np.c_[rotated.areas(rectangles), rectangles[:, 2:]]
    if found.rotated_boxes is None:
        table[:, 3] = np.nan
    for row, mask in enumerate(found.masks or ()):
        size = mask.width, mask.height
        if not masks.is_whole_box(mask):
            table[row] = _measure_mask(mask)
    area, length, width, angle = table.T
    scale, at_edge = pixel_size or 1, _is_at_edge(found.boxes, size)
    return Measurements(area * scale**2, length * scale, width * scale, angle, at_edge, pixel_size)


def _is_at_edge(boxes: Boxes, size: Size | None) -> NDArray[np.bool_]:
    gaps = np.minimum(boxes[:, :2], np.subtract(size or np.inf, boxes[:, 2:]))
    margins = np.maximum(_EDGE_PIXELS, _EDGE_SHARE * geometry.sizes(boxes))
    return np.asarray((gaps < margins).any(axis=1))


class _Runs(NamedTuple):
    """A mask's runs, each within one column. Their middles are relative to its centroid."""

    x: Values
    y: Values
    lengths: Values

    @classmethod
    def of(cls, mask: RunLengths) -> Self:
        edges, height = masks.edges_of(mask, (mask.width, mask.height)), mask.height
        starts, stops = edges[::2], edges[1::2]
        # A run that reaches the bottom of the image continues at the top of the next column.
        spans = (stops - 1) // height - starts // height + 1
        run = np.repeat(np.arange(len(spans)), spans)
        x = np.arange(len(run)) + (starts // height + spans - spans.cumsum())[run]
        top, bottom = (np.array([starts[run], stops[run]]) - x * height).clip(0, height)
        y, lengths = (top + bottom) / 2, (bottom - top).astype(np.float64)
        area = max(lengths.sum(), 1)
        return cls(x - x @ lengths / area, y - y @ lengths / area, lengths)


def _measure_mask(mask: RunLengths) -> tuple[float, float, float, float]:
    """The area, length and width in pixels, and the angle in degrees."""
    runs = _Runs.of(mask)
    area = float(runs.lengths.sum())
    if not area:
        return 0, 0, 0, math.nan
    direction, elongation = _principal_axis(runs)
    sides, is_rectangular = _sides(runs, direction), False
    has_angle = elongation >= max(_ELONGATED, 1 + _STAIRCASE / math.sqrt(area))
    if elongation < _COMPACT:
        tightest = _tightest_direction(runs)
        tightest_sides = _sides(runs, tightest)
        is_rectangular = area >= max(_RECTANGULAR * math.prod(tightest_sides), _SMALLEST_SQUARE)
        if is_rectangular or not has_angle:
            direction, sides, has_angle = tightest, tightest_sides, is_rectangular
    _, _, length, width, angle = rotated.canonical([0, 0, *sides, math.degrees(direction)])[0]
    if is_rectangular and length - width < _STAIRCASE:  # either side could be a square's length
        angle = (angle + 45) % 90 - 45
    return area, length, width, angle if has_angle else math.nan


def _principal_axis(runs: _Runs) -> tuple[float, float]:
    """The long axis of the second moments in radians, and its ratio to the short one."""
    x, y, lengths = runs
    # The second terms are the moments of a run about its own middle.
    xx, yy, xy = lengths @ (x * x + 1 / 12), lengths @ (y * y + lengths**2 / 12), lengths @ (x * y)
    spread = math.hypot(xx - yy, 2 * xy)
    return math.atan2(2 * xy, xx - yy) / 2, math.sqrt((xx + yy + spread) / (xx + yy - spread))


def _tightest_direction(runs: _Runs) -> float:
    """The direction of a side of the smallest rectangle around the pixels, in radians."""
    x, y, lengths = runs
    both = np.r_[_DIRECTIONS, _DIRECTIONS + np.pi / 2][:, None]
    middles, halves = np.cos(both) * x + np.sin(both) * y, np.sin(both) * (lengths - 1) / 2
    extents = (middles + halves).max(axis=1) - (middles - halves).min(axis=1) + 1
    return float(_DIRECTIONS[extents.reshape(2, -1).prod(axis=0).argmin()])


def _sides(runs: _Runs, direction: float) -> tuple[float, float]:
    """The mask's extent along a direction in radians, and across it, in pixels.

    The corners of pixels overstate a slanted edge, and their centres understate an upright one.
    So an edge is put half a layer beyond the mean of the outermost layer of pixels.
    """
    x, y, lengths = runs
    cos, sin = math.cos(direction), math.sin(direction)
    dx, dy = np.array([(cos, -cos, -sin, sin), (sin, -sin, cos, -cos)])[..., None]
    layer, step = max(abs(cos), abs(sin)), np.maximum(np.abs(dy), _TINY**2)
    tips = dx * x + dy * y + step * (lengths - 1) / 2  # (4, runs) of each run's outermost pixel
    depths = tips - tips.max(axis=1, keepdims=True) + layer - _TINY
    counts = np.ceil(depths / step).clip(0, lengths)
    means = (counts * (tips - step * (counts - 1) / 2)).sum(axis=1) / counts.sum(axis=1)
    # At a round end that would cut off the outermost pixel, so the edge stays just beyond it.
    beyond = tips.max(axis=1) + layer / (counts.sum(axis=1) + 1)
    along, across = np.maximum(means + layer / 2, beyond).reshape(2, 2).sum(axis=1)
    return along, across
