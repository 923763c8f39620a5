"""Error analysis of detections: errors by kind, the confusion matrix and counting errors.

The kinds follow Hoiem et al. (ECCV 2012) and Bolya et al. (TIDE, ECCV 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matches
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations, Detections

LOOSE_IOU = 0.1  # a detection with less IoU with every object is a background error
NONE = -1


class Kind(IntEnum):
    """The kinds of detection error."""

    MISSED = 0  # an object with no true positive, no box of the wrong class and no loose box
    BACKGROUND = 1  # a false positive of none of the kinds below
    WRONG_CLASS = 2  # matches an object of another class
    LOOSE_BOX = 3  # on an object of its class, with too low an IoU
    DUPLICATE = 4  # matches an object of its class that a higher-scoring detection took


@dataclass(frozen=True, slots=True)
class Mistake:
    """One false positive, or one missed object."""

    kind: Kind
    image: int
    label: int  # the detection's class, or the missed object's
    row: int  # in that image's Detections; NONE for a miss
    truth_row: int  # in that image's Annotations; NONE on background
    severity: float  # the detection's score, or the missed object's area
    overlap: float = 0.0  # IoU of the two boxes


def find_mistakes(
    truths: Sequence[Annotations], found: Sequence[Detections], matches: Matches, iou: float
) -> list[Mistake]:
    """Every false positive and miss, by image and falling score. `matches` were made at `iou`."""
    is_true, is_false = matches.hits, matches.false_alarms
    order = np.lexsort((-matches.scores, matches.pictures))
    bounds = np.searchsorted(matches.pictures[order], np.arange(1, len(truths)))
    mistakes: list[Mistake] = []
    for image, (truth, of_image) in enumerate(zip(truths, np.split(order, bounds), strict=False)):
        rows = matches.rows[of_image[is_false[of_image]]].tolist()
        false_positives = [
            _classify_false_positive(image, truth, found[image], row, iou) for row in rows
        ]
        missed = truth.is_object
        missed[matches.truth_rows[of_image[is_true[of_image]]]] = False
        missed[[one.truth_row for one in false_positives if one.truth_row != NONE]] = False
        areas = geometry.areas(truth.boxes)
        mistakes += false_positives
        mistakes += (
            Mistake(Kind.MISSED, image, int(truth.labels[row]), NONE, row, float(areas[row]))
            for row in np.flatnonzero(missed).tolist()
        )
    return mistakes


def _classify_false_positive(
    image: int, truth: Annotations, found: Detections, row: int, iou: float
) -> Mistake:
    label, score = int(found.labels[row]), float(found.scores[row])
    any_class = geometry.iou(found.boxes[row : row + 1], truth.boxes)[0] * truth.is_object
    same_class = any_class * (truth.labels == label)
    if same_class.max(initial=0) >= iou:
        kind, ious = Kind.DUPLICATE, same_class
    elif any_class.max(initial=0) >= iou:
        kind, ious = Kind.WRONG_CLASS, any_class
    elif same_class.max(initial=0) >= LOOSE_IOU:
        kind, ious = Kind.LOOSE_BOX, same_class
    else:
        return Mistake(Kind.BACKGROUND, image, label, row, NONE, score)
    return Mistake(kind, image, label, row, int(ious.argmax()), score, float(ious.max()))


def confusion_matrix(
    truths: Sequence[Annotations], matches: Matches, mistakes: Sequence[Mistake]
) -> NDArray[np.int64]:
    """(classes + 1, classes + 1) true class by detected class. The last index is background.

    Every object counts once in its row, and every detection once in its column. An object goes to
    its true positive, else to the best-scoring box of a wrong class on it, else to background.
    """
    objects, hits = matches.objects.sum(axis=0), matches.hits
    n = len(objects)
    table = np.zeros((n + 1, n + 1), np.int64)
    table[range(n), range(n)] = np.bincount(matches.labels[hits], minlength=n)
    images, rows = matches.pictures[hits].tolist(), matches.truth_rows[hits].tolist()
    taken = set(zip(images, rows, strict=True))
    for mistake in mistakes:
        target = mistake.image, mistake.truth_row
        if mistake.kind is Kind.WRONG_CLASS and target not in taken:
            taken.add(target)
            table[truths[mistake.image].labels[mistake.truth_row], mistake.label] += 1
        elif mistake.kind is not Kind.MISSED:
            table[n, mistake.label] += 1
    table[:n, n] = objects - table[:n].sum(axis=1)
    return table


def counting_errors(matches: Matches) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(classes,) the mean absolute error of an image's count, and the mean error with its sign.

    Ignored detections are left out, as the objects beneath them are.
    """
    counted = matches.hits | matches.false_alarms
    errors = -matches.objects
    np.add.at(errors, (matches.pictures[counted], matches.labels[counted]), 1)
    return np.abs(errors).mean(axis=0), errors.mean(axis=0)
