"""Scoring models and other tools' predictions on the same images, and timing the models."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import LabelError, UsageError
from boxwood.metrics.bootstrap import resample_weights
from boxwood.models.model import Model
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads
from boxwood.tasks.base import Evaluation, Task

_TIMED_IMAGES, _TIMED_ROUNDS = 8, 3


@dataclass(frozen=True, slots=True, eq=False)
class BootstrapScores:
    """The scores of one model or tool on one split, under every resampling of its images."""

    resamples: dict[str, NDArray[np.float64]]  # by metric; the first is on the images as they are
    notes: tuple[str, ...]

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        return cls(evaluation.bootstrap(resample_weights(len(evaluation.data))), evaluation.notes)

    @property
    def figures(self) -> dict[str, float]:
        """Each metric on the images as they are."""
        return {name: float(values[0]) for name, values in self.resamples.items()}


def score_files(
    task: Task, files: Mapping[str, Path], splits: Mapping[str, Dataset]
) -> dict[str, dict[str, BootstrapScores]]:
    """Scores by tool and split: on the splits that a file covers, or that NAME@SPLIT names."""
    scores: dict[str, dict[str, BootstrapScores]] = {}
    for given, path in files.items():
        name, _, split = given.partition("@")
        if split and split not in splits:
            raise UsageError(f"{given}: after the @ comes {' or '.join(splits)}.")
        candidates = {split: splits[split]} if split else splits
        try:
            evaluations = task.evaluate_covered_splits(path, candidates)
        except LabelError as error:
            if len(candidates) == 1 or not path.is_file():
                raise
            advice = f"If it is for one split, write {name}@val or {name}@test."
            raise LabelError(f"{error}\n{advice}") from error
        by_split = scores.setdefault(name, {})
        by_split.update({key: BootstrapScores.of(one) for key, one in evaluations.items()})
    return scores


def measure_latency(models: Mapping[str, Model], data: Dataset) -> dict[str, float]:
    """Milliseconds per image: the best of a few interleaved rounds, averaged over a few images."""
    samples = data.samples[:: math.ceil(len(data) / _TIMED_IMAGES)]
    best = np.full((len(samples), len(models)), math.inf)
    with limit_blas_threads(1):
        for row, sample in enumerate(track(samples, "Timing", len(samples))):
            rgb = sample.read()
            for _ in range(_TIMED_ROUNDS):
                for column, model in enumerate(models.values()):
                    started = time.perf_counter()
                    model.predict(rgb)
                    best[row, column] = min(best[row, column], time.perf_counter() - started)
    return dict(zip(models, (1000 * best.mean(axis=0)).tolist(), strict=True))
