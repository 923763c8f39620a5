"""Discrete and real AdaBoost over decision trees.

Friedman, Hastie and Tibshirani, "Additive Logistic Regression", Annals of Statistics 2000.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.forest import Forest
from boxwood.learning.trees import Bytes, Floats, Indices, grow_tree
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import LANES

Tree = tuple[Indices, Bytes, Floats]  # a row of each of a forest's arrays

_DRAWN = 3000  # about how many samples choose a tree's splits; all of them set its leaves
_TRIED = 256  # features that a node draws
_LARGEST_ROUND = 8


@dataclass(frozen=True, slots=True)
class Recipe:
    depth: int = 2
    discrete: bool = False  # leaves vote plus or minus the tree's weight, not their own log-odds
    rate: float = 1.0  # shrinks every leaf


@kernel
def _interleave(rows: Bytes, order: NDArray[np.int64], first: int, samples: Bytes) -> None:
    for start in range(0, len(rows), 16):  # a few rows at once, to write whole cache lines
        for block in range(len(samples)):
            for row in range(start, min(start + 16, len(rows))):
                for lane in range(LANES):
                    feature = np.uint64(order[block * LANES + lane])
                    samples[block, first + row, lane] = rows[row, feature]


@kernel
def _fit_leaves(
    leaf_of: Indices, positives: int, discrete: bool, rate: float, weights: NDArray[np.float64],
    values: Floats,
) -> None:  # fmt: skip
    """Set one tree's leaf values, then move the weights towards its mistakes."""
    held = np.zeros((2, len(values)))  # the weight of negatives and of positives in each leaf
    for row in range(len(weights)):
        held[int(row < positives), np.uint32(leaf_of[row])] += weights[row]
    error = 0.0
    for leaf in range(len(values)):
        error += min(held[0, leaf], held[1, leaf])
    prior = 1 / len(weights)  # keeps a pure leaf's vote finite
    total = 0.0
    factors = np.empty_like(held)
    for leaf in range(len(values)):
        odds = (held[1, leaf] + prior) / (held[0, leaf] + prior)
        if discrete:
            odds = ((1 - error + prior) / (error + prior)) ** (1.0 if odds > 1 else -1.0)
        values[leaf] = rate * 0.5 * math.log(odds)
        factors[0, leaf], factors[1, leaf] = math.exp(values[leaf]), math.exp(-values[leaf])
        total += held[0, leaf] * factors[0, leaf] + held[1, leaf] * factors[1, leaf]
    for row in range(len(weights)):
        factor = factors[int(row < positives), np.uint32(leaf_of[row])]
        weights[row] = max(weights[row] * factor * (1 / total), 1e-200)


def boost(
    positives: Sequence[Bytes],
    negatives: Sequence[Bytes],
    recipe: Recipe,
    *,
    rng: np.random.Generator,
    threads: int,
) -> Iterator[Tree]:
    """Yield trees for as long as they are wanted. Each class is given as (n, F) batches.

    The splits of up to eight trees are chosen side by side from the same weights, which is what
    spreads over cores; their leaves are then fitted one after another. The first trees, where the
    weights move fastest, come singly. The result does not depend on `threads`.
    """
    batches = [*positives, *negatives]
    starts = np.cumsum([0, *map(len, batches)])
    count, positive_count = int(starts[-1]), int(starts[len(positives)])
    if not 0 < positive_count < count or len({batch.shape[1] for batch in batches}) != 1:
        raise ValueError("boosting needs positives and negatives with the same features")
    width = batches[0].shape[1]
    order = np.resize(rng.permutation(width), width + -width % LANES)
    samples = np.empty((len(order) // LANES, count, LANES), np.uint8)
    class_sizes = np.array([positive_count, count - positive_count])
    weights = np.repeat(0.5 / class_sizes, class_sizes)
    nodes = 2**recipe.depth - 1

    def grow(draws: np.random.Generator) -> tuple[Indices, Bytes, Indices]:
        blocks = draws.integers(len(samples), size=(nodes, _TRIED // LANES))
        tree = np.empty(nodes, np.int32), np.empty(nodes, np.uint8), np.empty(count, np.int32)
        grow_tree(samples, weights, positive_count, 1 / _DRAWN, draws.random(), blocks, *tree)
        return tree

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda rows, at: _interleave(rows, order, at, samples), batches, starts))
        grown = 0
        while True:
            size = min(2 ** (grown // 16), _LARGEST_ROUND)
            for features, thresholds, leaf_of in list(pool.map(grow, rng.spawn(size))):
                values = np.empty(nodes + 1, np.float32)
                _fit_leaves(leaf_of, positive_count, recipe.discrete, recipe.rate, weights, values)
                yield order[features].astype(np.int32), thresholds, values
            grown += size


def forest_of(trees: Sequence[Tree]) -> Forest:
    return Forest(*(np.stack(part) for part in zip(*trees, strict=True)))
