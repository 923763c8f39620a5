"""Inferring from a sample of rows whether YOLO labels are boxes, polygons or key points."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.parsing import numbers, split_cells
from boxwood.data.text import read_lines
from boxwood.errors import LabelError

_SAMPLED_FILES = 50
_SAMPLED_ROWS = 10  # of each file
_MARGIN = 0.02  # of the image, by which a key point may miss its box, or a box its image


@dataclass(frozen=True, slots=True)
class RowLayout:
    """How to read the values after the class."""

    starts_with_box: bool = False  # even in a long row, where key points follow
    ends_with_track_id: bool = False
    question: str = ""  # for the user, if the rows do not show their layout

    def shape_values(self, values: list[float]) -> list[float]:
        """Four values for a box, or the points of a polygon; without a confidence or track id."""
        if len(values) < 6 or self.starts_with_box:
            return values[:4]
        if _has_visibility_flags(values) and 2 in values[6::3]:
            return values[:4]
        count = len(values) - 1 if self.ends_with_track_id else len(values)
        return values[: count // 2 * 2]


def infer_layout(files: list[Path], choice: str) -> RowLayout:
    """Infer the layout of the rows. `choice` is the `yolo_rows` option."""
    if choice == "boxes":
        return RowLayout(starts_with_box=True)
    rows = _long_rows(files)
    if not rows:
        return RowLayout()
    if choice == "auto" and all(_has_visibility_flags(row) and _is_pose(row, 3) for row in rows):
        return RowLayout(starts_with_box=True)
    ends = [row[-1] for row in rows]
    lengths = {len(row) for row in rows}
    if all(end.is_integer() for end in ends):
        could_be_one_track = lengths == {6} and choice == "auto" and all(map(_is_box, rows))
        if max(ends) > 1 or could_be_one_track:
            return RowLayout(ends_with_track_id=True)
    if choice == "polygons" or len(lengths) > 1:
        return RowLayout()
    length = lengths.pop()
    steps = [step for step in (2, 3) if (length - 4) % step == 0]
    steps = [step for step in steps if all(_is_pose(row, step) for row in rows)]
    crossings = [*map(_crosses_itself, rows)] if steps else []
    if 3 in steps and all(crossings):  # predicted key points, with confidences
        return RowLayout(starts_with_box=True)
    if steps and (length < 8 or any(crossings)):
        question = (
            f"{files[0].parent}: are its rows of {length + 1} values polygons, or boxes followed "
            "by key points? Say with --read yolo_rows=polygons or --read yolo_rows=boxes."
        )
        return RowLayout(question=question)
    return RowLayout()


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


def _is_box(values: list[float]) -> bool:
    centre, size = np.array(values[:2]), np.array(values[2:4])
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 <= 0.5 + _MARGIN).all())


def _is_pose(values: list[float], step: int) -> bool:
    """Whether the values fit a box and key points of `step` values, most of them inside it."""
    if step == 3 and 2 in values[6::3]:
        return True  # 2 is a visibility flag, not a coordinate
    points = np.reshape(values[4:], (-1, step))[:, :2]
    points = points[points.any(axis=1)]  # an unlabelled point is written as 0, 0
    inside = (np.abs(points - values[:2]) <= np.array(values[2:4]) / 2 + _MARGIN).all(axis=1)
    return _is_box(values) and 4 * int(inside.sum()) >= 3 * len(points)


def _crosses_itself(values: list[float]) -> bool:
    """Whether two edges of the values, read as a polygon, cross. A drawn outline's seldom do."""
    starts = np.reshape(values[: len(values) // 2 * 2], (-1, 2))[:200]
    edges = np.roll(starts, -1, axis=0) - starts

    def side(points: NDArray[np.float64]) -> NDArray[np.float64]:
        """(edges, points) positive on one side of an edge and negative on the other."""
        offsets = points[None] - starts[:, None]
        return np.asarray(edges[:, :1] * offsets[..., 1] - edges[:, 1:] * offsets[..., 0])

    straddles = side(starts) * side(starts + edges) < -1e-12
    return bool((straddles & straddles.T).any())
