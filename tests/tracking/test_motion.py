"""Counts on generated belts, roads and car parks, over speed, spacing, frame rate and dropouts."""

from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

import boxwood
from boxwood.errors import DataError
from boxwood.structures.detections import Detections
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.regions import Regions
from boxwood.tracking.sequence import FrameDetections, track_frames
from boxwood.tracking.settings import TrackerSettings

live_and_recorded = pytest.mark.parametrize("lookahead", [0, 6])
CENTRE = np.array([2000.0, 2000.0])


def frame(time, centres, size=40.0, scores=0.9, labels=0):
    centres = np.reshape(centres, (-1, 2))
    scores, labels = (np.broadcast_to(values, len(centres)).copy() for values in (scores, labels))
    found = Detections(np.hstack([centres - size / 2, centres + size / 2]), scores, labels)
    return FrameDetections(found, time, found.scores >= 0.5)


def count(frames, lines=(), zones=(), **settings):
    frames, settings = list(frames), TrackerSettings(**settings)
    counter = RegionCounter(Regions.parse(lines, zones), ["a", "b", "c"], settings.max_gap)
    for number, objects in enumerate(track_frames(frames, settings)):
        counter.update(objects, number, frames[number].time)
    counter.end_all()
    return counter.as_dict()


@dataclass
class Traffic:
    """Objects that pass through the view in lanes. Lengths are in object sizes."""

    steps: tuple  # of each lane, in a frame; negative for the other way
    spacing: tuple  # the least and the most
    rate: float = 25
    angle: float = 0.0
    size: float = 40.0
    jitter: float = 0.0
    misses: float = 0.0
    view: float = 16.0
    objects: int = 12  # in each lane
    starts_full: bool = False
    seed: int = 0

    def scene(self):
        """The frames, a line across the lanes, and the crossings that the detections show."""
        rng = np.random.default_rng(self.seed)
        along = np.array([np.cos(self.angle), np.sin(self.angle)])
        across = np.array([-along[1], along[0]])
        steps = np.repeat(self.steps, self.objects)
        lanes = 1.5 * np.repeat(np.arange(len(self.steps)), self.objects)
        behind = rng.uniform(*self.spacing, (len(self.steps), self.objects)).cumsum(axis=1).ravel()
        behind += self.view / 2 * (-1.5 if self.starts_full else 1)
        numbers = np.arange(int(((behind + self.view) / abs(steps)).max()) + 1)
        places = steps * numbers[:, None] - np.sign(steps) * behind
        is_seen = (abs(places) < self.view / 2) & (rng.random(places.shape) >= self.misses)
        centres = places[..., None] * along + lanes[:, None] * across
        centres += rng.normal(0, self.jitter, centres.shape)
        frames = [
            frame(n / self.rate, CENTRE + self.size * rng.permutation(one[is_seen[n]]), self.size)
            for n, one in enumerate(centres)
        ]
        foot = CENTRE + np.array([0, self.size / 2])
        line = [*(foot - 20 * self.size * across), *(foot + 20 * self.size * across)]
        crosses = (is_seen & (places < 0)).any(axis=0) & (is_seen & (places > 0)).any(axis=0)
        truth = {
            "forward": (crosses & (steps > 0)).sum(),
            "backward": (crosses & (steps < 0)).sum(),
        }
        return frames, line, truth

    def counts(self, **settings):
        """The crossings that are counted, the true ones, and the number of tracks."""
        frames, line, truth = self.scene()
        totals = count(frames, {"line": line}, **settings)
        return totals["lines"]["line"], truth, totals["tracks"]


def random_traffic(seed, lanes=(1,), **changes):
    """Any speed up to three sizes a frame, at any rate and angle, with over twice that spacing."""
    rng = np.random.default_rng(seed)
    step = rng.uniform(0.3, 3)
    spacing = max(2.2 * step, 1.5)
    chosen = {
        "spacing": (spacing, spacing * rng.uniform(1, 2)),
        "rate": rng.choice([0.2, 1, 5, 10, 25, 60, 120]),
        "angle": rng.uniform(0, 2 * np.pi),
        "size": rng.choice([16, 40, 100]),
        "view": rng.uniform(16, 30),
    }
    return Traffic(tuple(step * np.array(lanes)), **chosen | changes, seed=seed)


@live_and_recorded
@pytest.mark.parametrize("pixels", [10, 45, 80, 120])
def test_parts_on_a_belt_are_counted_up_to_three_sizes_a_frame(lookahead, pixels):
    counted, _, tracks = Traffic((pixels / 40,), (7.5, 12.5)).counts(lookahead=lookahead)
    assert (counted, tracks) == ({"forward": 12, "backward": 0}, 12)


@live_and_recorded
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "changes",
    [
        {"jitter": 0.05},
        {"jitter": 0.04, "misses": 0.12},
        {"jitter": 0.03, "lanes": (1, 1, 1), "objects": 6},
        {"jitter": 0.03, "misses": 0.05, "lanes": (1, 0.8, -1, -0.7), "objects": 6},
        {"jitter": 0.02, "spacing": (1.3, 4)},  # closer than two steps, but uneven
    ],
    ids=["jitter", "misses", "lanes", "two-way", "uneven"],
)
def test_crossings_are_right_at_any_speed_spacing_rate_and_angle(lookahead, seed, changes):
    counted, truth, _ = random_traffic(seed, **changes).counts(lookahead=lookahead)
    assert counted == truth


@live_and_recorded
@pytest.mark.parametrize(
    ("step", "spacing"), [(2, 2.5), (1.5, 3), (2.5, 2.5), (2.6, 3.1), (2.9, 1.9)]
)
def test_the_first_part_on_an_empty_belt_shows_which_way_even_parts_move(lookahead, step, spacing):
    counted, truth, _ = Traffic((step,), (spacing, spacing)).counts(lookahead=lookahead)
    assert counted == truth


@live_and_recorded
def test_parts_in_rows_do_not_move_diagonally(lookahead):
    counted, truth, _ = Traffic((2,) * 8, (7, 7), objects=5).counts(lookahead=lookahead)
    assert counted == truth


@live_and_recorded
@pytest.mark.parametrize("jitter", [0, 0.03])
@pytest.mark.parametrize(("step", "spacing"), [(2, 2.5), (1.5, 3), (3, 5), (0.6, 3)])
def test_a_full_belt_of_even_parts_is_refused(lookahead, step, spacing, jitter):
    belt = Traffic((step,), (spacing, spacing), jitter=jitter, objects=30, starts_full=True)
    with pytest.raises(DataError, match=r"ambiguous.*max_step"):
        belt.counts(lookahead=lookahead)


@live_and_recorded
@pytest.mark.parametrize(("step", "settings"), [(0.6, {"max_step": 0.6}), (0.2, {})])
def test_a_full_belt_is_counted_if_it_is_slow_or_max_step_decides(lookahead, step, settings):
    belt = Traffic((step,), (3.1, 3.1), jitter=0.02, starts_full=True)
    counted, truth, _ = belt.counts(lookahead=lookahead, **settings)
    assert counted == truth


@live_and_recorded
@pytest.mark.parametrize("step", [-0.5, 0.5])
def test_cars_that_grow_as_they_approach_are_counted(lookahead, step):
    frames = []
    for n in range(200):
        depths = 22 + step * (n - 60 - 17 * np.arange(6))  # metres
        depths = depths[(depths > 4) & (depths < 30), None]
        frames.append(frame(n / 25, np.array([3000, 5000]) / depths, size=500 / depths))
    totals = count(frames, {"line": (0, 600, 2000, 600)}, lookahead=lookahead)
    assert totals["tracks"] == max(totals["lines"]["line"].values()) == 6


@live_and_recorded
@pytest.mark.parametrize("width", [30, 400])
def test_a_fast_object_enters_a_zone_even_between_two_frames(lookahead, width):
    frames = Traffic((3,), (8, 12)).scene()[0]
    zone = [(1900, 1900), (1900 + width, 1900), (1900 + width, 2100), (1900, 2100)]
    totals = count(frames, zones={"zone": zone}, lookahead=lookahead)["zones"]["zone"]
    assert totals["entered"] == 12
    assert totals["median_seconds"] == pytest.approx(width / 120 / 25, abs=1 / 25)


@live_and_recorded
def test_a_fast_objects_boxes_are_where_it_is(lookahead):
    frames = [frame(n / 25, (120 * n, 50 * n) if n < 6 else []) for n in range(6)]
    results = list(track_frames(frames, TrackerSettings(lookahead=lookahead)))
    for n in range(0 if lookahead else 2, 6):
        assert results[n].found.boxes == pytest.approx(frames[n].found.boxes, abs=1)


BAY = {"bay": [(0, 0), (300, 0), (300, 300), (0, 300)]}


def parked(times, is_seen=lambda time: True, seed=0, jitter=1.5):
    rng = np.random.default_rng(seed)
    return [frame(t, rng.normal(150, jitter, 2) if is_seen(t) else [], size=80.0) for t in times]


def stays(frames, **settings):
    totals = count(frames, zones=BAY, **settings)
    bay = totals["zones"]["bay"]
    return totals["tracks"], bay["entered"], bay["median_seconds"]


@live_and_recorded
@pytest.mark.parametrize("interval", [0.5, 1, 5, 60, 1000])
def test_a_parked_car_is_one_track_however_slow_the_frames(lookahead, interval):
    frames = parked(interval * np.arange(41), lambda time: time / interval not in (1, 9, 20, 21))
    tracks, entered, seconds = stays(frames, lookahead=lookahead)
    assert (tracks, entered) == (1, 1)
    assert (40 if lookahead else 38) <= seconds / interval <= 40


@live_and_recorded
@pytest.mark.parametrize("pause", [2, 5, 30.2, 3000])
def test_a_visit_lasts_through_a_time_without_frames(lookahead, pause):
    burst = np.arange(11) / 25
    frames = parked([*burst, *(0.4 + pause + burst)])
    assert stays(frames, lookahead=lookahead) == (1, 1, pytest.approx(pause + 0.8, 1e-3, 0.1))


@live_and_recorded
@pytest.mark.parametrize("seed", range(8))
def test_a_stay_lasts_through_dropouts_at_any_frame_rate(lookahead, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.04, 0.2, 1, 7], 12)  # the rate changes now and then
    times = np.cumsum(np.concatenate([np.full(int(8 / step) + 1, step) for step in steps]))
    starts, lengths = np.array([20, 55]), rng.uniform(1, 15, 2)
    frames = parked(times, lambda t: not ((starts < t) & (t < starts + lengths)).any(), seed)
    assert stays(frames, lookahead=lookahead)[:2] == (1, 1)


@live_and_recorded
@pytest.mark.parametrize(("still_gap", "tracks"), [(30, 1), (10, 2)])
def test_a_still_objects_id_lasts_for_still_gap(lookahead, still_gap, tracks):
    frames = parked(np.arange(300) / 5, lambda time: not 15 < time < 40)
    assert stays(frames, lookahead=lookahead, still_gap=still_gap)[:2] == (tracks, tracks)


@live_and_recorded
def test_a_car_that_parks_where_another_has_left_is_another(lookahead):
    times = np.arange(300) / 10
    places = np.interp(times, [0, 10, 13, 17, 20, 30], [150, 150, 600, -300, 150, 150])
    frames = [
        frame(t, [] if 13 < t < 17 else (x, 150), size=80.0)
        for t, x in zip(times, places, strict=True)
    ]
    assert stays(frames, lookahead=lookahead)[:2] == (2, 2)


@live_and_recorded
@pytest.mark.parametrize("step", [5, 100])
def test_an_object_with_several_classes_is_one_object(lookahead, step):
    frames = [
        frame(n / 25, np.add((step * n, 0), [(0, 0), (1, 1), (-1, 1), (0, 60)]),
              scores=(0.7, 0.9, 0.3, 0.9), labels=(0, 1, 2, 0))
        for n in range(30)
    ]  # fmt: skip
    totals = count(frames, lookahead=lookahead)
    assert {name: one["tracks"] for name, one in totals["classes"].items()} == {"a": 1, "b": 1}


@live_and_recorded
def test_two_sightings_will_do_for_an_object_that_follows_another(lookahead):
    places = [200, 320, 440, *[None] * 4, 260, 380, *[None] * 4, 210, None, 450]
    frames = [frame(n / 25, [] if x is None else (x, 50)) for n, x in enumerate(places)]
    totals = count(frames, {"line": (300, 0, 300, 100)}, lookahead=lookahead)
    assert (totals["tracks"], totals["lines"]["line"]) == (3, {"forward": 3, "backward": 0})


@live_and_recorded
@pytest.mark.parametrize("pixels", [20, 45, 80, 120])
def test_boxes_that_the_frames_edge_cuts_start_no_further_track(lookahead, pixels):
    starts = -np.random.default_rng(pixels).uniform(300, 500, 20).cumsum()
    frames = []
    for n in range(11_000 // pixels):
        lefts = starts + pixels * n
        whole = frame(n / 25, [(x + 20, 100) for x in lefts if -38 < x < 638])
        whole.found.boxes.clip(0, 640, out=whole.found.boxes)
        frames.append(whole)
    totals = count(frames, {"line": (320, 0, 320, 200)}, lookahead=lookahead)
    assert (totals["tracks"], totals["lines"]["line"]) == (20, {"forward": 20, "backward": 0})


@live_and_recorded
@pytest.mark.parametrize("rate", [25, 100])
def test_an_object_that_is_in_view_for_five_frames_has_a_speed(tmp_path, lookahead, rate):
    pixels = np.array([(0, 0), (640, 0), (640, 480), (0, 480)])
    camera = tmp_path / "camera.yml"
    Image.new("RGB", (640, 480)).save(tmp_path / "view.png")
    ground = np.hstack([pixels, pixels * (0.01, -0.01)])
    boxwood.calibrate(tmp_path / "view.png", camera, ground=ground)
    rows = [(9 * k + n + 1, -1, 30 + 120 * n, 200, 40, 40, 0.9) for k in range(4) for n in range(5)]
    np.savetxt(tmp_path / "det.txt", rows, "%g", ",")
    run = boxwood.track(
        detections=tmp_path / "det.txt", camera=camera, fps=rate, lookahead=lookahead
    )
    expected = {"tracks": 4, "median": 1.2 * rate, "max": 1.2 * rate}
    assert run.finish().as_dict()["speeds"] == pytest.approx(expected, rel=0.02)
