"""Writing detections and counts, one image at a time. `predictions` reads detections back."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Self, TextIO

import numpy as np

from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import (
    Write,
    WriteTable,
    first_csv_rows,
    first_json_rows,
    open_records,
    open_table,
    with_utc,
    without_utc,
)
from boxwood.errors import UsageError
from boxwood.io.files import OutputKind, atomic_write
from boxwood.runtime.text import format_utc
from boxwood.structures import rotated
from boxwood.structures.detections import Detections
from boxwood.structures.fields import DECIMALS
from boxwood.structures.measurements import measurement_columns

RESULT_SUFFIXES = (".json", ".csv", ".jsonl")
CSV_COLUMNS = ("file_name", "class", "score", "x0", "y0", "x1", "y1")
_COCO_KEYS = ["image_id", "category_id", "bbox", "score", "file_name", "category_name"]
_VIDEO_COLUMNS = ["frame", "time"]
_CSV_SCORE_DIGITS = 6  # significant digits; fewer would create ties that change the ranking
_SHAPE_NAMES = {
    *("segmentation", "rotated_box", "keypoints"),
    *rotated.COLUMNS,
    *measurement_columns(None),
    *measurement_columns(1),
}
KEYPOINT_COLUMN = re.compile(r"keypoint_.*_(x|y|score)", re.DOTALL)

_DETECTION_SCHEMA = {
    "type": "object",
    "required": ["class", "score", "box"],
    "properties": {
        "class": {"type": "string", "description": "The class's name."},
        "score": {"type": "number", "description": "The confidence, from 0 to 1."},
        "box": {
            "type": "array",
            "items": {"type": "number"},
            "description": "x0, y0, x1, y1, in pixels of the upright image.",
        },
        "segmentation": {"type": "object", "description": "Any mask, in COCO's RLE."},
        "rotated_box": {
            "type": "array",
            "items": {"type": "number"},
            "description": "Any rotated box: centre x and y, width, height, and degrees clockwise.",
        },
        "keypoints": {
            "type": "array",
            "items": {"type": "array", "items": {"type": "number"}},
            "description": "Any key points, each as x, y and score. `/model` has their names.",
        },
        "area_px": {"type": "number", "description": "Of any mask or rotated box, in pixels."},
        "length_px": {"type": "number", "description": "Likewise, along its long axis."},
        "width_px": {"type": "number", "description": "Likewise, across its long axis."},
        "angle_deg": {
            "type": ["number", "null"],
            "description": "Of that axis, clockwise from the horizontal. Null if it is round.",
        },
        "at_edge": {
            "type": "boolean",
            "description": "The image's edge may cut a measured object.",
        },
    },
}
# The JSON Schema of each key of `detection_record`, other than the file's name and the position.
DETECTION_FIELDS = {
    "detections": {
        "type": "array",
        "items": _DETECTION_SCHEMA,
        "description": "The objects that were found, best first.",
    }
}

_Position = dict[str, Any]  # a video frame's number, time and any UTC time; empty for a still image


@dataclass(frozen=True, slots=True)
class ResultWriter:
    """Appends each image's detections to an open file."""

    _write: Callable[[str, Detections, _Position], None]

    @classmethod
    def of_records(
        cls, write: Write, to_records: Callable[[str, Detections, _Position], Iterable[object]]
    ) -> Self:
        """Pass the records that `to_records` makes of each image to `write`."""
        return cls(lambda *image: write(to_records(*image)))

    def write(
        self,
        name: str,
        found: Detections,
        *,
        frame: int | None = None,
        time: float | None = None,
        utc: datetime | None = None,
    ) -> None:
        """Add one image, or one `frame` of a video at `time` seconds."""
        given = {"frame": frame, "time": time, "utc": utc and format_utc(utc)}
        position = {key: value for key, value in given.items() if value is not None}
        self._write(name, found, position)


def without_shapes(names: Iterable[str]) -> list[str]:
    """The columns or keys that a file would have with upright boxes alone, and no measurements."""
    return [one for one in names if not (one in _SHAPE_NAMES or KEYPOINT_COLUMN.fullmatch(one))]


def _is_results(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return without_shapes(without_utc(first_csv_rows(path)[0])) == [
            *CSV_COLUMNS,
            *_VIDEO_COLUMNS,
        ]
    rows = first_json_rows(path)
    keys = [
        [key for key in without_shapes(row) if key not in (*_VIDEO_COLUMNS, "utc")] for row in rows
    ]
    if suffix == ".json":
        return all(row_keys == _COCO_KEYS for row_keys in keys)
    return all(row_keys == ["file_name", "detections"] for row_keys in keys) and all(
        list(found)[:3] == ["class", "score", "box"] for row in rows for found in row["detections"]
    )


RESULTS = OutputKind("a file of detections", _is_results)


def counts_kind(classes: Sequence[str]) -> OutputKind:
    """Recognises files of counts. Many tables look like one, so the classes must match too."""

    def recognise(path: Path) -> bool:
        header, *rows = first_csv_rows(path)
        first = 3 if header[1:3] == _VIDEO_COLUMNS else 1
        header = without_utc(header) if first == 3 else header
        return (
            header[0] == "file_name"
            and bool(header[first:])
            and set(header[first:]) <= set(map(escape_cell, classes))
            and all(cell.isdecimal() for row in rows for cell in row[first : len(header)])
        )

    return OutputKind("a file of counts of these classes", recognise)


def check_names(results: Path | None = None, counts: Path | None = None) -> None:
    """Raise a UsageError if a results file or a counts file has the wrong extension."""
    if results and results.suffix.lower() not in RESULT_SUFFIXES:
        raise UsageError(f"{results}: the name must end in .json (COCO results), .csv or .jsonl.")
    if counts and counts.suffix.lower() != ".csv":
        raise UsageError(f"{counts}: counts are written as CSV, so the name must end in .csv.")


@contextmanager
def open_results(
    path: str | os.PathLike[str], classes: Sequence[str], *, live: bool = False
) -> Iterator[ResultWriter]:
    """Write COCO results, CSV or JSON Lines, by the extension. `open_rows` describes `live`."""
    path = Path(path)
    check_names(results=path)
    suffix = path.suffix.lower()
    if suffix == ".csv":
        with open_table(path, [*CSV_COLUMNS, *_VIDEO_COLUMNS], live=live) as write_table:
            yield ResultWriter(partial(_write_csv, write_table, [*map(escape_cell, classes)]))
        return
    with open_records(path, (), live=live) as write:
        if suffix == ".json":
            yield ResultWriter.of_records(write, partial(_coco_records, classes, _ImageIds()))
        else:
            yield ResultWriter.of_records(write, partial(_jsonl_records, classes))


@contextmanager
def open_counts(
    path: str | os.PathLike[str],
    classes: Sequence[str],
    *,
    frames: bool = False,
    live: bool = False,
) -> Iterator[ResultWriter]:
    """Write CSV with a row per image and a column per class. `frames` adds frame and time."""
    check_names(counts=Path(path))
    columns = _VIDEO_COLUMNS if frames else []

    def to_records(name: str, found: Detections, position: _Position) -> Iterator[object]:
        if "frame" in position and not frames:
            raise ValueError("counts of a video's frames need open_counts(..., frames=True)")
        counts = np.bincount(found.labels, minlength=len(classes)).tolist()
        yield [escape_cell(name), *map(position.get, columns), *counts, *_utc_cells(position)]

    header = with_utc(["file_name", *columns, *map(escape_cell, classes)], live)
    with open_records(Path(path), header, live=live) as write:
        yield ResultWriter.of_records(write, to_records)


@contextmanager
def text_file(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Open a UTF-8 text file for writing. It appears whole or not at all."""
    # A file name need not be valid Unicode, and that must not lose the results.
    with (
        atomic_write(Path(path)) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def csv_score(score: float) -> str:
    """A score or a probability as a cell of a CSV file."""
    return f"{score:.{_CSV_SCORE_DIGITS}g}"


class _ImageIds:
    """Gives each image the number in its file name, as COCO does, or else the next free one."""

    def __init__(self) -> None:
        self._counter = 0
        self._from_names: set[int] = set()

    def take(self, stem: str) -> int:
        if stem.isdecimal() and len(stem) < 16:  # longer ones would not survive as JSON numbers
            number = int(stem)
            if number not in self._from_names and not 0 < number <= self._counter:
                self._from_names.add(number)
                return number
        self._counter += 1
        while self._counter in self._from_names:
            self._counter += 1
        return self._counter


def _coco_records(
    classes: Sequence[str], ids: _ImageIds, name: str, found: Detections, position: _Position
) -> Iterator[object]:
    image_id = ids.take("" if "frame" in position else PurePosixPath(name).stem)
    for label, row in zip(found.labels.tolist(), found.as_rows(classes), strict=True):
        x0, y0, x1, y1 = row.pop("box")
        if "keypoints" in row:  # COCO has one flat list
            row["keypoints"] = [value for point in row["keypoints"] for value in point]
        yield {
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": [x0, y0, round(x1 - x0, DECIMALS), round(y1 - y0, DECIMALS)],
            "score": row.pop("score"),
            "file_name": name,
            "category_name": row.pop("class"),
            **position,
            **row,  # any shapes and measurements
        }


def _write_csv(
    write: WriteTable, classes: Sequence[str], name: str, found: Detections, position: _Position
) -> None:
    video_cells = [*map(position.get, _VIDEO_COLUMNS)]
    rows = [
        [escape_cell(name), row["class"], csv_score(row["score"]), *row["box"], *video_cells]
        for row in found.boxes_only().as_rows(classes)
    ]
    write(rows, found.shape_columns(), position.get("utc"))


def _utc_cells(position: _Position) -> list[str]:
    return [position["utc"]] if "utc" in position else []


def _jsonl_records(
    classes: Sequence[str], name: str, found: Detections, position: _Position
) -> Iterator[object]:
    yield detection_record(classes, name, found, position)


def detection_record(
    classes: Sequence[str], name: str | None, found: Detections, position: _Position
) -> dict[str, Any]:
    """One image's line of a `.jsonl` file."""
    return {"file_name": name, **position, "detections": found.as_rows(classes)}
