"""Carrying blurred regions through the frames in which the detector misses an object."""

import numpy as np
import pytest

from boxwood.pipeline.blurring import BlurResult, carry_regions
from boxwood.structures.boxes import ioa

SIZE = 40


def frame(number, rate, *boxes):
    regions = np.reshape(boxes, (-1, 4)).astype(float)
    return BlurResult([], [], [], frame=number, time=number / rate, regions=regions)


def box_at(number, velocity):
    return np.tile(np.multiply(velocity, number), 2) + np.array([0, 0, SIZE, SIZE])


def is_covered(box, result):
    return ioa(box[None], result.regions).max(initial=0) > 0.75


@pytest.mark.parametrize("rate", [0.2, 2, 10, 25, 60])
@pytest.mark.parametrize("speed", [0, 0.1, 0.5, 1.2, 2.8])  # object sizes a frame
def test_an_object_is_covered_before_between_and_after_its_detections(rate, speed):
    rng = np.random.default_rng(round(100 * rate + 10 * speed))
    angle = rng.uniform(0, 2 * np.pi)
    velocity = SIZE * speed * np.array([np.cos(angle), np.sin(angle)])
    gap = max(2, round(0.8 * rate))
    is_seen = [False] * gap
    for _ in range(6):  # long enough for several blocks of the backward pass
        is_seen += [True] * rng.integers(gap + 2, 2 * gap + 3) + [False] * gap
    frames = [frame(n, rate, *[box_at(n, velocity)][:seen]) for n, seen in enumerate(is_seen)]
    for backwards, first in [(True, 0), (False, gap)]:
        results = list(carry_regions(frames, backwards=backwards))
        assert [one.frame for one in results] == list(range(len(frames)))
        assert all(is_covered(box_at(one.frame, velocity), one) for one in results[first:])


def test_a_single_detection_is_carried_for_a_second_each_way():
    frames = [frame(n, 8, *[(0, 0, 9, 9)][: n == 50]) for n in range(100)]
    blurred = [one.frame for one in carry_regions(frames, backwards=True) if len(one.regions)]
    assert blurred == list(range(42, 59))


def test_a_new_neighbour_does_not_take_a_missed_object_s_box():
    missed, neighbour = box_at(0, (0, 0)), box_at(1, (2 * SIZE, 0))
    frames = [frame(0, 10, missed), frame(1, 10, neighbour), frame(2, 10), frame(3, 10)]
    *_, last = carry_regions(frames, backwards=False)
    assert sorted(last.regions.tolist()) == [missed.tolist(), neighbour.tolist()]


@pytest.mark.parametrize(("backwards", "most"), [(True, 70), (False, 0)])
def test_only_a_recording_holds_frames_back_and_only_a_few_seconds_of_them(backwards, most):
    read = []

    def frames():
        for number in range(400):
            read.append(number)
            yield frame(number, 10, box_at(number, (3, 0)))

    lags = [read[-1] - one.frame for one in carry_regions(frames(), backwards=backwards)]
    assert len(lags) == 400
    assert max(lags) <= most
