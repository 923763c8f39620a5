"""What the event store takes and gives."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from boxwood.runtime.text import format_utc

Record = dict[str, Any]  # an event as JSON values, exactly as receivers get it

_COLUMNS = "time", "frame", "track", "class", "kind", "name", "direction", "seconds"


@dataclass(frozen=True, slots=True)
class NewEvent:
    """An event on its way to the store."""

    record: Record
    utc: float  # POSIX seconds
    snapshot: bytes | None = None  # a JPEG file; the events of one frame share it


def new_event(camera: str, utc: float, columns: Record, snapshot: bytes | None) -> NewEvent:
    """An event with a new id. Each column of `track --events` that is not given is None."""
    moment = format_utc(datetime.fromtimestamp(utc, UTC))
    head = {"id": str(uuid.uuid4()), "camera": camera, "utc": moment}
    return NewEvent(head | dict.fromkeys(_COLUMNS) | columns, utc, snapshot)


@dataclass(frozen=True, slots=True)
class StoredEvent:
    """An event in the store."""

    number: int  # grows in the order of storing, whatever the clock does
    has_snapshot: bool
    record: Record


class Span(NamedTuple):
    """A stretch of time in which a camera was in one state."""

    camera: str
    state: str
    start: float  # POSIX seconds
    end: float


@dataclass(frozen=True, slots=True)
class Count:
    """The number of events of one sort."""

    camera: str
    kind: str  # "line", "zone", "rule", "verdict" or "setup"
    name: str
    class_name: str  # empty where the events have none, as `direction` is
    direction: str
    count: int


@dataclass(frozen=True, slots=True)
class Period:
    """One camera's counts in a minute, an hour or a day."""

    start: datetime
    end: datetime
    watched: float  # seconds in which the camera worked; with none, there is no data
    counts: list[Count]


@dataclass(frozen=True, slots=True)
class Downtime:
    """A stretch of time for which a camera has no data."""

    start: datetime
    end: datetime
    cause: str  # a `CameraState`, or "stopped" where `watch` did not run
