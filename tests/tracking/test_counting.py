import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwood.results import Direction, TrackEvent
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.counting import RegionCounter, Tally
from boxwood.tracking.regions import Regions

DOOR, ROOM = {"door": (100, 0, 100, 200)}, {"room": (100, 0, 200, 0, 200, 200, 100, 200)}


def objects(feet, label=0):
    """Boxes of 40 x 40 pixels, so a margin of 10, from their feet by id."""
    boxes = [(x - 20, y - 40, x + 20, y) for _, (x, y) in sorted(feet.items())]
    found = Detections(boxes, np.ones(len(feet)), np.full(len(feet), label))
    return TrackedObjects(np.array(sorted(feet), np.int64), found)


def follow(path, lines=(), zones=(), size=None):
    """The events of one object at 10 frames a second. A number is an x; None is a miss."""
    counter, events = RegionCounter(Regions.parse(lines, zones), ["a"], max_gap=1), []
    for frame, foot in enumerate(path):
        feet = {} if foot is None else {1: (foot, 100) if np.isscalar(foot) else foot}
        events += counter.update(objects(feet), frame, frame / 10, size)
    return [(e.direction, e.frame, e.seconds) for e in events + counter.end_all()]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([50, 90, 130], [("forward", 2)]),
        ([130, 50, 130], [("backward", 1), ("forward", 2)]),
        ([50, 100, 130], [("forward", 2)]),
        ([50, 95, 105, 95, 105, 96, 104, 130], [("forward", 6)]),
        ([50, 95, 105, 95, 105, 50], []),
        ([95, 105, 95, 105], []),  # never clear of the line
        ([50, 95, 105], [("forward", 2)]),  # ends just beyond it
        ([95, 130], [("forward", 1)]),
        ([130, 150], []),
        ([50, None, None, 130], [("forward", 3)]),
        ([(50, 230), (130, 230)], []),  # the box passes the line, but the foot goes round its end
        ([(50, 230), (130, 230), (130, 100), (50, 100)], [("backward", 3)]),
        ([(50, 205), (103, 205), (103, 195), (97, 195), (97, 205), (130, 205)], []),
    ],
)
def test_crossings(path, expected):
    assert [event[:2] for event in follow(path, DOOR)] == expected


def test_a_foot_below_the_frame_meets_shapes_that_reach_its_edge():
    events = follow([(50, 230), (130, 230)], DOOR, ROOM, size=(300, 200))
    assert [event[0] for event in events] == ["forward", "enter", "end"]


@given(st.lists(st.integers(0, 200), max_size=40))
def test_directions_alternate_and_sum_to_the_change_of_side(between):
    ways = [event[0] for event in follow([0, *between, 200], DOOR)]
    assert ways == ["forward", "backward"] * (len(ways) // 2) + ["forward"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([50, 120, 150, 180, 250], [("enter", 1, None), ("exit", 4, 0.3)]),
        ([50, 105, 95, 105, 95, 94, 50], [("enter", 1, None), ("exit", 4, 0.3)]),
        ([150, None, None, 150], [("enter", 0, None), ("end", 3, 0.3)]),
        ([150, 150, *[None] * 30], [("enter", 0, None), ("end", 1, 0.1)]),
        ([50, 95, 50], []),
    ],
)
def test_visits(path, expected):
    assert follow(path, zones=ROOM) == expected


def test_totals_by_class_and_occupancy():
    counter = RegionCounter(Regions.parse(DOOR, ROOM), ["a", "b", "c"], max_gap=1)
    counter.update(objects({5: (50, 50), 7: (50, 90)}), 0, 0.0)
    counter.update(objects({5: (150, 50), 7: (150, 90)}), 1, 1.0)
    assert counter.occupancy == {"room": 2}
    counter.update(objects({2: (150, 50)}, label=1), 2, 2.0)
    counter.update(objects({2: (50, 50)}, label=1), 3, 3.0)
    totals = counter.as_dict()
    assert totals["lines"] == {"door": {"forward": 2, "backward": 1}}
    assert totals["zones"] == {"room": {"entered": 3, "median_seconds": 0, "max_occupancy": 2}}
    assert totals["classes"]["b"] == {
        "tracks": 1,
        "lines": {"door": {"forward": 0, "backward": 1}},
        "zones": {"room": {"entered": 1, "median_seconds": 1}},
    }
    assert (totals["tracks"], list(totals["classes"])) == (3, ["a", "b"])


@given(st.lists(st.floats(0, 1e5), min_size=1, max_size=30))
def test_the_median_stay(lengths):
    tally = Tally()
    for seconds in lengths:
        tally.add(TrackEvent(0, 0, 1, "a", "room", Direction.EXIT, seconds))
    assert tally.median_seconds("room") == pytest.approx(statistics.median(lengths), 1e-3, 1e-6)


def test_old_tracks_are_forgotten():
    counter = RegionCounter(Regions.parse(DOOR, ROOM), ["a"], max_gap=1)
    for frame in range(300):
        counter.update(objects({frame + 1: (150, 50)}), frame, frame / 10)
    assert counter.total.tracks == 300
    assert len(counter._states) < 20


def test_replacing_regions_keeps_the_state_of_those_that_are_unchanged():
    moved = {"hall": (120, 0, 200, 0, 200, 200, 120, 200)}
    counter = RegionCounter(Regions.parse(DOOR, ROOM | moved), ["a"], max_gap=1)
    for frame, x in enumerate([50, 105]):  # over the line, and not yet clear of it
        counter.update(objects({1: (x, 100), 2: (150, 100)}), frame, frame)
    lines = {"behind": (70, 0, 70, 200), "ahead": (115, 0, 115, 200)} | DOOR
    ended = counter.replace_regions(Regions.parse(lines, {"new": ROOM["room"]} | ROOM))
    assert [(e.track, e.name, e.direction) for e in ended] == [(2, "hall", "end")]
    events = counter.update(objects({1: (130, 100), 2: (150, 100)}), 2, 2)
    assert [(e.track, e.name) for e in events] == [
        (1, "ahead"),
        (1, "door"),
        (1, "new"),
        (2, "new"),
    ]
