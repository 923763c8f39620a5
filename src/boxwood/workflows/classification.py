"""Scoring a classifier, or answers from anywhere, on folders of pictures."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import fingerprint
from boxwood.errors import DataError
from boxwood.formats.answers import read_answers
from boxwood.metrics.classification import ClassificationScores
from boxwood.model.classifier import Classifier
from boxwood.workflows.pictures import over_pictures, with_white
from boxwood.workflows.tying import caveats, tie_classes

log = logging.getLogger(__name__)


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
        return replace(scores, notes=self.notes)


def run_classifier(model: Classifier, data: Dataset) -> Answers:
    classes, notes = tie_classes(model.classes, data)
    if not (data := data.with_classes(classes)):
        raise DataError(
            f"{data.root}: these pictures show none of the model's classes. Use another split."
        )
    readable, results = over_pictures(
        with_white(data, model.card.white),
        lambda rgb: (model.classify(rgb), fingerprint(rgb)),
        "Classifying",
        model.threads,
    )
    answers, prints = zip(*results, strict=True)
    notes += caveats(np.stack(prints), model.fingerprints, len(data))
    labels, probabilities = map(
        np.array, zip(*((a.label, a.probability) for a in answers), strict=True)
    )
    return Answers(readable, labels, probabilities, tuple(notes))


def answers_in(path: str | os.PathLike[str], data: Dataset) -> Answers:
    by_name = read_answers(Path(path), data)
    if missing := [sample.name for sample in data if sample.name not in by_name]:
        raise DataError(
            f"{path}: has no row for {len(missing)} of the {len(data)} pictures, such as "
            f"{missing[0]}. Classify them all, or name the others with --split."
        )
    names, probabilities = zip(*(by_name[sample.name] for sample in data), strict=True)
    given = tuple(dict.fromkeys(names))
    spelt = dict(zip(given, tie_classes(given, data)[0], strict=True))
    data = data.with_classes(dict.fromkeys([*data.classes, *spelt.values()]))
    labels = np.array([data.classes.index(spelt[name]) for name in names])
    return Answers(data, labels, np.array(probabilities))
