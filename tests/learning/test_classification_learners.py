"""Learners and cross-validation, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.neural_network import MLPClassifier

from boxwood.data.splits import stratified_folds
from boxwood.learning.layers import _fit, layer_trials
from boxwood.learning.neighbours import _nearest
from boxwood.learning.selection import EVERY_ROW, FeatureTable, calibrate_classes
from boxwood.metrics.classification import ClassificationScores


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("power", "metric"), [(1, "cityblock"), (2, "euclidean")])
def test_neighbours_are_scipys(rng, power, metric):
    queries, samples = rng.random((2, 30, 7), np.float32)
    rows, _ = _nearest(queries, samples, power, 4)
    np.testing.assert_array_equal(rows, cdist(queries, samples, metric).argsort()[:, :4])


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_layers_answer_as_scikit_learn_does(rng, classes):
    samples, network = rng.normal(size=(60, 5)), MLPClassifier((8,), max_iter=30, random_state=0)
    layers = _fit(network, classes, samples, np.arange(60) % classes)
    powers = np.exp(layers(samples))
    np.testing.assert_allclose(
        powers / powers.sum(1, keepdims=True), network.predict_proba(samples), atol=1e-5
    )
    nudged = layers(samples[0] + 1e-4 * np.eye(5)) - layers(samples[0])
    np.testing.assert_allclose(
        layers.input_gradient(samples[0], 1), (nudged[:, 1] - nudged.mean(1)) / 1e-4, atol=1e-3
    )


@pytest.mark.parametrize("kind", ["svm", "softmax"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elastic-net"])
def test_every_penalty_finds_the_one_feature_that_matters(rng, kind, penalty):
    labels, samples = np.arange(200) % 2, rng.normal(50, 1, (200, 6)).astype(np.float32)
    samples[:, 3] += 6 * labels
    data = FeatureTable(samples, labels, np.arange(200) // 2 % 3, 2)
    layers = next(layer_trials(kind, data, 0, penalty=penalty)).fit(EVERY_ROW)
    assert np.abs(layers.weights[0][:, 1]).argmax() == 3
    assert np.mean(layers(samples).argmax(axis=1) == labels) > 0.97


def test_calibration_removes_the_bias_towards_the_common_class(rng):
    labels = np.repeat([0, 1], [900, 25])
    margins = rng.normal(4 * labels - 6, 1)  # always says 0, though the classes lie well apart
    logits = np.c_[-margins, margins]
    fits = calibrate_classes(logits, labels)
    predictions = (logits * fits[0].slope + [fit.bias for fit in fits]).argmax(axis=1)
    assert metrics.balanced_accuracy_score(labels, predictions) > 0.93


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12), st.integers(0, 12)), min_size=1))
def test_no_fold_holds_a_whole_class(rows):
    labels, first, second = np.array(rows).T
    labels, groups = (
        np.unique(labels, return_inverse=True)[1].repeat(2),
        np.c_[first, second].ravel(),
    )
    folds = stratified_folds(labels, groups, 5, 0)
    assert all(len(set(folds[labels == label])) > 1 for label in labels)


def test_folds_are_even_and_keep_groups_together():
    labels, groups = np.repeat([0, 1], [100, 10]), np.arange(110) // 2
    folds = stratified_folds(labels, groups, 5, 0)
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(2 * folds + labels).tolist() == [20, 2] * 5


def test_a_group_that_is_nearly_a_whole_class_is_spread():
    labels, groups = np.repeat([0, 1], [101, 26]), np.repeat([0, 1, 2, 3], [100, 1, 25, 1])
    assert np.bincount(2 * stratified_folds(labels, groups, 5, 0) + labels).reshape(5, 2).min(
        0
    ).tolist() == [20, 5]


def test_ctrl_c_is_not_swallowed_by_a_network(rng, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupted)
    with pytest.raises(KeyboardInterrupt):
        _fit(MLPClassifier(), 2, rng.normal(size=(8, 2)), np.arange(8) % 2)


def test_scores_are_scikit_learns(rng):
    labels, predictions = rng.choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    scores = ClassificationScores.of(labels, predictions, ("a", "b", "c", "absent"))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(labels, predictions))
    assert scores.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, predictions)
    )
    [[_, positives], [negatives, _]] = metrics.multilabel_confusion_matrix(labels, predictions)[1]
    row = scores.classes["b"]
    assert (row["false_positives"], row["false_negatives"]) == (positives, negatives)
