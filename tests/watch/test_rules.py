"""Rules, verdicts and a camera's condition, on made-up frames."""

from dataclasses import replace

import numpy as np
import pytest
from generated import ground
from sites import write_clip, write_passing_disc

import boxwood
from boxwood.results import TrackResult
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.regions import Regions
from boxwood.watch.condition import Condition
from boxwood.watch.rules import Rule
from boxwood.watch.site import RuleSpec, When
from boxwood.watch.verdicts import SteadyVerdict

CLASSES, SIZE = ("person", "car"), (300, 200)
REGIONS = Regions.parse({"a": (100, 0, 100, 200)}, {"a": (100, 0, 200, 0, 200, 200, 100, 200)})


def fired(when, paths, cooldown=0, **keys):
    """The second and the track of each event. A path has an x for each second, and its speed
    is a tenth of that. Track 2 is a car."""
    rule = Rule("name", RuleSpec(When(when), cooldown=cooldown, **keys))
    counter, found = RegionCounter(REGIONS, CLASSES, max_gap=1), []
    for second, xs in enumerate(zip(*paths, strict=True)):
        ids = np.arange(1, len(xs) + 1)
        boxes = [(x - 20, 60, x + 20, 100) for x in xs]
        objects = Detections(boxes, np.ones(len(xs)), (ids == 2).astype(int))
        events = counter.update(TrackedObjects(ids, objects), second, second, SIZE)
        result = TrackResult.from_table(objects, classes=CLASSES, time=second, ids=ids)
        result = replace(result, speeds=np.array(xs) / 10)
        rows = rule.check_events(events, second) + rule.check_tracks(result, REGIONS, SIZE, second)
        assert all(
            (row["kind"], row["name"], row["rule"]) == ("rule", "name", when) for row in rows
        )
        found += [(second, row.get("count") or row["track"]) for row in rows]
    return found


def test_a_crossing_or_an_entry_fires_unless_it_is_cooling_down():
    path = [50, 150] * 3
    assert fired("crossing", [path], line="a") == [(second, 1) for second in range(1, 6)]
    assert fired("crossing", [path], line="a", direction="backward") == [(2, 1), (4, 1)]
    assert fired("crossing", [path], line="a", cooldown=3) == [(1, 1), (4, 1)]
    assert fired("entry", [path, path], zone="a", classes=["car"]) == [(1, 2), (3, 2), (5, 2)]


def test_a_stay_fires_once_for_each_visit():
    path = [150, 150, 50, 150, 95, 150, 150, 150, 50, 150, 150, 150]  # 95 is not clear of the zone
    assert fired("stay", [path], zone="a", seconds=2) == [(5, 1), (11, 1)]


def test_a_stay_in_the_cool_down_waits_for_its_end():
    assert fired("stay", [[150] * 7] * 2, zone="a", seconds=1, cooldown=4) == [(1, 1), (5, 2)]


def test_a_crowd_must_be_over_the_number_and_last():
    paths = [[150] * 8, [150] * 8, [50, 150, 50, 150, 150, 150, 50, 50]]
    assert fired("crowd", paths, zone="a", over=2) == [(4, 3)]
    assert fired("crowd", paths, zone="a", over=2, classes=["person"]) == []


def test_a_speed_fires_for_its_track_and_in_its_zone():
    paths = [[50, 50, 50, 50], [150, 150, 250, 250]]
    assert fired("speed", paths, over=10) == [(1, 2)]
    assert fired("speed", paths, over=20, zone="a") == []


def test_a_lost_camera_fires_once_for_each_outage():
    rule = Rule("down", RuleSpec(When.LOST, seconds=2, cooldown=6))
    outages = [0, 1, None, 0, 1, 2, 3, None, 0, 1, 2, 3, 4]
    assert [now for now, lost in enumerate(outages) if rule.check_camera(lost, now)] == [5, 11]


def test_a_verdict_changes_once_it_has_lasted():
    steady = SteadyVerdict(2, "a")
    assert [now for now, one in enumerate("abbabbbbaaa") if steady.update(one, now)] == [6, 10]


@pytest.mark.parametrize(
    ("brightness", "noise", "is_dark", "is_frozen"),
    [(1, 0, False, True), (1, 2, False, False), (0.1, 2, True, False)],
)
def test_a_frozen_stream_is_told_from_a_still_scene(
    tmp_path, brightness, noise, is_dark, is_frozen
):
    rng, condition = np.random.default_rng(0), Condition()
    scene = brightness * np.asarray(ground(rng))
    scene[:6, :30] = 255  # a printed clock
    frames = [(scene + rng.normal(0, noise, scene.shape)).clip(0, 255) for _ in range(100)]
    clip = write_clip(
        tmp_path / "clip.mp4", np.uint8(frames), 5, preset="ultrafast", tune="zerolatency"
    )
    for frame in boxwood.read_video(clip):
        condition.update(frame)
    assert (condition.is_dark, condition.unchanged_seconds > 5) == (is_dark, is_frozen)


def test_motion_that_repeats_itself_is_not_frozen(tmp_path):
    frames, condition = [*boxwood.read_video(write_passing_disc(tmp_path / "a.mp4"))], Condition()
    for second in range(9):
        condition.update(replace(frames[10 * second % 20], time=second))
        assert condition.unchanged_seconds == 0
