import numpy as np
import pytest
from scipy.stats import binomtest

from boxwood.metrics.classification import ClassificationScores, wilson_interval


@pytest.mark.parametrize(("right", "count"), [(0, 1), (3, 3), (0, 7), (5, 9), (480, 500)])
def test_the_interval_is_scipys(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right, count) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("counts", [(200, 3), (10, 10), (50, 8, 5)])
def test_the_balanced_interval_covers_the_true_score(counts):
    rng = np.random.default_rng(0)
    recalls, covered = np.array([0.95, 0.6, 0.8])[: len(counts)], []
    for _ in range(400):
        right = rng.binomial(counts, recalls)
        confusion = np.diag(right) + np.roll(np.diag(counts - right), 1, axis=1)
        scores = ClassificationScores(tuple("abc")[: len(counts)], confusion)
        low, high = scores.balanced_accuracy_interval
        covered.append(low <= recalls.mean() <= high)
    assert np.mean(covered) > 0.9
