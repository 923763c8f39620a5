"""Writing tracks, as MOTChallenge rows, CSV or JSON Lines; and writing their events as CSV."""

import filecmp
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from boxwood.data.formats.mot_rows import format_mot_row
from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import (
    WriteTable,
    first_csv_rows,
    first_json_rows,
    first_lines,
    open_records,
    open_rows,
    open_table,
    with_utc,
    without_utc,
)
from boxwood.data.formats.writing import CSV_COLUMNS, csv_score, without_shapes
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


class Frame(Protocol):
    """The tracked objects of one frame."""

    def to_record(self, *, shapes: bool = True) -> dict[str, Any]:
        """Its line of a `.jsonl` file."""

    def shape_columns(self) -> dict[str, NDArray[Any]]:
        """(N,) values for each column of measurements and shapes."""


def _is_tracks(path: Path) -> bool:
    match path.suffix.lower():
        case ".csv":
            return without_shapes(without_utc(first_csv_rows(path)[0])) in (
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
def open_tracks(path: Path, *, live: bool, has_ground: bool) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame."""
    suffix = path.suffix.lower()
    if suffix == ".txt":
        with open_rows(path, live=live) as append:
            yield lambda frame: append("".join(_mot_rows(frame.to_record(shapes=False))))
    elif suffix == ".csv":
        columns = TRACK_COLUMNS + GROUND_COLUMNS if has_ground else TRACK_COLUMNS
        with open_table(path, columns, live=live) as write_table:
            yield partial(_write_csv, write_table)
    else:
        with open_records(path, (), live=live) as write:
            yield lambda frame: write([frame.to_record()])


def _mot_rows(record: Mapping[str, Any]) -> Iterator[str]:
    for row in record["detections"]:
        box = [round(edge, 2) for edge in row["box"]]
        start = format_mot_row(record["frame"], row["track"], box).rstrip()
        position = "-1,-1,-1"
        if row.get("ground_x") is not None:
            position = f"{row['ground_x']:.4f},{row['ground_y']:.4f},0"
        yield f"{start},{row['score']:.7f},{position}\n"


def _write_csv(write: WriteTable, frame: Frame) -> None:
    record, rows = frame.to_record(shapes=False), []
    name, position = escape_cell(record["file_name"]), (record["frame"], record["time"])
    for row in record["detections"]:
        described = escape_cell(row["class"]), csv_score(row["score"]), *row["box"]
        ground = (row[column] for column in GROUND_COLUMNS if column in row)
        rows.append([name, *described, *position, row["track"], *ground])
    write(rows, frame.shape_columns(), record.get("utc"))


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
