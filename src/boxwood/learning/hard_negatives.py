"""A linear SVM on a stream of samples, of which it keeps only the negatives that it finds hard."""

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.svm import Line, fit_svm

Floats = NDArray[np.float32]

_MOST_SAMPLES = 6000  # of all the SVMs together, half of them negatives
_COST = 1.0  # for samples of unit length


class MinedSvm:
    def __init__(self, seed: int, peers: int = 1) -> None:
        """`peers` SVMs share the memory."""
        self._seed, self._most = seed, max(_MOST_SAMPLES // (2 * peers), 200)
        self._positives: list[Floats] = []
        self._negatives: list[Floats] = []
        self._line: Line | None = None

    def add(self, positives: Floats, negatives: Floats) -> None:
        """Take (N, F) samples. When enough hard negatives have come, the SVM is fitted again."""
        self._positives += [*positives[: self._most - len(self._positives)]]
        if self._line:
            negatives = negatives[negatives @ self._line[0] + self._line[1] > -1]
        self._negatives += [row.copy() for row in negatives]
        if len(self._negatives) > self._most:
            hardest = np.arange(len(self._negatives))
            if line := self.fitted():
                hardest = np.argsort(-(np.array(self._negatives) @ line[0]))
            self._negatives = [self._negatives[row] for row in hardest[: self._most // 2]]

    def fitted(self) -> Line | None:
        """None until there are samples of both kinds."""
        if not (self._positives and self._negatives):
            return None
        samples = np.array(self._positives + self._negatives)
        is_object = np.arange(len(samples)) < len(self._positives)
        scale = 1 / (np.linalg.norm(samples - samples.mean(axis=0), axis=1).mean() + 1e-9)
        self._line = fit_svm(
            samples, is_object, cost=_COST, scale=scale, passes=100, seed=self._seed
        )
        return self._line
