"""Model selection by cross-validation, with every class weighted equally."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import PlattScaling, Values, softmax

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Head = TypeVar("Head")

EVERY_ROW = slice(None)


class FeatureTable(NamedTuple):
    """One feature vector per image, with its label and cross-validation fold."""

    samples: Floats  # (N, F)
    labels: NDArray[Any]  # (N,); or for independent sigmoids, (N, classes) flags
    folds: Labels  # (N,) every class occurs in at least two folds
    classes: int


@dataclass(frozen=True, slots=True, eq=False)
class HyperparameterTrial(Generic[Head]):
    """One choice of hyperparameters, its out-of-fold logits, and a function that fits it."""

    choice: Mapping[str, object]
    logits: Floats  # (N, classes) each from a fit that did not see its sample, or NaN
    fit: Callable[[slice | NDArray[np.bool_]], Head]  # on these rows


def balanced_weights(labels: Labels) -> Values:
    """(N,) weights, with a mean of 1, that give each class the same sum."""
    counts = np.bincount(labels)
    return np.asarray(len(labels) / np.count_nonzero(counts) / counts[labels])


def calibrate_classes(logits: Floats, labels: Labels) -> tuple[PlattScaling, ...]:
    """Fit one temperature and a bias per class to (N, classes) logits, for a uniform prior.

    The biases remove the preference for common classes that class weights leave in an easy
    problem.
    """
    from scipy.optimize import minimize

    centred = logits - logits.mean(axis=1, keepdims=True)
    spread, classes = float(centred.std()) or 1.0, logits.shape[1]
    counts = np.bincount(labels, minlength=classes)
    # Label smoothing keeps the temperature finite if every image is correct.
    smoothing = 1 / (len(labels) + 2)
    targets = np.eye(classes)[labels] * (1 - smoothing) + smoothing / classes
    weights = balanced_weights(labels)
    bias_penalty = 20 * (counts[counts > 0].min() / counts.max()) ** 2  # highest for balanced data

    def loss(values: Values) -> tuple[float, Values]:
        biases, probabilities = values[1:], softmax(values[0] * centred / spread + values[1:])
        errors = (probabilities - targets) * weights[:, None]
        total = -weights @ (targets * np.log(probabilities + 1e-300)).sum(axis=1)
        gradient = np.append(
            (errors * centred).sum() / spread, errors.sum(axis=0) + bias_penalty * biases
        )
        return total + bias_penalty * biases @ biases / 2, gradient

    bounds = [(0.05, 100), *[(None, None)] * classes]
    start = np.append(1, np.zeros(classes))
    slope, *biases = minimize(loss, start, jac=True, bounds=bounds).x.tolist()
    return tuple(PlattScaling(slope / spread, bias, 0.0) for bias in biases)


def selection_score(logits: Floats, labels: Labels) -> tuple[float, float]:
    """The balanced accuracy after calibration and, to break ties, the mean log-likelihood."""
    is_scored = ~np.isnan(logits[:, 0])
    logits, labels = logits[is_scored], labels[is_scored]
    fits = np.array([(fit.slope, fit.bias) for fit in calibrate_classes(logits, labels)])
    probabilities, weights = softmax(fits[:, 0] * logits + fits[:, 1]), balanced_weights(labels)
    log_likelihoods = np.log(probabilities[np.arange(len(labels)), labels] + 1e-9)
    accuracy = np.average(probabilities.argmax(axis=1) == labels, weights=weights)
    return round(float(accuracy), 6), float(np.average(log_likelihoods, weights=weights))


def round_robin(groups: Labels, rows: Labels) -> Labels:
    """`rows`, ordered so that the first of each group comes before the second of any, and so on."""
    by_group = rows[np.argsort(groups[rows], kind="stable")]
    ordered = groups[by_group]
    ranks = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return by_group[np.argsort(ranks, kind="stable")]
