"""The tracker, on scenes whose identities are known."""

import gc
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import boxwood
from boxwood.data.formats.mot_rows import read_mot_rows
from boxwood.errors import UsageError
from boxwood.metrics.tracking import score_tracks
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import Tracks
from boxwood.tracking import fragments, kalman
from boxwood.tracking.appearance import describe
from boxwood.tracking.assignment import assign
from boxwood.tracking.sequence import FrameDetections, default_threshold, track_frames
from boxwood.tracking.settings import TrackerSettings

live_and_recorded = pytest.mark.parametrize("lookahead", [0, 6])


def frame(time, corners, scores=0.9, labels=0, size=(20, 50), **more):
    corners = np.reshape(corners, (-1, 2))
    scores, labels = (np.broadcast_to(values, len(corners)).copy() for values in (scores, labels))
    found = Detections(np.hstack([corners, corners + size]), scores, labels)
    return FrameDetections(found, time, found.scores >= 0.5, **more)


def track(frames, **settings):
    frames = list(frames)
    results = list(track_frames(frames, TrackerSettings(**settings)))
    assert len(results) == len(frames)
    return results


def all_ids(results):
    return sorted({track_id for result in results for track_id in result.ids.tolist()})


@pytest.mark.parametrize("seed", range(30))
def test_the_assignment_gains_as_much_as_scipys(seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.integers(1, 40), rng.integers(8, 40)
    columns = np.array([rng.permutation(count)[:8] for _ in range(rows)])
    gains = np.maximum(rng.normal(0, 3, columns.shape).round(seed % 3), 0)
    dense = np.zeros((rows, count))
    np.put_along_axis(dense, columns, gains, axis=1)
    chosen = assign(columns, gains, count)
    (assigned,) = (chosen >= 0).nonzero()
    assert len(set(chosen[assigned])) == len(assigned)
    best = dense[linear_sum_assignment(dense, maximize=True)].sum()
    assert dense[assigned, chosen[assigned]].sum() == pytest.approx(best)


def test_the_smoother_is_the_gaussian_posterior():
    rng = np.random.default_rng(0)
    times, measured = np.cumsum(rng.uniform(0.02, 0.6, 12)), rng.normal(3, 0.2, (12, 4))
    noise, bounds = kalman.initial_noise(), np.array([0, 12])
    states = fragments.filter_rows(times, measured, bounds, noise)
    fragments.smooth_rows(times, states, bounds, noise)
    # The log width is the first measurement, a random velocity and integrated Brownian motion.
    deviation, acceleration, _ = noise[2]
    t = times - times[0]
    early, late = np.minimum.outer(t, t), np.maximum.outer(t, t)
    prior = (
        deviation**2 + 0.2**2 * early * late + acceleration**2 * early**2 * (late - early / 3) / 2
    )
    offsets = measured[1:, 2] - measured[0, 2]
    weights = np.linalg.solve(prior[1:, 1:] + deviation**2 * np.eye(11), offsets)
    assert states[:, 2, 0] == pytest.approx(measured[0, 2] + prior[:, 1:] @ weights)


@live_and_recorded
@pytest.mark.parametrize("rate", [3, 7, 30, 120])
def test_two_objects_keep_their_ids_as_they_pass(lookahead, rate):
    times = np.arange(10 * rate) / rate
    times = times[np.random.default_rng(0).random(len(times)) > 0.2]  # dropped frames
    results = track(
        (frame(t, [(40 * t, 0), (400 - 40 * t, 8)]) for t in times), lookahead=lookahead
    )
    assert all_ids(results) == [1, 2]
    expected = [40 * times[-1], 400 - 40 * times[-1]]
    assert results[-1].found.boxes[:, 0] == pytest.approx(expected, abs=1)


@live_and_recorded
@pytest.mark.parametrize("scale", [0.2, 1, 30])
def test_parts_that_move_by_their_own_length_are_followed(lookahead, scale):
    starts = np.c_[-110 * np.arange(8), np.zeros(8)]
    places = (starts + np.array([40 * n, 0]) for n in range(40))
    frames = (
        frame(n / 10, scale * xy[(xy[:, 0] >= 0) & (xy[:, 0] < 500)], size=(40 * scale,) * 2)
        for n, xy in enumerate(places)
    )
    assert len(all_ids(track(frames, lookahead=lookahead))) == 8


@pytest.mark.parametrize("hidden_from", [2, 5.5, 7.5, 9, 20.3])
def test_a_gap_is_filled_wherever_it_lies_in_the_window(hidden_from):
    times = np.arange(300) / 10
    results = track(frame(t, [] if 0 <= t - hidden_from < 2.5 else (30 * t, 0)) for t in times)
    assert [result.ids.tolist() for result in results] == [[1]] * 300
    assert [result.found.boxes[0, 0] for result in results] == pytest.approx(30 * times, abs=0.5)


@live_and_recorded
@pytest.mark.parametrize(("max_gap", "tracks"), [(3, 1), (1, 2)])
def test_an_id_lasts_for_max_gap(lookahead, max_gap, tracks):
    frames = (frame(n / 10, [] if 30 <= n < 50 else (3 * n, 0)) for n in range(80))
    assert len(all_ids(track(frames, lookahead=lookahead, max_gap=max_gap))) == tracks


@live_and_recorded
def test_weak_detections_continue_a_track_and_start_none(lookahead):
    frames = (
        frame(n / 10, [(3 * n, 0), (0, 300)], [0.9 if n < 9 else 0.2, 0.2]) for n in range(90)
    )
    results = track(frames, lookahead=lookahead)
    assert all_ids(results) == results[-1].ids.tolist() == [1]


@live_and_recorded
def test_a_flash_or_a_second_box_on_an_object_is_no_track(lookahead):
    def boxes(n):
        return [(3 * n, 0)] + [(3 * n + 1, 1)] * (n > 10) + [(500, 300)] * (n == 20)

    assert all_ids(track((frame(n / 10, boxes(n)) for n in range(50)), lookahead=lookahead)) == [1]


@live_and_recorded
def test_the_class_is_the_majority_of_the_whole_track(lookahead):
    labels = [2, 2, 0] * 130 + [1] * 200  # the last 20 seconds are longer than the window
    frames = (frame(n / 10, (n, 0), labels=label) for n, label in enumerate(labels))
    results = track(frames, lookahead=lookahead)
    assert all_ids(results) == [1]
    assert {result.found.labels[0] for result in results[2:]} == {2}


@live_and_recorded
def test_a_restart_ends_every_track(lookahead):
    frames = (frame(n / 10, (n, 0), is_restart=n == 20) for n in range(40))
    results = track(frames, lookahead=lookahead)
    assert (all_ids(results[:20]), all_ids(results[20:])) == ([1], [2])


@live_and_recorded
def test_colour_tells_that_two_objects_turned_back_while_hidden(lookahead):
    def frames():
        for n in range(61):
            apart = 10 + 3 * abs(n - 30)
            is_hidden = abs(n - 30) < 5
            plain = frame(n / 10, [] if is_hidden else [(150 - apart, 5), (150 + apart, 5)])
            rgb = np.full((60, 320, 3), 128, np.uint8)
            rgb[5:55, 150 - apart : 170 - apart] = 200, 30, 30
            rgb[5:55, 150 + apart : 170 + apart] = 30, 30, 200
            yield plain._replace(descriptors=describe(rgb, plain.found.boxes))

    last = track(frames(), lookahead=lookahead)[-1]
    assert last.ids.tolist() == [1, 2]
    assert last.found.boxes[:, 0] == pytest.approx([50, 250], abs=3)


def test_a_descriptor_of_any_box_has_unit_length():
    rgb = np.random.default_rng(0).integers(0, 256, (40, 30, 3), np.uint8)
    boxes = np.array([(0, 0, 30, 40), (5, 5, 5, 5), (-1e30, 9, 1e30, 99), (np.nan, 0, np.inf, 1)])
    assert np.linalg.norm(describe(rgb[:, ::-1], boxes), axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("lookahead", [0, 0.1, 1, 6])
@pytest.mark.parametrize("seed", range(4))
def test_random_detections_give_sound_results(lookahead, seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([-1, 0, 0.03, 0.1, 20], 300, p=[0.02, 0.03, 0.6, 0.33, 0.02]))
    frames = [
        frame(t, rng.uniform(0, 60, (n, 2)), rng.random(n), rng.integers(0, 4, n), size=(side, 50))
        for t, n, side in zip(times, rng.integers(0, 9, 300), rng.choice([0, 30], 300), strict=True)
    ]
    results = track(frames, lookahead=lookahead)
    assert all_ids(results) == list(range(1, len(all_ids(results)) + 1)) != []
    for result in results:
        assert all(first < second for first, second in pairwise(result.ids))
        assert np.isfinite(result.found.boxes).all()


@live_and_recorded
def test_memory_does_not_grow_with_the_frames(lookahead):
    frames = (frame(n / 5, [(10 * (n % 20), 0)]) for n in range(2400))
    used = []
    tracemalloc.start()
    for number, _ in enumerate(track_frames(frames, TrackerSettings(lookahead=lookahead))):
        if number in (600, 2300):
            gc.collect()  # empties the free lists, which take a while to fill
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 20_000


@pytest.mark.parametrize(
    ("scores", "confident"),
    [([0.3, 0.9], 1), ([0.1, 0.2, 0.3], 2), ([-1, -1], 2), ([-0.4, 0.6, 3], 2), ([], 0)],
)
def test_the_default_threshold_suits_the_scale_of_the_scores(scores, confident):
    assert (np.array(scores) >= default_threshold(np.array(scores, float))).sum() == confident


def test_a_tracker_in_a_loop_of_ones_own():
    tracker = boxwood.Tracker()
    for n in range(5):
        tracked = tracker.update(frame(0, (n, 0)).found, n / 10, np.zeros((60, 60, 3), np.uint8))
    assert tracked.ids.tolist() == [1]
    with pytest.raises(UsageError, match="in order"):
        tracker.update(Detections.empty(), 0.1)
    with pytest.raises(UsageError, match="finite"):
        tracker.update(frame(0, (np.nan, 0)).found, 1)


@live_and_recorded
@pytest.mark.parametrize(("name", "best_peer"), [("TUD-Campus", 0.488), ("TUD-Stadtmitte", 0.528)])
def test_hota_is_above_that_of_bytetrack_and_oc_sort(shared_data, lookahead, name, best_peer):
    rows = read_mot_rows(shared_data / "mot15_dets" / name / "det.txt")
    truth = read_mot_rows(shared_data / "label_samples" / "mot" / name / "gt.txt").tracks
    masks = (rows.tracks.frames == number for number in range(rows.frame_count))
    found = (Detections(rows.tracks.boxes[m], rows.scores[m], np.zeros(m.sum())) for m in masks)
    frames = (FrameDetections(one, n / 25, one.scores >= 0.5) for n, one in enumerate(found))
    results = track(frames, lookahead=lookahead)
    predicted = Tracks(
        np.repeat(np.arange(len(results)), [len(result.ids) for result in results]),
        np.concatenate([result.ids for result in results]),
        np.concatenate([result.found.boxes for result in results]),
    )
    assert score_tracks(truth, predicted).hota > best_peer
