"""The soft cascade: sum a forest over every window, and drop a window once it falls behind.

Bourdev and Brandt, "Robust Object Detection via Soft Cascade", CVPR 2005.

A run of 32 neighbouring windows goes through the trees together, one in each lane, until all have
been dropped. Every node is tested for every lane, which costs less than branching, and the windows
that last long come in clusters, so they share their trees.
"""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.resampling import Bytes, Ints
from boxwood.learning.forest import Forest
from boxwood.machine.jit import kernel, step
from boxwood.machine.lanes import (
    WIDE,
    Vector,
    bits,
    load_bytes,
    load_wide,
    store,
    where,
    zeros_wide,
)
from boxwood.sliding.window import Offsets
from boxwood.storage import Arrays


@step
def _two_levels(
    cells: Bytes, offsets: Offsets, thresholds: Bytes, leaves: Floats, node: int, leaf: int
) -> Vector:
    """The vote of the subtree of depth 2 at `node`, whose first leaf is `leaf`."""
    left, right = 2 * node + 1, 2 * node + 2
    return where(
        load_bytes(cells, offsets[node]) > thresholds[node],
        where(
            load_bytes(cells, offsets[right]) > thresholds[right],
            leaves[leaf + 3],
            leaves[leaf + 2],
        ),
        where(load_bytes(cells, offsets[left]) > thresholds[left], leaves[leaf + 1], leaves[leaf]),
    )


@step
def _vote(
    cells: Bytes, offsets: Offsets, thresholds: Bytes, leaves: Floats, alive: int, spare: Floats
) -> Vector:
    """One tree's vote for the run of windows that starts at `cells[0]`."""
    if len(leaves) == 4:
        return _two_levels(cells, offsets, thresholds, leaves, 0, 0)
    if len(leaves) == 8:
        return where(
            load_bytes(cells, offsets[0]) > thresholds[0],
            _two_levels(cells, offsets, thresholds, leaves, 2, 4),
            _two_levels(cells, offsets, thresholds, leaves, 1, 0),
        )
    for lane in range(WIDE):  # too many nodes to test them all: walk down, window by window
        if alive >> lane & 1:
            node = 0
            while node < len(offsets):
                node = 2 * node + 1 + (cells[offsets[node] + np.uint64(lane)] > thresholds[node])
            spare[lane] = leaves[node - len(offsets)]
    return load_wide(spare, 0)


@kernel
def _scan(
    cells: Bytes, runs: Ints, offsets: Offsets, thresholds: Bytes, leaves: Floats, floors: Floats,
    places: Ints, scores: Floats,
) -> int:  # fmt: skip
    found = 0
    spare = np.zeros(WIDE, np.float32)
    for run in range(len(runs)):
        start, alive = runs[run, 0], runs[run, 1]
        corner = cells[start:]
        total = zeros_wide()
        for tree in range(len(leaves)):
            total += _vote(corner, offsets[tree], thresholds[tree], leaves[tree], alive, spare)
            alive &= bits(total > floors[tree])
            if not alive:
                break
        if alive:
            store(spare, 0, total)
            for lane in range(WIDE):
                if alive >> lane & 1:
                    places[found], scores[found] = start + lane, spare[lane]
                    found += 1
    return found


@dataclass(frozen=True, slots=True, eq=False)
class Cascade:
    """A forest, and the score that a window must stay above after each of its trees."""

    forest: Forest
    weakest: Floats  # (trees,) the running score of the weakest detections worth keeping
    typical: Floats  # (trees,) that of a typical object
    speed: float = 0.0  # where the rejection line lies, from `weakest` at 0 to `typical` at 1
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
        forest = self.forest
        leaves = forest.leaves + np.float32(self.leaf_offset)
        floors = (self.weakest + self.speed * (self.typical - self.weakest)).astype(np.float32)
        places, scores = (
            np.empty(len(runs) * WIDE, np.int64),
            np.empty(len(runs) * WIDE, np.float32),
        )
        nodes = offsets[forest.features]
        found = _scan(cells, runs, nodes, forest.thresholds, leaves, floors, places, scores)
        return places[:found].copy(), scores[:found].copy()

    def arrays(self) -> Arrays:
        return {**asdict(self.forest), "weakest": self.weakest, "typical": self.typical}
