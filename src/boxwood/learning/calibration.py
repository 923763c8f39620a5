"""From a detector's raw scores to probabilities, and the threshold with the best F1."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]

NEAR_ZERO, NEAR_ONE = 1e-12, 1e-8  # how close to each a probability is taken to be
_CUTS = 400  # candidate thresholds
_BANDWIDTH = 1.5  # for a single hit, in standard deviations of the hits' scores
_FALSE_POSITIVE_SHARE = 0.3  # of the hits' bandwidth


@dataclass(frozen=True, slots=True)
class Calibration:
    """One class's probability of a hit: the logistic function of slope * raw score + bias."""

    slope: Annotated[float, Meta(gt=0)] = 1.0
    bias: float = 0.0
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the least probability that is reported


def logistic(x: Values) -> Values:
    return np.exp(-np.logaddexp(0.0, -x))


def softmax(logits: NDArray[np.floating]) -> Values:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def logit(probabilities: Values) -> Values:
    """Undo `logistic`, short of infinity."""
    held = probabilities.clip(NEAR_ZERO, 1 - NEAR_ONE)
    return np.asarray(np.log(held) - np.log1p(-held))


def best_f1_threshold(scores: Values, hits: Flags, objects: int) -> float:
    """The score from which on detections give the best F1, half way to the next one left out."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    f1 = 2 * np.cumsum(hits[order]) / (objects + np.arange(1, len(order) + 1))
    following = np.append(ranked[1:], ranked[-1] - max(float(ranked.std()), 1e-3))
    best = np.argmax(np.where(following < ranked, f1, -1))  # a cut cannot part equal scores
    return float(ranked[best] + following[best]) / 2


def smoothed_f1_threshold(scores: Values, hits: Flags, objects: int) -> float:
    """The raw score with the best F1 when each score is blurred by its sampling error.

    A handful of validation objects says little about the weakest that will come, so each score
    counts as a Gaussian, which narrows as the hits grow in number. False positives are blurred
    less, because every image offers many chances of one. There must be one of each kind.
    """
    from scipy.special import ndtr

    separation = abs(np.median(scores[hits]) - np.median(scores[~hits]))
    spread = max(scores[hits].std(), separation / 4, 1e-3)
    hit_bandwidth = _BANDWIDTH * spread / np.cbrt(hits.sum())
    edges = np.histogram_bin_edges(scores, _CUTS)
    cuts = (edges[:-1] + edges[1:]) / 2

    def expected_above_cuts(own: Values, bandwidth: float) -> Values:
        counts, _ = np.histogram(own, edges)
        return np.asarray(ndtr((cuts - cuts[:, None]) / bandwidth) @ counts)

    true_positives = expected_above_cuts(scores[hits], hit_bandwidth)
    false_positives = expected_above_cuts(scores[~hits], _FALSE_POSITIVE_SHARE * hit_bandwidth)
    f1 = 2 * true_positives / (objects + true_positives + false_positives)
    return float(np.median(cuts[f1 >= f1.max() - 1e-9]))


def calibrate(scores: Values, hits: Flags, objects: int) -> Calibration:
    """Fit one class by Platt's method.

    Args:
        scores: (N,) raw scores of detections on images that training did not see. 0 is even odds,
            or the boundary of a margin.
        hits: (N,) which of them found an object.
        objects: How many objects those images hold.
    """
    from sklearn.linear_model import LogisticRegression

    if not len(scores):
        return Calibration()
    if hits[scores.argmin()]:
        # Nothing shows where false positives begin, so one is put where every method's doubt does.
        below = min(0.0, scores.min() - max(scores.std(), 1.0))
        scores, hits = np.append(scores, below), np.append(hits, False)
    centre, spread = float(scores.mean()), float(scores.std()) or 1.0
    # Softened targets keep the slope finite where hits and false positives do not overlap.
    targets = np.where(hits, (hits.sum() + 1) / (hits.sum() + 2), 1 / ((~hits).sum() + 2))
    fit = LogisticRegression(C=100).fit(
        np.tile((scores - centre) / spread, 2)[:, None],
        np.repeat([1, 0], len(scores)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    slope = max(float(fit.coef_[0, 0]), 0.1) / spread  # rising, so that the ranking is kept
    bias = float(fit.intercept_[0]) - slope * centre
    if not hits.any():
        return Calibration(slope, bias)
    cut = np.float64(smoothed_f1_threshold(scores, hits, objects))
    return Calibration(slope, bias, float(logistic(np.array(slope * cut + bias))))
