"""Writing tracks, as MOTChallenge rows, CSV or JSON Lines; and writing their events as CSV."""

import filecmp
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boxwood.data.formats.mot_rows import format_mot_row
from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import (
    first_csv_rows,
    first_json_rows,
    first_lines,
    open_records,
    open_rows,
    with_utc,
    without_utc,
)
from boxwood.data.formats.writing import CSV_COLUMNS, csv_score
from boxwood.errors import UsageError
from boxwood.io.files import OutputKind, reporting_write_errors, unused_name

log = logging.getLogger(__name__)

TRACK_COLUMNS = [*CSV_COLUMNS, "frame", "time", "track"]
EVENT_COLUMNS = ["time", "frame", "track", "class", "kind", "name", "direction", "seconds"]
GROUND_COLUMNS = ["ground_x", "ground_y", "speed"]  # these follow, with a camera
SPEED_EVENT_COLUMNS = [*EVENT_COLUMNS, "speed"]

_JSONL_KEYS = ["file_name", "frame", "time", "detections", "events"]
# The format has no place for a marker, so our files are recognised by their number of decimals.
# Ground truth and other trackers' files must not be replaced.
_OUR_MOT_ROW = re.compile(
    r"\d+,\d+,(-?\d+(\.\d\d?)?,){4}-?\d+\.\d{7},(-1,-1,-1|(-?\d+\.\d{4},){2}0)\n"
)


def _is_tracks(path: Path) -> bool:
    match path.suffix.lower():
        case ".csv":
            return without_utc(first_csv_rows(path)[0]) in (
                TRACK_COLUMNS,
                TRACK_COLUMNS + GROUND_COLUMNS,
            )
        case ".jsonl":
            return all(without_utc(row) == _JSONL_KEYS for row in first_json_rows(path))
        case _:
            return all(map(_OUR_MOT_ROW.fullmatch, first_lines(path)))


TRACKS = OutputKind("a file of tracks", _is_tracks)
EVENTS = OutputKind(
    "a file of events",
    lambda path: without_utc(first_csv_rows(path)[0]) in (EVENT_COLUMNS, SPEED_EVENT_COLUMNS),
)


def check_track_names(tracks: Path | None, events: Path | None) -> None:
    """Raise a UsageError if a file of tracks or of events has the wrong extension."""
    if tracks and tracks.suffix.lower() not in (".txt", ".csv", ".jsonl"):
        raise UsageError(f"{tracks}: the name must end in .txt (MOTChallenge), .csv or .jsonl.")
    if events and events.suffix.lower() != ".csv":
        raise UsageError(f"{events}: events are written as CSV, so the name must end in .csv.")


@contextmanager
def open_tracks(
    path: Path, *, live: bool, has_ground: bool
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that appends a frame, given as its line of a `.jsonl` file."""
    suffix = path.suffix.lower()
    if suffix == ".txt":
        with open_rows(path, live=live) as append:
            yield lambda record: append("".join(_mot_rows(record)))
        return
    columns = TRACK_COLUMNS + GROUND_COLUMNS if has_ground else TRACK_COLUMNS
    with open_records(path, with_utc(columns, live), live=live) as write:
        yield lambda record: write(_csv_rows(record) if suffix == ".csv" else [record])


def _mot_rows(record: Mapping[str, Any]) -> Iterator[str]:
    for row in record["detections"]:
        box = [round(edge, 2) for edge in row["box"]]
        start = format_mot_row(record["frame"], row["track"], box).rstrip()
        position = "-1,-1,-1"
        if row.get("ground_x") is not None:
            position = f"{row['ground_x']:.4f},{row['ground_y']:.4f},0"
        yield f"{start},{row['score']:.7f},{position}\n"


def _csv_rows(record: Mapping[str, Any]) -> Iterator[list[object]]:
    name, position = escape_cell(record["file_name"]), (record["frame"], record["time"])
    utc = [record["utc"]] if "utc" in record else []
    for row in record["detections"]:
        described = escape_cell(row["class"]), csv_score(row["score"]), *row["box"]
        ground = (row[column] for column in GROUND_COLUMNS if column in row)
        yield [name, *described, *position, row["track"], *ground, *utc]


@contextmanager
def open_events(
    path: Path, *, live: bool, has_ground: bool
) -> Iterator[Callable[[Sequence[Mapping[str, Any]]], None]]:
    """Yield a function that appends events, which are in the file as soon as it returns.

    The file grows in place, so a run that is killed would leave only a part of what an earlier
    run wrote there. That run's file is therefore renamed first.
    """
    _keep_earlier_events(path)
    columns = with_utc(SPEED_EVENT_COLUMNS if has_ground else EVENT_COLUMNS, live)
    with open_records(path, columns, live=True) as write:
        yield lambda events: write(_event_rows(events, columns))


def _event_rows(events: Iterable[Mapping[str, Any]], columns: list[str]) -> Iterator[list[object]]:
    for event in events:
        cells = map(event.get, columns)
        yield [escape_cell(cell) if isinstance(cell, str) else cell for cell in cells]


def _keep_earlier_events(path: Path) -> None:
    if not (EVENTS.matches(path) and len(first_csv_rows(path)) > 1):
        return
    with reporting_write_errors(path):
        wanted = path.with_stem(f"{path.stem}-earlier")
        kept = unused_name(wanted, lambda other: filecmp.cmp(path, other, shallow=False))
        path.replace(kept)
    log.info("%s: the earlier run's events are kept as %s.", path, kept.name)
