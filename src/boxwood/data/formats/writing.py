"""Detections and counts, written an image at a time. `predictions` reads detections back."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Protocol, TextIO

import numpy as np

from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import (
    JSON_LIST_END,
    Append,
    csv_text,
    first_csv_rows,
    first_json_rows,
    open_rows,
)
from boxwood.errors import UsageError
from boxwood.io.files import OutputKind, atomic_write
from boxwood.structures.detections import BOX_DECIMALS, Detections

RESULT_SUFFIXES = (".json", ".csv", ".jsonl")
CSV_COLUMNS = ("file_name", "class", "score", "x0", "y0", "x1", "y1")
_COCO_KEYS = ["image_id", "category_id", "bbox", "score", "file_name", "category_name"]
_MOMENT = ["frame", "time"]
_CSV_SCORE_DIGITS = 6  # significant ones. Fewer would make ties that change a score's rank.


class ResultWriter(Protocol):
    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        """Add one image, or one `frame` of a video at `time` seconds."""


def _is_results(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return first_csv_rows(path)[0] == [*CSV_COLUMNS, *_MOMENT]
    rows = first_json_rows(path)
    keys = [[key for key in row if key not in (*_MOMENT, "segmentation")] for row in rows]
    if suffix == ".json":
        return all(own == _COCO_KEYS for own in keys)
    return all(own == ["file_name", "detections"] for own in keys) and all(
        list(found)[:3] == ["class", "score", "box"] for row in rows for found in row["detections"]
    )


RESULTS = OutputKind("a file of detections", _is_results)


def counts_kind(classes: Sequence[str]) -> OutputKind:
    """Counts must be of `classes` alone, since many tables are names and whole numbers."""

    def recognise(path: Path) -> bool:
        header, *rows = first_csv_rows(path)
        first = 3 if header[1:3] == _MOMENT else 1
        return (
            header[0] == "file_name"
            and bool(header[first:])
            and set(header[first:]) <= set(map(escape_cell, classes))
            and all(cell.isdecimal() for row in rows for cell in row[first:])
        )

    return OutputKind("a file of counts of these classes", recognise)


def check_names(results: Path | None = None, counts: Path | None = None) -> None:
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
    with open_rows(path, JSON_LIST_END if suffix == ".json" else "", live=live) as append:
        if suffix == ".json":
            yield _CocoResults(append, classes)
        elif suffix == ".csv":
            yield _CsvResults(append, classes)
        else:
            yield _JsonLines(append, classes)


@contextmanager
def open_counts(
    path: str | os.PathLike[str],
    classes: Sequence[str],
    *,
    frames: bool = False,
    live: bool = False,
) -> Iterator[ResultWriter]:
    """Write CSV with a row an image and a column a class. `frames` adds frame and time columns."""
    check_names(counts=Path(path))
    with open_rows(Path(path), live=live) as append:
        yield _Counts(append, classes, frames)


@contextmanager
def text_file(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    # A file name need not be valid Unicode, and must not cost the results.
    with (
        atomic_write(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def csv_score(score: float) -> str:
    """A score or a probability as a cell of a CSV file."""
    return f"{score:.{_CSV_SCORE_DIGITS}g}"


def _moment(frame: int | None, time: float | None) -> dict[str, float]:
    return {key: value for key, value in [("frame", frame), ("time", time)] if value is not None}


class _CocoResults:
    def __init__(self, append: Append, classes: Sequence[str]) -> None:
        self._append, self._classes = append, classes
        append("[")
        self._separator = "\n"
        self._counted = 0
        self._natural_ids: set[int] = set()

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        image_id = self._image_id(PurePosixPath(name).stem if frame is None else "")
        lines = []
        for label, found_row in zip(
            found.labels.tolist(), found.as_rows(self._classes), strict=True
        ):
            x0, y0, x1, y1 = found_row.pop("box")
            row = {
                "image_id": image_id,
                "category_id": label + 1,
                "bbox": [x0, y0, round(x1 - x0, BOX_DECIMALS), round(y1 - y0, BOX_DECIMALS)],
                "score": found_row.pop("score"),
                "file_name": name,
                "category_name": found_row.pop("class"),
                **_moment(frame, time),
                **found_row,  # any segmentation
            }
            lines.append(self._separator + json.dumps(row, ensure_ascii=False))
            self._separator = ",\n"
        self._append("".join(lines))

    def _image_id(self, stem: str) -> int:
        """The number that names the image, as in COCO itself, or else the next free one."""
        if stem.isdecimal() and len(stem) < 16:  # longer ones would not survive as JSON numbers
            natural = int(stem)
            if natural not in self._natural_ids and not 0 < natural <= self._counted:
                self._natural_ids.add(natural)
                return natural
        self._counted += 1
        while self._counted in self._natural_ids:
            self._counted += 1
        return self._counted


class _CsvResults:
    def __init__(self, append: Append, classes: Sequence[str]) -> None:
        self._append, self._classes = append, [escape_cell(name) for name in classes]
        append(csv_text([[*CSV_COLUMNS, *_MOMENT]]))

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        rows = (
            [escape_cell(name), row["class"], csv_score(row["score"]), *row["box"], frame, time]
            for row in replace(found, masks=None).as_rows(self._classes)
        )
        self._append(csv_text(rows))


class _JsonLines:
    def __init__(self, append: Append, classes: Sequence[str]) -> None:
        self._append, self._classes = append, classes

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        detections = found.as_rows(self._classes)
        line = {"file_name": name, **_moment(frame, time), "detections": detections}
        self._append(json.dumps(line, ensure_ascii=False) + "\n")


class _Counts:
    def __init__(self, append: Append, classes: Sequence[str], frames: bool) -> None:
        self._append, self._classes, self._frames = append, classes, frames
        moment = _MOMENT if frames else []
        append(csv_text([["file_name", *moment, *map(escape_cell, classes)]]))

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        if frame is not None and not self._frames:
            raise ValueError("counts of a video's frames need open_counts(..., frames=True)")
        counts = np.bincount(found.labels, minlength=len(self._classes)).tolist()
        moment = [frame, time] if self._frames else []
        self._append(csv_text([[escape_cell(name), *moment, *counts]]))
