"""A camera's counts by hour or by day, for the page's charts and as a CSV file."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple, Self

from boxwood.api.frontend import UsageError
from boxwood.data.formats.parsing import escape_cell
from boxwood.watch.camera import CameraWorker
from boxwood.watch.periods import PeriodName
from boxwood.watch.records import Downtime, Period
from boxwood.watch.store import Store

_MAX_DAYS = 400
_YEARS = range(1971, 3000)
_DIRECTIONS = {"line": ("forward", "backward"), "zone": ("enter", "exit")}
_PERIOD_COLUMNS = "camera", "start", "end", "watched_seconds"
_COUNT_COLUMNS = "kind", "name", "direction", "class", "count"
_SHORTEST_DOWNTIME = 5.0  # seconds; the store's record of the present lags a little


class Series(NamedTuple):
    """One thing that is counted."""

    kind: str  # "line", "zone", "rule" or "verdict"
    name: str
    direction: str


@dataclass(frozen=True, slots=True)
class CountTable:
    """The counts of each series in each period."""

    camera: str
    series: list[Series]
    periods: list[Period]
    downtime: list[Downtime]
    timezone: tzinfo
    now: datetime

    @classmethod
    def read(
        cls,
        store: Store,
        camera: CameraWorker,
        first: date,
        last: date,
        period: PeriodName,
        timezone: tzinfo,
    ) -> Self:
        """The days from `first` to `last`, both included, as they fall in `timezone`."""
        if not (first.year in _YEARS and last.year in _YEARS):
            raise UsageError(f"Give days in the years {_YEARS[0]} to {_YEARS[-1]}.")
        if not 0 <= (last - first).days < _MAX_DAYS:
            raise UsageError(f"From first to last must be 1 to {_MAX_DAYS} days. Ask for others.")
        start, end = (
            datetime.combine(day, time(), timezone) for day in (first, last + timedelta(1))
        )
        periods, now = store.counts(camera.name, start, end, period, timezone), datetime.now(UTC)
        downtime = store.downtime(camera.name, start, min(end, now)) if start < now else []
        # Lines and zones that were removed keep their counts.
        names = [("line", line.name) for line in camera.regions.lines]
        names += [("zone", zone.name) for zone in camera.regions.zones]
        names += sorted({(count.kind, count.name) for one in periods for count in one.counts})
        series = [
            Series(kind, name, direction)
            for kind, name in dict.fromkeys(names)
            for direction in _DIRECTIONS.get(kind, [""])
        ]
        return cls(camera.name, series, periods, downtime, timezone, now)

    def as_dict(self) -> dict[str, Any]:
        """JSON values. A period's `counts` follow `series`, and are None where it has no data."""
        return {
            "series": [one._asdict() for one in self.series],
            "periods": [self._describe(period) for period in self.periods],
            "downtime": [
                {
                    "start": one.start.astimezone(self.timezone),
                    "end": one.end.astimezone(self.timezone),
                    "cause": one.cause,
                }
                for one in self.downtime
                if (one.end - one.start).total_seconds() >= _SHORTEST_DOWNTIME
            ],
        }

    def to_csv(self) -> bytes:
        """A row for each period so far, series and class. Without data, `count` is empty."""
        text = io.StringIO()
        csv.writer(text).writerows([_PERIOD_COLUMNS + _COUNT_COLUMNS, *self._rows()])
        return text.getvalue().encode()

    def _describe(self, period: Period) -> dict[str, Any]:
        # By timestamps, since subtracting local times would miss a change to summer time.
        start, end = period.start.timestamp(), period.end.timestamp()
        counts = [sum(classes.values()) for classes in self._by_class(period).values()]
        return {
            "start": period.start,
            "elapsed": max(min(end, self.now.timestamp()) - start, 0),
            "watched": period.watched,
            "counts": counts if _has_data(period) else None,
        }

    def _rows(self) -> Iterator[list[object]]:
        for period in self.periods:
            if period.start.timestamp() > self.now.timestamp() and not _has_data(period):
                continue
            span = period.start.isoformat(), period.end.isoformat(), round(period.watched)
            nothing = {"": 0 if _has_data(period) else None}
            for series, classes in self._by_class(period).items():
                for class_name, count in (classes or nothing).items():
                    names = map(escape_cell, [*series, class_name])
                    yield [escape_cell(self.camera), *span, *names, count]

    def _by_class(self, period: Period) -> dict[Series, dict[str, int]]:
        counts: dict[Series, dict[str, int]] = {series: {} for series in self.series}
        for one in period.counts:
            if (series := Series(one.kind, one.name, one.direction)) in counts:
                counts[series][one.class_name] = one.count
        return counts


def _has_data(period: Period) -> bool:
    """A rule's event, such as that of a lost camera, does not show that anything was seen."""
    return period.watched > 0 or any(count.kind != "rule" for count in period.counts)
