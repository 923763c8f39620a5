"""Reading a tracker's results: MOTChallenge rows, or the CSV and JSON Lines of `track`."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.frames import MAX_FRAME
from boxwood.data.formats.mot_rows import read_mot_rows
from boxwood.data.formats.parsing import number, read_csv, read_json_lines
from boxwood.data.formats.tree import starts_like
from boxwood.errors import LabelError
from boxwood.structures.detections import NO_TRACK
from boxwood.structures.tracks import Tracks

TRACK_SUFFIXES = (".txt", ".csv", ".jsonl")
_CORNERS = ("x0", "y0", "x1", "y1")
_Row = tuple[float, ...]  # line, frame, track, x0, y0, x1, y1


class _Object(msgspec.Struct, gc=False):
    box: tuple[float, float, float, float]
    track: int = NO_TRACK


class _Line(msgspec.Struct):
    frame: int
    detections: list[_Object]


def read_tracks(path: Path) -> Tracks:
    """Read one sequence's tracks. Every box must have an id, which is unique in its frame."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        raise LabelError(f"{path}: tracks must be in a .txt (MOTChallenge), .csv or .jsonl file.")
    if suffix == ".jsonl":
        tracks, lines = _to_tracks(path, _jsonl_rows(path))
    elif starts_like(path, r"\bfile[_ ]name\b"):
        tracks, lines = _to_tracks(path, _csv_rows(path))
    else:
        rows = read_mot_rows(path)
        tracks, lines = rows.tracks, rows.lines
    if len(tracks) and (tracks.ids < 0).all():
        raise LabelError(
            f"{path}: holds detections without track ids. Run `boxwood track` to get tracks."
        )
    check_ids(path, tracks, lines)
    return tracks


def check_ids(path: Path, tracks: Tracks, places: NDArray[np.int64], unit: str = "line") -> None:
    """Refuse a box without a track id, or an id that is twice in a frame.

    `places` has each row's position in the file, counted in `unit`.
    """
    if len(untracked := places[tracks.ids < 0]):
        raise LabelError(
            f"{path}: {unit} {untracked[0]}: a box has no track id, like {len(untracked)} of the "
            f"{len(tracks)} boxes. Give each one an id from 0, or remove it."
        )
    if (row := tracks.first_repeat()) is not None:
        raise LabelError(
            f"{path}: {unit} {places[row]}: track {tracks.ids[row]} has a second box in the same "
            "frame. Give each object its own id, and each sequence its own file."
        )


def _to_tracks(path: Path, rows: Iterator[_Row]) -> tuple[Tracks, NDArray[np.int64]]:
    values = array("d")
    for row in rows:
        line, frame, track, *_ = row
        if not (0 <= frame < MAX_FRAME and frame % 1 == 0 and abs(track) < 1e15 and track % 1 == 0):
            raise LabelError(
                f"{path}: line {line}: its frame and track must be whole numbers from 0. "
                "Correct them."
            )
        values.extend(row)
    table = np.reshape(values, (-1, 7))
    lines, frames, ids = table[:, :3].astype(np.int64).T
    return Tracks(frames, ids, table[:, 3:]), lines


def _csv_rows(path: Path) -> Iterator[_Row]:
    for line, row in read_csv(path, ("frame", *_CORNERS)):
        row["track"] = row.get("track") or str(NO_TRACK)
        commas = "," in row.get("score", "")  # which settles what 12,345 means in a box
        try:
            if row.get("class") == "":  # as in a spreadsheet's row of totals
                raise ValueError("class is missing. Fill it in, or remove the row.")
            keys = ("frame", "track", *_CORNERS)
            yield line, *(number(row[key], key, decimal_comma=commas) for key in keys)
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from None


def _jsonl_rows(path: Path) -> Iterator[_Row]:
    for place, line in read_json_lines(path, _Line):
        for found in line.detections:
            yield place, line.frame, found.track, *found.box
