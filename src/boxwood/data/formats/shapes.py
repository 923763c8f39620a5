"""The shapes that labelling tools draw, each with its bounding box."""

import cmath
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.draft import Draft, Pose, enclosing
from boxwood.data.names import clean_class_name
from boxwood.errors import LabelError
from boxwood.io.pixels import check_size
from boxwood.structures.detections import NO_TRACK, BoxFlag
from boxwood.structures.outlines import Outline, Polygons, RunLengths

_Point = tuple[float, float]
Mask = NDArray[np.bool_]  # (height, width)

_ELLIPSE_POINTS = 32
_SKELETON_MARGIN = 0.1  # of its longer side; key points lie inside their object
_TRACK_ID = re.compile(r"(\d{1,15})(\.0*)?")
_TRUE = ("1", "1.0", "true", "yes")


class Shape(NamedTuple):
    """A bounding box, with whatever else the labels say of the object in it."""

    corners: Sequence[float]  # x0, y0, x1, y1
    outline: Outline | None = None
    rotated: Sequence[float] | None = None  # x and y of a rotated box's four corners
    pose: Pose | None = None


class LazyMask(RunLengths):
    """A mask that is drawn or read only when its runs are asked for."""

    __slots__ = ("_draw",)

    def __init__(self, height: int, width: int, draw: Callable[[], Mask]) -> None:
        self.height, self.width, self._draw = height, width, draw

    @staticmethod
    def union(masks: "list[LazyMask]") -> "LazyMask":
        """The pixels of any of these masks, which are of one size."""

        def draw() -> Mask:
            return reduce(np.logical_or, (mask._draw() for mask in masks))

        return LazyMask(masks[0].height, masks[0].width, draw)

    @property
    def counts(self) -> tuple[int, ...]:
        """The mask's run lengths, column by column, as in COCO's RLE."""
        pixels = self._draw().ravel("F")
        changes = np.flatnonzero(np.diff(pixels, prepend=False))
        return tuple(np.diff([0, *changes, pixels.size]).tolist())


def polygon(points: Sequence[float]) -> Shape:
    """A polygon from its points x0, y0, x1, y1, ..."""
    if len(points) < 4 or len(points) % 2:
        raise ValueError("its polygon lacks coordinates. Give it 3 or more points.")
    return Shape(enclosing(points), Polygons((tuple(points),)) if len(points) > 4 else None)


def rectangle(corners: Sequence[float], degrees: float, pivot: _Point | None = None) -> Shape:
    """A box rotated clockwise about a point, by default its centre."""
    if degrees % 360 == 0:
        return Shape(corners)
    x0, y0, x1, y1 = corners
    pivot = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    return rotated_box(_rotate([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], degrees, pivot))


def rotated_box(points: Sequence[float]) -> Shape:
    """A rotated box from x and y of its four corners."""
    if len(points) != 8:
        raise ValueError(f"its rotated box has {len(points) // 2} corners. Give it 4.")
    return Shape(enclosing(points), rotated=points)


def centred_rectangle(x: float, y: float, width: float, height: float, degrees: float) -> Shape:
    """A rotated box from its centre and size, even if it is upright."""
    x0, y0, x1, y1 = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return rotated_box(_rotate([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], degrees, (x, y)))


def around_points(pose: Pose) -> Shape:
    """An object that has only key points, of which at least one is labelled."""
    x0, y0, x1, y1 = enclosing(pose.coordinates)
    margin = max(_SKELETON_MARGIN * max(x1 - x0, y1 - y0), 1)
    return Shape((x0 - margin, y0 - margin, x1 + margin, y1 + margin), pose=pose)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Shape:
    """An ellipse about (x, y), rotated clockwise, with its outline as a polygon."""
    angles = (math.tau * step / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS))
    rim = [(x + radius_x * math.cos(angle), y + radius_y * math.sin(angle)) for angle in angles]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return Shape((x - dx, y - dy, x + dx, y + dy), Polygons((_rotate(rim, degrees, (x, y)),)))


def patch(
    box: tuple[int, int, int, int], size: tuple[int, int] | None, draw: Callable[[], Mask]
) -> Shape:
    """A mask that is stored only within its box, in an image of this width and height."""
    if not size or min(size) < 1:
        return Shape(box)
    check_size(*size)
    return Shape(box, LazyMask(size[1], size[0], partial(_paste_mask, draw, box[0], box[1], size)))


def extent(mask: Mask) -> tuple[int, int, int, int]:
    """The bounding box x0, y0, x1, y1 of a mask, or zeros if the mask is empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not rows.size:
        return 0, 0, 0, 0
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def png_values(source: Path | BinaryIO, owner: Path) -> NDArray[np.integer]:
    """(height, width) a mask's grey values or palette indices. An error names its `owner`."""
    from PIL.PngImagePlugin import PngImageFile

    try:
        with PngImageFile(source) as image:
            check_size(*image.size)
            return np.atleast_3d(np.asarray(image))[..., 0]
    except Exception as error:  # damaged data surfaces as almost any type
        raise LabelError(f"{owner}: its mask cannot be read ({error}). Export it again.") from error


def points(draft: Draft, image: int, place: int, coordinates: Sequence[float]) -> list[Shape]:
    """A square around each point, if the user has said how large."""
    if not (half := draft.options.point_size / 2):
        skip(draft, image, place, "point", " Add --read point_size=PIXELS to make it a box.")
        return []
    pairs = zip(coordinates[0::2], coordinates[1::2], strict=False)
    return [Shape((x - half, y - half, x + half, y + half)) for x, y in pairs]


def skip(draft: Draft, image: int, place: int, kind: str, remedy: str = "") -> None:
    """Report a shape that has no bounding box, such as a line."""
    entry = draft.entries[image]
    message = f"a {kind} has no box; skipped.{remedy}"
    draft.note("shape without box", entry.file, f"{entry.unit} {place}", message)


def box_flag(flags: Mapping[str, object]) -> BoxFlag:
    """The box flag that a tool's free-form attributes, such as `difficult`, stand for."""

    set_flags = {
        name.lower() for name, value in flags.items() if str(value).strip().lower() in _TRUE
    }
    if set_flags & {"crowd", "iscrowd", "is_crowd"}:
        return BoxFlag.REGION
    return BoxFlag.DIFFICULT if set_flags & {"difficult", "ignore", "ignored"} else BoxFlag.OBJECT


def track_id(value: object) -> int:
    """The track id that a tool's free-form attribute holds, or NO_TRACK."""
    found = None if value is None else _TRACK_ID.fullmatch(str(value).strip())
    return int(found[1]) if found else NO_TRACK


def class_name(text: object) -> str:
    """A cleaned class name. Raises ValueError if it is empty."""
    name = "" if text is None else clean_class_name(str(text))
    if not name:
        raise ValueError("has no class. Give it one.")
    return name


def add(
    draft: Draft,
    image: int,
    name: str | None,
    shape: Shape,
    place: int,
    flag: BoxFlag = BoxFlag.OBJECT,
    track: int = NO_TRACK,
    area: float | None = None,
) -> None:
    """Add a shape to an image, as one object."""
    corners, outline, rotated, pose = shape
    draft.add_box(image, name, corners, place, flag, area, outline, track, rotated, pose)


def _paste_mask(draw: Callable[[], Mask], left: int, top: int, size: tuple[int, int]) -> Mask:
    whole = np.zeros(size[::-1], bool)
    part = draw()[max(-top, 0) :, max(-left, 0) :]
    window = whole[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]]
    window[:] = part[: window.shape[0], : window.shape[1]]
    return whole


def _rotate(corners: list[_Point], degrees: float, pivot: _Point) -> tuple[float, ...]:
    """Rotate points clockwise as seen on the screen, where y runs downwards."""
    rotation, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    moved = ((complex(*corner) - centre) * rotation + centre for corner in corners)
    return tuple(value for point in moved for value in (point.real, point.imag))
