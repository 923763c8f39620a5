"""Scoring models and other tools' results on the same pictures, and timing the models."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.errors import LabelError, UsageError
from boxwood.formats import read_predictions
from boxwood.formats.answers import read_answers
from boxwood.machine.progress import track
from boxwood.machine.threads import limited_to
from boxwood.metrics.bootstrap import Values, draws, resampled
from boxwood.metrics.matching import Pool
from boxwood.metrics.paired import resampled_accuracies
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.workflows.classification import Answers, answers_in, run_classifier
from boxwood.workflows.evaluation import Trial, run_trial

_TIMED_PICTURES, _ROUNDS = 8, 3


@dataclass(frozen=True, slots=True, eq=False)
class Marks:
    """One contender's figures on one set of pictures."""

    resamples: dict[str, Values]  # by figure; the first of each is of the pictures as they are
    notes: tuple[str, ...]

    @property
    def figures(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self.resamples.items()}


def marks_of_model(model: Detector | Classifier, data: Dataset) -> Marks:
    if isinstance(model, Detector):
        return _marks(run_trial(model, data))
    return _marks(run_classifier(model, data))


def marks_of_files(
    files: Mapping[str, Path], parts: Mapping[str, Dataset]
) -> dict[str, dict[str, Marks]]:
    """By name and part, for the parts that a file has any results for, or that NAME@PART names."""
    marks: dict[str, dict[str, Marks]] = {}
    for given, path in files.items():
        name, _, part = given.partition("@")
        if part and part not in parts:
            raise UsageError(f"{given}: after the @ comes {' or '.join(parts)}.")
        try:
            outcomes = _outcomes(path, {part: parts[part]} if part else parts)
        except LabelError as error:
            advice = f"If it is for one split, write {name}@val or {name}@test."
            if part or len(parts) == 1 or not path.is_file():
                raise
            raise LabelError(f"{error}\n{advice}") from error
        marks.setdefault(name, {}).update({key: _marks(one) for key, one in outcomes.items()})
    return marks


def _outcomes(path: Path, parts: Mapping[str, Dataset]) -> Mapping[str, Trial | Answers]:
    first = next(iter(parts.values()))
    every = first.subset(sample for part in parts.values() for sample in part)
    if first.task == "classify":
        answered = read_answers(path, every)
        covered = {name: p for name, p in parts.items() if any(s.name in answered for s in p)}
        return {name: answers_in(path, part) for name, part in (covered or parts).items()}
    found, classes = read_predictions(path, every)
    trials = {}
    for name, part in parts.items():
        own = [found[sample.name] for sample in part]
        blank = sum(s.truth.counted.any() and not len(found[s.name]) for s in part)
        note = f"{blank} pictures with objects have no detection. Was the tool run on all of them?"
        if any(map(len, own)):
            trials[name] = Trial(part.with_classes(classes), own, (note,) if blank else ())
    return trials


def _marks(outcome: Trial | Answers) -> Marks:
    data, weights = outcome.data, draws(len(outcome.data))
    if isinstance(outcome, Answers):
        labels = np.array([sample.label for sample in data], np.int64)
        return Marks(resampled_accuracies(labels, outcome.labels, weights), outcome.notes)
    pool = Pool([sample.truth for sample in data], outcome.found, len(data.classes))
    figures = resampled(pool, weights, "coco", None)
    return Marks({name: figures[name] for name in ("ap", "ap50")}, outcome.notes)


def milliseconds(models: Mapping[str, Detector | Classifier], data: Dataset) -> dict[str, float]:
    """The mean over a few pictures of the best of a few rounds, in which the models take turns."""
    samples = data.samples[:: math.ceil(len(data) / _TIMED_PICTURES)]
    best = np.full((len(samples), len(models)), math.inf)
    calls = [m.detect if isinstance(m, Detector) else m.classify for m in models.values()]
    with limited_to(1):
        for times, sample in zip(best, track(samples, "Timing", len(samples)), strict=True):
            rgb = sample.read()
            for column, call in [*enumerate(calls)] * _ROUNDS:
                started = time.perf_counter()
                call(rgb)
                times[column] = min(times[column], time.perf_counter() - started)
    return dict(zip(models, (1000 * best.mean(axis=0)).tolist(), strict=True))
