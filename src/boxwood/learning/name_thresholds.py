"""Thresholds for a zero-shot detector, from its scores on unlabelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.detections import Detections

MIN_SCORE = 0.01  # lower scores are not read
DEFAULT_THRESHOLD = 0.15  # before any image has been seen


class Verdict(StrEnum):
    """What the scores say of a name."""

    FOUND = "found"
    UNSURE = "unsure"
    ABSENT = "absent"


@dataclass(frozen=True, slots=True)
class NameThreshold:
    """How to read one class's scores."""

    verdict: Verdict
    threshold: float  # a detection is an object from this score on
    doubtful: float  # from this score up to the threshold, it is an ignore region


def choose_thresholds(found: Sequence[Detections], num_classes: int) -> list[NameThreshold]:
    """One for each class, from each image's detections, whose scores are from 0 to 1."""
    best = np.zeros((len(found), num_classes))
    for row, detections in zip(best, found, strict=True):
        np.maximum.at(row, detections.labels, detections.scores)
    return [_choose(column) for column in best.T]


def _choose(best: NDArray[np.float64]) -> NameThreshold:
    top = float(np.quantile(best, 0.9)) if len(best) else 0.0
    if top < 0.09:
        return NameThreshold(Verdict.ABSENT, 1.0, 1.0)
    threshold = max(0.1, 0.4 * top)
    return NameThreshold(Verdict.FOUND if top > 0.18 else Verdict.UNSURE, threshold, threshold / 2)
