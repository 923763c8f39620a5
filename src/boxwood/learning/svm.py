"""A linear SVM between objects and background."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

Line = tuple[NDArray[np.float32], float]  # (F,) weights, and the bias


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
