"""The state of a site, as plain values."""

from dataclasses import dataclass
from enum import StrEnum


class CameraState(StrEnum):
    """Any state but `OK` counts as downtime."""

    CONNECTING = "connecting"
    OK = "ok"
    FROZEN = "frozen"  # frames arrive, and show no new image
    DARK = "dark"
    LOST = "lost"
    FAILED = "failed"  # frames arrive, and cannot be processed
    ENDED = "ended"  # a video file was played to its end


@dataclass(frozen=True, slots=True)
class CameraHealth:
    """Its numbers of frames are those since `watch` started."""

    name: str
    state: CameraState
    cause: str | None
    since: str  # UTC
    frames: int  # processed
    dropped: int
    skipped: int  # of `frames`, those without motion, for which no model ran
    reconnections: int
    fps: float  # processed lately
    dropped_share: float  # lately


@dataclass(frozen=True, slots=True)
class ReceiverHealth:
    """A webhook or a broker."""

    name: str  # unique, and without secrets
    is_ok: bool
    cause: str | None
    waiting: int  # stored events that it has yet to get
    delivered: int  # since `watch` started


@dataclass(frozen=True, slots=True)
class StorageHealth:
    """The data folder."""

    is_ok: bool
    cause: str | None
    bytes: int
    max_bytes: int
    unsaved: int  # events that wait in memory


@dataclass(frozen=True, slots=True)
class Health:
    """The whole site."""

    is_ok: bool
    problems: list[str]
    is_overloaded: bool
    cameras: list[CameraHealth]
    receivers: list[ReceiverHealth]
    storage: StorageHealth
