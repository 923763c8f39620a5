"""A sum of decision trees on byte features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_DEPTH = 12
ALWAYS_LEFT = 255  # no byte is above this threshold


@dataclass(frozen=True, slots=True, eq=False)
class Forest:
    """Complete binary trees in heap order: node n has the children 2n + 1 and 2n + 2.

    A sample goes right where its feature is above the node's threshold. A branch that ends early
    is continued with `ALWAYS_LEFT` nodes, so that every tree has the same shape.
    """

    features: NDArray[np.int32]  # (trees, 2 ** depth - 1)
    thresholds: NDArray[np.uint8]  # (trees, 2 ** depth - 1)
    leaves: NDArray[np.float32]  # (trees, 2 ** depth)

    def __post_init__(self) -> None:
        arrays = self.features, self.thresholds, self.leaves
        if [array.dtype for array in arrays] != [np.int32, np.uint8, np.float32]:
            raise ValueError("features, thresholds and leaves must be int32, uint8 and float32")
        trees, leaves = self.leaves.shape
        if not trees or leaves not in [2**depth for depth in range(1, MAX_DEPTH + 1)]:
            raise ValueError(f"{trees} trees of {leaves} leaves are not a forest of whole trees")
        if not self.features.shape == self.thresholds.shape == (trees, leaves - 1):
            raise ValueError(f"{trees} trees of {leaves} leaves need {leaves - 1} nodes each")
        if not np.isfinite(self.leaves).all():
            raise ValueError("a leaf is not a number")

    def __len__(self) -> int:
        return len(self.leaves)

    @property
    def depth(self) -> int:
        return int(self.leaves.shape[1]).bit_length() - 1

    def votes(self, samples: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(N, trees) what each tree adds to the score of (N, F) samples."""
        trees = np.arange(len(self))
        nodes = np.zeros((len(samples), len(self)), np.intp)
        for _ in range(self.depth):
            values = np.take_along_axis(samples, self.features[trees, nodes], axis=1)
            nodes = 2 * nodes + 1 + (values > self.thresholds[trees, nodes])
        return np.asarray(self.leaves[trees, nodes - self.features.shape[1]])
