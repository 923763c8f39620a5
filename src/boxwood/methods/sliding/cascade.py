"""The soft cascade: sum a forest over every window, and reject a window once its score is too low.

Bourdev and Brandt, "Robust Object Detection via Soft Cascade", CVPR 2005.

Two runs of 32 neighbouring windows go through the trees together, one in each lane, until all have
been dropped. Every node is tested for every lane, which costs less than branching, and the windows
that last long come in clusters, so they share their trees. Trees are grouped in blocks of eight.
A block's leaves are quantised to int8 with one scale, and summed as int16.

Late in the cascade most lanes are idle. The few windows that are left are then deferred, and
packed: the features of any 64 are transposed into two full runs. Their scores stay the same.
"""

from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property, lru_cache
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
from boxwood.runtime.simd import LANES, PAIR, WIDE, Vector, load_halves, repeat_byte, store, where

Words = NDArray[np.uint32]  # each holds one byte four times, or one short twice
Corners = tuple[Bytes, Bytes]  # the cells from the first window of each of two runs on

_BLOCK_TREES = 8
_DEFERRED = np.inf  # placeholder score of a window left for `_scan_packed`
_PACKING_COST = 2.5  # time to pack one feature, relative to a tree's time per leaf


class _TreeBlocks(NamedTuple):
    features: Ints  # (trees, nodes)
    packed_offsets: Offsets  # (trees, nodes) where `_pack` puts those features
    words: Words  # (trees, 2 * nodes + 2) thresholds, leaves, rejection threshold less `floors`
    units: Floats  # (blocks,) the quantisation step of the leaves
    floors: Floats  # (blocks,) the rejection threshold of each block's first tree


@step
def _goes_right(corners: Corners, offsets: Offsets, words: Words, node: int) -> Vector:
    return load_halves(corners, offsets[node]) > repeat_byte(words, node)


@step
def _one_level(corners: Corners, offsets: Offsets, words: Words, node: int) -> Vector:
    right, left = repeat_byte(words, 2 * node + 2), repeat_byte(words, 2 * node + 1)
    return where(_goes_right(corners, offsets, words, node), right, left)


@step
def _two_levels(corners: Corners, offsets: Offsets, words: Words, node: int) -> Vector:
    right = _one_level(corners, offsets, words, 2 * node + 2)
    left = _one_level(corners, offsets, words, 2 * node + 1)
    return where(_goes_right(corners, offsets, words, node), right, left)


@step
def _tree_leaves(
    corners: Corners, offsets: Offsets, words: Words, nodes: int, alive: int, scratch: Bytes
) -> Vector:
    """One tree's leaves for two runs of windows."""
    if nodes == 3:
        return _two_levels(corners, offsets, words, 0)
    if nodes == 7:
        right, left = (
            _two_levels(corners, offsets, words, 2),
            _two_levels(corners, offsets, words, 1),
        )
        return where(_goes_right(corners, offsets, words, 0), right, left)
    for lane in range(PAIR):  # too many nodes to test them all: walk down, window by window
        if alive >> lane & 1:
            cells, node = corners[lane // WIDE][lane % WIDE :], 0
            while node < nodes:
                node = 2 * node + 1 + (cells[offsets[node]] > np.uint8(words[node]))
            scratch[lane] = np.uint8(words[node])
    return load_halves((scratch, scratch[WIDE:]), 0)


@step
def _scan_pair(
    cells: Bytes, starts: tuple[int, int], alive: int, offsets: Offsets, words: Words,
    units: Floats, floors: Floats, defer_at: Ints, nodes: int, scratch: Bytes,
) -> tuple[int, Vector]:  # fmt: skip
    corners, total = (cells[starts[0] :], cells[starts[1] :]), simd.zeros_pair()
    for block in range(len(units)):
        block_sum, min_margin = simd.zero_shorts(), simd.zero_shorts() + 32767
        for tree in range(block * _BLOCK_TREES, (block + 1) * _BLOCK_TREES):
            leaves = _tree_leaves(corners, offsets[tree], words[tree], nodes, alive, scratch)
            block_sum += simd.signed_shorts(leaves)
            rise = simd.repeat_short(words, (tree, 2 * nodes + 1))
            min_margin = min(min_margin, block_sum - rise)
        alive &= simd.bits(total + simd.floats(min_margin) * units[block] > floors[block])
        if simd.count_bits(alive) <= defer_at[block]:
            return alive, simd.zeros_pair() + _DEFERRED
        total += simd.floats(block_sum) * units[block]
    return alive, total


@kernel
def _scan(
    cells: Bytes, runs: Ints, offsets: Offsets, words: Words, units: Floats, floors: Floats,
    defer_at: Ints, positions: Ints, scores: Floats,
) -> int:  # fmt: skip
    """Score the runs. Once at most `defer_at[block]` windows survive, they score `_DEFERRED`."""
    found, nodes = 0, offsets.shape[1]
    scratch, totals = np.zeros(PAIR, np.uint8), np.zeros(PAIR, np.float32)
    for run in range(0, len(runs), 2):
        starts, alive = (runs[run, 0], runs[run, 0]), runs[run, 1]
        if run + 1 < len(runs):
            starts, alive = (runs[run, 0], runs[run + 1, 0]), alive | runs[run + 1, 1] << WIDE
        # A constant count of nodes gives each common depth a loop of its own, without branches.
        if nodes == 3:
            ended = _scan_pair(
                cells, starts, alive, offsets, words, units, floors, defer_at, 3, scratch
            )
        elif nodes == 7:
            ended = _scan_pair(
                cells, starts, alive, offsets, words, units, floors, defer_at, 7, scratch
            )
        else:
            ended = _scan_pair(
                cells, starts, alive, offsets, words, units, floors, defer_at, nodes, scratch
            )
        alive, total = ended
        if alive:
            store(totals, 0, total)
        while alive:
            lane = simd.lowest_bit(alive)
            positions[found], scores[found] = starts[lane // WIDE] + lane % WIDE, totals[lane]
            found, alive = found + 1, alive ^ 1 << lane
    return found


@step
def _find_segments(offsets: Offsets, segments: Ints) -> int:
    """Write the first feature of each segment: up to `LANES` features at adjacent offsets."""
    count, first = 0, -LANES
    for feature in range(len(offsets)):
        if feature - first == LANES or offsets[feature] != offsets[feature - 1] + 1:
            segments[count] = first = feature
            count += 1
    return count


@step
def _pack(cells: Bytes, positions: Ints, offsets: Offsets, segments: Ints, packed: Bytes) -> None:
    """Set `packed[PAIR * f + n]` to feature f of the window at `positions[n]`."""
    for first in segments:  # what is written beyond a short segment is overwritten by the next
        simd.transpose_bytes(cells[offsets[first] :], positions, packed[PAIR * first :])


@kernel
def _scan_packed(
    cells: Bytes, offsets: Offsets, packed_offsets: Offsets, words: Words, units: Floats,
    floors: Floats, positions: Ints, scores: Floats,
) -> int:  # fmt: skip
    """Score the deferred windows. Move all that pass to the front, in order, and count them."""
    group, members = np.zeros(PAIR, np.int64), np.empty(PAIR, np.int64)
    lanes, totals = np.empty(PAIR, np.int64), np.empty(PAIR, np.float32)
    runs = np.zeros((2, 2), np.int64)
    never, segments = np.zeros(len(units), np.int64), np.empty(len(offsets), np.int64)
    segments = segments[: _find_segments(offsets, segments)]
    block = np.empty((len(offsets) + LANES) * PAIR + simd.CACHE_LINE, np.uint8)
    packed, count = block[simd.first_aligned(block) :], 0
    for window in range(len(positions)):
        if scores[window] == _DEFERRED:
            group[count], members[count], scores[window] = positions[window], window, -np.inf
            count += 1
        if count == PAIR or (count and window == len(positions) - 1):
            for run, first in enumerate(range(0, PAIR, WIDE)):
                runs[run, 0], runs[run, 1] = first, (1 << min(max(count - first, 0), WIDE)) - 1
                if count > first:
                    _pack(cells, group[first:], offsets, segments, packed[first:])
            found = _scan(packed, runs, packed_offsets, words, units, floors, never, lanes, totals)
            for n in range(found):
                scores[members[lanes[n]]] = totals[n]
            count = 0
    for window in range(len(positions)):
        if scores[window] > -np.inf:
            positions[count], scores[count] = positions[window], scores[window]
            count += 1
    return count


@lru_cache(maxsize=512)
def _deferral_limits(blocks: int, depth: int, features: int) -> Ints:
    """(blocks,) the number of surviving windows at or below which they are deferred and packed.

    The remaining work is unknown, so they are deferred once the trees to come cost as much as
    packing and scoring them, and those evaluated so far half as much.
    """
    if depth not in (2, 3):  # other trees are walked window by window anyway
        return np.zeros(blocks, np.int64)
    trees, done = blocks * _BLOCK_TREES, np.arange(1, blocks + 1) * _BLOCK_TREES
    window_cost = (trees + features * _PACKING_COST / 2**depth) / PAIR  # unit: one tree on two runs
    return np.asarray(np.minimum(2 * done, trees - done) / window_cost, np.int64)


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
        blocks, capacity = self._blocks, len(runs) * WIDE
        positions, scores = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
        trees = blocks.words, blocks.units, blocks.floors
        defer_at = _deferral_limits(len(blocks.units), self.forest.depth, len(offsets))
        found = _scan(
            cells, runs, offsets.take(blocks.features), *trees, defer_at, positions, scores
        )
        found = _scan_packed(
            cells, offsets, blocks.packed_offsets, *trees, positions[:found], scores[:found]
        )
        return positions[:found], scores[:found]

    def head(self, trees: int) -> Self:
        """The cascade of only the first trees."""
        forest = Forest(*(array[:trees] for array in astuple(self.forest)))
        weakest, typical = self.weakest[:trees], self.typical[:trees]
        return replace(self, forest=forest, weakest=weakest, typical=typical)

    def prune(self, best: Bytes, objects: int, false_positives: int) -> Self:
        """Fit the rejection thresholds by direct backward pruning.

        The whole forest's best detections, true or false, are the ones to keep, and after each
        tree the threshold is the lowest running score among them.
        Zhang and Viola, "Multiple-Instance Pruning for Learning Efficient Cascade Detectors", 2007.
        """
        traces = np.cumsum(self.forest.votes(best), axis=1)
        if not len(traces):  # no window fits the images, so reject at a score of 0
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
        features = np.pad(forest.features, (rows, (0, 0))).astype(np.int64)
        words = np.hstack([heap, rise])
        first_floors = floors[:, 0].astype(np.float32)
        packed_offsets = features.astype(np.uint32) * PAIR
        return _TreeBlocks(features, packed_offsets, words, units.astype(np.float32), first_floors)
