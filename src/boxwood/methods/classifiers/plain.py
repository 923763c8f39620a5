"""`knn`, `svm`, `softmax` and `mlp`: one descriptor of the whole image, and a classifier."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.whole import described
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_candidates
from boxwood.learning.neighbours import Neighbours, neighbour_candidates
from boxwood.learning.selection import EVERY_ROW, Candidate, FeatureTable
from boxwood.methods.classifiers import settings as kinds
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext


@dataclass(frozen=True, slots=True, eq=False)
class Plain:
    settings: kinds.WholeSettings
    scales: Floats  # (F,) which give each descriptor the same say
    head: Layers | Neighbours

    def logits(self, rgb: Rgb) -> Floats:
        return self.head(np.concatenate(_parts(rgb, self.settings)) * self.scales)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return {"scales": self.scales, **add_prefix("head", self.head.arrays())}, {}


def _parts(rgb: Rgb, settings: kinds.WholeSettings) -> list[Floats]:
    return described(rgb, settings.features.split("+"), settings.size or 0)


def _lengths(settings: kinds.WholeSettings) -> list[int]:
    return [len(part) for part in _parts(np.zeros((1, 1, 3), np.uint8), settings)]


def train(
    examples: ClassifierData, settings: kinds.WholeSettings, context: TrainContext
) -> FitResult:
    usual = int(np.median([max(sample.width, sample.height) for sample in examples.data]))
    settings = replace(settings, size=settings.size or min(max(usual, 16), 64))
    return examples.within_deadline(
        partial(_parts, settings=settings), partial(_fit, settings), context
    )


def _fit(
    settings: kinds.WholeSettings, examples: ClassifierData, context: TrainContext
) -> FitResult:
    lengths = _lengths(settings)
    data = examples.feature_table(
        examples.feature_vectors(lambda rgb: np.concatenate(_parts(rgb, settings)), context)
    )
    spreads = np.add.reduceat(data.samples.var(axis=0), np.cumsum([0, *lengths[:-1]])) ** 0.5
    scales = np.repeat(1 / np.maximum(spreads, 1e-3), lengths).astype(np.float32)
    candidates = _candidates(data._replace(samples=data.samples * scales), settings, context)
    best = examples.best_candidate(candidates)
    return FitResult(
        Plain(settings, scales, best.fit(EVERY_ROW)), best.logits, History(chosen=best.choice)
    )


def _candidates(
    data: FeatureTable, settings: kinds.WholeSettings, context: TrainContext
) -> Iterator[Candidate[Any]]:
    layers = partial(layer_candidates, seconds_left=lambda: context.deadline.left)
    match settings:
        case kinds.KnnSettings(distance=distance):
            return neighbour_candidates(
                data, (int(distance[1]),) if distance else (1, 2), context.threads
            )
        case kinds.MlpSettings(hidden=hidden):
            return layers("mlp", data, context.seed, hidden=hidden)
        case kinds.SvmSettings(penalty=penalty):
            return layers("svm", data, context.seed, penalty=penalty)
    assert isinstance(settings, kinds.SoftmaxSettings)
    return layers("softmax", data, context.seed, penalty=settings.penalty)


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: kinds.WholeSettings,
    classes: int,
    hardware: Hardware,
) -> Plain:
    scales, inputs = arrays["scales"].astype(np.float32), sum(_lengths(settings))
    if scales.shape != (inputs,) or not np.isfinite(scales).all():
        raise ValueError("the scales do not fit the features")
    head = Neighbours if isinstance(settings, kinds.KnnSettings) else Layers
    return Plain(settings, scales, head.of(strip_prefix(arrays, "head"), inputs, classes))
