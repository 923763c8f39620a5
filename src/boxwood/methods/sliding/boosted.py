"""Boosted trees on channel features, plain (ACF) or filtered (LDCF and Checkerboards).

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features import filters
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes
from boxwood.io.model_file import Arrays, strip_prefix
from boxwood.learning.boosting import Forest, boost, stack_trees
from boxwood.methods.sliding.cascade import Cascade
from boxwood.methods.sliding.detector import SlidingDetector, WindowModel, load_detector
from boxwood.methods.sliding.greyscale import ColourOrGreyDetector
from boxwood.methods.sliding.settings import BoostedSettings, CheckerboardsSettings, LdcfSettings
from boxwood.methods.sliding.training import train_sliding
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.runtime.events import track

_MIN_TREES = 16
# The coarse pass uses only the first trees. Windows that pass have their neighbours scored.
_EXCITER_SHARE, _MIN_EXCITER_TREES = 1 / 16, 64
_EXCITER_SPEED = 0.15  # added to its `speed`: one window per object is enough


@dataclass(frozen=True, slots=True)
class _Booster:
    settings: BoostedSettings
    rng: np.random.Generator
    threads: int
    spacing = 1

    def transform(self, pyramids: Iterable[Pyramid]) -> filters.FilterBank | None:
        settings = self.settings
        if not isinstance(settings, LdcfSettings | CheckerboardsSettings):
            return None
        patches = filters.sample_patches(pyramids, settings.reach, self.rng)
        if isinstance(settings, LdcfSettings):
            kernels = filters.decorrelation_filters(patches, settings.filters)
        else:
            kernels = filters.checkerboard_filters(settings.reach)
        return filters.FilterBank.scaled_to_bytes(kernels, patches)

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, context: TrainContext
    ) -> Cascade:
        settings = self.settings
        count = max(settings.trees // 3**stages_left, min(settings.trees, _MIN_TREES))
        grown = boost(
            [positives], negatives, depth=settings.depth, discrete=settings.boosting == "discrete",
            rate=settings.rate, rng=self.rng, threads=self.threads,
        )  # fmt: skip
        trees = []
        for tree in track(itertools.islice(grown, count), "Growing trees", count):
            trees.append(tree)
            if len(trees) >= _MIN_TREES and context.is_out_of_time():
                break
        return Cascade.without_rejection(stack_trees(trees))


def train(
    train: Dataset, val: Dataset, settings: BoostedSettings, context: TrainContext
) -> tuple[SlidingDetector, History]:
    """Train `acf`, `ldcf` or `checkerboards`, as the type of `settings` selects."""
    booster = _Booster(settings, np.random.default_rng([context.seed, 1]), context.threads)
    detector = train_sliding(train, val, settings, context, booster)
    assert isinstance(detector.settings, BoostedSettings)
    loaded = load(*detector.export(), detector.settings, len(train.classes), context.hardware)
    return loaded, History()


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: BoostedSettings,
    classes: int,
    hardware: Hardware,
) -> SlidingDetector:
    """Validate and load what `SlidingDetector.export` saved."""

    def load_cascade(saved: Arrays, features: int) -> Cascade:
        forest = Forest(saved["features"], saved["thresholds"], saved["leaves"])
        if not 0 <= forest.features.min() <= forest.features.max() < features:
            raise ValueError("a tree uses a feature outside its window")
        weakest, typical = saved["weakest"], saved["typical"]
        return Cascade(forest, weakest, typical, settings.speed, settings.leaf_offset)

    bank = None
    if isinstance(settings, LdcfSettings | CheckerboardsSettings):
        weights, biases = arrays["transform.weights"], arrays["transform.biases"]
        bank = filters.FilterBank.of(weights, biases, structure["stride"])
    detector = load_detector(arrays, structure, settings, classes, bank, load_cascade)
    if settings.crosstalk:
        detector = replace(detector, models=tuple(map(_with_exciter, detector.models)))
    if saved := structure.get("grey"):
        grey = load(strip_prefix(arrays, "grey"), saved, settings, classes, hardware)
        slope, bias = float(saved["slope"]), float(saved["bias"])
        return ColourOrGreyDetector(detector.plan, detector.models, settings, grey, slope, bias)
    return detector


def _with_exciter(model: WindowModel) -> WindowModel:
    assert isinstance(model.classifier, Cascade)
    trees = max(round(_EXCITER_SHARE * len(model.classifier.forest)), _MIN_EXCITER_TREES)
    head = model.classifier.head(trees)
    return replace(model, exciter=replace(head, speed=head.speed + _EXCITER_SPEED))
