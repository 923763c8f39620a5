"""Reading the detections of one sequence, for tracking: MOTChallenge rows, or `detect`'s output."""

import filecmp
import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import msgspec
import numpy as np

from boxwood.data.formats.detection_shapes import ShapeFields, with_shapes
from boxwood.data.formats.mot_rows import read_mot_rows
from boxwood.data.formats.parsing import number, read_csv, read_json, read_json_lines
from boxwood.data.formats.tree import starts_like
from boxwood.data.formats.writing import CSV_COLUMNS
from boxwood.errors import LabelError
from boxwood.io.images import is_image
from boxwood.io.names import name_key
from boxwood.io.video.sources import is_video
from boxwood.runtime.text import abbreviate
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Detections

log = logging.getLogger(__name__)

MAX_FRAMES = 10_000_000  # from the first to the last; four days at 30 frames a second

_MOT_CLASS = "object"  # for rows that have no class, or all the same
_CLASS_IN_TEN_FIELDS = r"^([^,\n]+,){7} *\d+, *-1, *-1\s*$"  # ground x, y, z would fill all three
_MIN_FRAMES_FOR_STEP = 10  # frames needed to infer a frame step
_Box = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True, eq=False)
class StoredDetections:
    """The detections in a file, by frame number from 0."""

    path: Path
    classes: tuple[str, ...]
    by_frame: dict[int, Detections]
    times: dict[int, float] = field(default_factory=dict)  # seconds, where the file has them

    @property
    def joined(self) -> Detections:
        """The boxes, scores and labels of all frames."""
        return Detections.join([found.boxes_only() for found in self.by_frame.values()])

    @property
    def frames(self) -> range:
        """The frames that the detector saw, which may be every Nth, from the first with a row."""
        numbers = sorted(self.by_frame) or [0]
        is_regular = len(numbers) >= _MIN_FRAMES_FOR_STEP
        step = math.gcd(*np.diff(numbers).tolist()) if is_regular else 1
        return range(numbers[0], numbers[-1] + 1, step)


class _Row(NamedTuple):
    file_name: str
    frame: int | None
    time: float | None
    name: str
    values: Sequence[float]  # x0, y0, x1, y1 and the score
    shapes: ShapeFields


class _Detection(ShapeFields, gc=False):
    name: str = msgspec.field(name="class")
    score: float
    box: _Box


class _Line(msgspec.Struct):
    file_name: str
    detections: list[_Detection]
    frame: int | None = None
    time: float | None = None


class _CocoResult(ShapeFields, gc=False):
    file_name: str
    category_name: str
    bbox: _Box
    score: float
    frame: int | None = None
    time: float | None = None


def read_stored_detections(path: Path, inputs: Sequence[Path] = ()) -> StoredDetections:
    """Read a file of detections.

    Args:
        inputs: The video, or the frames in order, that they belong to. Rows that name their
            file are matched to these, and a file with none of theirs is refused.
    """
    suffix = path.suffix.lower()
    if suffix == ".json":
        stored = _collect(path, _coco_rows(path), inputs)
    elif suffix == ".jsonl":
        stored = _collect(path, _jsonl_rows(path), inputs)
    elif starts_like(path, r"\bfile[_ ]name\b"):
        stored = _collect(path, _csv_rows(path), inputs)
    else:
        stored = _read_mot(path)
    if not stored.by_frame:
        if not inputs:
            raise LabelError(f"{path}: holds no detections, so there is nothing to track.")
        log.warning("%s: holds no detections.", path)
        return stored
    if min(stored.by_frame) < 0:
        raise LabelError(f"{path}: has the frame {min(stored.by_frame)}. Number frames from 0.")
    if max(stored.by_frame) - min(stored.by_frame) >= MAX_FRAMES:
        raise LabelError(
            f"{path}: spans more than the limit of {MAX_FRAMES:,} frames. "
            "Correct its frame numbers, or split it."
        )
    return stored


def _read_mot(path: Path) -> StoredDetections:
    """Rows of several classes, in field 8, are named by their numbers."""
    rows = read_mot_rows(path, has_classes=starts_like(path, _CLASS_IN_TEN_FIELDS))
    numbers, labels = np.unique(rows.classes, return_inverse=True)
    classes = tuple(map(str, numbers.tolist())) if len(numbers) > 1 else (_MOT_CLASS,)
    return StoredDetections(path, classes, rows.detections_by_frame(labels))


def _collect(path: Path, rows: Iterator[_Row], inputs: Sequence[Path]) -> StoredDetections:
    labels: dict[str, int] = {}
    classes: dict[str, str] = {}  # the first spelling of each
    tables: dict[tuple[str, int | None], array[float]] = defaultdict(lambda: array("d"))
    shapes = defaultdict(list)
    times = {}
    for row in rows:
        key = row.file_name, row.frame
        if row.name not in labels:
            classes.setdefault(class_key := name_key(row.name.strip()), row.name.strip())
            labels[row.name] = list(classes).index(class_key)
        tables[key].extend((*row.values, labels[row.name]))
        if row.shapes.has_shapes:
            shapes[key].append(row.shapes)
        if row.time is not None:
            times[key] = row.time
    numbers = _frame_numbers(path, list(tables), inputs)
    by_frame = {}
    for key, frame in numbers.items():
        table = np.reshape(tables[key], (-1, 6))
        found = Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))
        try:
            found = with_shapes(found, shapes[key])
        except ValueError as error:
            raise LabelError(f"{path}: frame {frame}: {error}.") from None
        by_frame[frame] = found[sizes(found.boxes).min(axis=1) > 0]
    frame_times = {frame: times[key] for key, frame in numbers.items() if key in times}
    if (np.diff([time for _, time in sorted(frame_times.items())]) < 0).any():
        raise LabelError(f"{path}: a later frame has an earlier time. Correct it.")
    return StoredDetections(path, tuple(classes.values()), by_frame, frame_times)


def _frame_numbers(
    path: Path, keys: list[tuple[str, int | None]], inputs: Sequence[Path]
) -> dict[tuple[str, int | None], int]:
    """The frame of each file name and frame that belongs to the inputs."""
    names = list(dict.fromkeys(name for name, _ in keys))
    is_one_video = len(names) <= 1 and all(frame is not None for _, frame in keys)
    # Frames that were extracted from a video do not carry its name.
    if is_one_video and all(map(is_image, inputs)):
        return {key: key[1] or 0 for key in keys}
    places = _input_indices(path, names, inputs)
    if names and not places:
        raise LabelError(
            f"{path}: has the detections of {abbreviate(names, 3)}. "
            "Give that video, or the folder of these frames, as INPUT."
        )
    if len(set(places.values())) < len(places):
        raise LabelError(f"{path}: has files of one name in several folders. Keep one sequence.")
    return {
        (name, frame): places[name] if frame is None else frame
        for name, frame in keys
        if name in places
    }


def _input_indices(path: Path, names: list[str], inputs: Sequence[Path]) -> dict[str, int]:
    """The index in `inputs` of each name that refers to one of them.

    If the named file exists, the input must be that file or a copy. Otherwise the file name is
    enough, as the files may have moved. A converted video is matched by its stem.
    """
    by_name = {file.name: place for place, file in enumerate(inputs)}
    by_stem = {file.stem: place for place, file in enumerate(inputs) if is_video(file)}
    exact, moved = {}, {}
    for name in names:
        stated = PureWindowsPath(name)  # splits at / and at \
        if (place := by_name.get(stated.name)) is not None:
            files = [file for file in (Path(name), path.parent / name) if file.is_file()]
            if not (files and inputs[place].is_file()):
                moved[name] = place
            elif any(_is_copy(file, inputs[place]) for file in files):
                exact[name] = place
        elif len(names) == 1 and stated.stem in by_stem:
            moved[name] = by_stem[stated.stem]
    taken = set(exact.values())
    return exact | {name: place for name, place in moved.items() if place not in taken}


def _is_copy(first: Path, second: Path) -> bool:
    return first.samefile(second) or filecmp.cmp(first, second, shallow=False)


def _csv_rows(path: Path) -> Iterator[_Row]:
    for line, row in read_csv(path, CSV_COLUMNS):
        commas = any("," in row[key] for key in ("score", "time") if key in row)
        try:
            if not (row["file_name"] and row["class"]):
                raise ValueError("file_name or class is missing. Fill it in.")
            score, *box = (number(row[key], key, decimal_comma=commas) for key in CSV_COLUMNS[2:])
            frame = int(number(row["frame"], "frame")) if row.get("frame") else None
            time = number(row["time"], "time", decimal_comma=commas) if row.get("time") else None
            shapes = ShapeFields.from_cells(row, decimal_comma=commas)
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from None
        yield _Row(row["file_name"], frame, time, row["class"], (*box, score), shapes)


def _jsonl_rows(path: Path) -> Iterator[_Row]:
    for _, line in read_json_lines(path, _Line):
        for found in line.detections:
            values = *found.box, found.score
            yield _Row(line.file_name, line.frame, line.time, found.name, values, found)


def _coco_rows(path: Path) -> Iterator[_Row]:
    for row in read_json(path, list[_CocoResult]):
        left, top, width, height = row.bbox
        values = left, top, left + width, top + height, row.score
        yield _Row(row.file_name, row.frame, row.time, row.category_name, values, row)
