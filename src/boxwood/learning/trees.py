"""Growing one decision tree on weighted samples of byte features.

Samples are stored as (blocks, N, 16): a node draws whole blocks of 16 features, so it reads memory
in order, and tries a threshold for all 16 in one vector.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.forest import ALWAYS_LEFT
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import LANES, load, store, where, zeros

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

_LEAST_WEIGHT = 0.01  # of all weight: a lighter node stays a leaf
_LEAST_MIXTURE = 0.001  # of a node's weight: with less in its rarer class it stays a leaf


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
        added_negative, added_positive = (
            load(histograms, (0, value, 0)),
            load(histograms, (1, value, 0)),
        )
        negative += added_negative
        positive += added_positive
        left, lead = positive + negative, positive - negative
        right, other_lead = all_positive + all_negative - left, all_positive - all_negative - lead
        here = lead * lead / (left + 1e-6) + other_lead * other_lead / (max(right, 0) + 1e-6)
        first = where(here > gain, value, first)
        last = where(here < gain, last, value)
        gain = max(gain, here)
    store(best, (0, 0), gain)
    store(best, (1, 0), 0.5 * (first + last))  # the middle of a gap between the samples


@step
def _descend(samples: Bytes, features: Indices, thresholds: Bytes, row: int, node: int) -> int:
    feature = np.uint32(features[node])
    return 2 * node + 1 + int(samples[feature // LANES, row, feature % LANES] > thresholds[node])


@kernel
def grow_tree(
    samples: Bytes, weights: NDArray[np.float64], positives: int, light: float, phase: float,
    blocks: NDArray[np.int64], features: Indices, thresholds: Bytes, leaves: Indices,
) -> None:  # fmt: skip
    """Choose the splits of one tree.

    Args:
        samples: (blocks, N, 16), with the `positives` first.
        weights: (N,) adding up to 1.
        light: Samples under this weight are thinned out: together they send one member for each
            such amount of weight, starting from `phase` (0 to 1) of it.
        blocks: (nodes, K) the blocks that each node tries.
        features: (nodes,) receives each node's feature.
        thresholds: (nodes,) receives each node's threshold.
        leaves: (N,) receives each sample's leaf.
    """
    count, nodes = len(weights), len(blocks)
    drawn, rows = np.empty(count, np.int32), np.empty(count, np.int32)
    carried = np.empty(count, np.float32)
    owed, kept = phase * light, 0
    for row in range(count):
        owed += min(weights[row], light)
        if owed >= light:
            owed -= light
            drawn[kept], carried[row], leaves[row] = row, max(weights[row], light), 0
            kept += 1

    histograms, best = np.empty((2, 256, LANES), np.float32), np.empty((2, LANES), np.float32)
    for node in range(nodes):
        size, positive, total = 0, 0.0, 0.0
        for row in drawn[:kept]:
            if leaves[row] == node:
                rows[size] = row
                size += 1
                total += carried[row]
                positive += carried[row] * (row < positives)
        features[node], thresholds[node], gain = 0, ALWAYS_LEFT, 0.0
        if total > _LEAST_WEIGHT and min(positive, total - positive) > _LEAST_MIXTURE * total:
            for block in blocks[node]:
                _try_block(samples[block], rows[:size], carried, positives, histograms, best)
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
