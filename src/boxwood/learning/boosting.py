"""Decision trees on byte features, and discrete and real AdaBoost over them.

Friedman, Hastie and Tibshirani, "Additive Logistic Regression", Annals of Statistics 2000.

Training samples are stored as (blocks, N, 16). A node samples whole blocks of 16 features, so it
reads memory in order, and tries a threshold for all 16 in one vector.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import LANES, load, store, where, zeros

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Tree = tuple[Indices, Bytes, Floats]  # a row of each of a forest's arrays

MAX_DEPTH = 12
ALWAYS_LEFT = 255  # no byte is above this threshold
_MIN_NODE_WEIGHT = 0.01  # of all weight: a lighter node stays a leaf
_MIN_MINORITY_SHARE = 0.001  # of a node's weight: with less in its rarer class it stays a leaf
_SPLIT_SAMPLES = 3000  # about how many samples choose a tree's splits; all of them set its leaves
_FEATURES_PER_NODE = 256
_MAX_PARALLEL_TREES = 8


@dataclass(frozen=True, slots=True, eq=False)
class Forest:
    """Complete binary trees in heap order: node n has the children 2n + 1 and 2n + 2.

    A sample goes right where its feature is above the node's threshold. A branch that ends early
    is continued with `ALWAYS_LEFT` nodes, so that every tree has the same shape.
    """

    features: Indices  # (trees, 2 ** depth - 1)
    thresholds: NDArray[np.uint8]  # (trees, 2 ** depth - 1)
    leaves: NDArray[np.float32]  # (trees, 2 ** depth)

    def __post_init__(self) -> None:
        arrays = self.features, self.thresholds, self.leaves
        if [array.dtype for array in arrays] != [np.int32, np.uint8, np.float32]:
            raise ValueError("features, thresholds and leaves must be int32, uint8 and float32")
        trees, leaves = self.leaves.shape
        if not trees or leaves not in [2**depth for depth in range(1, MAX_DEPTH + 1)]:
            raise ValueError(f"leaves of shape {self.leaves.shape} are not those of complete trees")
        if not self.features.shape == self.thresholds.shape == (trees, leaves - 1):
            raise ValueError(f"trees of {leaves} leaves need {leaves - 1} nodes each")
        if not np.isfinite(self.leaves).all():
            raise ValueError("a leaf is not finite")

    def __len__(self) -> int:
        return len(self.leaves)

    @property
    def depth(self) -> int:
        """The number of splits from a root to a leaf."""
        return int(self.leaves.shape[1]).bit_length() - 1

    def votes(self, samples: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(N, trees) what each tree adds to the score of (N, F) samples."""
        trees = np.arange(len(self))
        nodes = np.zeros((len(samples), len(self)), np.intp)
        for _ in range(self.depth):
            values = np.take_along_axis(samples, self.features[trees, nodes], axis=1)
            nodes = 2 * nodes + 1 + (values > self.thresholds[trees, nodes])
        return np.asarray(self.leaves[trees, nodes - self.features.shape[1]])


@step
def _try_block(
    block: Bytes, rows: Indices, weights: Floats, positives: int, histograms: Floats, best: Floats
) -> None:
    """Write each feature's gain in Gini purity to `best[0]`, and its threshold to `best[1]`."""
    for value in range(256):
        store(histograms, (0, value, 0), zeros())
        store(histograms, (1, value, 0), zeros())
    for row in rows:
        histogram, weight = histograms[int(row < positives)], weights[row]
        for lane in range(LANES):
            histogram[block[np.uint32(row), lane], lane] += weight

    all_negative = all_positive = negative = positive = gain = first = last = zeros()
    for value in range(256):
        all_negative += load(histograms, (0, value, 0))
        all_positive += load(histograms, (1, value, 0))
    for value in range(255):
        negative += load(histograms, (0, value, 0))
        positive += load(histograms, (1, value, 0))
        left, margin = positive + negative, positive - negative
        right = all_positive + all_negative - left
        right_margin = all_positive - all_negative - margin
        split_gain = margin * margin / (left + 1e-6)
        split_gain += right_margin * right_margin / (max(right, 0) + 1e-6)
        first = where(split_gain > gain, value, first)
        last = where(split_gain < gain, last, value)
        gain = max(gain, split_gain)
    store(best, (0, 0), gain)
    store(best, (1, 0), 0.5 * (first + last))  # the middle of a range of equally good thresholds


@step
def _descend(samples: Bytes, features: Indices, thresholds: Bytes, row: int, node: int) -> int:
    feature = np.uint32(features[node])
    return 2 * node + 1 + int(samples[feature // LANES, row, feature % LANES] > thresholds[node])


@kernel
def _grow_tree(
    samples: Bytes, weights: NDArray[np.float64], positives: int, trim_weight: float, phase: float,
    blocks: NDArray[np.int64], features: Indices, thresholds: Bytes, leaves: Indices,
) -> None:  # fmt: skip
    """Choose the splits of one tree.

    Args:
        samples: (blocks, N, 16), with the `positives` first.
        weights: (N,) adding up to 1.
        trim_weight: Samples under this weight are subsampled systematically: one is drawn
            for each such amount of weight, starting at the fraction `phase` of it.
        blocks: (nodes, K) the blocks that each node tries.
        features: (nodes,) receives each node's feature.
        thresholds: (nodes,) receives each node's threshold.
        leaves: (N,) receives each sample's leaf.
    """
    count, nodes = len(weights), len(blocks)
    drawn, rows = np.empty(count, np.int32), np.empty(count, np.int32)
    drawn_weights = np.empty(count, np.float32)
    accumulated, kept = phase * trim_weight, 0
    for row in range(count):
        accumulated += min(weights[row], trim_weight)
        if accumulated >= trim_weight:
            accumulated -= trim_weight
            drawn[kept], drawn_weights[row], leaves[row] = row, max(weights[row], trim_weight), 0
            kept += 1

    histograms, best = np.empty((2, 256, LANES), np.float32), np.empty((2, LANES), np.float32)
    for node in range(nodes):
        size, positive, total = 0, 0.0, 0.0
        for row in drawn[:kept]:
            if leaves[row] == node:
                rows[size] = row
                size += 1
                total += drawn_weights[row]
                positive += drawn_weights[row] * (row < positives)
        features[node], thresholds[node], gain = 0, ALWAYS_LEFT, 0.0
        if (
            total > _MIN_NODE_WEIGHT
            and min(positive, total - positive) > _MIN_MINORITY_SHARE * total
        ):
            for block in blocks[node]:
                _try_block(samples[block], rows[:size], drawn_weights, positives, histograms, best)
                for lane in range(LANES):
                    if best[0, lane] > gain:
                        gain = best[0, lane]
                        features[node], thresholds[node] = block * LANES + lane, best[1, lane]
        for row in rows[:size]:
            leaves[row] = _descend(samples, features, thresholds, row, node)

    for row in range(count):
        node = 0
        while node < nodes:
            node = _descend(samples, features, thresholds, row, node)
        leaves[row] = node - nodes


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
    """Set one tree's leaf values, then reweight the samples towards its errors."""
    leaf_weights = np.zeros((2, len(values)))  # of negatives, and of positives
    for row in range(len(weights)):
        leaf_weights[int(row < positives), np.uint32(leaf_of[row])] += weights[row]
    error = 0.0
    for leaf in range(len(values)):
        error += min(leaf_weights[0, leaf], leaf_weights[1, leaf])
    prior = 1 / len(weights)  # keeps a pure leaf's vote finite
    total = 0.0
    factors = np.empty_like(leaf_weights)
    for leaf in range(len(values)):
        odds = (leaf_weights[1, leaf] + prior) / (leaf_weights[0, leaf] + prior)
        if discrete:
            odds = ((1 - error + prior) / (error + prior)) ** (1.0 if odds > 1 else -1.0)
        values[leaf] = rate * 0.5 * math.log(odds)
        factors[0, leaf], factors[1, leaf] = math.exp(values[leaf]), math.exp(-values[leaf])
        total += leaf_weights[0, leaf] * factors[0, leaf] + leaf_weights[1, leaf] * factors[1, leaf]
    for row in range(len(weights)):
        factor = factors[int(row < positives), np.uint32(leaf_of[row])]
        weights[row] = max(weights[row] * factor * (1 / total), 1e-200)


def boost(
    positives: Sequence[Bytes],
    negatives: Sequence[Bytes],
    *,
    depth: int,
    discrete: bool = False,
    rate: float = 1.0,
    rng: np.random.Generator,
    threads: int,
    features_per_node: int = _FEATURES_PER_NODE,
) -> Iterator[Tree]:
    """Yield boosted trees without end. Each class is given as (n, F) batches.

    With `discrete`, leaves vote plus or minus the tree's weight instead of their own log-odds.
    `rate` shrinks every leaf. The splits of up to eight trees are chosen in parallel from the same
    weights; their leaves are then fitted one after another. The first trees, where the weights move
    fastest, are grown one at a time. The result does not depend on `threads`.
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
    nodes = 2**depth - 1

    def grow(tree_rng: np.random.Generator) -> tuple[Indices, Bytes, Indices]:
        blocks = tree_rng.integers(len(samples), size=(nodes, features_per_node // LANES))
        tree = np.empty(nodes, np.int32), np.empty(nodes, np.uint8), np.empty(count, np.int32)
        _grow_tree(
            samples, weights, positive_count, 1 / _SPLIT_SAMPLES, tree_rng.random(), blocks, *tree
        )
        return tree

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda rows, at: _interleave(rows, order, at, samples), batches, starts))
        grown = 0
        while True:
            size = min(2 ** (grown // 16), _MAX_PARALLEL_TREES)
            for features, thresholds, leaf_of in list(pool.map(grow, rng.spawn(size))):
                values = np.empty(nodes + 1, np.float32)
                _fit_leaves(leaf_of, positive_count, discrete, rate, weights, values)
                yield order[features].astype(np.int32), thresholds, values
            grown += size


def stack_trees(trees: Sequence[Tree]) -> Forest:
    """Stack the trees that `boost` yields into a forest."""
    return Forest(*(np.stack(part) for part in zip(*trees, strict=True)))
