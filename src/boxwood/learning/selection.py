"""Choosing among classifiers by cross-validation, where a rare class counts as much as any."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import Calibration, Values, softmax

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Head = TypeVar("Head")

EVERY_ROW = slice(None)


class FeatureTable(NamedTuple):
    samples: Floats  # (N, F)
    labels: Labels  # (N,)
    folds: Labels  # (N,) every class is still there when any one fold is taken away
    classes: int


@dataclass(frozen=True, slots=True, eq=False)
class Candidate(Generic[Head]):
    choice: Mapping[str, object]
    logits: Floats  # (N, classes) each from a fit that did not see its sample, or NaN
    fit: Callable[[slice | NDArray[np.bool_]], Head]  # on these rows


def balanced_weights(labels: Labels) -> Values:
    """(N,) weights, with a mean of 1, that give each class the same sum."""
    counts = np.bincount(labels)
    return np.asarray(len(labels) / np.count_nonzero(counts) / counts[labels])


def calibrate_classes(logits: Floats, labels: Labels) -> tuple[Calibration, ...]:
    """One slope, and a bias for each class, that suit these logits if all classes were as common.

    The biases undo the lean towards common classes that weights leave in an easy problem.
    """
    from scipy.optimize import minimize

    centred = logits - logits.mean(axis=1, keepdims=True)
    spread, classes = float(centred.std()) or 1.0, logits.shape[1]
    counts = np.bincount(labels, minlength=classes)
    # Softened targets keep the slope finite where no image is wrong.
    doubt = 1 / (len(labels) + 2)
    wanted, weights = (
        np.eye(classes)[labels] * (1 - doubt) + doubt / classes,
        balanced_weights(labels),
    )
    pull = 20 * (counts[counts > 0].min() / counts.max()) ** 2  # even classes need no biases

    def loss(values: Values) -> tuple[float, Values]:
        biases, probabilities = values[1:], softmax(values[0] * centred / spread + values[1:])
        errors = (probabilities - wanted) * weights[:, None]
        total = -weights @ (wanted * np.log(probabilities + 1e-300)).sum(axis=1)
        slopes = np.append((errors * centred).sum() / spread, errors.sum(axis=0) + pull * biases)
        return total + pull * biases @ biases / 2, slopes

    bounds = [(0.05, 100), *[(None, None)] * classes]
    slope, *biases = minimize(
        loss, np.append(1, np.zeros(classes)), jac=True, bounds=bounds
    ).x.tolist()
    return tuple(Calibration(slope / spread, bias, 0.0) for bias in biases)


def selection_score(logits: Floats, labels: Labels) -> tuple[float, float]:
    """Once calibrated: the balanced accuracy and, to part equals, the mean log-probability."""
    is_scored = ~np.isnan(logits[:, 0])
    logits, labels = logits[is_scored], labels[is_scored]
    fits = np.array([(fit.slope, fit.bias) for fit in calibrate_classes(logits, labels)])
    probabilities, weights = softmax(fits[:, 0] * logits + fits[:, 1]), balanced_weights(labels)
    own = np.log(probabilities[np.arange(len(labels)), labels] + 1e-9)
    accuracy = np.average(probabilities.argmax(axis=1) == labels, weights=weights)
    return round(float(accuracy), 6), float(np.average(own, weights=weights))
