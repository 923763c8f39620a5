"""Detections and counts, written a picture at a time. `predictions` reads detections back."""

import csv
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Protocol, TextIO

import numpy as np

from boxwood.errors import UsageError
from boxwood.formats.parsing import to_cell
from boxwood.results import Detections
from boxwood.storage import replacing

RESULT_SUFFIXES = (".json", ".csv", ".jsonl")
CSV_COLUMNS = ("file_name", "class", "score", "x0", "y0", "x1", "y1")
_DECIMALS = 3  # of a pixel. Scores keep every digit, since rounding would make ties.


class ResultWriter(Protocol):
    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        """Add one picture, or one `frame` of a video at `time` seconds."""


@contextmanager
def open_results(path: str | os.PathLike[str], classes: Sequence[str]) -> Iterator[ResultWriter]:
    """Write COCO results, CSV or JSON Lines, by the extension. The file appears on success."""
    suffix = Path(path).suffix.lower()
    if suffix not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .json (COCO results), .csv or .jsonl.")
    with text_file(path) as file:
        if suffix == ".json":
            file.write("[")
            yield _CocoResults(file, classes)
            file.write("\n]\n")
        else:
            yield _CsvResults(file, classes) if suffix == ".csv" else _JsonLines(file, classes)


@contextmanager
def open_counts(
    path: str | os.PathLike[str], classes: Sequence[str], *, frames: bool = False
) -> Iterator[ResultWriter]:
    """Write CSV with a row a picture and a column a class. `frames` adds frame and time columns."""
    if Path(path).suffix.lower() != ".csv":
        raise UsageError(f"{path}: counts are written as CSV, so the name must end in .csv.")
    with text_file(path) as file:
        yield _Counts(file, classes, frames)


@contextmanager
def text_file(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    # A file name need not be valid Unicode, and must not cost the results.
    with (
        replacing(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def rows_of(found: Detections) -> Iterator[tuple[int, float, list[float], dict[str, object]]]:
    """Each detection's label, score and box, and its mask as a `segmentation` if it has one."""
    boxes = found.boxes.round(_DECIMALS).tolist()
    masks: list[dict[str, object]] = [{"segmentation": m.as_coco()} for m in found.masks or ()]
    columns = found.labels.tolist(), found.scores.tolist(), boxes, masks or [{}] * len(found)
    return zip(*columns, strict=True)


def _moment(frame: int | None, time: float | None) -> dict[str, float]:
    return {key: value for key, value in [("frame", frame), ("time", time)] if value is not None}


class _CocoResults:
    def __init__(self, file: TextIO, classes: Sequence[str]) -> None:
        self._file, self._classes = file, classes
        self._separator = "\n"
        self._counted = 0
        self._natural_ids: set[int] = set()

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        image_id = self._image_id(PurePosixPath(name).stem if frame is None else "")
        for label, score, (x0, y0, x1, y1), mask in rows_of(found):
            row = {
                "image_id": image_id,
                "category_id": label + 1,
                "bbox": [x0, y0, round(x1 - x0, _DECIMALS), round(y1 - y0, _DECIMALS)],
                "score": score,
                "file_name": name,
                "category_name": self._classes[label],
                **_moment(frame, time),
                **mask,
            }
            self._file.write(self._separator + json.dumps(row, ensure_ascii=False))
            self._separator = ",\n"

    def _image_id(self, stem: str) -> int:
        """The number that names the picture, as in COCO itself, or else the next free one."""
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
    def __init__(self, file: TextIO, classes: Sequence[str]) -> None:
        self._table, self._classes = csv.writer(file), [to_cell(name) for name in classes]
        self._table.writerow([*CSV_COLUMNS, "frame", "time"])

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        self._table.writerows(
            [to_cell(name), self._classes[label], score, *box, frame, time]
            for label, score, box, _ in rows_of(replace(found, masks=None))
        )


class _JsonLines:
    def __init__(self, file: TextIO, classes: Sequence[str]) -> None:
        self._file, self._classes = file, classes

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        detections = [
            {"class": self._classes[label], "score": score, "box": box, **mask}
            for label, score, box, mask in rows_of(found)
        ]
        line = {"file_name": name, **_moment(frame, time), "detections": detections}
        self._file.write(json.dumps(line, ensure_ascii=False) + "\n")


class _Counts:
    def __init__(self, file: TextIO, classes: Sequence[str], frames: bool) -> None:
        self._table, self._classes, self._frames = csv.writer(file), classes, frames
        moment = ["frame", "time"] if frames else []
        self._table.writerow(["file_name", *moment, *map(to_cell, classes)])

    def write(
        self, name: str, found: Detections, *, frame: int | None = None, time: float | None = None
    ) -> None:
        if frame is not None and not self._frames:
            raise ValueError("counts of a video's frames need open_counts(..., frames=True)")
        counts = np.bincount(found.labels, minlength=len(self._classes)).tolist()
        self._table.writerow([to_cell(name), *([frame, time] if self._frames else []), *counts])
