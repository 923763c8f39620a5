"""Finding the cuts in a video."""

import numpy as np
from generated import ground

from boxwood.io.video.shots import ShotCounter


def shots_of(frames):
    counter = ShotCounter()
    return [counter.shot_of(np.ascontiguousarray(frame, np.uint8)) for frame in frames]


def scenery(seed):
    return np.asarray(ground(np.random.default_rng(seed), 256, 64))


def test_a_cut_starts_a_shot():
    frames = [scenery(seed)[:, :64] for seed in range(3) for _ in range(12)]
    assert shots_of(frames) == [0] * 12 + [1] * 12 + [2] * 12


def test_a_pan_flicker_and_an_actor_who_enters_are_no_cuts():
    assert set(shots_of(scenery(0)[:, 4 * n : 4 * n + 64] for n in range(40))) == {0}
    frames = np.array([scenery(0)[:, :64] * (0.5 if n == 15 else 1) for n in range(40)])
    frames[25:, 16:48, 20:32] = 70
    assert set(shots_of(frames)) == {0}
