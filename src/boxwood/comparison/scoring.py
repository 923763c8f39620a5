"""The splits of a comparison, and scoring and timing every model on them."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.errors import LabelError, UsageError
from boxwood.metrics.bootstrap import resample_weights
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.runtime.events import track
from boxwood.runtime.text import plural
from boxwood.runtime.threads import limit_blas_threads
from boxwood.tasks import TASKS
from boxwood.tasks.base import Evaluation, Task
from boxwood.tasks.splits import SplitName, SplitRequest, Splits

_TIMED_IMAGES, _TIMED_ROUNDS = 8, 3
_FEW_IMAGES = 30  # to validate on; with fewer, ties say little


@dataclass(frozen=True, slots=True, eq=False)
class BootstrapScores:
    """The scores of one model or tool on one split, for every bootstrap resample of it."""

    resamples: dict[str, NDArray[np.float64]]  # by metric; index 0 is the original images
    notes: tuple[str, ...]
    others: Mapping[str, float] = field(default_factory=dict)  # metrics that are not resampled

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        """Resample an evaluation. The weights depend only on its size, so scores are paired."""
        resamples = evaluation.bootstrap(resample_weights(len(evaluation.data)))
        return cls(resamples, evaluation.notes, evaluation.other_scores())

    @property
    def figures(self) -> dict[str, float]:
        """Each metric on the original images."""
        return {name: float(values[0]) for name, values in self.resamples.items()} | {**self.others}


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
        data = splits["val"].subset(chain.from_iterable(candidates.values()))
        try:
            evaluations = task.evaluate_covered_splits(path, data, candidates)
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
            inputs = [model.read_input(sample) for model in models.values()]
            for _ in range(_TIMED_ROUNDS):
                for column, model in enumerate(models.values()):
                    started = time.perf_counter()
                    model.predict(inputs[column])
                    best[row, column] = min(best[row, column], time.perf_counter() - started)
    return dict(zip(models, (1000 * best.mean(axis=0)).tolist(), strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class EvalSplits:
    """The images that every method is trained and scored on."""

    training: Splits
    scored: dict[str, Dataset]  # "val", and "test" if there is one; all images can be read
    is_held_out: bool  # if so, other tools may have trained on the validation images
    notes: tuple[str, ...]


def make_splits(
    data: Dataset,
    split: SplitName | None,
    val: SplitName | None,
    test: SplitName | None,
    context: TrainContext,
) -> EvalSplits:
    """No test image is trained on, and an image named for validation is not a test image."""
    test_samples = data.splits.get("test", ()) if test is None else data.split(test).samples
    named = {**data.splits, "test": test_samples}
    if split is not None:
        named["train"] = data.split(split).samples
    val_data = None if val is None else data.split(val)
    request = SplitRequest(replace(data, splits=named), val=val_data, needs_val=True)
    training = TASKS[data.task].split(request, context)

    scored, notes = {"val": training.val}, list(training.notes)
    val_names = {sample.name for sample in training.val}
    test_data = data.subset(sample for sample in test_samples if sample.name not in val_names)
    if shared := len(test_samples) - len(test_data):
        notes.append(
            f"The test scores leave out {plural(shared, data.noun)} that validation also has."
        )
    test_data = test_data.with_classes(training.val.classes).with_white(training.white)
    test_data = test_data.with_skeleton(training.val.skeleton)
    if test_data.object_counts().any():
        scored["test"], _ = map_readable(test_data, lambda _: None, "Reading", context.threads)
    if len(training.val) < _FEW_IMAGES:
        count = plural(len(training.val), f"validation {data.noun}")
        notes.append(f"With only {count}, a tie may hide a real difference.")
    return EvalSplits(training, scored, val is None and not data.splits.get("val"), tuple(notes))


def collect_notes(
    splits: EvalSplits,
    scores: Mapping[str, Mapping[str, BootstrapScores]],
    trained: Collection[str],
) -> tuple[str, ...]:
    """The caveats of the splits and of each score, without repeats."""
    notes, noun = [*splits.training.val.caveats, *splits.notes], splits.training.val.noun
    for name, by_split in scores.items():
        if "val" not in by_split:
            notes.append(f"{name} has no results for the validation {noun}s.")
        elif name not in trained and splits.is_held_out:
            notes.append(f"{name} may have been trained on the {noun}s that were held out here.")
        for split, of_model in by_split.items():
            if name not in trained:
                notes += [f"{name}, {split}: {note}" for note in of_model.notes]
            elif split == "test":  # the notes of `splits` cover the validation images
                notes += [f"test: {note}" for note in of_model.notes]
    return tuple(dict.fromkeys(notes))
