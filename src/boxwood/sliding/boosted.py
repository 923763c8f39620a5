"""Boosted trees on channel features: aggregate channel features, or ACF.

Dollár, Appel, Belongie and Perona, "Fast Feature Pyramids for Object Detection", PAMI 2014.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features.channels import CHANNELS
from boxwood.features.resampling import Bytes
from boxwood.learning.boosting import Recipe, boost, forest_of
from boxwood.learning.forest import Forest
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.model.family import Job
from boxwood.sliding.bootstrap import train_sliding
from boxwood.sliding.cascade import Cascade
from boxwood.sliding.detector import Classifier, Search, SlidingDetector, scan
from boxwood.sliding.mining import Scene
from boxwood.sliding.settings import BoostedSettings
from boxwood.sliding.window import Window
from boxwood.storage import Arrays


@dataclass(frozen=True, slots=True)
class _Booster:
    settings: BoostedSettings
    rng: np.random.Generator
    threads: int

    def fit(
        self, positives: Sequence[Bytes], negatives: Sequence[Bytes], stages_left: int, doing: str
    ) -> Cascade:
        settings = self.settings
        count = max(settings.trees // 3**stages_left, min(settings.trees, 16))
        recipe = Recipe(settings.depth, settings.boosting == "discrete", settings.rate)
        trees = boost(positives, negatives, recipe, rng=self.rng, threads=self.threads)
        return Cascade.without_rejection(
            forest_of(list(track(itertools.islice(trees, count), doing, count)))
        )

    def prune(
        self, classifier: Classifier, window: Window, scenes: Sequence[Scene], false_alarms: float
    ) -> Cascade:
        """Fit the rejection thresholds by direct backward pruning.

        The whole forest scores every window of the scenes. Its best detections, true or false, are
        the ones to keep, and after each tree the threshold is the least running score among them.
        Zhang and Viola, "Multiple-Instance Pruning for Learning Efficient Cascade Detectors", 2007.
        """
        assert isinstance(classifier, Cascade)
        objects = [len(scene.objects(window)) for scene in scenes]

        def traces_in(scene: Scene) -> np.ndarray:
            most = round(2 * len(scene.objects(window)) + 4 * false_alarms)
            found = scan(classifier, window, scene.pyramid, scene.runs(window))
            features = window.features(scene.pyramid, scene.peaks(window, *found, most))
            return np.cumsum(classifier.forest.votes(features), axis=1)

        traces = np.concatenate(list(ordered_map(traces_in, scenes, self.threads)))
        if not len(traces):
            return replace(
                classifier,
                weakest=np.full_like(classifier.weakest, -1),
                typical=np.zeros_like(classifier.weakest),
            )
        best_first = traces[np.argsort(-traces[:, -1], kind="stable")]
        kept = best_first[: round(1.5 * sum(objects) + false_alarms * len(scenes))]
        weakest = kept.min(axis=0) - np.float32(1e-3)
        typical = np.median(kept[: max(sum(objects), 1)], axis=0)
        return replace(classifier, weakest=weakest, typical=typical)


def train(train: Dataset, val: Dataset, settings: BoostedSettings, job: Job) -> SlidingDetector:
    booster = _Booster(settings, np.random.default_rng([job.seed, 1]), job.threads)
    detector = train_sliding(train, val, settings, job, booster)
    arrays, structure = detector.export()
    return load(arrays, structure, settings, len(train.classes))


def load(
    arrays: Arrays, structure: dict[str, Any], settings: BoostedSettings, classes: int
) -> SlidingDetector:
    search = msgspec.convert(msgspec.to_builtins(structure["search"]), Search)
    cascades = []
    for n, window in enumerate(search.windows):
        forest = Forest(*(arrays[f"{n}.{part}"] for part in ("features", "thresholds", "leaves")))
        size = window.rows * CHANNELS * window.columns
        if (
            window.label >= classes
            or not 0 <= forest.features.min() <= forest.features.max() < size
        ):
            raise ValueError(f"window {n} has a class or a feature that does not exist")
        lines = arrays[f"{n}.weakest"], arrays[f"{n}.typical"]
        cascades.append(Cascade(forest, *lines, settings.speed, settings.leaf_offset))
    return SlidingDetector(search, tuple(cascades), settings)
