"""A linear SVM between objects and background."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

Line = tuple[NDArray[np.float32], float]  # (F,) weights, and the bias


Floats = NDArray[np.float32]

_MOST_SAMPLES = 6000  # of all the SVMs together, half of them negatives
_COST = 1.0  # for samples of unit length


def fit_svm(
    samples: NDArray[Any],
    is_object: NDArray[np.bool_],
    *,
    cost: float,
    scale: float,
    passes: int,
    seed: int,
) -> Line:
    """The line for (N, F) samples as they are. `cost` applies to them times `scale`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    mean = samples.mean(axis=0)  # centred, so that the penalty on the intercept does no harm
    svm = LinearSVC(C=cost, loss="hinge", tol=0.1, max_iter=passes, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svm.fit((samples - mean) * scale, is_object)
    weights = svm.coef_[0] * scale
    return weights.astype(np.float32), float(svm.intercept_[0] - weights @ mean)


class HardNegativeSvm:
    def __init__(self, seed: int, peers: int = 1) -> None:
        """`peers` SVMs share the memory."""
        self._seed, self._most = seed, max(_MOST_SAMPLES // (2 * peers), 200)
        self._positives: list[Floats] = []
        self._negatives: list[Floats] = []
        self._line: Line | None = None

    def add(self, positives: Floats, negatives: Floats) -> None:
        """Take (N, F) samples. When enough hard negatives have come, the SVM is fitted again."""
        self._positives += [*positives[: self._most - len(self._positives)]]
        if self._line:
            negatives = negatives[negatives @ self._line[0] + self._line[1] > -1]
        self._negatives += [row.copy() for row in negatives]
        if len(self._negatives) > self._most:
            hardest = np.arange(len(self._negatives))
            if line := self.fit():
                hardest = np.argsort(-(np.array(self._negatives) @ line[0]))
            self._negatives = [self._negatives[row] for row in hardest[: self._most // 2]]

    def fit(self) -> Line | None:
        """None until there are samples of both kinds."""
        if not (self._positives and self._negatives):
            return None
        samples = np.array(self._positives + self._negatives)
        is_object = np.arange(len(samples)) < len(self._positives)
        scale = 1 / (np.linalg.norm(samples - samples.mean(axis=0), axis=1).mean() + 1e-9)
        self._line = fit_svm(
            samples, is_object, cost=_COST, scale=scale, passes=100, seed=self._seed
        )
        return self._line


def fit_ridge(
    samples: NDArray[np.generic], targets: NDArray[np.floating], penalty: float
) -> tuple[Floats, Floats]:
    """(F, T) weights and (T,) biases that predict (N, T) targets from (N, F) samples.

    The penalty counts against the mean squared error, on features scaled to unit variance.
    """
    import scipy.linalg

    values = samples.astype(np.float32)
    mean = values.mean(axis=0)
    values -= mean
    spread = np.sqrt(np.einsum("nf,nf->f", values, values) / len(values))
    spread += 0.1 * spread.mean() + 1e-6  # a nearly constant feature must not be blown up
    values /= spread
    centred = (targets - targets.mean(axis=0)).astype(np.float32)
    by_sample = len(values) < values.shape[1]  # the smaller of two equivalent systems
    gram = values @ values.T if by_sample else values.T @ values
    gram[np.diag_indices_from(gram)] += penalty * len(values)
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    solved = scipy.linalg.cho_solve(factor, centred if by_sample else values.T @ centred)
    weights = (values.T @ solved if by_sample else solved) / spread[:, None]
    return weights, (targets.mean(axis=0) - mean @ weights).astype(np.float32)
