"""Linear classifiers and small networks: fitted by scikit-learn, and kept as plain arrays."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.learning.linear import logistic_regression
from boxwood.learning.selection import FeatureTable, Floats, HyperparameterTrial, balanced_weights

Kind = Literal["svm", "softmax", "sigmoid", "mlp"]
Penalty = Literal["l2", "l1", "elastic-net"]

_COSTS = 1.0, 0.1, 10.0, 100.0, 1000.0  # for samples of about unit length; the likeliest first
_SIGMOID_COSTS = 100.0, 10.0, 1000.0, 1.0
_DECAYS = 0.3, 0.03, 3.0
_L1_RATIOS = {"l2": 0, "l1": 1, "elastic-net": 0.5}
_MAX_COMPONENTS = {"svm": 768, "softmax": 768, "sigmoid": 768, "mlp": 160}
_TIMED_ITERATIONS = 3  # solver iterations that are timed; also the minimum
_USEFUL_ITERATIONS = 15  # components are dropped before iterations fall below this
_MIN_COMPONENTS = 96
_DROPOUT = 0.5  # the probability that a unit is dropped


@dataclass(frozen=True, slots=True, eq=False)
class Layers:
    """A linear classifier or an MLP: affine layers, with a ReLU between each pair."""

    weights: tuple[Floats, ...]  # each (inputs, outputs)
    biases: tuple[Floats, ...]

    @classmethod
    def from_arrays(cls, arrays: Arrays, inputs: int, classes: int) -> Self:
        """Validate and load what `arrays` saved."""
        count = max(len(arrays) // 2, 1)
        weights = [arrays[f"weights.{n}"] for n in range(count)]
        biases = [arrays[f"biases.{n}"] for n in range(count)]
        sizes = [inputs, *(bias.size for bias in biases[:-1]), classes]
        for n, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            fits = (weight.shape, bias.shape) == ((sizes[n], sizes[n + 1]), (sizes[n + 1],))
            if not (fits and np.isfinite(weight.sum() + bias.sum())):
                raise ValueError(f"layer {n} has the wrong shape, or is not finite")
        return cls(tuple(weights), tuple(biases))

    def __call__(self, samples: Floats) -> Floats:
        """(..., classes) logits of (..., inputs) samples."""
        for n, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            samples = (np.maximum(samples, 0) if n else samples) @ weight + bias
        return samples

    def with_dropout(self, sample: Floats, passes: int, seed: int) -> Floats:
        """(passes, classes) logits, each with a random half of the last layer's inputs dropped."""
        if len(self.weights) > 1:
            sample = np.maximum(Layers(self.weights[:-1], self.biases[:-1])(sample), 0)
        is_kept = np.random.default_rng(seed).random((passes, len(sample))) >= _DROPOUT
        return np.asarray((is_kept * sample / (1 - _DROPOUT)) @ self.weights[-1] + self.biases[-1])

    def input_gradient(self, sample: Floats, label: int) -> Floats:
        """(inputs,) the gradient of a class's logit minus the mean logit, at `sample`."""
        gradient = self.weights[-1][:, label] - self.weights[-1].mean(axis=1)
        for n in reversed(range(1, len(self.weights))):
            is_active = Layers(self.weights[:n], self.biases[:n])(sample) > 0
            gradient = self.weights[n - 1] @ (gradient * is_active)
        return np.asarray(gradient)

    def with_projection(self, mean: Floats, projection: Floats) -> Self:
        """Fold (sample - mean) @ projection into the first layer, so that it takes raw samples.

        A scalar or (inputs,) projection only scales.
        """
        first = self.weights[0]
        first = projection @ first if projection.ndim > 1 else projection[..., None] * first
        bias = self.biases[0] - mean @ first
        return type(self)((first, *self.weights[1:]), (bias, *self.biases[1:]))

    def arrays(self) -> Arrays:
        """The arrays to save."""
        arrays = {f"weights.{n}": weight for n, weight in enumerate(self.weights)}
        return arrays | {f"biases.{n}": bias for n, bias in enumerate(self.biases)}


def layer_trials(
    kind: Kind,
    data: FeatureTable,
    seed: int,
    *,
    penalty: Penalty = "l2",
    hidden: int = 256,
    seconds_left: Callable[[], float] = lambda: math.inf,
) -> Iterator[HyperparameterTrial[Layers]]:
    """Yield a cross-validated trial for each regularisation strength, with balanced classes.

    The kind "sigmoid" is an unweighted logistic regression for each class, on (N, classes) labels.

    Time is reserved for one final fit. When it is short, the later strengths are dropped first,
    then the later folds, and then the solver's last iterations and the weakest principal
    components.
    """
    from sklearn.utils.extmath import randomized_svd

    mean = data.samples.mean(axis=0)
    samples = data.samples - mean
    projection = np.array(1 / (np.linalg.norm(samples) / len(samples) ** 0.5 + 1e-12), np.float32)
    if penalty == "l2":  # L2 is rotation-invariant, so PCA only saves time
        count = min(*samples.shape, _MAX_COMPONENTS[kind])
        projection = projection * randomized_svd(samples, count, n_iter=1, random_state=seed)[2].T
        if kind == "mlp":
            projection *= count**0.5 / 3  # Adam's steps suit inputs near 1
    data = data._replace(samples=samples @ projection if projection.ndim else samples * projection)
    strengths = {"mlp": _DECAYS, "sigmoid": _SIGMOID_COSTS}.get(kind, _COSTS)
    folds = np.unique(data.folds)
    estimators = [_estimator(kind, penalty, strength, hidden, seed) for strength in strengths]
    columns, iterations = _solver_budget(estimators[0], data, penalty == "l2", seconds_left)
    if columns < data.samples.shape[1]:
        data, projection = data._replace(samples=data.samples[:, :columns]), projection[:, :columns]

    def fit_rows(estimator: Any, rows: slice | NDArray[np.bool_]) -> Layers:
        return _fit(estimator, data.classes, data.samples[rows], data.labels[rows])

    def fit_raw(estimator: Any, rows: slice | NDArray[np.bool_]) -> Layers:
        return fit_rows(estimator, rows).with_projection(mean, projection)

    slowest = 0.0  # seconds of one fit
    for strength, estimator in zip(strengths, estimators, strict=True):
        estimator.max_iter = min(estimator.max_iter, iterations)
        logits = np.full((len(data.labels), data.classes), np.nan, np.float32)
        for fold in folds:
            if slowest and seconds_left() < 2.5 * slowest:  # this fit, and the larger last one
                break
            started, held_out = time.monotonic(), data.folds == fold
            logits[held_out] = fit_rows(estimator, ~held_out)(data.samples[held_out])
            slowest = max(slowest, time.monotonic() - started)
        is_complete = not np.isnan(logits[:, 0]).any()
        if is_complete or strength == strengths[0]:
            choice = {"decay" if kind == "mlp" else "cost": strength}
            yield HyperparameterTrial(choice, logits, partial(fit_raw, estimator))
        if not is_complete:
            return


def _solver_budget(
    estimator: Any, data: FeatureTable, are_components: bool, seconds_left: Callable[[], float]
) -> tuple[int, float]:
    """The columns and iterations with which a fit takes about a third of the time that is left."""
    columns = data.samples.shape[1]
    if seconds_left() == math.inf:
        return columns, math.inf
    # An MLP's cost hardly depends on the number of columns, and a linear solver's grows with it.
    is_mlp = bool(getattr(estimator, "hidden_layer_sizes", ()))
    timed = columns if is_mlp else min(columns, _MIN_COMPONENTS)
    started, probe = time.monotonic(), copy(estimator).set_params(max_iter=_TIMED_ITERATIONS)
    _fit(probe, data.classes, data.samples[:, :timed], data.labels)
    unit_seconds = max(time.monotonic() - started, 1e-3) / _TIMED_ITERATIONS / timed
    work = seconds_left() / 3 / unit_seconds  # columns times iterations
    if are_components:
        columns = int(np.clip(work / _USEFUL_ITERATIONS, timed, columns))
    return columns, max(int(work / columns), _TIMED_ITERATIONS)


def _estimator(kind: Kind, penalty: Penalty, strength: float, hidden: int, seed: int) -> Any:
    from sklearn.linear_model import SGDClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import LinearSVC

    if kind == "mlp":
        return MLPClassifier(
            (hidden,), alpha=strength, learning_rate_init=2e-3, max_iter=60, random_state=seed
        )
    if kind == "sigmoid":  # fits all classes at once, even one that has no positives
        return MLPClassifier(
            (), solver="lbfgs", alpha=1 / strength, max_iter=100, random_state=seed
        )
    if kind == "softmax":
        ratio, solver = _L1_RATIOS[penalty], "lbfgs" if penalty == "l2" else "saga"
        return logistic_regression(strength, l1_ratio=ratio, solver=solver, random_state=seed)
    if penalty == "elastic-net":
        return SGDClassifier(penalty="elasticnet", alpha=1e-3 / strength, random_state=seed)
    return LinearSVC(penalty, C=strength / 10, tol=1e-2, max_iter=200, random_state=seed)


def _fit(estimator: Any, classes: int, samples: Floats, labels: NDArray[Any]) -> Layers:
    from sklearn.exceptions import ConvergenceWarning

    is_single_label = labels.ndim == 1
    options = {"sample_weight": balanced_weights(labels)} if is_single_label else {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # scikit-learn's MLP turns Ctrl-C into a warning, so turn that back into an interrupt.
        warnings.filterwarnings("error", "Training interrupted", UserWarning)
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        try:
            estimator.fit(samples, labels, **options)
        except UserWarning:
            raise KeyboardInterrupt from None
    if hasattr(estimator, "coefs_"):
        weights, biases = [*estimator.coefs_], [*estimator.intercepts_]
    else:
        weights, biases = [estimator.coef_.T], [estimator.intercept_]
    if classes == 2 and is_single_label:  # scikit-learn has one output for two classes
        weights[-1], biases[-1] = weights[-1] * (-0.5, 0.5), biases[-1] * (-0.5, 0.5)
    weights, biases = ([array.astype(np.float32) for array in part] for part in (weights, biases))
    return Layers(tuple(weights), tuple(biases))
