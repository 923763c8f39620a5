"""Greedy k-centre selection (Gonzalez, 1985), in blocks that turn it into matrix products."""

import numpy as np
from numpy.typing import NDArray

_SHORTLIST = 256


def greedy_coreset(points: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Up to `count` rows of (N, D) `points`: row 0, then always the farthest from those chosen.

    Distances never increase. So points are chosen from a shortlist of the farthest, for as long as
    none outside it can be farther, and all other distances are updated once per block.
    """
    count = min(count, len(points))
    norms = np.einsum("nd,nd->n", points, points)
    distances = np.full(len(points), np.inf, np.float32)  # squared, to the nearest chosen point
    chosen, block = [0], [0]
    while len(chosen) < count:
        to_block = norms[block, None] - 2 * points[block] @ points.T
        distances = np.minimum(distances, to_block.min(axis=0) + norms)
        distances[block] = -np.inf
        size = min(_SHORTLIST, len(points) - len(chosen))
        rows = np.argpartition(distances, -size)[-size:]
        block = rows[_farthest_block(points[rows], distances[rows])].tolist()
        chosen += block
    return np.array(chosen[:count], np.intp)


def _farthest_block(points: NDArray[np.float32], distances: NDArray[np.float32]) -> list[int]:
    """Choose greedily among a shortlist, until a point outside it might be farther."""
    products = points @ points.T
    between = products.diagonal()[:, None] + products.diagonal() - 2 * products
    np.fill_diagonal(between, -np.inf)
    bound, block = distances.min(), []
    while distances[row := int(distances.argmax())] >= bound:
        block.append(row)
        distances = np.minimum(distances, between[row])
    return block
