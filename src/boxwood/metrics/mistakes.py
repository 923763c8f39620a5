"""What went wrong, by kind, after Hoiem et al. (ECCV 2012) and Bolya et al. (TIDE, ECCV 2020)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matches
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Detections, Truth

LOOSE_IOU = 0.1  # a box that overlaps an object less is not on it at all
NONE = -1


class Kind(IntEnum):
    MISSED = 0  # an object with no hit, no box of the wrong class and no loose box
    BACKGROUND = 1  # a false positive of none of the kinds below
    WRONG_CLASS = 2  # fits an object of another class
    LOOSE_BOX = 3  # on an object of its class, with too little overlap
    DUPLICATE = 4  # fits an object of its class that a surer detection took


@dataclass(frozen=True, slots=True)
class Mistake:
    kind: Kind
    image: int
    label: int  # the detection's class, or the missed object's
    row: int  # in that image's Detections; NONE for a miss
    truth_row: int  # in that image's Truth; NONE on background
    gravity: float  # the detection's score, or the missed object's area
    overlap: float = 0.0  # IoU of the two boxes


def find_mistakes(
    truths: Sequence[Truth], found: Sequence[Detections], matches: Matches, iou: float
) -> list[Mistake]:
    """Every false positive and miss, by image, the surest first. `matches` were made at `iou`."""
    hits, alarms = matches.hits, matches.false_alarms
    order = np.lexsort((-matches.scores, matches.pictures))
    bounds = np.searchsorted(matches.pictures[order], np.arange(1, len(truths)))
    mistakes: list[Mistake] = []
    for image, (truth, own) in enumerate(zip(truths, np.split(order, bounds), strict=False)):
        wrong = list(_alarms(image, truth, found[image], matches.rows[own[alarms[own]]], iou))
        missed = truth.is_object
        missed[matches.truth_rows[own[hits[own]]]] = False
        missed[[alarm.truth_row for alarm in wrong if alarm.truth_row != NONE]] = False
        areas = geometry.areas(truth.boxes)
        mistakes += wrong
        mistakes += (
            Mistake(Kind.MISSED, image, int(truth.labels[row]), NONE, row, float(areas[row]))
            for row in np.flatnonzero(missed).tolist()
        )
    return mistakes


def _alarms(
    image: int, truth: Truth, found: Detections, rows: NDArray[np.int64], iou: float
) -> Iterator[Mistake]:
    counted = truth.is_object
    for row in rows.tolist():
        label, score = int(found.labels[row]), float(found.scores[row])
        overlaps = geometry.iou(found.boxes[row : row + 1], truth.boxes)[0] * counted
        own = overlaps * (truth.labels == label)
        for kind, among, least in (
            (Kind.DUPLICATE, own, iou),
            (Kind.WRONG_CLASS, overlaps, iou),
            (Kind.LOOSE_BOX, own, LOOSE_IOU),
        ):
            if (most := among.max(initial=0)) >= least:
                yield Mistake(kind, image, label, row, int(among.argmax()), score, float(most))
                break
        else:
            yield Mistake(Kind.BACKGROUND, image, label, row, NONE, score)
