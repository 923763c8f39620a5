"""What a site file holds. Each field of a `Spec` is one of its keys."""

from dataclasses import dataclass, field
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, NewType

from msgspec import Meta

from boxwood.watch.secrets import Environment, Secret

Shape = NewType("Shape", list[float])  # x, y, x, y and so on, in pixels
Shapes = dict[str, Shape]
Key = tuple[str | int, ...]  # the way from the top of the file to a value

_Seconds = Annotated[float, Meta(ge=0, le=1e7)]


class Snapshots(StrEnum):
    """What is stored of an event's frame."""

    ON = "on"
    BLUR = "blur"
    OFF = "off"


class When(StrEnum):
    """The kinds of rule."""

    CROSSING = "crossing"
    ENTRY = "entry"
    STAY = "stay"
    CROWD = "crowd"
    SPEED = "speed"
    LOST = "lost"
    FROZEN = "frozen"
    DARK = "dark"


@dataclass(frozen=True, slots=True)
class RuleSpec:
    """A condition that gives an event of its own."""

    when: When
    line: str | None = None
    zone: str | None = None
    direction: Literal["forward", "backward"] | None = None
    classes: list[str] | None = None
    over: Annotated[float, Meta(ge=0, le=1e7)] | None = None  # objects, or metres a second
    seconds: _Seconds | None = None  # for which the condition must hold
    cooldown: _Seconds = 60.0


@dataclass(frozen=True, slots=True)
class CameraSpec:
    """One source, its model, and what is counted there."""

    source: Secret
    model: str | None = None
    find: list[str] | None = None
    classes: list[str] | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    lines: Shapes = field(default_factory=dict)
    zones: Shapes = field(default_factory=dict)
    regions: list[Shape] = field(default_factory=list)
    ignore: list[Shape] = field(default_factory=list)
    camera: str | None = None  # a camera file with a ground plane
    rules: dict[str, RuleSpec] = field(default_factory=dict)
    every: Annotated[int, Meta(ge=1, le=10_000)] = 1
    hold: _Seconds = 0.5  # for which a new verdict must last
    loop: bool = False  # whether a video file starts again at its end
    set: dict[str, str] = field(default_factory=dict)  # the tracker's and the model's settings


@dataclass(frozen=True, slots=True)
class ReceiverSpec:
    """Where events are sent: to a `webhook` or to an `mqtt` broker."""

    webhook: Secret | None = None
    mqtt: Secret | None = None
    headers: dict[str, Secret] = field(default_factory=dict)
    topic: str | None = None  # the start of each topic
    certificate: str | None = None  # a PEM file, trusted in place of the usual authorities
    only: list[Literal["line", "zone", "rule", "verdict", "setup"]] | None = None


@dataclass(frozen=True, slots=True)
class KeepSpec:
    """How long events are kept, and the most that the data folder may hold."""

    days: Annotated[float, Meta(gt=0, le=1e5)] = 30.0
    megabytes: Annotated[float, Meta(ge=10, le=1e8)] = 1000.0


@dataclass(frozen=True, slots=True)
class SiteSpec:
    """The whole file."""

    cameras: dict[str, CameraSpec]
    data: str | None = None
    name: str | None = None
    timezone: str | None = None
    snapshots: Snapshots = Snapshots.ON
    keep: KeepSpec = KeepSpec()
    rules: dict[str, RuleSpec] = field(default_factory=dict)  # for every camera that they fit
    send: list[ReceiverSpec] = field(default_factory=list)


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """A site file that was read, with its defaults filled in."""

    path: Path
    spec: SiteSpec
    name: str
    data: Path
    timezone: tzinfo
    environment: Environment
    lines: dict[Key, int]  # the line of each key, from 1
