"""A linear SVM on block-normalised histograms of oriented gradients.

Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features.channels import Floats
from boxwood.features.hog import CLIP, SPACING, BlockNormaliser
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.model_file import Arrays
from boxwood.learning.linear import fit_svm
from boxwood.methods.sliding.bootstrap import train_sliding
from boxwood.methods.sliding.detector import Classifier, SlidingDetector, restored
from boxwood.methods.sliding.settings import HogSvmSettings
from boxwood.methods.sliding.window import Offsets
from boxwood.models.context import Deadline, Hardware, History, TrainContext
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import WIDE, load_wide, store, zeros_wide

_MOST_VALUES = 2**25  # that the solver is given; it keeps 16 bytes for each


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
class Template:
    weights: Floats  # (F,) for each byte; F is even
    bias: float
    floor: float = -np.inf  # the score that a window must beat

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        sums = np.empty((len(runs), WIDE), np.float32)
        _dot(cells, runs, offsets, self.weights, sums)
        run, lane = np.nonzero(sums > self.floor - self.bias)
        tried = runs[run, 1] >> lane & 1 == 1
        return (runs[run, 0] + lane)[tried], sums[run, lane][tried] + np.float32(self.bias)

    def arrays(self) -> Arrays:
        return {"weights": self.weights, "levels": np.array([self.bias, self.floor])}


@dataclass(frozen=True, slots=True)
class _Solver:
    cost: float
    rng: np.random.Generator
    spacing = SPACING

    def transform(self, pyramids: Iterable[Pyramid]) -> BlockNormaliser:
        return BlockNormaliser()

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, deadline: Deadline
    ) -> Template:
        samples = np.concatenate([positives, *negatives])
        is_object = np.arange(len(samples)) < len(positives)
        rows = slice(None, None, -(-samples.size // _MOST_VALUES))
        passes, seed = 20 if deadline.passed else 200, int(self.rng.integers(2**31))
        line = fit_svm(
            samples[rows],
            is_object[rows],
            cost=self.cost,
            scale=CLIP / 255,
            passes=passes,
            seed=seed,
        )
        return Template(*line)

    def prune(
        self, classifier: Classifier, best: Bytes, objects: int, false_alarms: int
    ) -> Template:
        assert isinstance(classifier, Template)
        scores = np.sort(best @ classifier.weights + classifier.bias)[::-1]
        kept = scores[: round(1.5 * objects) + 2 * false_alarms]
        return replace(classifier, floor=float(kept.min(initial=0)))


def train(
    train: Dataset, val: Dataset, settings: HogSvmSettings, context: TrainContext
) -> tuple[SlidingDetector, History]:
    solver = _Solver(settings.cost, np.random.default_rng([context.seed, 1]))
    return train_sliding(train, val, settings, context, solver), History()


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: HogSvmSettings,
    classes: int,
    hardware: Hardware,
) -> SlidingDetector:
    def template_of(own: Arrays, features: int) -> Template:
        weights, (bias, floor) = own["weights"], own["levels"].tolist()
        if weights.shape != (features,) or not np.isfinite(weights.sum() + bias + floor):
            raise ValueError("an SVM does not fit its window")
        return Template(weights.astype(np.float32), bias, floor)

    return restored(arrays, structure, settings, classes, BlockNormaliser(), template_of)
