"""`knn`, `svm`, `softmax` and `mlp`: one descriptor of the whole image, and a classifier."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.global_descriptors import STATISTICS, global_descriptors, image_statistics
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_trials
from boxwood.learning.neighbours import Neighbours, neighbour_trials
from boxwood.learning.novelty import NoveltyDetector, novelty_arrays
from boxwood.learning.selection import EVERY_ROW, FeatureTable, HyperparameterTrial
from boxwood.methods.classifiers import settings as kinds
from boxwood.methods.classifiers.settings import GlobalFeatureSettings
from boxwood.models.backends import ClassifierOutput
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext

_MIN_DEVIATION = 0.01  # so that a nearly constant statistic does not dominate


@dataclass(frozen=True, slots=True, eq=False)
class GlobalFeatureClassifier:
    """A classifier on concatenated descriptors of the whole image."""

    settings: GlobalFeatureSettings
    scales: Floats  # (F,) give each descriptor the same total variance
    head: Layers | Neighbours
    # Uses `image_statistics`, which detect out-of-distribution images better than descriptors.
    novelty: NoveltyDetector | None

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        """The logits and the novelty of an (H, W, 3) image."""
        features = np.concatenate(_descriptors(self.settings, rgb)) * self.scales
        novelty = self.novelty(image_statistics(rgb)) if self.novelty else None
        dropout = None
        if isinstance(self.settings, kinds.MlpSettings) and isinstance(self.head, Layers):
            dropout = partial(self.head.with_dropout, features)
        return ClassifierOutput(self.head(features), novelty, dropout)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and metadata to save."""
        arrays = {"scales": self.scales, **add_prefix("head", self.head.arrays())}
        return {**arrays, **novelty_arrays(self.novelty)}, {}


def _descriptors(settings: GlobalFeatureSettings, rgb: Rgb) -> list[Floats]:
    return global_descriptors(rgb, settings.features.split("+"), settings.size or 0)


def _descriptors_and_statistics(settings: GlobalFeatureSettings, rgb: Rgb) -> Floats:
    return np.concatenate([*_descriptors(settings, rgb), image_statistics(rgb)])


def _lengths(settings: GlobalFeatureSettings) -> list[int]:
    return [len(part) for part in _descriptors(settings, np.zeros((1, 1, 3), np.uint8))]


def train(
    data: ClassifierData, settings: GlobalFeatureSettings, context: TrainContext
) -> FitResult:
    """Fit the classifier that the type of `settings` selects, with cross-validation."""
    median_side = int(np.median([max(sample.width, sample.height) for sample in data.data]))
    settings = replace(settings, size=settings.size or min(max(median_side, 16), 64))
    describe = partial(_descriptors_and_statistics, settings)
    return data.train_in_time(describe, partial(_fit, settings), context)


def _fit(settings: GlobalFeatureSettings, data: ClassifierData, context: TrainContext) -> FitResult:
    lengths = _lengths(settings)
    vectors = data.feature_vectors(partial(_descriptors_and_statistics, settings), context)
    table = data.feature_table(vectors)
    descriptors, statistics = np.split(table.samples, [-STATISTICS], axis=1)
    novelty = NoveltyDetector.fit(
        table._replace(samples=statistics),
        context.seed,
        scales=1 / (statistics.std(axis=0) + _MIN_DEVIATION),
    )
    deviations = np.add.reduceat(descriptors.var(axis=0), np.cumsum([0, *lengths[:-1]])) ** 0.5
    scales = np.repeat(1 / np.maximum(deviations, 1e-3), lengths).astype(np.float32)
    table = table._replace(samples=descriptors * scales)
    best = data.best_trial(_trials(table, settings, context))
    model = GlobalFeatureClassifier(settings, scales, best.fit(EVERY_ROW), novelty)
    return FitResult(model, best.logits, History(chosen=best.choice))


def _trials(
    table: FeatureTable, settings: GlobalFeatureSettings, context: TrainContext
) -> Iterator[HyperparameterTrial[Any]]:
    layers = partial(layer_trials, seconds_left=context.seconds_left)
    match settings:
        case kinds.KnnSettings(distance=distance):
            powers = (int(distance[1]),) if distance else (1, 2)  # "l1" or "l2"
            return neighbour_trials(table, powers, context.threads)
        case kinds.MlpSettings(hidden=hidden):
            return layers("mlp", table, context.seed, hidden=hidden)
        case kinds.SvmSettings(penalty=penalty):
            return layers("svm", table, context.seed, penalty=penalty)
    assert isinstance(settings, kinds.SoftmaxSettings)
    return layers("softmax", table, context.seed, penalty=settings.penalty)


def load(
    arrays: Arrays,
    structure: object,
    settings: GlobalFeatureSettings,
    classes: int,
    hardware: Hardware,
) -> GlobalFeatureClassifier:
    """Validate and load what `export` saved."""
    scales, inputs = arrays["scales"].astype(np.float32), sum(_lengths(settings))
    if scales.shape != (inputs,) or not np.isfinite(scales).all():
        raise ValueError("the scales do not fit the features")
    kind = Neighbours if isinstance(settings, kinds.KnnSettings) else Layers
    head = kind.from_arrays(strip_prefix(arrays, "head"), inputs, classes)
    novelty = NoveltyDetector.from_arrays(arrays, STATISTICS)
    return GlobalFeatureClassifier(settings, scales, head, novelty)
