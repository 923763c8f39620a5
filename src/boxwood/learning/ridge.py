"""Ridge regression."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def fit_ridge(
    samples: NDArray[np.generic], targets: NDArray[np.floating], penalty: float
) -> tuple[Floats, Floats]:
    """(F, T) weights and (T,) biases that predict (N, T) targets from (N, F) samples.

    The penalty counts against the mean squared error, on features scaled to unit variance.
    """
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
