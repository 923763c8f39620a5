import numpy as np
import pytest

from boxwood.learning.thresholds import (
    calibrate_anomalies,
    find_outliers,
    highest_likely_rate,
    to_unit_scale,
)

NONE = np.empty(0)


def threshold_of(good, defective=NONE, drifted=None):
    calibration = calibrate_anomalies(good, defective, 0.05, drifted)
    return -calibration.bias / calibration.slope


@pytest.mark.parametrize("count", [19, 50, 400])
def test_new_good_scores_are_rejected_at_the_stated_rate(count):
    """Uniform scores exceed a threshold t with probability 1 - t."""
    samples = np.random.default_rng(0).random((1000, count))
    rates = 1 - np.array([threshold_of(good) for good in samples])
    assert rates.mean() == pytest.approx(0.05, abs=0.005)
    assert np.quantile(rates, 0.95) == pytest.approx(highest_likely_rate(0.05, count), rel=0.12)


def test_only_far_scores_are_outliers():
    scores = np.r_[np.random.default_rng(0).normal(size=200), 8, 9, 30]
    assert np.flatnonzero(find_outliers(scores)).tolist() == [200, 201, 202]


def test_defective_examples_raise_the_threshold_only_within_the_good_scores():
    good = np.linspace(0, 1, 99)
    assert threshold_of(good, np.full(3, 5.0)) == threshold_of(good) < 0.97
    assert threshold_of(good, np.full(9, 5.0)) == pytest.approx(1, abs=1e-3)
    assert threshold_of(good) < threshold_of(good, np.full(9, 0.98)) < 0.98


def test_drifted_copies_raise_the_threshold_until_twice_the_rate_of_them_is_rejected():
    good = np.arange(1, 100) / 100
    assert threshold_of(good, drifted=good) == threshold_of(good, drifted=NONE)
    assert threshold_of(good, drifted=good) == pytest.approx(0.95, abs=1e-3)
    assert threshold_of(good, drifted=2 * good) == pytest.approx(1.8, abs=2e-3)


def test_the_median_good_score_is_a_quarter():
    calibration = calibrate_anomalies(np.linspace(-9, -7, 99), NONE, 0.05)
    assert to_unit_scale(-8.0, calibration) == pytest.approx(0.25, abs=1e-3)
