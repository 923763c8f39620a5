"""Linear models: logistic regression, a binary SVM, hard-negative mining, and ridge regression."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Hyperplane = tuple[Floats, float]  # (F,) weights, and the bias

_MAX_SAMPLES = 6000  # of all the SVMs together, half of them negatives
_COST = 1.0  # for samples of unit length


def logistic_regression(cost: float, **options: Any) -> Any:
    """An unfitted `LogisticRegression`. `cost` is C, the inverse of the penalty's weight."""
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression(**options)
    # scikit-learn 1.10 deprecates C for alpha, and Python 3.11 gets no later than 1.9.
    penalty = {"alpha": 1 / cost} if "alpha" in estimator.get_params() else {"C": cost}
    return estimator.set_params(**penalty)


def fit_svm(
    samples: NDArray[Any], labels: Flags, cost: float, scale: float, passes: int, seed: int
) -> Hyperplane:
    """Fit a linear SVM to (N, F) samples. `cost` is C for the samples multiplied by `scale`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    mean = samples.mean(axis=0)  # centred, since liblinear also penalises the intercept
    svm = LinearSVC(C=cost, loss="hinge", tol=0.1, max_iter=passes, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svm.fit((samples - mean) * scale, labels)
    weights = svm.coef_[0] * scale
    return weights.astype(np.float32), float(svm.intercept_[0] - weights @ mean)


class HardNegativeSvm:
    """A linear SVM on a stream of samples, which keeps only the hard negatives."""

    def __init__(self, seed: int, svm_count: int = 1) -> None:
        """The memory limit is divided among `svm_count` SVMs."""
        self._seed, self._capacity = seed, max(_MAX_SAMPLES // (2 * svm_count), 200)
        self._positives: list[Floats] = []
        self._negatives: list[Floats] = []
        self._plane: Hyperplane | None = None

    def add(self, positives: Floats, negatives: Floats) -> None:
        """Take (N, F) samples. When enough hard negatives have come, the SVM is fitted again."""
        self._positives += [*positives[: self._capacity - len(self._positives)]]
        if self._plane:
            negatives = negatives[negatives @ self._plane[0] + self._plane[1] > -1]
        self._negatives += [row.copy() for row in negatives]
        if len(self._negatives) > self._capacity:
            hardest = np.arange(len(self._negatives))
            if plane := self.fit():
                hardest = np.argsort(-(np.array(self._negatives) @ plane[0]))
            self._negatives = [self._negatives[row] for row in hardest[: self._capacity // 2]]

    def fit(self) -> Hyperplane | None:
        """Fit the samples kept so far. Returns None without both positives and negatives."""
        if not (self._positives and self._negatives):
            return None
        samples = np.array(self._positives + self._negatives)
        is_object = np.arange(len(samples)) < len(self._positives)
        scale = 1 / (np.linalg.norm(samples - samples.mean(axis=0), axis=1).mean() + 1e-9)
        self._plane = fit_svm(samples, is_object, _COST, scale, passes=100, seed=self._seed)
        return self._plane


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
    std = np.sqrt(np.einsum("nf,nf->f", values, values) / len(values))
    std += 0.1 * std.mean() + 1e-6  # a nearly constant feature must not be blown up
    values /= std
    centred = (targets - targets.mean(axis=0)).astype(np.float32)
    is_dual = len(values) < values.shape[1]  # the smaller of two equivalent systems
    gram = values @ values.T if is_dual else values.T @ values
    gram[np.diag_indices_from(gram)] += penalty * len(values)
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    solved = scipy.linalg.cho_solve(factor, centred if is_dual else values.T @ centred)
    weights = (values.T @ solved if is_dual else solved) / std[:, None]
    return weights, (targets.mean(axis=0) - mean @ weights).astype(np.float32)
