"""Linear classifiers and small networks: fitted by scikit-learn, and kept as plain arrays."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.container import Arrays
from boxwood.learning.selection import Candidate, Floats, Labelled, balancing, out_of_fold

Kind = Literal["svm", "softmax", "mlp"]
Penalty = Literal["l2", "l1", "elastic-net"]

_COSTS = 1.0, 0.1, 10.0, 100.0, 1000.0  # for samples of about unit length; the likeliest first
_DECAYS = 0.3, 0.03, 3.0
_MOST_COMPONENTS = {"svm": 768, "softmax": 768, "mlp": 160}


@dataclass(frozen=True, slots=True, eq=False)
class Layers:
    """Affine maps, with a ReLU between any two."""

    weights: tuple[Floats, ...]  # each (inputs, outputs)
    biases: tuple[Floats, ...]

    @classmethod
    def of(cls, arrays: Arrays, inputs: int, classes: int) -> Self:
        """Undo `arrays`."""
        count = max(len(arrays) // 2, 1)
        weights, biases = (
            [arrays[f"{part}.{n}"] for n in range(count)] for part in ("weights", "biases")
        )
        sizes = [inputs, *(bias.size for bias in biases[:-1]), classes]
        for n, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            fits = (weight.shape, bias.shape) == ((sizes[n], sizes[n + 1]), (sizes[n + 1],))
            if not (fits and np.isfinite(weight.sum() + bias.sum())):
                raise ValueError(f"layer {n} has the wrong shape, or is not a number")
        return cls(tuple(weights), tuple(biases))

    def __call__(self, samples: Floats) -> Floats:
        """(..., classes) logits of (..., inputs) samples."""
        for n, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            samples = (np.maximum(samples, 0) if n else samples) @ weight + bias
        return samples

    def slopes(self, sample: Floats, label: int) -> Floats:
        """(inputs,) how each input raises a class's logit above the mean of all."""
        slopes = self.weights[-1][:, label] - self.weights[-1].mean(axis=1)
        for n in reversed(range(1, len(self.weights))):
            is_active = Layers(self.weights[:n], self.biases[:n])(sample) > 0
            slopes = self.weights[n - 1] @ (slopes * is_active)
        return np.asarray(slopes)

    def after(self, mean: Floats, projection: Floats) -> Self:
        """The same for raw samples, where these layers take (sample - mean) @ projection.

        A projection of one number, or of one for each input, only scales.
        """
        first = self.weights[0]
        first = projection @ first if projection.ndim > 1 else projection[..., None] * first
        return type(self)(
            (first, *self.weights[1:]), (self.biases[0] - mean @ first, *self.biases[1:])
        )

    def arrays(self) -> Arrays:
        parts = {"weights": self.weights, "biases": self.biases}
        return {f"{name}.{n}": one for name, own in parts.items() for n, one in enumerate(own)}


def layer_candidates(
    kind: Kind, data: Labelled, seed: int, *, penalty: Penalty = "l2", hidden: int = 256
) -> Iterator[Candidate[Layers]]:
    """One for each strength of the penalty. Every class weighs the same."""
    from sklearn.utils.extmath import randomized_svd

    mean = data.samples.mean(axis=0)
    samples = data.samples - mean
    projection = np.array(1 / (np.linalg.norm(samples) / len(samples) ** 0.5 + 1e-12), np.float32)
    if penalty == "l2":  # it is blind to rotation, so the leading components are a short cut
        count = min(*samples.shape, _MOST_COMPONENTS[kind])
        projection = projection * randomized_svd(samples, count, n_iter=1, random_state=seed)[2].T
        projection *= count**0.5 / 3 if kind == "mlp" else 1  # Adam's steps suit inputs near 1
    data = data._replace(samples=samples @ projection if projection.ndim else samples * projection)
    for strength in _DECAYS if kind == "mlp" else _COSTS:
        fit = partial(_fit, _estimator(kind, penalty, strength, hidden, seed), data.classes)
        yield Candidate(
            {"decay" if kind == "mlp" else "cost": strength},
            out_of_fold(fit, data),
            lambda rows, fit=fit: fit(data.samples[rows], data.labels[rows]).after(
                mean, projection
            ),  # type: ignore[misc]
        )


def _estimator(kind: Kind, penalty: Penalty, strength: float, hidden: int, seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression, SGDClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import LinearSVC

    if kind == "mlp":
        return MLPClassifier(
            (hidden,), alpha=strength, learning_rate_init=2e-3, max_iter=60, random_state=seed
        )
    if kind == "softmax":
        ratio, solver = {"l2": (0, "lbfgs"), "l1": (1, "saga"), "elastic-net": (0.5, "saga")}[
            penalty
        ]
        return LogisticRegression(
            C=strength, l1_ratio=ratio, solver=solver, tol=1e-4, random_state=seed
        )
    if penalty == "elastic-net":
        return SGDClassifier(
            "hinge", penalty="elasticnet", alpha=1e-3 / strength, random_state=seed
        )
    return LinearSVC(penalty, C=strength / 10, tol=1e-2, max_iter=200, random_state=seed)


def _fit(estimator: Any, classes: int, samples: Floats, labels: NDArray[np.int64]) -> Layers:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # The network catches Ctrl-C, warns, and goes on as if it had finished.
        warnings.filterwarnings("error", "Training interrupted", UserWarning)
        try:
            estimator.fit(samples, labels, sample_weight=balancing(labels))
        except UserWarning:
            raise KeyboardInterrupt from None
    if hasattr(estimator, "coefs_"):
        weights, biases = [*estimator.coefs_], [*estimator.intercepts_]
    else:
        weights, biases = [estimator.coef_.T], [estimator.intercept_]
    if classes == 2:  # scikit-learn has one output for two classes
        weights[-1], biases[-1] = weights[-1] * (-0.5, 0.5), biases[-1] * (-0.5, 0.5)
    return Layers(*(tuple(one.astype(np.float32) for one in part) for part in (weights, biases)))
