"""Bags of visual words in a spatial pyramid, and a linear SVM.

Lazebnik, Schmid and Ponce, "Beyond Bags of Features", CVPR 2006.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.patches import Local, Patches
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_candidates
from boxwood.learning.selection import EVERY_ROW
from boxwood.learning.vocabulary import learn_words, least, squared_distances
from boxwood.methods.classifiers.settings import BowSettings
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext

_SHARING = 5  # words, for soft counts
_SOFTNESS = 0.25  # of the squared distance to the nearest word
_PATCHES_A_WORD = 80  # to learn the vocabulary from
_CLUSTERING = 0.3  # of the time that is left then, at most


@dataclass(frozen=True, slots=True, eq=False)
class Bow:
    settings: BowSettings
    words: Floats  # (W, D)
    head: Layers

    def logits(self, rgb: Rgb) -> Floats:
        return self.head(histogram(_patches(self.settings)(rgb), self.words, self.settings))

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return {"words": self.words, **add_prefix("head", self.head.arrays())}, {}


def _patches(s: BowSettings) -> Patches:
    return Patches(s.sampling, s.descriptor, s.space, s.correction or "none", s.size)


def histogram(local: Local, words: Floats, settings: BowSettings) -> Floats:
    """The roots of the words' shares in each cell of each level, which suit a linear SVM."""
    sharing = _SHARING if settings.counts == "soft" else 1
    nearest, distances = least(squared_distances(local.values.astype(np.float32), words), sharing)
    weights = np.exp((distances[:, :1] - distances) / (_SOFTNESS * np.abs(distances[:, :1]) + 1e-6))
    weights /= weights.sum(axis=1, keepdims=True) * len(weights)
    parts = []
    for side in 2 ** np.arange(settings.levels):
        x, y = np.minimum(local.places * side, side - 1).astype(int).T
        bins = (y * side + x)[:, None] * len(words) + nearest
        parts.append(np.bincount(bins.ravel(), weights.ravel(), side * side * len(words)))
    return np.sqrt(np.concatenate(parts), dtype=np.float32)


def train(examples: ClassifierData, settings: BowSettings, context: TrainContext) -> FitResult:
    def describe(rgb: Rgb) -> Floats:
        """As slow as it will be once the words are learnt."""
        local = _patches(settings)(rgb)
        words = np.zeros((settings.words, local.values.shape[1]), np.float32)
        return histogram(local, words, settings)

    return examples.within_deadline(describe, partial(_fit, settings), context)


def _fit(settings: BowSettings, examples: ClassifierData, context: TrainContext) -> FitResult:
    patches, rng = _patches(settings), np.random.default_rng(context.seed)

    def compact(rgb: Rgb) -> Local:
        places, values = patches(rgb)
        return Local(places, values.astype(np.float16))

    first = examples.first(compact, lambda local: local.values.nbytes, context)
    share = _PATCHES_A_WORD * settings.words / sum(len(local.values) for local in first.values())
    drawn = [local.values[rng.random(len(local.values)) < share] for local in first.values()]
    descriptors = np.concatenate(drawn, dtype=np.float32)
    words = learn_words(
        descriptors, settings.words, context.seed, _CLUSTERING * context.deadline.left
    )
    counted = examples.each_after(
        first, compact, lambda local: histogram(local, words, settings), context
    )
    data = examples.feature_table(counted)
    best = examples.best_candidate(
        layer_candidates("svm", data, context.seed, seconds_left=lambda: context.deadline.left)
    )
    return FitResult(
        Bow(settings, words, best.fit(EVERY_ROW)), best.logits, History(chosen=best.choice)
    )


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: BowSettings,
    classes: int,
    hardware: Hardware,
) -> Bow:
    words, blank = arrays["words"], _patches(settings)(np.zeros((1, 1, 3), np.uint8))
    if words.shape != (settings.words, blank.values.shape[1]) or not np.isfinite(words).all():
        raise ValueError("the words do not fit the descriptor")
    inputs = len(histogram(blank, words, settings))
    return Bow(settings, words, Layers.of(strip_prefix(arrays, "head"), inputs, classes))
