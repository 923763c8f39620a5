"""Visual-word histograms and Gaussian mixtures, against known answers."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from boxwood.features.local_features import LocalFeatures
from boxwood.methods.classifiers.bow import histogram
from boxwood.methods.classifiers.gmm import Mixtures
from boxwood.methods.classifiers.settings import BowSettings


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_words_are_counted_in_their_cells():
    words = np.eye(2, dtype=np.float32)
    local = LocalFeatures(
        np.array([(0.1, 0.1), (0.9, 0.1), (0.9, 0.2), (0.9, 0.9)]), words[[0, 0, 1, 1]]
    )
    counts = histogram(local, words, BowSettings(counts="hard", levels=2)) ** 2 * 4
    np.testing.assert_allclose(counts, [2, 2, 1, 0, 1, 1, 0, 0, 0, 1], atol=1e-5)
    between = LocalFeatures(np.zeros((1, 2)), np.full((1, 2), 0.5))
    np.testing.assert_allclose(
        histogram(between, words, BowSettings(levels=1)) ** 2, 0.5, atol=1e-5
    )


def test_joint_probabilities_are_scipys(rng):
    means, variances, x = (
        rng.normal(size=(3, 2)),
        rng.uniform(0.5, 2, (3, 2)),
        rng.normal(size=(5, 2)),
    )
    weights = np.log([0.2, 0.3, 0.5])
    expected = [
        multivariate_normal(m, np.diag(v)).logpdf(x) for m, v in zip(means, variances, strict=True)
    ]
    joints = Mixtures(np.eye(2), means, variances, weights).log_joints(x)
    np.testing.assert_allclose(joints, np.transpose(expected) + weights, atol=1e-4)
