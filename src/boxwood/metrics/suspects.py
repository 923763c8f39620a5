"""Labels that are probably wrong, ranked by how far out-of-fold predictions disagree with them.

Every kind of mistake is scored by a rough probability, so that they rank on one scale: that the
prediction is right, times that it contradicts the label. The idea is that of confident learning
(Northcutt and others, JAIR 2021).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Sample
from boxwood.runtime.text import format_box
from boxwood.structures.boxes import ioa, iou
from boxwood.structures.detections import EVERY_CLASS, BoxFlag, Detections

Box = tuple[float, float, float, float]

MIN_SCORE = 0.1  # of a suspect
_SAME_OBJECT_IOU = 0.5
_MIN_PAIR_IOU = 0.2  # with less, a label and a detection are taken for two objects
_MIN_BOX_ERROR = 0.02  # of 1 - IoU: the limit of labelling precision
_LOOSE_DEVIATIONS = 1.5  # std above the typical log error, at which P(loose) is 0.5
_LOOSE_STEEPNESS = 3  # log odds for each further deviation
_MIN_LOOSE_ERROR = 0.2  # a box with a smaller error is never flagged
_CLASS_ODDS_POWER = 0.5  # class probabilities are overconfident beside calibrated detections
_WRONG_CLASS_ODDS, _LOOSE_ODDS = 0.6, 2.0  # beside a missing object's; set on planted mistakes


class SuspectKind(StrEnum):
    """What is thought to be wrong."""

    MISSING = "missing object"
    WRONG_CLASS = "wrong class"
    LOOSE = "loose box"
    MISFILED = "misfiled image"
    MISSING_CLASS = "missing class"  # of an image that may have several
    EXTRA_CLASS = "extra class"


@dataclass(frozen=True, slots=True)
class Suspect:
    """A label that is probably wrong or missing, and what a model would put in its place."""

    file: str  # the image's name in its data set
    kind: SuspectKind
    score: float  # from 0 to 1; higher is likelier to be a mistake
    box: Box | None  # as labelled, or where the missing object is; None for a whole image
    name: str | None  # the class as labelled; None for a missing object
    suggested_name: str  # for an extra class, that class
    suggested_box: Box | None

    @property
    def advice(self) -> str:
        """The suggested fix, as a sentence."""
        match self.kind:
            case SuspectKind.MISSING:
                return f"Add a box of {self.suggested_name}."
            case SuspectKind.LOOSE:
                return f"Move the box to {format_box(self.suggested_box)}."
            case SuspectKind.MISSING_CLASS:
                return f"Add the class {self.suggested_name}."
            case SuspectKind.EXTRA_CLASS:
                return f"Remove the class {self.name}."
            case _:
                return f"Change the class to {self.suggested_name}."

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood check --audit --json` prints them."""
        return {
            "file": self.file,
            "kind": str(self.kind),
            "score": round(self.score, 4),
            "box": self.box and [round(edge, 1) for edge in self.box],
            "class": self.name,
            "fix": {
                "class": None if self.kind == SuspectKind.EXTRA_CLASS else self.suggested_name,
                "box": self.suggested_box and [round(edge, 1) for edge in self.suggested_box],
            },
            "advice": self.advice,
        }


def class_suspects(data: Dataset, probabilities: NDArray[np.float64]) -> list[Suspect]:
    """Images that seem to be of another class, from their (N, classes) probabilities."""
    suspects = []
    for sample, row in zip(data, probabilities, strict=True):
        label, predicted = int(sample.labels[0]), int(row.argmax())
        score = float(row[predicted] - row[label])
        name, suggested = data.classes[label], data.classes[predicted]
        suspects.append(
            Suspect(sample.name, SuspectKind.MISFILED, score, None, name, suggested, None)
        )
    return ranked(suspects)


def multi_label_suspects(data: Dataset, probabilities: NDArray[np.float64]) -> list[Suspect]:
    """Classes that images seem to lack or to have wrongly, from (N, classes) probabilities."""
    presence, suspects = data.presence(), []
    margins = np.where(presence, 1 - 2 * probabilities, 2 * probabilities - 1)
    for row, label in np.argwhere(margins >= MIN_SCORE):
        file, name, score = data.samples[row].name, data.classes[label], float(margins[row, label])
        if presence[row, label]:
            suspects.append(Suspect(file, SuspectKind.EXTRA_CLASS, score, None, name, name, None))
        else:
            suspects.append(Suspect(file, SuspectKind.MISSING_CLASS, score, None, None, name, None))
    return ranked(suspects)


def box_suspects(
    data: Dataset,
    found: Sequence[Detections],
    probabilities: Sequence[NDArray[np.float64]],
    min_score: float = MIN_SCORE,
) -> list[Suspect]:
    """Missing objects, wrong classes and loose boxes.

    Args:
        found: Each image's detections, whose scores are probabilities.
        probabilities: For each image, (labels, classes) what each labelled box seems to be.
    """
    pairings = [_Pairing.of(sample, one) for sample, one in zip(data, found, strict=True)]
    box_errors = _BoxErrorModel.of(pairings)
    suspects: list[Suspect] = []
    for pairing, rows in zip(pairings, probabilities, strict=True):
        suspects += _label_suspects(pairing, rows, box_errors, data.classes)
        suspects += _missing_objects(pairing, data.classes)
    return ranked(suspects, min_score)


def ranked(suspects: list[Suspect], min_score: float = MIN_SCORE) -> list[Suspect]:
    """Those that are likely enough, the likeliest first."""
    likely = [suspect for suspect in suspects if suspect.score >= min_score]
    return sorted(likely, key=lambda suspect: -suspect.score)


@dataclass(frozen=True, slots=True, eq=False)
class _Pairing:
    """One image's labels and detections, paired one to one whatever their classes."""

    sample: Sample
    found: Detections
    ious: NDArray[np.float64]  # (labels, detections)
    pairs: dict[int, int]  # the row of a label's detection, by the label's row

    @staticmethod
    def of(sample: Sample, found: Detections) -> "_Pairing":
        from scipy.optimize import linear_sum_assignment

        ious = iou(sample.truth.boxes, found.boxes)
        # Weight IoU by score, since some weak detection overlaps almost any label.
        gains = ious * found.scores * (ious >= _MIN_PAIR_IOU) * sample.truth.is_object[:, None]
        rows, columns = linear_sum_assignment(gains, maximize=True)
        pairs = {int(r): int(c) for r, c in zip(rows, columns, strict=True) if gains[r, c] > 0}
        return _Pairing(sample, found, ious, pairs)


@dataclass(frozen=True, slots=True)
class _BoxErrorModel:
    """The distribution of 1 - IoU between labels and their detections, which is near log-normal.

    It is fitted by median and MAD, so loose boxes do not affect it. With an imprecise model, only
    large errors are flagged.
    """

    log_median: float
    log_deviation: float

    @staticmethod
    def of(pairings: Sequence[_Pairing]) -> "_BoxErrorModel":
        ious = np.array([one.ious[pair] for one in pairings for pair in one.pairs.items()] or [0])
        logs = np.log(np.maximum(1 - ious, _MIN_BOX_ERROR))
        median = float(np.median(logs))
        deviation = 1.4826 * float(np.median(np.abs(logs - median)))  # as for a normal distribution
        return _BoxErrorModel(median, max(deviation, 0.2))

    def loose_probability(self, overlap: float) -> float:
        """The probability that an IoU this low is the label's error, and not the model's."""
        even_odds = self.log_median + _LOOSE_DEVIATIONS * self.log_deviation
        excess = np.log(max(1 - overlap, _MIN_BOX_ERROR)) - max(even_odds, np.log(_MIN_LOOSE_ERROR))
        return float(1 / (1 + np.exp(-_LOOSE_STEEPNESS * excess / self.log_deviation)))


def _label_suspects(
    pairing: _Pairing,
    probabilities: NDArray[np.float64],
    box_errors: _BoxErrorModel,
    classes: Sequence[str],
) -> Iterator[Suspect]:
    """For each label, the likelier of a wrong class and a loose box."""
    sample, found = pairing.sample, pairing.found
    for row in np.flatnonzero(sample.truth.is_object).tolist():
        label = int(sample.truth.labels[row])
        wrong, loose = _wrong_class_probability(probabilities[row], label), 0.0
        if (column := pairing.pairs.get(row)) is not None:
            overlap = float(pairing.ious[row, column])
            loose = float(found.scores[column]) * box_errors.loose_probability(overlap)
            loose = _LOOSE_ODDS * loose / (_LOOSE_ODDS * loose + 1 - loose)
        box, name = _as_box(sample.truth.boxes[row]), classes[label]
        if wrong > loose:
            other = classes[probabilities[row].argmax()]
            yield Suspect(sample.name, SuspectKind.WRONG_CLASS, wrong, box, name, other, box)
        elif column is not None:
            suggested = _as_box(found.boxes[column])
            yield Suspect(sample.name, SuspectKind.LOOSE, loose, box, name, name, suggested)


def _wrong_class_probability(probabilities: NDArray[np.float64], label: int) -> float:
    """From a label's (classes,) probabilities. A mistake may name any of the other classes."""
    own = float(probabilities[label])
    if own >= probabilities.max():
        return 0.0
    against = _WRONG_CLASS_ODDS * ((1 - own) / (len(probabilities) - 1)) ** _CLASS_ODDS_POWER
    return float(against / (against + own**_CLASS_ODDS_POWER))


def _missing_objects(pairing: _Pairing, classes: Sequence[str]) -> Iterator[Suspect]:
    """Detections without a label, less those that repeat a label or a better detection."""
    sample, found = pairing.sample, pairing.found
    truth, paired = sample.truth, list(pairing.pairs.values())
    ignored = truth[~truth.is_object]
    applies = (ignored.flags == BoxFlag.DIFFICULT) | (ignored.labels == EVERY_CLASS)
    applies = applies | (ignored.labels == found.labels[:, None])
    is_ignored = (applies & (ioa(found.boxes, ignored.boxes) >= 0.5)).any(axis=1)
    explained = np.vstack([truth.boxes[truth.is_object], found.boxes[paired]])
    for column in np.argsort(-found.scores, kind="stable").tolist():
        if column in paired or is_ignored[column] or found.scores[column] < MIN_SCORE:
            continue
        box = found.boxes[column : column + 1]
        overlap = float(iou(box, explained).max(initial=0))
        score = float(found.scores[column]) * max(1 - (overlap / _SAME_OBJECT_IOU) ** 2, 0)
        explained = np.vstack([explained, box])
        name, place = classes[found.labels[column]], _as_box(box[0])
        yield Suspect(sample.name, SuspectKind.MISSING, score, place, None, name, place)


def _as_box(edges: NDArray[np.float64]) -> Box:
    x0, y0, x1, y1 = edges.round(1).tolist()
    return x0, y0, x1, y1
