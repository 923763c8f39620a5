"""Bags of visual words in a spatial pyramid, and a linear SVM.

Lazebnik, Schmid and Ponce, "Beyond Bags of Features", CVPR 2006.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.local_features import LocalFeatures, PatchExtractor
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_trials
from boxwood.learning.novelty import NoveltyDetector, novelty_arrays
from boxwood.learning.selection import EVERY_ROW
from boxwood.learning.vocabulary import fit_vocabulary, k_smallest, squared_distances
from boxwood.methods.classifiers.settings import BowSettings
from boxwood.models.backends import ClassifierOutput
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.time_budget import Share

_SOFT_WORDS = 5  # nearest words that share a patch under soft assignment
_SOFTNESS = 0.25  # assignment temperature, relative to the nearest word's squared distance
_PATCHES_PER_WORD = 80  # to learn the vocabulary from


@dataclass(frozen=True, slots=True, eq=False)
class BowClassifier:
    """A visual vocabulary, and a linear classifier on its histograms."""

    settings: BowSettings
    words: Floats  # (W, D)
    head: Layers
    novelty: NoveltyDetector | None

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        """The logits and the novelty of an (H, W, 3) image."""
        features = histogram(_extractor(self.settings)(rgb), self.words, self.settings)
        return ClassifierOutput.of(features, self.head, self.novelty)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and metadata to save."""
        arrays = {"words": self.words, **add_prefix("head", self.head.arrays())}
        return {**arrays, **novelty_arrays(self.novelty)}, {}


def _extractor(s: BowSettings) -> PatchExtractor:
    return PatchExtractor(s.sampling, s.descriptor, s.space, s.correction or "none", s.size)


def histogram(local: LocalFeatures, words: Floats, settings: BowSettings) -> Floats:
    """The spatial pyramid of word frequencies, flat, square-rooted for the Hellinger kernel."""
    count = _SOFT_WORDS if settings.counts == "soft" else 1
    distances = squared_distances(local.values.astype(np.float32), words)
    nearest, distances = k_smallest(distances, count)
    weights = np.exp((distances[:, :1] - distances) / (_SOFTNESS * np.abs(distances[:, :1]) + 1e-6))
    weights /= weights.sum(axis=1, keepdims=True) * len(weights)
    parts = []
    for side in 2 ** np.arange(settings.levels):
        x, y = np.minimum(local.positions * side, side - 1).astype(int).T
        bins = (y * side + x)[:, None] * len(words) + nearest
        parts.append(np.bincount(bins.ravel(), weights.ravel(), side * side * len(words)))
    return np.sqrt(np.concatenate(parts), dtype=np.float32)


def train(data: ClassifierData, settings: BowSettings, context: TrainContext) -> FitResult:
    """Fit the vocabulary, and then the SVM."""

    def describe(rgb: Rgb) -> Floats:
        """Encode with a dummy vocabulary, to measure the time per image."""
        local = _extractor(settings)(rgb)
        words = np.zeros((settings.words, local.values.shape[1]), np.float32)
        return histogram(local, words, settings)

    return data.train_in_time(describe, partial(_fit, settings), context)


def _fit(settings: BowSettings, data: ClassifierData, context: TrainContext) -> FitResult:
    extract, rng = _extractor(settings), np.random.default_rng(context.seed)

    def compact(rgb: Rgb) -> LocalFeatures:
        positions, values = extract(rgb)
        return LocalFeatures(positions, values.astype(np.float16))

    cache = data.cache_descriptors(compact, lambda local: local.values.nbytes, context)
    share = _PATCHES_PER_WORD * settings.words / sum(len(local.values) for local in cache.values())
    drawn = [local.values[rng.random(len(local.values)) < share] for local in cache.values()]
    descriptors = np.concatenate(drawn, dtype=np.float32)
    seconds = Share.KMEANS * context.seconds_left()
    words = fit_vocabulary(descriptors, settings.words, context.seed, seconds)
    encode = partial(histogram, words=words, settings=settings)
    table = data.feature_table(data.encode_all(cache, compact, encode, context))
    best = data.best_trial(
        layer_trials("svm", table, context.seed, seconds_left=context.seconds_left)
    )
    model = BowClassifier(
        settings, words, best.fit(EVERY_ROW), NoveltyDetector.fit(table, context.seed)
    )
    return FitResult(model, best.logits, History(chosen=best.choice))


def load(
    arrays: Arrays, structure: object, settings: BowSettings, classes: int, hardware: Hardware
) -> BowClassifier:
    """Validate and load what `export` saved."""
    words, blank = arrays["words"], _extractor(settings)(np.zeros((1, 1, 3), np.uint8))
    if words.shape != (settings.words, blank.values.shape[1]) or not np.isfinite(words).all():
        raise ValueError("the words do not fit the descriptor")
    inputs = len(histogram(blank, words, settings))
    head = Layers.from_arrays(strip_prefix(arrays, "head"), inputs, classes)
    return BowClassifier(settings, words, head, NoveltyDetector.from_arrays(arrays, inputs))
