import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from boxwood.metrics.bootstrap import Gap, resample_weights, resampled_accuracies


def gap_between(first, second):
    """Of two lists that say which images were classified correctly."""
    labels, weights = np.ones(len(first), np.int64), resample_weights(len(first))
    return Gap.between(
        *(
            resampled_accuracies(labels, np.int64(right), weights)["accuracy"]
            for right in (first, second)
        )
    )


def test_resamples_score_as_scikit_learn_scores_them():
    rng = np.random.default_rng(0)
    labels, predicted = rng.integers(0, 3, (2, 60))
    weights = resample_weights(60)[:, :20]
    expected = [
        balanced_accuracy_score(labels, predicted, sample_weight=w * 1.0) for w in weights.T
    ]
    assert resampled_accuracies(labels, predicted, weights)["balanced_accuracy"] == pytest.approx(
        expected
    )


def test_the_interval_is_scipys():
    first, second = np.random.default_rng(1).random((2, 400)) < [[0.8], [0.7]]
    theirs = stats.bootstrap(
        (first * 1.0, second * 1.0),
        lambda a, b, axis: (a - b).mean(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    gap = gap_between(first, second)
    assert (gap.low, gap.high) == pytest.approx(theirs.confidence_interval, abs=0.008)


def test_pairing_tells_apart_what_the_scores_own_intervals_would_not():
    right = np.arange(200) < 100
    assert not gap_between(np.arange(200) < 108, right).is_tie  # the same images, and 8 more
    assert gap_between(np.arange(200) >= 92, right).is_tie  # as many, but others
    assert gap_between(right, right) == Gap(0, 0, 0)


@pytest.mark.parametrize("figure", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize("row", range(0, 60, 7))
def test_one_image_never_separates_two_classifiers(figure, row):
    labels, weights = np.arange(60) % 3, resample_weights(60)
    better = np.where(np.arange(60) > 56, 9, labels)
    worse = np.where(np.arange(60) == row, 9, better)
    pair = [
        resampled_accuracies(labels, predicted, weights)[figure] for predicted in (better, worse)
    ]
    assert Gap.between(*pair).is_tie
    assert Gap.between(*pair[::-1]).is_tie
