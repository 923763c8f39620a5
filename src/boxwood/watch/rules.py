"""Rules: conditions on a camera's tracks or on its state, each with a cool-down."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from boxwood.results import Direction, TrackEvent, TrackResult
from boxwood.structures.affine import Size
from boxwood.tracking.counting import feet_in_frame
from boxwood.tracking.regions import Regions
from boxwood.watch.records import Record
from boxwood.watch.site import RuleSpec, When


class Usage(NamedTuple):
    """The keys of one kind of rule, besides `when` and `cooldown`."""

    needed: tuple[str, ...]
    optional: tuple[str, ...]
    seconds: float = 0.0  # the default


USAGE = {
    When.CROSSING: Usage(("line",), ("direction", "classes")),
    When.ENTRY: Usage(("zone",), ("classes",)),
    When.STAY: Usage(("zone", "seconds"), ("classes",)),
    When.CROWD: Usage(("zone", "over"), ("seconds", "classes"), 1.0),
    When.SPEED: Usage(("over",), ("zone", "seconds", "classes"), 0.2),
    When.LOST: Usage((), ("seconds",), 10.0),
    When.FROZEN: Usage((), ("seconds",), 60.0),
    When.DARK: Usage((), ("seconds",), 10.0),
}
OF_CAMERA = When.LOST, When.FROZEN, When.DARK  # the others need tracks


class Rule:
    """One rule of one camera. Its methods return the columns of the events that it gives.

    A lasting condition gives one event, and none until it has ended and begun again. If it begins
    in the cool-down, the event waits for the end of that.
    """

    def __init__(self, name: str, spec: RuleSpec) -> None:
        self.name, self.spec = name, spec
        self.seconds = USAGE[spec.when].seconds if spec.seconds is None else spec.seconds
        self._fired_at = -math.inf
        self._since: dict[Hashable, float] = {}  # when the condition began, for each subject
        self._reported: set[Hashable] = set()

    def restart(self) -> None:
        """Forget the tracks of a connection that has ended."""
        self._since, self._reported = {}, set()

    def check_camera(self, seconds: float | None, now: float) -> list[Record]:
        """`seconds` is for how long the camera has been in this rule's state; None if it is not."""
        if seconds is None:
            self._reported.clear()
        elif seconds >= self.seconds and not self._reported and self._try_firing(now):
            self._reported.add(None)
            return [self._columns({"seconds": round(seconds, 1)})]
        return []

    def check_events(self, events: Sequence[TrackEvent], now: float) -> list[Record]:
        """Take the events of the next frame. `now` is in monotonic seconds."""
        spec, fired = self.spec, []
        for event in events:
            columns = event.to_dict()
            if event.name != getattr(spec, columns["kind"]) or not self._counts(event.class_name):
                continue
            is_crossing = spec.when is When.CROSSING and spec.direction in (None, event.direction)
            is_entry = spec.when is When.ENTRY and event.direction is Direction.ENTER
            if (is_crossing or is_entry) and self._try_firing(now):
                fired.append(self._columns(columns))
        if spec.when is When.STAY:
            self._follow_visits(events)
        return fired

    def check_tracks(
        self, result: TrackResult, regions: Regions, size: Size, now: float
    ) -> list[Record]:
        """Take the objects of the next frame, after its events."""
        if self.spec.when not in (When.STAY, When.CROWD, When.SPEED):
            return []
        time = result.time or 0.0
        subjects = dict(self._subjects(result, regions, size))
        if self.spec.when is not When.STAY:
            self._since = {key: self._since.get(key, time) for key in subjects}
            self._reported &= subjects.keys()
        fired = []
        for key, columns in subjects.items():
            seconds = time - self._since.get(key, math.inf)
            if seconds >= self.seconds and key not in self._reported and self._try_firing(now):
                self._reported.add(key)
                moment = {"time": time, "frame": result.frame, "seconds": round(seconds, 3)}
                fired.append(self._columns(moment | columns))
        return fired

    def _follow_visits(self, events: Iterable[TrackEvent]) -> None:
        """A stay is timed as the counter times it, so a step over the edge does not end it."""
        for event in events:
            if event.name != self.spec.zone:
                continue
            if event.direction is Direction.ENTER:
                self._since[event.track] = event.time or 0.0
            elif event.direction in (Direction.EXIT, Direction.END):
                self._since.pop(event.track, None)
                self._reported.discard(event.track)

    def _subjects(
        self, result: TrackResult, regions: Regions, size: Size
    ) -> Iterator[tuple[Hashable, Record]]:
        """The tracks that meet the condition now; or for a crowd, the zone."""
        spec, names = self.spec, result.names
        is_met = np.array([self._counts(name) for name in names], bool)
        for zone in regions.zones:
            if zone.name == spec.zone and is_met.any():
                is_met &= zone.contains(feet_in_frame(result.boxes, size))
        if spec.when is When.CROWD:
            if (count := int(is_met.sum())) > (spec.over or 0):
                yield spec.zone, {"count": count}
            return
        for row in np.flatnonzero(is_met):
            columns: Record = {"track": int(result.ids[row]), "class": names[row]}
            if spec.when is When.SPEED:
                assert result.speeds is not None
                if not result.speeds[row] > (spec.over or 0):  # NaN is an unknown speed
                    continue
                columns["speed"] = round(float(result.speeds[row]), 2)
            yield columns["track"], columns

    def _counts(self, class_name: str) -> bool:
        return self.spec.classes is None or class_name in self.spec.classes

    def _try_firing(self, now: float) -> bool:
        if now - self._fired_at < self.spec.cooldown:
            return False
        self._fired_at = now
        return True

    def _columns(self, columns: Record) -> Record:
        spec = self.spec
        place = spec.line or spec.zone
        return columns | {"kind": "rule", "name": self.name, "rule": spec.when.value, "at": place}


def missing_place(spec: RuleSpec, regions: Regions) -> tuple[str, list[str]] | None:
    """If a rule's line or zone is not among `regions`: which of the two, and the names there."""
    names: Mapping[str, list[str]] = {
        "line": [line.name for line in regions.lines],
        "zone": [zone.name for zone in regions.zones],
    }
    for kind, known in names.items():
        if getattr(spec, kind) not in (None, *known):
            return kind, known
    return None
