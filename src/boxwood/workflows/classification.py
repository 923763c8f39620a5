"""Scoring a classifier, or answers from anywhere, on folders of pictures."""

import logging
import os
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import fingerprint
from boxwood.data.names import some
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
        return replace(scores, notes=(*self.data.caveats, *self.notes))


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
