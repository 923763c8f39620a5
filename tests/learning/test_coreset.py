import numpy as np
import pytest
from scipy.spatial.distance import cdist

from boxwood.learning.coreset import greedy_coreset


@pytest.mark.parametrize("size", [1, 30, 2000])
def test_it_chooses_what_the_plain_greedy_algorithm_does(size):
    points = np.random.default_rng(size).standard_normal((size, 6), np.float32)
    expected = [0]
    while len(expected) < min(100, size):
        expected.append(cdist(points, points[expected]).min(axis=1).argmax())
    assert greedy_coreset(points, 100).tolist() == expected


def test_equal_points_are_each_chosen_once():
    assert len(set(greedy_coreset(np.ones((600, 3), np.float32), 500))) == 500
