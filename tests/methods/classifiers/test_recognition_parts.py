"""Features and learners, against scikit-learn and known answers."""

from typing import get_args

import numpy as np
import pytest
from generated import portrait
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn import metrics
from sklearn.neural_network import MLPClassifier

from boxwood.data.splits import stratified_folds
from boxwood.features.colours import Space, corrected, in_space
from boxwood.features.patches import Local, Patches
from boxwood.learning.layers import _fit, layer_candidates
from boxwood.learning.neighbours import _nearest
from boxwood.learning.selection import EVERY_ROW, FeatureTable, calibrate_classes
from boxwood.methods.classifiers.bow import histogram
from boxwood.methods.classifiers.gmm import Mixtures
from boxwood.methods.classifiers.settings import BowSettings
from boxwood.metrics.classification import ClassificationScores


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("space", ["normalised-rgb", "hue", "c1c2c3", "l1l2l3"])
def test_invariants_ignore_shading(rng, space):
    planes, shading = rng.uniform(0.2, 1, (3, 9, 9)), rng.uniform(0.4, 1, (9, 9))
    np.testing.assert_allclose(
        in_space(planes * shading, space), in_space(planes, space), atol=0.01
    )
    assert in_space(planes, space).std() > 0.05


@pytest.mark.parametrize("correction", ["grey-world", "white-patch"])
def test_corrections_undo_a_coloured_light(rng, correction):
    rgb = rng.integers(0, 256, (20, 20, 3), np.uint8)
    tinted = (rgb * (1, 0.8, 0.5)).round().astype(np.uint8)
    np.testing.assert_allclose(corrected(tinted, correction), corrected(rgb, correction), atol=0.01)


def test_dense_sift_of_a_ramp_has_one_direction():
    ramp = np.broadcast_to(np.arange(0, 256, 4, dtype=np.uint8)[:, None, None], (64, 64, 3))
    values = Patches(size=64, levels=(0,))(np.ascontiguousarray(ramp)).values
    assert set(np.nonzero(values.reshape(-1, 8, 16) > 0.01)[1]) == {2}  # a quarter turn: downwards


@pytest.mark.parametrize("sampling", ["dense", "sift", "harris"])
@pytest.mark.parametrize(("descriptor", "length"), [("sift", 128), ("hog", 144), ("colour", 16)])
def test_every_kind_of_patch(rng, sampling, descriptor, length):
    rgb = np.asarray(portrait(rng, "target")[0])
    for space in get_args(Space):
        places, values = Patches(sampling, descriptor, space, size=48)(rgb)
        assert values.shape[1] == length * {"grey": 1, "hue": 2}.get(space, 3)
        assert 0 <= values.min() < values.max() <= 1
        assert ((places > 0) & (places < 1)).all()


def test_words_are_counted_in_their_cells():
    words = np.eye(2, dtype=np.float32)
    local = Local(np.array([(0.1, 0.1), (0.9, 0.1), (0.9, 0.2), (0.9, 0.9)]), words[[0, 0, 1, 1]])
    counts = histogram(local, words, BowSettings(counts="hard", levels=2)) ** 2 * 4
    np.testing.assert_allclose(counts, [2, 2, 1, 0, 1, 1, 0, 0, 0, 1], atol=1e-5)
    between = Local(np.zeros((1, 2)), np.full((1, 2), 0.5))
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
        layers.slopes(samples[0], 1), (nudged[:, 1] - nudged.mean(1)) / 1e-4, atol=1e-3
    )


@pytest.mark.parametrize("kind", ["svm", "softmax"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elastic-net"])
def test_every_penalty_finds_the_one_feature_that_matters(rng, kind, penalty):
    labels, samples = np.arange(200) % 2, rng.normal(50, 1, (200, 6)).astype(np.float32)
    samples[:, 3] += 6 * labels
    data = FeatureTable(samples, labels, np.arange(200) // 2 % 3, 2)
    layers = next(layer_candidates(kind, data, 0, penalty=penalty)).fit(EVERY_ROW)
    assert np.abs(layers.weights[0][:, 1]).argmax() == 3
    assert np.mean(layers(samples).argmax(axis=1) == labels) > 0.97


def test_calibration_removes_a_lean_towards_the_common_class(rng):
    labels = np.repeat([0, 1], [900, 25])
    margins = rng.normal(4 * labels - 6, 1)  # always says 0, though the classes lie well apart
    logits = np.c_[-margins, margins]
    fits = calibrate_classes(logits, labels)
    answers = (logits * fits[0].slope + [fit.bias for fit in fits]).argmax(axis=1)
    assert metrics.balanced_accuracy_score(labels, answers) > 0.93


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
    labels, answers = rng.choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    scores = ClassificationScores.of(labels, answers, ("a", "b", "c", "absent"))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(labels, answers))
    assert scores.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, answers)
    )
    [[_, positives], [negatives, _]] = metrics.multilabel_confusion_matrix(labels, answers)[1]
    row = scores.classes["b"]
    assert (row["false_positives"], row["false_negatives"]) == (positives, negatives)
