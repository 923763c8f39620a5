"""Boosted trees on channel features, plain (ACF) or filtered (LDCF and Checkerboards).

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features.filters import FilterBank, checkerboards, decorrelating, patches_of
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes
from boxwood.io.model_file import Arrays, strip_prefix
from boxwood.learning.boosting import Recipe, boost, forest_of
from boxwood.learning.forest import Forest
from boxwood.methods.sliding.bootstrap import train_sliding
from boxwood.methods.sliding.cascade import Cascade
from boxwood.methods.sliding.detector import Classifier, SlidingDetector, restored
from boxwood.methods.sliding.settings import BoostedSettings, CheckerboardsSettings, LdcfSettings
from boxwood.models.context import Deadline, Hardware, History, TrainContext
from boxwood.runtime.events import track

_FEWEST_TREES = 16


@dataclass(frozen=True, slots=True)
class _Booster:
    settings: BoostedSettings
    rng: np.random.Generator
    threads: int
    spacing = 1

    def transform(self, pyramids: Iterable[Pyramid]) -> FilterBank | None:
        settings = self.settings
        if not isinstance(settings, LdcfSettings | CheckerboardsSettings):
            return None
        patches = patches_of(pyramids, settings.reach, self.rng)
        if isinstance(settings, LdcfSettings):
            return FilterBank.fitted(decorrelating(patches, settings.filters), patches)
        return FilterBank.fitted(checkerboards(settings.reach), patches)

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, deadline: Deadline
    ) -> Cascade:
        settings = self.settings
        count = max(settings.trees // 3**stages_left, min(settings.trees, _FEWEST_TREES))
        recipe = Recipe(settings.depth, settings.boosting == "discrete", settings.rate)
        grown = boost([positives], negatives, recipe, rng=self.rng, threads=self.threads)
        trees = []
        for tree in track(itertools.islice(grown, count), "Growing trees", count):
            trees.append(tree)
            if len(trees) >= _FEWEST_TREES and deadline.passed:
                break
        return Cascade.without_rejection(forest_of(trees))

    def prune(
        self, classifier: Classifier, best: Bytes, objects: int, false_alarms: int
    ) -> Cascade:
        """Fit the rejection thresholds by direct backward pruning.

        The whole forest's best detections, true or false, are the ones to keep, and after each
        tree the threshold is the least running score among them.
        Zhang and Viola, "Multiple-Instance Pruning for Learning Efficient Cascade Detectors", 2007.
        """
        assert isinstance(classifier, Cascade)
        traces = np.cumsum(classifier.forest.votes(best), axis=1)
        if not len(traces):  # no window fits the images, so pass what the forest favours
            traces = np.zeros((1, len(classifier.forest)), np.float32)
        best_first = traces[np.argsort(-traces[:, -1], kind="stable")]
        kept = best_first[: max(round(1.5 * objects) + false_alarms, 1)]
        # The scan rounds leaves, and must not drop the very windows that set the line.
        rounding = np.abs(classifier.forest.leaves).max() / 32
        typical = np.median(kept[: max(objects, 1)], axis=0)
        return replace(classifier, weakest=kept.min(axis=0) - rounding, typical=typical)


def train(
    train: Dataset, val: Dataset, settings: BoostedSettings, context: TrainContext
) -> tuple[SlidingDetector, History]:
    booster = _Booster(settings, np.random.default_rng([context.seed, 1]), context.threads)
    detector = train_sliding(train, val, settings, context, booster)
    assert isinstance(detector.settings, BoostedSettings)
    return load(
        *detector.export(), detector.settings, len(train.classes), context.hardware
    ), History()


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: BoostedSettings,
    classes: int,
    hardware: Hardware,
) -> SlidingDetector:
    def cascade_of(own: Arrays, features: int) -> Cascade:
        forest = Forest(own["features"], own["thresholds"], own["leaves"])
        if not 0 <= forest.features.min() <= forest.features.max() < features:
            raise ValueError("a tree asks for a feature outside its window")
        return Cascade(forest, own["weakest"], own["typical"], settings.speed, settings.leaf_offset)

    bank = None
    if isinstance(settings, LdcfSettings | CheckerboardsSettings):
        filters = strip_prefix(arrays, "transform")
        bank = FilterBank.of(filters["weights"], filters["biases"], structure["stride"])
    return restored(arrays, structure, settings, classes, bank, cascade_of)
