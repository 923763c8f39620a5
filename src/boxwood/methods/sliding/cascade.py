"""The soft cascade: sum a forest over every window, and reject a window once its score is too low.

Bourdev and Brandt, "Robust Object Detection via Soft Cascade", CVPR 2005.

A run of 32 neighbouring windows goes through the trees together, one in each lane, until all have
been dropped. Every node is tested for every lane, which costs less than branching, and the windows
that last long come in clusters, so they share their trees. Trees are grouped in blocks of eight.
A block's leaves are quantised to int8 with one scale, and summed as int16.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.learning.boosting import Forest
from boxwood.methods.sliding.window import Offsets
from boxwood.runtime import simd
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import WIDE, Vector, load_bytes, repeat_byte, store, where

Words = NDArray[np.uint32]  # each holds one byte four times, or one short twice

_BLOCK_TREES = 8


class _TreeBlocks(NamedTuple):
    features: NDArray[np.int32]  # (trees, nodes)
    words: Words  # (trees, 2 * nodes + 2) thresholds, leaves, and the rise over the block's floor
    units: Floats  # (blocks,) the quantisation step of the leaves
    floors: Floats  # (blocks,) the rejection threshold of each block's first tree


@step
def _goes_right(cells: Bytes, offsets: Offsets, words: Words, node: int) -> Vector:
    return load_bytes(cells, offsets[node]) > repeat_byte(words, node)


@step
def _one_level(cells: Bytes, offsets: Offsets, words: Words, node: int) -> Vector:
    right, left = repeat_byte(words, 2 * node + 2), repeat_byte(words, 2 * node + 1)
    return where(_goes_right(cells, offsets, words, node), right, left)


@step
def _two_levels(cells: Bytes, offsets: Offsets, words: Words, node: int) -> Vector:
    right = _one_level(cells, offsets, words, 2 * node + 2)
    left = _one_level(cells, offsets, words, 2 * node + 1)
    return where(_goes_right(cells, offsets, words, node), right, left)


@step
def _tree_leaves(
    cells: Bytes, offsets: Offsets, words: Words, nodes: int, alive: int, scratch: Bytes
) -> Vector:
    """One tree's leaves for the run of windows that starts at `cells[0]`."""
    if nodes == 3:
        return _two_levels(cells, offsets, words, 0)
    if nodes == 7:
        right, left = _two_levels(cells, offsets, words, 2), _two_levels(cells, offsets, words, 1)
        return where(_goes_right(cells, offsets, words, 0), right, left)
    for lane in range(WIDE):  # too many nodes to test them all: walk down, window by window
        if alive >> lane & 1:
            node = 0
            while node < nodes:
                node = 2 * node + 1 + (cells[offsets[node] + lane] > np.uint8(words[node]))
            scratch[lane] = np.uint8(words[node])
    return load_bytes(scratch, 0)


@step
def _scan_run(
    cells: Bytes, alive: int, offsets: Offsets, words: Words, units: Floats, floors: Floats,
    nodes: int, scratch: Bytes,
) -> tuple[int, Vector]:  # fmt: skip
    total = simd.zeros_wide()
    for block in range(len(units)):
        block_sum, min_margin = simd.zero_shorts(), simd.zero_shorts() + 32767
        for tree in range(block * _BLOCK_TREES, (block + 1) * _BLOCK_TREES):
            leaves = _tree_leaves(cells, offsets[tree], words[tree], nodes, alive, scratch)
            block_sum += simd.signed_shorts(leaves)
            rise = simd.repeat_short(words, (tree, 2 * nodes + 1))
            min_margin = min(min_margin, block_sum - rise)
        alive &= simd.bits(total + simd.floats(min_margin) * units[block] > floors[block])
        if not alive:
            break
        total += simd.floats(block_sum) * units[block]
    return alive, total


@kernel
def _scan(
    cells: Bytes, runs: Ints, offsets: Offsets, words: Words, units: Floats, floors: Floats,
    positions: Ints, scores: Floats,
) -> int:  # fmt: skip
    found, nodes = 0, offsets.shape[1]
    scratch, totals = np.zeros(WIDE, np.uint8), np.zeros(WIDE, np.float32)
    for run in range(len(runs)):
        start, alive = runs[run, 0], runs[run, 1]
        corner = cells[start:]
        # A constant count of nodes gives each common depth a loop of its own, without branches.
        if nodes == 3:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, 3, scratch)
        elif nodes == 7:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, 7, scratch)
        else:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, nodes, scratch)
        if alive:
            store(totals, 0, total)
            for lane in range(WIDE):
                if alive >> lane & 1:
                    positions[found], scores[found] = start + lane, totals[lane]
                    found += 1
    return found


@dataclass(frozen=True, eq=False)
class Cascade:
    """A forest, and the score that a window must stay above after each of its trees."""

    forest: Forest
    weakest: Floats  # (trees,) the lowest running score of the detections worth keeping
    typical: Floats  # (trees,) the median running score of objects
    speed: float = 0.5  # sets the thresholds linearly: 0.5 is `weakest`, and 1 is `typical`
    leaf_offset: float = 0.0

    def __post_init__(self) -> None:
        for rejection in self.weakest, self.typical:
            if rejection.shape != (len(self.forest),) or not np.isfinite(rejection).all():
                raise ValueError("each tree needs one finite rejection threshold")

    @classmethod
    def without_rejection(cls, forest: Forest) -> Self:
        """A cascade that passes every window."""
        lowest = np.full(len(forest), -1e30, np.float32)
        return cls(forest, lowest, lowest)

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        """See `WindowClassifier.scan`."""
        features, words, units, floors = self._blocks
        capacity = len(runs) * WIDE
        positions, scores = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
        node_offsets = offsets.take(features)
        found = _scan(cells, runs, node_offsets, words, units, floors, positions, scores)
        return positions[:found].copy(), scores[:found].copy()

    def prune(self, best: Bytes, objects: int, false_positives: int) -> Self:
        """Fit the rejection thresholds by direct backward pruning.

        The whole forest's best detections, true or false, are the ones to keep, and after each
        tree the threshold is the lowest running score among them.
        Zhang and Viola, "Multiple-Instance Pruning for Learning Efficient Cascade Detectors", 2007.
        """
        traces = np.cumsum(self.forest.votes(best), axis=1)
        if not len(traces):  # no window fits the images, so pass what the forest favours
            traces = np.zeros((1, len(self.forest)), np.float32)
        best_first = traces[np.argsort(-traces[:, -1], kind="stable")]
        kept = best_first[: max(round(1.5 * objects) + false_positives, 1)]
        # The scan quantises the leaves, and must still pass the windows that set the thresholds.
        rounding = np.abs(self.forest.leaves).max() / 32
        typical = np.median(kept[: max(objects, 1)], axis=0)
        return replace(self, weakest=kept.min(axis=0) - rounding, typical=typical)

    def arrays(self) -> Arrays:
        """The arrays to save."""
        return {**asdict(self.forest), "weakest": self.weakest, "typical": self.typical}

    @cached_property
    def _blocks(self) -> _TreeBlocks:
        forest, rows = self.forest, (0, -len(self.forest) % _BLOCK_TREES)
        rejection = self.weakest + (2 * self.speed - 1) * (self.typical - self.weakest)
        floors = np.pad(rejection, rows, "edge").reshape(-1, _BLOCK_TREES)
        leaves = np.pad(forest.leaves + self.leaf_offset, (rows, (0, 0)))
        units = np.abs(leaves).reshape(len(floors), -1).max(axis=1, initial=1e-20) / 127
        steps = np.rint(leaves / units.repeat(_BLOCK_TREES)[:, None]).astype(np.int8)
        rises = np.rint((floors - floors[:, :1]) / units[:, None]).clip(-30000, 30000)
        thresholds = np.pad(forest.thresholds, (rows, (0, 0)))
        # Leaf n is node `nodes + n` of the heap, so the leaves simply follow the thresholds.
        heap = np.hstack([thresholds, steps.view(np.uint8)]).repeat(4, axis=1).view(np.uint32)
        rise = rises.reshape(-1, 1).astype(np.int16).repeat(2, axis=1).view(np.uint32)
        features, words = np.pad(forest.features, (rows, (0, 0))), np.hstack([heap, rise])
        first_floors = floors[:, 0].astype(np.float32)
        return _TreeBlocks(features, words, units.astype(np.float32), first_floors)
