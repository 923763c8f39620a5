"""A linear SVM on block-normalised histograms of oriented gradients.

Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features.channels import Floats
from boxwood.features.hog import CLIP, SPACING, BlockNormaliser
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.learning.linear import fit_svm
from boxwood.methods.sliding.detector import SlidingDetector, load_detector
from boxwood.methods.sliding.settings import HogSvmSettings
from boxwood.methods.sliding.training import train_sliding
from boxwood.methods.sliding.window import Offsets
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import WIDE, load_wide, store, zeros_wide

_MAX_SOLVER_VALUES = 2**25  # liblinear needs 16 bytes per feature value


@kernel
def _dot(cells: Bytes, runs: Ints, offsets: Offsets, weights: Floats, sums: Floats) -> None:
    for run in range(len(runs)):
        corner = cells[runs[run, 0] :]
        even = odd = zeros_wide()  # two sums, so that neither waits for the other
        for feature in range(0, len(offsets), 2):
            even += load_wide(corner, offsets[feature]) * weights[feature]
            odd += load_wide(corner, offsets[feature + 1]) * weights[feature + 1]
        store(sums, (run, 0), even + odd)


@dataclass(frozen=True, slots=True, eq=False)
class LinearScorer:
    """A linear SVM as a window classifier."""

    weights: Floats  # (F,) for each byte; F is even
    bias: float
    floor: float = -np.inf  # windows that score no more are rejected

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        """See `WindowClassifier.scan`."""
        sums = np.empty((len(runs), WIDE), np.float32)
        _dot(cells, runs, offsets, self.weights, sums)
        run, lane = np.nonzero(sums > self.floor - self.bias)
        is_valid = runs[run, 1] >> lane & 1 == 1
        return (runs[run, 0] + lane)[is_valid], sums[run, lane][is_valid] + np.float32(self.bias)

    def prune(self, best: Bytes, objects: int, false_positives: int) -> Self:
        """Set the score threshold that keeps this many of the (N, F) best detections."""
        scores = np.sort(best @ self.weights + self.bias)[::-1]
        kept = scores[: round(1.5 * objects) + 2 * false_positives]
        return replace(self, floor=float(kept.min(initial=0)))

    def arrays(self) -> Arrays:
        """The arrays to save."""
        return {"weights": self.weights, "levels": np.array([self.bias, self.floor])}


@dataclass(frozen=True, slots=True)
class _Solver:
    cost: float
    rng: np.random.Generator
    spacing = SPACING

    def transform(self, pyramids: Iterable[Pyramid]) -> BlockNormaliser:
        return BlockNormaliser()

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, context: TrainContext
    ) -> LinearScorer:
        samples = np.concatenate([positives, *negatives])
        is_object = np.arange(len(samples)) < len(positives)
        rows = slice(None, None, -(-samples.size // _MAX_SOLVER_VALUES))
        passes, seed = 20 if context.is_out_of_time() else 200, int(self.rng.integers(2**31))
        weights, bias = fit_svm(samples[rows], is_object[rows], self.cost, CLIP / 255, passes, seed)
        return LinearScorer(weights, bias)


def train(
    train: Dataset, val: Dataset, settings: HogSvmSettings, context: TrainContext
) -> tuple[SlidingDetector, History]:
    """Train `hog-svm`."""
    solver = _Solver(settings.cost, np.random.default_rng([context.seed, 1]))
    return train_sliding(train, val, settings, context, solver), History()


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: HogSvmSettings,
    classes: int,
    hardware: Hardware,
) -> SlidingDetector:
    """Validate and load what `SlidingDetector.export` saved."""

    def load_scorer(saved: Arrays, features: int) -> LinearScorer:
        weights, (bias, floor) = saved["weights"], saved["levels"].tolist()
        if weights.shape != (features,) or not np.isfinite(weights.sum() + bias + floor):
            raise ValueError("an SVM does not fit its window")
        return LinearScorer(weights.astype(np.float32), bias, floor)

    return load_detector(arrays, structure, settings, classes, BlockNormaliser(), load_scorer)
