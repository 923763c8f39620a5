"""Whether two scores on the same images differ by more than the choice of images explains.

Both are scored on the same resamples. A hard image lowers both, so their difference is known far
more closely than either score.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.bootstrap import Values, Weights


@dataclass(frozen=True, slots=True)
class Gap:
    """One score less another, with its 95% interval."""

    difference: float
    low: float
    high: float

    @classmethod
    def between(cls, first: Values, second: Values) -> Self:
        """Each holds a score for every column of the same `draws`."""
        differences = first - second
        bounds = np.nanquantile(differences[1:], (0.025, 0.975)).round(9)  # so that 0 is exact
        return cls(float(differences[0]), *bounds.tolist())

    @property
    def is_tie(self) -> bool:
        return self.low <= 0 <= self.high


def resampled_accuracies(
    labels: NDArray[np.int64], answers: NDArray[np.int64], weights: Weights
) -> dict[str, Values]:
    """(resamples,) each figure of a classifier. A class that was not drawn is left out."""
    owns = [labels == label for label in np.unique(labels)]
    shown = np.array([weights[own].sum(axis=0) for own in owns])
    right = np.array([weights[own & (answers == labels)].sum(axis=0) for own in owns])
    return {
        "balanced_accuracy": (right / np.maximum(shown, 1)).sum(axis=0) / (shown > 0).sum(axis=0),
        "accuracy": right.sum(axis=0) / shown.sum(axis=0),
    }
