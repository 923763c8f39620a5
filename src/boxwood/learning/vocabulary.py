"""Visual words: the centres of k-means on descriptors."""

import math
import time
import warnings

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_ITERATIONS = 12


def fit_vocabulary(descriptors: Floats, count: int, seed: int, seconds: float = math.inf) -> Floats:
    """(count, D) centres of (N, D) descriptors. With too few of those, some centres repeat.

    Where all of them would take longer than `seconds`, only some are clustered.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    if len(descriptors) <= count:
        return np.resize(descriptors, (count, descriptors.shape[1]))
    if seconds < math.inf:
        started, timed = time.monotonic(), descriptors[:4096]
        squared_distances(timed, descriptors[:count])
        seconds_per_row = max(time.monotonic() - started, 1e-6) / len(timed)
        affordable = max(seconds / (_ITERATIONS * seconds_per_row), 4 * count)
        descriptors = descriptors[:: math.ceil(len(descriptors) / affordable)]
    kmeans = KMeans(count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed)
    # On several threads the order of the sums varies, so the result would not be repeatable.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        return np.asarray(kmeans.fit(descriptors).cluster_centers_, np.float32)


def squared_distances(descriptors: Floats, words: Floats) -> Floats:
    """(N, W) squared Euclidean distances from (N, D) descriptors to (W, D) words."""
    products = descriptors @ (-2 * words.T)
    products += np.einsum("wd,wd->w", words, words)
    products += np.einsum("nd,nd->n", descriptors, descriptors)[:, None]
    return products


def k_smallest(values: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """The (N, count) columns and values of each row's smallest entries. Overwrites `values`."""
    rows, columns, found = np.arange(len(values)), [], []
    for _ in range(min(count, values.shape[1])):
        columns.append(values.argmin(axis=1))
        found.append(values[rows, columns[-1]])
        values[rows, columns[-1]] = np.inf
    return np.stack(columns, axis=1), np.stack(found, axis=1)
