"""MOTChallenge rows: frame, id, left, top, width, height, confidence, and up to three more.

Files count frames and pixels from 1, but CVAT and Datumaro count pixels from 0.
Here, frames count from 0 and boxes are pixel edges.
"""

import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.exporting import format_number
from boxwood.data.formats.frames import MAX_FRAME
from boxwood.data.formats.parsing import has_decimal_commas, is_number, number, read_rows
from boxwood.data.text import read_text
from boxwood.errors import LabelError
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import Tracks

CLASS_LIST, SEQUENCE_INFO = "labels.txt", "seqinfo.ini"

_Table = NDArray[np.float64]  # (N, 9) the values of `_FIELDS`, then the line's number

_FIELDS = ("frame", "track", "left", "top", "width", "height", "flag or confidence", "class")
_REQUIRED_FIELDS = 6  # the others are 1 where they are missing
_FIELDS_WITHOUT_CLASS = 10  # results and the 2015 edition have world coordinates after field 7
_MAX_ID = 2**53  # larger ones are not exact as floats
_SAMPLED_ROWS = 1000
# Datumaro, which writes CVAT's exports, gives even a whole box or visibility a decimal point.
_DATUMARO_ROW = re.compile(r"\d+,-?\d+,(-?\d+\.\d[\de-]*,){4}[01],-?\d+,[01]\.\d+")
_DATUMARO_SHARE = 0.75  # of the rows; a header or some rows may have been typed in
_SEPARATORS = re.compile(r'[\s,;"]+')
_PADDED_NUMBER = re.compile(r"\.\d+0\b")  # as in 12.50, from a program that fixes the decimals


@dataclass(frozen=True, slots=True, eq=False)
class MotRows:
    """The rows of a file, in its order."""

    tracks: Tracks  # ids are NO_TRACK in a file of detections
    scores: NDArray[np.float64]  # (N,) field 7: a confidence; in ground truth, 0 if ignored
    classes: NDArray[np.int64]  # (N,) field 8 of ground truth since 2016, and otherwise 1
    lines: NDArray[np.int64]  # (N,) from 1

    def __len__(self) -> int:
        return len(self.tracks)

    @property
    def frame_count(self) -> int:
        """The number of frames up to the last that has a row."""
        return int(self.tracks.frames.max(initial=-1)) + 1

    def detections_by_frame(self, labels: NDArray[np.int64] | None = None) -> dict[int, Detections]:
        """The boxes of each frame that has rows, without those of no area. Labels default to 0."""
        labels = np.zeros(len(self), np.int64) if labels is None else labels
        found = Detections(self.tracks.boxes, self.scores, labels)
        has_area = np.asarray(sizes(found.boxes).min(axis=1) > 0)
        by_frame = self.tracks.rows_by_frame()
        return {frame: found[rows[has_area[rows]]] for frame, rows in by_frame.items()}


def read_mot_rows(
    path: Path, *, has_classes: bool = False, refuse: Callable[[int, str], None] | None = None
) -> MotRows:
    """Read detections, a tracker's results or ground truth.

    Args:
        has_classes: Field 8 is a class even in rows of ten fields.
        refuse: Is called with the line and the fault of each bad row, which is then left out.
            By default, the first one raises a LabelError.
    """

    def raise_error(line: int, message: str) -> NoReturn:
        raise LabelError(f"{path}: line {line}: {message}")

    refuse = refuse or raise_error
    lines = read_text(path).rstrip().splitlines()
    table = _plain_table(lines, has_classes)
    if table is None:
        values = array("d", chain.from_iterable(_parse_rows(path, has_classes, refuse)))
        table = np.array(values).reshape(-1, len(_FIELDS) + 1)
    frames, ids = table[:, 0], table[:, 1]
    bad_frame = (frames % 1 != 0) | (frames < 1) | (frames > MAX_FRAME)
    is_bad = bad_frame | (ids % 1 != 0) | (np.abs(ids) > _MAX_ID)
    for row in np.flatnonzero(is_bad):
        if bad_frame[row]:
            fault = f"frame {frames[row]:g} is not a whole number from 1"
        else:
            fault = f"track {ids[row]:g} is not a whole number of at most 15 digits"
        refuse(int(table[row, -1]), f"{fault}. Correct it.")
    table = table[~is_bad]
    top_left = table[:, 2:4] - _first_pixel(path, lines)
    boxes = np.hstack([top_left, top_left + table[:, 4:6]])
    tracks = Tracks(table[:, 0].astype(np.int64) - 1, table[:, 1].astype(np.int64), boxes)
    classes = table[:, 7].round().clip(-_MAX_ID, _MAX_ID).astype(np.int64)
    return MotRows(tracks, table[:, 6].copy(), classes, table[:, 8].astype(np.int64))


def sequence_folder(file: Path) -> Path:
    """The folder of the sequence that a `gt.txt` labels."""
    return file.parent.parent if file.parent.name.lower() == "gt" else file.parent


def files_named(folder: Path, name: str) -> list[Path]:
    """The files with this name, in any letter case."""
    return [file for file in folder.glob("*") if file.name.lower() == name]


def _first_pixel(path: Path, lines: list[str]) -> int:
    """0 for an export of CVAT or Datumaro, which has a class list and no `seqinfo.ini`; else 1.

    Datumaro's number format also identifies an export that was moved or given a `seqinfo.ini`.
    """
    rows = [_SEPARATORS.sub(",", line).strip(",") for line in lines[:_SAMPLED_ROWS] if line.strip()]
    matches = [row for row in rows if _DATUMARO_ROW.fullmatch(row)]
    if len(matches) >= _DATUMARO_SHARE * len(rows) and not any(map(_PADDED_NUMBER.search, matches)):
        return 0
    has_list = path.name.lower() == "gt.txt" and files_named(path.parent, CLASS_LIST)
    return 0 if has_list and not files_named(sequence_folder(path.absolute()), SEQUENCE_INFO) else 1


def _used_fields(count: int, has_classes: bool) -> int:
    lacks_class = count == _FIELDS_WITHOUT_CLASS and not has_classes
    return min(count, len(_FIELDS) - 1 if lacks_class else len(_FIELDS))


def _plain_table(lines: list[str], has_classes: bool) -> _Table | None:
    """Parse a file of nothing but numbers and commas at once. None for any other file."""
    if not lines:
        return None
    with suppress(ValueError):
        values = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
        count, width = values.shape
        if count == len(lines) and width >= _REQUIRED_FIELDS and np.isfinite(values).all():
            used = _used_fields(width, has_classes)
            missing = np.ones((count, len(_FIELDS) - used))
            return np.column_stack([values[:, :used], missing, np.arange(1, count + 1)])
    return None


def _parse_rows(
    path: Path, has_classes: bool, refuse: Callable[[int, str], None]
) -> Iterator[list[float]]:
    def fits(cells: list[str]) -> bool:
        return len(cells) >= _REQUIRED_FIELDS and all(map(is_number, cells[:_REQUIRED_FIELDS]))

    rows = read_rows(path, fits)
    first = list(islice(rows, _SAMPLED_ROWS))
    commas = has_decimal_commas(cell for _, cells in first for cell in cells)
    for line, cells in chain(first, rows):
        count = max(position for position, cell in enumerate(cells, 1) if cell)
        cells = cells[: _used_fields(count, has_classes)]
        cells += [""] * (_REQUIRED_FIELDS - len(cells))
        cells += ["1"] * (len(_FIELDS) - len(cells))
        try:
            named = zip(cells, _FIELDS, strict=True)
            yield [*(number(cell, name, decimal_comma=commas) for cell, name in named), line]
        except ValueError as error:
            refuse(line, str(error))


def format_mot_row(frame: int, track: int, box: list[float], *fields: float) -> str:
    """One line, given a frame from 0, a box x0, y0, x1, y1 and the fields that follow it."""
    x0, y0, x1, y1 = box
    values = map(format_number, (x0 + 1, y0 + 1, x1 - x0, y1 - y0, *fields))
    return f"{frame + 1},{track},{','.join(values)}\n"
