"""Scoring a classifier, or answers from anywhere, on folders of pictures."""

import os
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.names import some
from boxwood.errors import DataError
from boxwood.formats.answers import read_answers
from boxwood.metrics.classification import ClassificationScores
from boxwood.model.classifier import Classifier
from boxwood.workflows.tying import run_tied


@dataclass(frozen=True, slots=True, eq=False)
class Answers:
    """Pictures and the classes that they were given, with the same class list on both sides."""

    data: Dataset
    labels: NDArray[np.int64]  # (N,)
    probabilities: NDArray[np.float64]  # (N,) of those
    notes: tuple[str, ...] = ()

    @property
    def scores(self) -> ClassificationScores:
        truth = np.array([sample.label for sample in self.data], np.int64)
        scores = ClassificationScores.of(truth, self.labels, self.data.classes)
        return replace(scores, notes=(*self.data.caveats, *self.notes))


def run_classifier(model: Classifier, data: Dataset) -> Answers:
    readable, answers, notes = run_tied(model, data, model.classify, "Classifying")
    labels = np.array([answer.label for answer in answers])
    return Answers(readable, labels, np.array([answer.probability for answer in answers]), notes)


def answers_in(path: str | os.PathLike[str], data: Dataset) -> Answers:
    by_name = read_answers(Path(path), data)
    if missing := [sample.name for sample in data if sample.name not in by_name]:
        raise DataError(
            f"{path}: has no row for {len(missing)} of the {len(data)} pictures, such as "
            f"{missing[0]}. Classify them all, or name the others with --split."
        )
    names, probabilities = zip(*(by_name[sample.name] for sample in data), strict=True)
    known = {_plain(name): name for name in data.classes}
    spelt = [name if name in data.classes else known.get(_plain(name), name) for name in names]
    strange = [name for name in dict.fromkeys(spelt) if name not in data.classes]
    notes = (f"Counted as wrong, since no picture is labelled so: {some(strange)}.",) * bool(
        strange
    )
    data = data.with_classes([*data.classes, *strange])
    labels = np.array([data.classes.index(name) for name in spelt])
    return Answers(data, labels, np.array(probabilities), notes)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
