"""Cutting time into a site's minutes, hours and days, and finding when a camera was down."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from typing import Literal

from boxwood.errors import UsageError
from boxwood.watch.health import CameraState
from boxwood.watch.records import Span

PeriodName = Literal["minute", "hour", "day"]

MAX_PERIODS = 50_000
STOPPED = "stopped"  # the state of every camera while `watch` does not run

# Every time zone's hours and days start at a quarter of an hour of UTC.
STEP_SECONDS: dict[PeriodName, int] = {"minute": 60, "hour": 900, "day": 900}

_USUAL_SECONDS: dict[PeriodName, int] = {"minute": 60, "hour": 3600, "day": 86_400}


def period_edges(start: float, end: float, period: PeriodName, timezone: tzinfo) -> list[int]:
    """POSIX seconds of the edges of every period that overlaps the time from `start` to `end`.

    The hour that comes twice when summer time ends is two periods, and that day is one.
    """
    if (end - start) / _USUAL_SECONDS[period] > MAX_PERIODS:
        raise UsageError(f"That is over the limit of {MAX_PERIODS:,} {period}s. Ask for fewer.")

    def period_of(moment: int) -> object:
        if period == "minute":
            return moment
        local = datetime.fromtimestamp(moment, timezone)
        return local.date() if period == "day" else (local.date(), local.hour, local.utcoffset())

    step = STEP_SECONDS[period]
    moment = int(start // step) * step
    current = period_of(moment)
    while period_of(moment - step) == current:
        moment -= step
    edges = [moment]
    while edges[-1] < end:
        moment += step
        if (following := period_of(moment)) != current:
            edges.append(moment)
            current = following
    return edges


def seconds_by_period(spans: Iterable[Span], edges: list[int]) -> list[float]:
    """For how long a camera worked between each edge and the next."""
    seconds = [0.0] * (len(edges) - 1)
    for start, end in _working_times(spans):
        index = max(bisect_right(edges, start) - 1, 0)
        while index < len(seconds) and edges[index] < end:
            seconds[index] += min(end, edges[index + 1]) - max(start, edges[index])
            index += 1
    return [round(value, 3) for value in seconds]


def _working_times(spans: Iterable[Span]) -> list[tuple[float, float]]:
    """The start and end of each stretch in which a camera worked. `spans` are in order of start.

    Spans overlap where the clock was set back.
    """
    joined: list[tuple[float, float]] = []
    for span in spans:
        if span.state != CameraState.OK:
            continue
        if joined and span.start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], span.end)
        else:
            joined.append((span.start, span.end))
    return joined


def down_times(spans: list[Span], start: float, end: float) -> Iterator[tuple[float, float, str]]:
    """The start, end and cause of each stretch without data. `spans` are in order of start."""
    down = (span for span in spans if span.state != CameraState.OK)
    span, moment = next(down, None), start
    for works_from, works_until in [*_working_times(spans), (end, end)]:
        while moment < (limit := min(works_from, end)):
            while span and span.end <= moment:
                span = next(down, None)
            if span and span.start <= moment:
                until, cause = min(span.end, limit), span.state
            else:
                until, cause = min(span.start if span else limit, limit), STOPPED
            yield moment, until, cause
            moment = until
        moment = max(moment, works_until)
