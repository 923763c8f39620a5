import numpy as np
import pytest
from generated import ground
from hypothesis import given
from hypothesis import strategies as st

from boxwood.data.sampling import farthest_point_sampling, thumbnail
from boxwood.learning.pseudo_labels import PseudoLabels, confidence_thresholds
from boxwood.structures.detections import BoxFlag, Detections


def choose(images, count):
    return farthest_point_sampling(((n, thumbnail(rgb)) for n, rgb in enumerate(images)), count)


def add_noise(rgb, rng, brighter=0):
    return (rgb + rng.normal(brighter, 4, rgb.shape)).clip(0, 255).astype(np.uint8)


def test_a_small_new_object_counts_and_noise_and_exposure_do_not():
    rng = np.random.default_rng(0)
    empty = np.asarray(ground(rng, 960, 544))
    visited = empty.copy()
    visited[300:316, 500:512] = 30
    frames = [add_noise(visited if n == 5 else empty, rng, brighter=2 * n) for n in range(8)]
    assert choose(frames, 8) == [0, 5]


@pytest.mark.parametrize(("height", "width", "side"), [(1080, 1920, 8), (3000, 4000, 12)])
def test_a_speck_in_a_large_image_counts(height, width, side):
    def sky(x, y):
        rgb = np.full((height, width, 3), 180, np.uint8)
        rgb[y : y + side, x : x + side] = 120
        return rgb

    assert len(choose((sky(101 + 203 * n, 53 + 150 * n) for n in range(6)), 6)) == 6


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(1, 8))
def test_takes_each_scene_once_as_far_as_the_count_allows(order, count):
    scenes = np.random.default_rng(0).integers(0, 255, (6, 8, 8, 3), np.uint8)
    rows = choose(scenes[order], count)
    assert rows == sorted(rows)
    assert len(rows) == len({order[row] for row in rows}) == min(count, len(set(order)))


def test_a_rare_scene_survives_a_long_stream():
    rng = np.random.default_rng(0)
    usual, rare = rng.integers(20, 235, (2, 48, 48, 5), np.uint8)
    jitters = [usual + rng.integers(0, 12, usual.shape, np.uint8) for _ in range(50)]
    stream = ((n, rare if n == 77 else jitters[n % 50]) for n in range(4500))
    assert 77 in farthest_point_sampling(stream, 3)


def test_thresholds_follow_the_teachers_scores():
    def found(scores, label):
        return Detections([[0, 0, 9, 9]] * len(scores), scores, [label] * len(scores))

    # Odds of 10,000 give a threshold at odds of 100, and of 10 for a class with only low scores.
    every = [found([10_000 / 10_001] * 19 + [0.6], 0), found([0.52, 0.1], 1)]
    assert confidence_thresholds(every, np.full(3, 0.5)) == pytest.approx(
        [100 / 101, 10 / 11, 10 / 11]
    )
    assert confidence_thresholds([found([0.9] * 5, 0)], np.full(1, 0.5)) == pytest.approx([0.75])


def test_unsure_boxes_become_regions_unless_they_overlap_a_better_one():
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [50, 50, 60, 60]]
    labels = PseudoLabels.of(
        Detections(boxes, [0.9, 0.5, 0.45, 0.4], [0, 0, 1, 0]), np.full(2, 0.8)
    )
    assert labels.truth.flags.tolist() == [BoxFlag.OBJECT, BoxFlag.REGION, BoxFlag.REGION]
    assert labels.truth.labels.tolist() == [0, 1, 0]
    assert labels.expected_corrections == pytest.approx(2.1)
