"""The soft cascade: sum a forest over every window, and drop a window once it falls behind.

Bourdev and Brandt, "Robust Object Detection via Soft Cascade", CVPR 2005.

A run of 32 neighbouring windows goes through the trees together, one in each lane, until all have
been dropped. Every node is tested for every lane, which costs less than branching, and the windows
that last long come in clusters, so they share their trees. Trees go in squads of eight, whose
leaves are rounded to signed bytes of one unit and summed as shorts.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.learning.forest import Forest
from boxwood.methods.sliding.window import Offsets
from boxwood.runtime.jit import kernel, step
from boxwood.runtime.simd import (
    WIDE,
    Vector,
    bits,
    floats,
    load_bytes,
    repeat_byte,
    repeat_short,
    signed_shorts,
    store,
    where,
    zero_shorts,
    zeros_wide,
)

Words = NDArray[np.uint32]  # each holds one byte four times, or one short twice

_SQUAD = 8  # trees


class _Squads(NamedTuple):
    features: NDArray[np.int32]  # (trees, nodes)
    words: Words  # (trees, 2 * nodes + 2) thresholds, leaves, and the floor over the squad's
    units: Floats  # (squads,) the score of one step of a leaf
    floors: Floats  # (squads,) that of the squad's first tree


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
def _vote(
    cells: Bytes, offsets: Offsets, words: Words, nodes: int, alive: int, spare: Bytes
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
            spare[lane] = np.uint8(words[node])
    return load_bytes(spare, 0)


@step
def _scan_run(
    cells: Bytes, alive: int, offsets: Offsets, words: Words, units: Floats, floors: Floats,
    nodes: int, spare: Bytes,
) -> tuple[int, Vector]:  # fmt: skip
    total = zeros_wide()
    for squad in range(len(units)):
        gained, least = zero_shorts(), zero_shorts() + 32767
        for tree in range(squad * _SQUAD, (squad + 1) * _SQUAD):
            gained += signed_shorts(_vote(cells, offsets[tree], words[tree], nodes, alive, spare))
            least = min(least, gained - repeat_short(words, (tree, 2 * nodes + 1)))
        alive &= bits(total + floats(least) * units[squad] > floors[squad])
        if not alive:
            break
        total += floats(gained) * units[squad]
    return alive, total


@kernel
def _scan(
    cells: Bytes, runs: Ints, offsets: Offsets, words: Words, units: Floats, floors: Floats,
    places: Ints, scores: Floats,
) -> int:  # fmt: skip
    found, nodes = 0, offsets.shape[1]
    spare, totals = np.zeros(WIDE, np.uint8), np.zeros(WIDE, np.float32)
    for run in range(len(runs)):
        start, alive = runs[run, 0], runs[run, 1]
        corner = cells[start:]
        # A constant count of nodes gives each common depth a loop of its own, without branches.
        if nodes == 3:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, 3, spare)
        elif nodes == 7:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, 7, spare)
        else:
            alive, total = _scan_run(corner, alive, offsets, words, units, floors, nodes, spare)
        if alive:
            store(totals, 0, total)
            for lane in range(WIDE):
                if alive >> lane & 1:
                    places[found], scores[found] = start + lane, totals[lane]
                    found += 1
    return found


@dataclass(frozen=True, eq=False)
class Cascade:
    """A forest, and the score that a window must stay above after each of its trees."""

    forest: Forest
    weakest: Floats  # (trees,) the least running score of the detections worth keeping
    typical: Floats  # (trees,) that of a typical object
    speed: float = 0.5  # puts the line on `weakest`; 1 on `typical`; 0 as far under `weakest`
    leaf_offset: float = 0.0

    def __post_init__(self) -> None:
        for line in self.weakest, self.typical:
            if line.shape != (len(self.forest),) or not np.isfinite(line).all():
                raise ValueError(f"{len(self.forest)} trees need as many rejection thresholds")

    @classmethod
    def without_rejection(cls, forest: Forest) -> Self:
        lowest = np.full(len(forest), -1e30, np.float32)
        return cls(forest, lowest, lowest)

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        features, words, units, floors = self._squads
        most = len(runs) * WIDE
        places, scores = np.empty(most, np.int64), np.empty(most, np.float32)
        found = _scan(cells, runs, offsets.take(features), words, units, floors, places, scores)
        return places[:found].copy(), scores[:found].copy()

    def arrays(self) -> Arrays:
        return {**asdict(self.forest), "weakest": self.weakest, "typical": self.typical}

    @cached_property
    def _squads(self) -> _Squads:
        forest, rows = self.forest, (0, -len(self.forest) % _SQUAD)
        line = self.weakest + (2 * self.speed - 1) * (self.typical - self.weakest)
        floors = np.pad(line, rows, "edge").reshape(-1, _SQUAD)
        leaves = np.pad(forest.leaves + self.leaf_offset, (rows, (0, 0)))
        units = np.abs(leaves).reshape(len(floors), -1).max(axis=1, initial=1e-20) / 127
        steps = np.rint(leaves / units.repeat(_SQUAD)[:, None]).astype(np.int8)
        rises = np.rint((floors - floors[:, :1]) / units[:, None]).clip(-30000, 30000)
        thresholds = np.pad(forest.thresholds, (rows, (0, 0)))
        # Leaf n is node `nodes + n` of the heap, so the leaves simply follow the thresholds.
        heap = np.hstack([thresholds, steps.view(np.uint8)]).repeat(4, axis=1).view(np.uint32)
        rise = rises.reshape(-1, 1).astype(np.int16).repeat(2, axis=1).view(np.uint32)
        return _Squads(
            np.pad(forest.features, (rows, (0, 0))),
            np.hstack([heap, rise]),
            units.astype(np.float32),
            floors[:, 0].astype(np.float32),
        )
