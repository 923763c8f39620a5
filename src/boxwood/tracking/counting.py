"""Counting tracked objects across lines and in zones, by the foot (bottom centre) of each box.

Boxes jitter, so both use hysteresis. A crossing is counted once the foot is clear of the line,
and a visit to a zone lasts until the foot is clear of its edge.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.results import Direction, TrackEvent
from boxwood.structures.boxes import areas
from boxwood.structures.detections import Boxes
from boxwood.structures.polygons import Points, cross
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.regions import Line, Regions, Size, Zone, feet

MARGIN = 0.25  # how far "clear" is, in object sizes: the square root of the box's area

_INSET = 2  # pixels; a foot beyond the frame is moved in, to meet shapes drawn up to the edge
_EXPIRY_SLACK = 0.5  # seconds beyond the tracker's `max_gap`
_SECONDS_DIGITS = 4  # significant digits of a visit's length, which bound the histogram's size
_STEP_SAMPLES = np.linspace(0, 1, 65)[1:, None]  # where a long step is tested against a zone

_States = NDArray[np.void]  # one record of `_state_type` for each track
_MOMENT = [("frame", np.int64), ("time", np.float64)]


def _state_type(regions: Regions) -> np.dtype[np.void]:
    lines, zones = len(regions.lines), len(regions.zones)
    return np.dtype(
        [
            ("id", np.int64),
            ("label", np.int64),
            ("seen", _MOMENT),  # the last frame that had it
            ("foot", np.float64, 2),
            ("is_ahead", np.bool_, (lines,)),  # on the side to which a forward crossing leads
            ("has_cleared", np.bool_, (lines,)),  # has been clear of the line at some time
            ("passes", np.int64, (lines,)),  # forward minus backward, since it was last clear
            ("passed", _MOMENT, (lines,)),  # the last of those
            ("is_visiting", np.bool_, (zones,)),
            ("is_inside", np.bool_, (zones,)),  # without hysteresis
            ("entered", np.float64, (zones,)),  # seconds
            ("left", _MOMENT, (zones,)),  # the first frame outside, after the last one inside
        ]
    )


def _unchanged(before: Sequence[Line | Zone], after: Sequence[Line | Zone]) -> dict[int, int]:
    """The new index, by the old one, of each shape that has kept its name and its points."""
    return {
        old: new
        for (old, first), (new, second) in product(enumerate(before), enumerate(after))
        if first.name == second.name and np.array_equal(first.points, second.points)
    }


def feet_in_frame(boxes: Boxes, size: Size | None) -> Points:
    """(N, 2) the point at which each of (N, 4) boxes is judged, in a frame of `size` if known."""
    return feet(boxes).clip(_INSET, np.subtract(size, _INSET)) if size else feet(boxes)


def histogram_median(histogram: Counter[float]) -> float | None:
    """The median of some counted values, if there are any."""
    if not histogram:
        return None
    values, counts = np.array(sorted(histogram.items())).T
    total = counts.sum()
    middle = np.searchsorted(counts.cumsum(), [(total + 1) // 2, total // 2 + 1])
    return round(float(values[middle].mean()), 6)


@dataclass(slots=True)
class Tally:
    """The totals of one class, or of all classes together."""

    tracks: int = 0
    events: Counter[tuple[str, Direction]] = field(default_factory=Counter)  # by name
    # For each zone, the number of visits of each length in seconds.
    visits: dict[str, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, event: TrackEvent) -> None:
        """Count one event."""
        self.events[event.name, event.direction] += 1
        if event.seconds is not None:
            self.visits[event.name][float(f"{event.seconds:.{_SECONDS_DIGITS}g}")] += 1

    def crossings(self, line: str) -> dict[str, int]:
        """The crossings of a line: `forward` and `backward`."""
        ways = Direction.FORWARD, Direction.BACKWARD
        return {way.value: self.events[line, way] for way in ways}

    def median_seconds(self, zone: str) -> float | None:
        """The median length of the finished visits to a zone, if there were any."""
        return histogram_median(self.visits[zone])

    def as_dict(self, regions: Regions) -> dict[str, Any]:
        """Plain values: `tracks`, and `lines` and `zones` by name."""
        lines = {line.name: self.crossings(line.name) for line in regions.lines}
        zones = {
            zone.name: {
                "entered": self.events[zone.name, Direction.ENTER],
                "median_seconds": self.median_seconds(zone.name),
            }
            for zone in regions.zones
        }
        return {"tracks": self.tracks, "lines": lines, "zones": zones}


class RegionCounter:
    """Turns each frame's tracked objects into events and totals. It keeps only recent tracks."""

    def __init__(self, regions: Regions, classes: Sequence[str], max_gap: float) -> None:
        """`max_gap` is the seconds for which an id can be absent and come back."""
        self.regions, self.classes = regions, classes
        self.total = Tally()
        self.occupancy = {zone.name: 0 for zone in regions.zones}  # in the latest frame
        self.max_occupancy = dict(self.occupancy)
        self._by_class: dict[str, Tally] = defaultdict(Tally)
        self._expiry = max_gap + _EXPIRY_SLACK
        self._states: _States = np.zeros(0, _state_type(regions))

    def update(
        self, objects: TrackedObjects, frame: int, time: float, size: Size | None = None
    ) -> list[TrackEvent]:
        """Process the next frame, of `size` if known, and return the events that it confirms."""
        found, events = objects.found, []
        if objects.origins:  # a fast object may have crossed before its track was confirmed
            rows = np.searchsorted(objects.ids, list(objects.origins))
            origins = np.array(list(objects.origins.values()))
            events += self._move(objects.ids[rows], origins, found.labels[rows], frame, time, size)
        events += self._move(objects.ids, found.boxes, found.labels, frame, time, size)
        for index, zone in enumerate(self.regions.zones):
            shown = np.searchsorted(self._states["id"], objects.ids)
            self.occupancy[zone.name] = count = int(self._states["is_inside"][shown, index].sum())
            self.max_occupancy[zone.name] = max(self.max_occupancy[zone.name], count)
        has_ended = time - self._states["seen"]["time"] > self._expiry
        if has_ended.any():
            has_ended &= ~np.isin(self._states["id"], objects.living)
        return events + self._end(has_ended)

    def end_all(self) -> list[TrackEvent]:
        """End every track, as at the end of the input, and return the events that result."""
        return self._end(np.ones(len(self._states), bool))

    def replace_regions(self, regions: Regions) -> list[TrackEvent]:
        """Count at other lines and zones from the next frame on. Unchanged ones keep their state.

        Returns:
            The ends of the visits to zones that are changed or gone.
        """
        old, states = self._states, np.zeros(len(self._states), _state_type(regions))
        for name in "id", "label", "seen", "foot":
            states[name] = old[name]
        for index, line in enumerate(regions.lines):
            states["is_ahead"][:, index] = (old["foot"] - line.points[0]) @ line.forward > 0
        kept_zones = _unchanged(self.regions.zones, regions.zones)
        for names, kept in [
            (("has_cleared", "passes", "passed"), _unchanged(self.regions.lines, regions.lines)),
            (("is_visiting", "is_inside", "entered", "left"), kept_zones),
        ]:
            for name in names:
                states[name][:, list(kept.values())] = old[name][:, list(kept)]
        events = [
            self._end_visit(index, old[row], Direction.END)
            for row, index in np.argwhere(old["is_visiting"]).tolist()
            if index not in kept_zones
        ]
        self._count(events)
        self.regions, self._states = regions, states
        self.occupancy = {zone.name: self.occupancy.get(zone.name, 0) for zone in regions.zones}
        self.max_occupancy = {name: self.max_occupancy.get(name, 0) for name in self.occupancy}
        return events

    def as_dict(self) -> dict[str, Any]:
        """The totals so far as plain values, and the same for each class under `classes`."""
        totals = self.total.as_dict(self.regions)
        for name, most in self.max_occupancy.items():
            totals["zones"][name]["max_occupancy"] = most
        current = Counter(self.classes[label] for label in self._states["label"].tolist())
        totals["classes"] = {}
        for name in self.classes:
            if name in self._by_class or current[name]:
                totals["classes"][name] = self._by_class[name].as_dict(self.regions)
                totals["classes"][name]["tracks"] += current[name]
        return totals

    def _move(
        self,
        ids: NDArray[np.int64],
        boxes: Boxes,
        labels: NDArray[np.int64],
        frame: int,
        time: float,
        size: Size | None,
    ) -> list[TrackEvent]:
        """Move some tracks to their next boxes, and return the events that result."""
        points, events = feet_in_frame(boxes, size), []
        rows, is_new = self._rows_of(ids)
        states = self._states[rows]
        elapsed = time - states["seen"]["time"]
        states["label"], states["seen"] = labels, (frame, time)
        margins = MARGIN * np.sqrt(areas(boxes).clip(0))
        for index in range(len(self.regions.lines)):
            events += self._update_line(index, states, points, margins, is_new)
        for index in range(len(self.regions.zones)):
            steps = np.linalg.norm(points - states["foot"], axis=1)
            for row in np.flatnonzero((steps > margins) & ~is_new):
                events += self._pass_through(index, states[row], points[row], elapsed[row])
            events += self._update_zone(index, states, points, margins)
        states["foot"] = points
        self._states[rows] = states
        self._count(events)
        return events

    def _rows_of(self, ids: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """The row of each id among the states, which stay sorted, and whether it is new."""
        rows = np.searchsorted(self._states["id"], ids)
        is_new = np.append(self._states["id"], -1)[rows] != ids
        if is_new.any():
            added = np.zeros(is_new.sum(), self._states.dtype)
            added["id"] = ids[is_new]
            self._states = np.insert(self._states, rows[is_new], added)
            self.total.tracks += len(added)
            rows = np.searchsorted(self._states["id"], ids)
        return rows, is_new

    def _update_line(
        self,
        index: int,
        states: _States,
        points: Points,
        margins: NDArray[np.float64],
        is_new: NDArray[np.bool_],
    ) -> list[TrackEvent]:
        line = self.regions.lines[index]
        start, end = line.points
        distances = (points - start) @ line.forward
        is_ahead, passes = distances > 0, states["passes"][:, index]
        changed = np.flatnonzero((is_ahead != states["is_ahead"][:, index]) & ~is_new)
        if len(changed):
            before = states["foot"][changed]
            steps = points[changed] - before
            # A step passes through the segment if the segment's ends lie on either side of it.
            through = changed[cross(steps, start - before) * cross(steps, end - before) <= 0]
            passes[through] += np.where(is_ahead[through], 1, -1)
            states["passed"][through, index] = states["seen"][through]
        states["is_ahead"][:, index] = is_ahead
        is_clear = np.abs(distances) > margins
        events = self._crossings(index, states, is_clear)
        passes[is_clear] = 0
        states["has_cleared"][:, index] |= is_clear
        return events

    def _crossings(
        self, index: int, states: _States, is_settled: NDArray[np.bool_]
    ) -> list[TrackEvent]:
        """Crossing events of the `is_settled` tracks whose net passes agree with their side."""
        passes, is_ahead = states["passes"][:, index], states["is_ahead"][:, index]
        events = []
        for row in np.flatnonzero(is_settled & np.where(is_ahead, passes > 0, passes < 0)):
            direction = Direction.FORWARD if is_ahead[row] else Direction.BACKWARD
            state, name = states[row], self.regions.lines[index].name
            events.append(self._event(state, state["passed"][index], name, direction))
        return events

    def _update_zone(
        self, index: int, states: _States, points: Points, margins: NDArray[np.float64]
    ) -> list[TrackEvent]:
        zone, events = self.regions.zones[index], []
        is_inside, is_visiting = zone.contains(points), states["is_visiting"][:, index]
        for row in np.flatnonzero(is_inside & ~is_visiting):
            state = states[row]
            is_visiting[row], states["entered"][row, index] = True, state["seen"]["time"]
            events.append(self._event(state, state["seen"], zone.name, Direction.ENTER))
        if len(outside := np.flatnonzero(is_visiting & ~is_inside)):
            just_left = outside[states["is_inside"][outside, index]]
            states["left"][just_left, index] = states["seen"][just_left]
            gone = outside[zone.distances(points[outside]) > margins[outside]]
            is_visiting[gone] = False
            events += [self._end_visit(index, states[row], Direction.EXIT) for row in gone]
        states["is_inside"][:, index] = is_inside
        return events

    def _pass_through(
        self, index: int, state: np.void, point: Points, elapsed: float
    ) -> list[TrackEvent]:
        """The entry and the exit of a foot that went right through a zone between two frames."""
        if state["is_visiting"][index]:
            return []
        zone, moment = self.regions.zones[index], state["seen"]
        is_inside = zone.contains(state["foot"] + _STEP_SAMPLES * (point - state["foot"]))
        if is_inside[-1] or not is_inside.any():
            return []
        seconds = round(float(elapsed * is_inside.mean()), 6)
        return [
            self._event(state, moment, zone.name, Direction.ENTER),
            self._event(state, moment, zone.name, Direction.EXIT, seconds),
        ]

    def _end_visit(self, index: int, state: np.void, direction: Direction) -> TrackEvent:
        moment = state["seen"] if direction is Direction.END else state["left"][index]
        seconds = round(float(moment["time"] - state["entered"][index]), 6)
        return self._event(state, moment, self.regions.zones[index].name, direction, seconds)

    def _end(self, has_ended: NDArray[np.bool_]) -> list[TrackEvent]:
        """Forget tracks. One that ends just beyond a line, as at the frame's edge, has crossed."""
        if not has_ended.any():
            return []
        ended, self._states = self._states[has_ended], self._states[~has_ended]
        events = []
        for index in range(len(self.regions.lines)):
            events += self._crossings(index, ended, ended["has_cleared"][:, index])
        for row, index in np.argwhere(ended["is_visiting"]).tolist():
            direction = Direction.END if ended["is_inside"][row, index] else Direction.EXIT
            events.append(self._end_visit(index, ended[row], direction))
        for label in ended["label"].tolist():
            self._by_class[self.classes[label]].tracks += 1
        self._count(events)
        return events

    def _event(
        self,
        state: np.void,
        moment: np.void,
        name: str,
        direction: Direction,
        seconds: float | None = None,
    ) -> TrackEvent:
        time, frame = float(moment["time"]), int(moment["frame"])
        class_name = self.classes[int(state["label"])]
        return TrackEvent(time, frame, int(state["id"]), class_name, name, direction, seconds)

    def _count(self, events: Iterable[TrackEvent]) -> None:
        for event in events:
            self.total.add(event)
            self._by_class[event.class_name].add(event)
