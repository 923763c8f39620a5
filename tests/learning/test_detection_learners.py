import itertools

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import Ridge
from sklearn.metrics import precision_recall_curve, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from boxwood.learning.boosting import boost, stack_trees
from boxwood.learning.calibration import best_f1_threshold, calibrate, logistic, logit
from boxwood.learning.linear import fit_ridge


def forest_for(samples, is_positive, trees, options, threads=1):
    rng = np.random.default_rng(0)
    grown = boost(
        [samples[is_positive]], [samples[~is_positive]], rng=rng, threads=threads, **options
    )
    return stack_trees(list(itertools.islice(grown, trees)))


def ring(count, seed, features=16):
    samples = np.random.default_rng(seed).integers(256, size=(count, features), dtype=np.uint8)
    return samples, np.hypot(samples[:, 2] - 100.0, samples[:, 11] - 140.0) < 80


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_first_tree_splits_like_scikit_learn_s(depth):
    samples, inside = ring(600, 0)
    # Of two equally good splits it takes either, by its seed.
    peers = (
        DecisionTreeClassifier(max_depth=depth, class_weight="balanced", random_state=seed)
        for seed in range(8)
    )
    votes = forest_for(samples, inside, 1, {"depth": depth}).votes(samples)[:, 0]
    assert any(np.array_equal(votes > 0, p.fit(samples, inside).predict(samples)) for p in peers)


def test_discrete_trees_vote_with_adaboost_s_alpha():
    samples, inside = ring(1000, 1)
    votes = forest_for(samples, inside, 12, {"depth": 1, "discrete": True}).votes(samples)
    signs = np.where(inside, 1, -1)
    weights = np.where(inside, 0.5 / inside.sum(), 0.5 / (~inside).sum())
    for tree in votes.T:
        error = weights[np.sign(tree) != signs].sum() / weights.sum()
        assert np.abs(tree) == pytest.approx(0.5 * np.log((1 - error) / error), abs=0.01)
        weights = weights * np.exp(-signs * tree)


@pytest.mark.parametrize(
    "options", [{"depth": 1}, {"depth": 2, "discrete": True}, {"depth": 5, "rate": 0.5}]
)
def test_boosting_learns_a_curved_boundary(options):
    forest = forest_for(*ring(8000, 2, features=37), 60, options)
    unseen, inside = ring(2000, 3, features=37)
    assert roc_auc_score(inside, forest.votes(unseen).sum(axis=1)) > 0.995


def test_threads_do_not_change_the_forest():
    one, three = (forest_for(*ring(5000, 4, 100), 80, {"depth": 2}, threads) for threads in (1, 3))
    assert np.array_equal(one.features, three.features)
    assert np.array_equal(one.leaves, three.leaves)


def test_classes_that_one_tree_separates_keep_finite_leaves():
    samples, _ = ring(200, 5)
    forest = forest_for(samples, samples[:, 0] > 128, 500, {"depth": 2})
    assert np.array_equal(forest.votes(samples).sum(axis=1) > 0, samples[:, 0] > 128)


@pytest.mark.parametrize("count", [20, 200], ids=["wide", "tall"])
def test_ridge_predicts_like_scikit_learn_s(count):
    rng = np.random.default_rng(0)
    samples, targets = rng.normal(size=(count, 50)), rng.normal(3, 1, (count, 4))
    samples = 7 * samples / samples.std(axis=0) + 100
    weights, biases = fit_ridge(samples, targets, 0.5)
    peer = Ridge(alpha=0.5 * count * 7.7**2).fit(samples, targets)
    assert samples @ weights + biases == pytest.approx(peer.predict(samples), abs=1e-3)


def test_calibration_recovers_known_odds():
    rng = np.random.default_rng(0)
    scores = rng.normal(20, 10, 20000)
    hits = rng.random(len(scores)) < logistic(0.2 * scores - 5)
    fitted = calibrate(scores, hits, hits.sum())
    assert (fitted.slope, fitted.bias) == pytest.approx((0.2, -5), rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_has_the_best_f1(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=200).round(1)
    hits = rng.random(200) < logistic(2 * scores)
    precision, recall, _ = precision_recall_curve(hits, scores)
    kept = scores >= best_f1_threshold(scores, hits, hits.sum())
    f1 = 2 * hits[kept].sum() / (hits.sum() + kept.sum())
    assert f1 == pytest.approx(np.max(2 * precision * recall / (precision + recall + 1e-12)))


@pytest.mark.parametrize("strongest_is_hit", [True, False])
def test_easy_validation_images_leave_room_for_harder_objects(strongest_is_hit):
    scores, hits = np.array([6.0, 6.1, 6.2, 6.3, 6.4]), np.array([*[True] * 4, strongest_is_hit])
    fitted = calibrate(scores, hits, 5)
    boundary, half_way, hopeless = logistic(fitted.slope * np.array([0, 3.1, -20]) + fitted.bias)
    assert boundary < fitted.threshold < half_way
    assert hopeless < 0.05


def test_a_threshold_from_five_objects_misses_few_easy_ones():
    rng = np.random.default_rng(0)
    recalls, false_positive_rates = [], []
    for _ in range(100):
        scores = np.append(rng.normal(4, 1.5, 5), rng.normal(-3, 1, 30))
        fitted = calibrate(scores, np.arange(35) < 5, 5)
        threshold = (logit(np.array(fitted.threshold)) - fitted.bias) / fitted.slope
        recalls.append(norm.sf(threshold, 4, 1.5))
        false_positive_rates.append(norm.sf(threshold, -3, 1))
    assert min(recalls) > 0.95
    assert np.mean(false_positive_rates) < 0.005


def test_four_sure_objects_do_not_let_improbable_detections_in():
    scores = np.append([1.7, 1.8, 1.8, 2.0], np.linspace(-3, -2.1, 150))
    fitted = calibrate(scores, np.arange(154) < 4, 4)
    assert 0.25 < fitted.threshold < 0.5


def test_with_many_objects_the_threshold_has_the_best_f1():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20000)
    hits = rng.random(len(scores)) < logistic(2 * scores - 1)
    fitted = calibrate(scores, hits, hits.sum())
    kept = logistic(fitted.slope * scores + fitted.bias) >= fitted.threshold
    precision, recall, _ = precision_recall_curve(hits, scores)
    best = np.max(2 * precision * recall / (precision + recall + 1e-12))
    assert 2 * hits[kept].sum() / (hits.sum() + kept.sum()) == pytest.approx(best, abs=0.003)


@pytest.mark.parametrize("hits", [[True], [False], [True, True], [True, False], [False, True]])
def test_calibration_keeps_the_ranking_on_the_least_evidence(hits):
    fitted = calibrate(np.arange(len(hits), dtype=float), np.array(hits), 2)
    assert fitted.slope > 0
    assert 0 < fitted.threshold < 1
