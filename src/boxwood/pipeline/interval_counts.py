"""The file of `track --counts`: crossings, entries and exits in each interval of time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import Write, first_csv_rows, open_records
from boxwood.data.formats.writing import check_names
from boxwood.errors import UsageError
from boxwood.io.files import OutputKind
from boxwood.io.source import ImageSource
from boxwood.pipeline.sinks import RowSink
from boxwood.pipeline.track_sinks import TrackItem
from boxwood.pipeline.track_stages import TrackedFrame
from boxwood.results import Direction, TrackEvent
from boxwood.runtime.text import format_utc
from boxwood.tracking.regions import Regions

DEFAULT_INTERVAL = 60.0  # seconds

_COLUMNS = ["start", "end", "frames", "kind", "name", "direction", "class", "count"]
_KIND = OutputKind("a file of counts by interval", lambda path: first_csv_rows(path)[0] == _COLUMNS)
_MIN_INTERVAL, _MAX_INTERVAL = 0.1, 366 * 86400  # seconds
_LIVE_DELAY = 2.0  # seconds for which a live interval waits for crossings to be confirmed


def counts_sink(path: Path, regions: Regions, seconds: float) -> RowSink[TrackItem, "_Counts"]:
    """A CSV file with rows for each interval that has frames. Live ones follow the UTC clock."""
    if not _MIN_INTERVAL <= seconds <= _MAX_INTERVAL:
        raise UsageError(f"interval must be from {_MIN_INTERVAL} seconds to a year; got {seconds}.")

    @contextmanager
    def open_counts(file: Path, source: ImageSource) -> Iterator[_Counts]:
        with open_records(file, _COLUMNS, live=source.is_live) as write:
            yield _Counts(write, regions, seconds, source.is_live)

    return RowSink(path, _KIND, partial(check_names, None), open_counts, _Counts.add)


@dataclass(slots=True)
class _Interval:
    frames: int = 0
    # The count of each class, by the name of the line or zone and the direction.
    counts: dict[tuple[str, Direction], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


class _Counts:
    """An event counts in the interval in which it happened, or the oldest that is not written."""

    def __init__(self, write: Write, regions: Regions, seconds: float, is_live: bool) -> None:
        self._write, self._seconds, self._is_live = write, seconds, is_live
        crossing, visit = (Direction.FORWARD, Direction.BACKWARD), (Direction.ENTER, Direction.EXIT)
        self._series = [("line", line.name, way) for line in regions.lines for way in crossing]
        self._series += [("zone", zone.name, way) for zone in regions.zones for way in visit]
        self._open: dict[int, _Interval] = defaultdict(_Interval)  # by number
        self._first_open = 0
        self._offset = 0.0  # from the source's time to the file's

    def add(self, item: TrackItem) -> None:
        if not isinstance(item, TrackedFrame):
            self._count(item.events)
            self._write_before(math.inf)
            return
        info = item.info
        if not info.has_time:
            raise UsageError(
                f"{info.source}: states no frame rate, which --counts needs. Give --fps."
            )
        self._offset = 0.0 if info.utc is None else info.utc - info.time
        self._interval(info.time).frames += 1
        self._count(item.result.events)
        if self._is_live:
            self._write_before(self._number(info.time - _LIVE_DELAY))

    def _number(self, time: float) -> int:
        return math.floor(round((time + self._offset) / self._seconds, 9))

    def _interval(self, time: float) -> _Interval:
        return self._open[max(self._number(time), self._first_open)]

    def _count(self, events: Iterable[TrackEvent]) -> None:
        for event in events:
            assert event.time is not None
            self._interval(event.time).counts[event.name, event.direction][event.class_name] += 1

    def _write_before(self, stop: float) -> None:
        for number in sorted(number for number in self._open if number < stop):
            self._write(self._rows(number, self._open.pop(number)))
            self._first_open = min(self._open, default=number + 1)

    def _rows(self, number: int, interval: _Interval) -> Iterator[list[object]]:
        span = [self._time_cell(edge * self._seconds) for edge in (number, number + 1)]
        for kind, name, direction in self._series:
            start = [*span, interval.frames, kind, escape_cell(name), direction.value]
            for class_name, count in sorted(interval.counts[name, direction].items()) or [("", 0)]:
                yield [*start, escape_cell(class_name), count]

    def _time_cell(self, time: float) -> object:
        return format_utc(datetime.fromtimestamp(time, UTC)) if self._is_live else round(time, 6)
