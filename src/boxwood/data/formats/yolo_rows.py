"""Inferring from a sample of rows whether YOLO labels are boxes, polygons or key points."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.parsing import numbers, split_cells
from boxwood.data.text import read_lines
from boxwood.errors import LabelError
from boxwood.structures.polygons import edges_cross

_SAMPLED_FILES = 50
_SAMPLED_ROWS = 10  # of each file
_MARGIN = 0.02  # of the image, by which a key point may miss its box, or a box its image
_ROUNDING_PIXELS = 2.01  # the most by which four corners, each rounded to a pixel, can disagree
_ROUNDING_FRACTION = 0.002  # likewise for three decimals
_ROTATED_SHARE = 0.9  # of four-cornered rows, which must be rectangles


class PointShape(NamedTuple):
    """Ultralytics' `kpt_shape`."""

    points: int
    values: int  # of each point: x, y and perhaps a visibility

    def __str__(self) -> str:
        return f"[{self.points}, {self.values}]"

    def fits(self, row: list[float]) -> bool:
        """Whether a row is a box and such points, with at most a confidence and a track id more."""
        end = 4 + self.points * self.values
        extra = row[end:]
        if len(row) < end or len(extra) > 2 or (len(extra) == 2 and not extra[1].is_integer()):
            return False
        if self.values == 2:
            return not _has_visible_point(row)
        return all(0 <= value <= 1 or value == 2 for value in row[6:end:3])


@dataclass(frozen=True, slots=True)
class RowLayout:
    """How to read the values after the class."""

    starts_with_box: bool = False  # even in a long row
    point_shape: PointShape | None = None  # of the key points that follow the box
    ends_with_track_id: bool = False
    question: str = ""  # for the user, if the rows do not show their layout

    def split(self, row: list[float]) -> tuple[list[float], PointShape | None]:
        """A long row's box or polygon, and the shape of the key points that it has."""
        if self.point_shape and self.point_shape.fits(row):
            return row[:4], self.point_shape
        if _has_visible_point(row) or (self.point_shape and _has_visibility_flags(row)):
            return row[:4], PointShape((len(row) - 4) // 3, 3)
        if self.starts_with_box:
            return row[:4], None
        if self.point_shape and self.point_shape.values == 2 and _is_pose(row, 2):
            return row[:4], PointShape((len(row) - 4) // 2, 2)
        count = len(row) - 1 if self.ends_with_track_id else len(row)
        return row[: max(count // 2 * 2, 4)], None


def infer_layout(files: list[Path], choice: str, declared: PointShape | None) -> RowLayout:
    """Infer the layout of the rows, given the `yolo_rows` option and the project's `kpt_shape`."""
    rows = _long_rows(files)
    if not rows:
        return RowLayout(choice == "boxes", declared)
    if choice in ("polygons", "rotated"):
        return RowLayout(ends_with_track_id=_ends_with_track_id(rows))
    if declared and _is_borne_out(declared, rows):
        return RowLayout(choice == "boxes", declared)
    if all(_has_visibility_flags(row) and _is_pose(row, 3) for row in rows):
        return RowLayout(True, PointShape((max(map(len, rows)) - 4) // 3, 3))
    lengths = {len(row) for row in rows}
    could_be_one_track = lengths == {6} and all(r[-1].is_integer() and _is_box(r) for r in rows)
    if could_be_one_track or _ends_with_track_id(rows):
        return RowLayout(choice == "boxes", ends_with_track_id=True)
    if len(lengths) > 1:
        return RowLayout(choice == "boxes")
    length = lengths.pop()
    steps = [step for step in (3, 2) if all(_is_pose(row, step) for row in rows)]
    if not steps:
        return RowLayout(choice == "boxes")
    crossings = [*map(_crosses_itself, rows)]
    is_predicted = 3 in steps and all(crossings)  # with confidences in place of flags
    if choice == "boxes" or declared or is_predicted:
        return RowLayout(True, PointShape((length - 4) // steps[0], steps[0]))
    if length < 8 or any(crossings):
        question = (
            f"{files[0].parent}: are its rows of {length + 1} values polygons, or boxes followed "
            "by key points? Say with --read yolo_rows=polygons or --read yolo_rows=boxes."
        )
        return RowLayout(question=question)
    return RowLayout()


def are_rotated_boxes(corners: NDArray[np.float64], sizes: Sequence[tuple[int, int]]) -> bool:
    """Whether (N, 4, 2) corners, as fractions of images of these sizes, were drawn as rectangles.

    The diagonals of such a shape halve each other, even after its image was stretched. Those of
    a polygon that was drawn corner by corner miss by more than rounding explains.
    """
    misses = np.abs(corners[:, 0] + corners[:, 2] - corners[:, 1] - corners[:, 3])
    rounding = np.maximum(_ROUNDING_PIXELS / np.array(sizes), _ROUNDING_FRACTION)
    extents = np.ptp(corners, axis=1)
    is_rectangle = (misses <= np.minimum(rounding, 0.2 * extents)).all(axis=1)
    # Exporters move corners that lie outside the image onto its edge.
    was_clipped = np.isin(corners, (0, 1)).any(axis=(1, 2)) & ~is_rectangle
    votes = is_rectangle[~was_clipped]
    is_turned = (np.abs(corners[:, 1] - corners[:, 0]) > 1e-6).all(axis=1)
    return bool((is_rectangle & is_turned).any() and votes.mean() >= _ROTATED_SHARE)


def _is_borne_out(declared: PointShape, rows: list[list[float]]) -> bool:
    """Whether the rows have the declared shape, and do not read better as pairs of x and y."""
    fitting = [row for row in rows if declared.fits(row)]
    if declared.values == 3 and all(_is_pose(r, 2) and not _is_pose(r, 3) for r in fitting):
        return False
    # Some polygons have the right length by chance.
    is_usual = len(fitting) > len(rows) / 2 and any(map(_is_box, fitting))
    return is_usual or (declared.values == 3 and any(map(_has_visibility_flags, fitting)))


def _ends_with_track_id(rows: list[list[float]]) -> bool:
    ends = [row[-1] for row in rows]
    return all(end.is_integer() for end in ends) and max(ends) > 1


def _long_rows(files: list[Path]) -> list[list[float]]:
    """A sample of the rows with more values than a box and one extra, without their class."""
    rows = [*_long_rows_in(files[:: len(files) // _SAMPLED_FILES + 1])]
    if len(rows) < _SAMPLED_FILES:  # they are rare, so every file is searched
        rows = [*islice(_long_rows_in(files), _SAMPLED_FILES * _SAMPLED_ROWS)]
    return rows


def _long_rows_in(files: list[Path]) -> Iterator[list[float]]:
    for file in files:
        with suppress(LabelError, ValueError):  # reported when the file is read
            rows = (split_cells(line) for _, line in read_lines(file))
            for cells in islice((cells for cells in rows if len(cells) > 6), _SAMPLED_ROWS):
                yield numbers(cells[1:], "the value")


def _has_visibility_flags(values: list[float]) -> bool:
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _has_visible_point(values: list[float]) -> bool:
    """Whether a row has the visibility flag 2, which cannot be a coordinate."""
    return _has_visibility_flags(values) and 2 in values[6::3]


def _is_box(values: list[float]) -> bool:
    centre, size = np.array(values[:2]), np.array(values[2:4])
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 <= 0.5 + _MARGIN).all())


def _is_pose(values: list[float], step: int) -> bool:
    """Whether the values fit a box and key points of `step` values, most of them inside it."""
    if (len(values) - 4) % step:
        return False
    if step == 3 and _has_visible_point(values):
        return True
    points = np.reshape(values[4:], (-1, step))[:, :2]
    points = points[points.any(axis=1)]  # an unlabelled point is written as 0, 0
    inside = (np.abs(points - values[:2]) <= np.array(values[2:4]) / 2 + _MARGIN).all(axis=1)
    return _is_box(values) and 4 * int(inside.sum()) >= 3 * len(points)


def _crosses_itself(values: list[float]) -> bool:
    """Whether two edges of the values, read as a polygon, cross. A drawn outline's seldom do."""
    return edges_cross(np.reshape(values[: len(values) // 2 * 2], (-1, 2))[:200])
