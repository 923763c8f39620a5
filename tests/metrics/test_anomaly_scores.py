import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from boxwood.metrics.anomaly import PixelCounts, auroc, operating_points, resampled_auroc


def test_auroc_is_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    labels, weights = rng.random(300) < 0.3, rng.integers(0, 4, (300, 1))
    scores = (rng.normal(size=300) + labels).round(1)
    assert auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    expected = roc_auc_score(labels, scores, sample_weight=weights[:, 0])
    assert resampled_auroc(scores, labels, weights)[0] == pytest.approx(expected)
    assert auroc(scores, labels & False) is None


def test_pixel_auroc_is_scikit_learns_overall_and_by_kind():
    rng, counts = np.random.default_rng(0), PixelCounts()
    masks = rng.random((3, 60, 50)) < np.reshape([0, 0.1, 0.3], (3, 1, 1))
    heats = (0.7 * rng.random(masks.shape) + masks * np.reshape([0, 0.3, 0.1], (3, 1, 1))).astype(
        "f"
    )
    for label in range(3):
        counts.add(label, heats[label], masks[label])
    for label, rows in (None, [0, 1, 2]), (2, [0, 2]):
        expected = roc_auc_score(masks[rows].ravel(), heats[rows].ravel())
        assert counts.auroc(label) == pytest.approx(expected, abs=1e-5)


def test_operating_points_are_those_of_the_roc_curve():
    rng = np.random.default_rng(0)
    scores, is_defective = rng.random(200).round(1), rng.random(200) < 0.3
    false_rate, recall, levels = roc_curve(is_defective, scores, drop_intermediate=False)
    expected = [levels, false_rate * (~is_defective).sum(), recall * is_defective.sum()]
    np.testing.assert_allclose(operating_points(scores, is_defective), np.transpose(expected)[1:])
