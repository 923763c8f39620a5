"""From a detector's raw scores to probabilities, and the threshold with the best F1."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.learning.linear import logistic_regression

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]

NEAR_ZERO, NEAR_ONE = 1e-12, 1e-8  # probabilities are clipped this far from 0 and from 1
_THRESHOLD_COUNT = 400
_BANDWIDTH = 1.5  # kernel bandwidth for one true positive, in std of their scores
_FALSE_POSITIVE_SHARE = 0.3  # of the true positives' bandwidth
_MIN_THRESHOLD_SHARE = 0.3  # the lowest probability threshold, as a share of the class's F1


@dataclass(frozen=True, slots=True)
class PlattScaling:
    """Platt scaling of one class: the probability is logistic(slope * raw score + bias)."""

    slope: Annotated[float, Meta(gt=0)] = 1.0
    bias: float = 0.0
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the lowest probability that is reported


def logistic(x: Values) -> Values:
    """The sigmoid function, without overflow."""
    return np.exp(-np.logaddexp(0.0, -x))


def softmax(logits: NDArray[np.floating]) -> Values:
    """Probabilities from logits, along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def logit(probabilities: Values) -> Values:
    """The inverse of `logistic`, clipped to stay finite."""
    clipped = probabilities.clip(NEAR_ZERO, 1 - NEAR_ONE)
    return np.asarray(np.log(clipped) - np.log1p(-clipped))


def best_f1_threshold(scores: Values, hits: Flags, objects: int) -> float:
    """The threshold with the best F1, halfway between two of the (N,) scores.

    `hits` marks the true positives, and `objects` is the number of ground-truth objects.
    """
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    f1 = 2 * np.cumsum(hits[order]) / (objects + np.arange(1, len(order) + 1))
    following = np.append(ranked[1:], ranked[-1] - max(float(ranked.std()), 1e-3))
    best = np.argmax(np.where(following < ranked, f1, -1))  # a threshold cannot split ties
    return float(ranked[best] + following[best]) / 2


def smoothed_f1_threshold(scores: Values, hits: Flags, objects: int) -> float:
    """The raw score with the best F1, after Gaussian kernel smoothing of the scores.

    A few validation objects say little about the lowest future score, so each score counts as a
    Gaussian, which narrows as true positives grow in number. False positives are better sampled,
    and get a narrower one. There must be at least one of each kind.
    """
    from scipy.special import ndtr

    separation = abs(np.median(scores[hits]) - np.median(scores[~hits]))
    spread = max(scores[hits].std(), separation / 4, 1e-3)
    hit_bandwidth = _BANDWIDTH * spread / np.cbrt(hits.sum())
    edges = np.histogram_bin_edges(scores, _THRESHOLD_COUNT)
    thresholds = (edges[:-1] + edges[1:]) / 2

    def expected_above(values: Values, bandwidth: float) -> Values:
        counts, _ = np.histogram(values, edges)
        return np.asarray(ndtr((thresholds - thresholds[:, None]) / bandwidth) @ counts)

    true_positives = expected_above(scores[hits], hit_bandwidth)
    false_positives = expected_above(scores[~hits], _FALSE_POSITIVE_SHARE * hit_bandwidth)
    f1 = 2 * true_positives / (objects + true_positives + false_positives)
    return float(np.median(thresholds[f1 >= f1.max() - 1e-9]))


def calibrate(scores: Values, hits: Flags, objects: int) -> PlattScaling:
    """Fit one class by Platt's method.

    Args:
        scores: (N,) raw scores of detections on images that training did not see. 0 is the decision
            boundary.
        hits: (N,) which of them are true positives.
        objects: How many objects those images hold.
    """
    if not len(scores):
        return PlattScaling()
    if hits[scores.argmin()]:
        # Validation had no low false positives, so assume one at the decision boundary.
        below = min(0.0, scores.min() - max(scores.std(), 1.0))
        scores, hits = np.append(scores, below), np.append(hits, False)
    centre, spread = float(scores.mean()), float(scores.std()) or 1.0
    # Platt's smoothed targets keep the slope finite if the two kinds are separable.
    targets = np.where(hits, (hits.sum() + 1) / (hits.sum() + 2), 1 / ((~hits).sum() + 2))
    fit = logistic_regression(100).fit(
        np.tile((scores - centre) / spread, 2)[:, None],
        np.repeat([1, 0], len(scores)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    slope = max(float(fit.coef_[0, 0]), 0.1) / spread  # positive, to keep the ranking
    bias = float(fit.intercept_[0]) - slope * centre
    if not hits.any():
        return PlattScaling(slope, bias)
    raw_threshold = smoothed_f1_threshold(scores, hits, objects)
    threshold = float(logistic(np.array(slope * raw_threshold + bias)))
    # A detection adds to F1 only if its probability is over half of that F1. Smoothing a few hits
    # can put the threshold far below that, just above the false positives that happened to be seen.
    kept = scores >= raw_threshold
    f1 = 2 * hits[kept].sum() / (objects + kept.sum())
    return PlattScaling(slope, bias, max(threshold, float(_MIN_THRESHOLD_SHARE * f1)))


def normalised_entropy(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """The entropy along the last axis: 0 where one outcome is certain, 1 where all are alike."""
    terms = probabilities * np.log(np.where(probabilities > 0, probabilities, 1))
    return np.asarray(-terms.sum(axis=-1) / np.log(probabilities.shape[-1]))
