"""Turning a teacher's detections into labels: objects where it is sure, and regions where not."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import logistic, logit
from boxwood.structures.boxes import iou
from boxwood.structures.detections import BoxFlag, Detections, Truth

IGNORE_SCORE_RATIO = 0.5  # of a class's threshold: weaker detections are background
_CLEAREST = 0.9  # the quantile of a class's scores that stands for its clearest objects
_SAME_OBJECT = 0.5  # IoU

Scores = NDArray[np.float64]


def confidence_thresholds(found: list[Detections], thresholds: Scores) -> Scores:
    """(classes,) from which score on a detection of an uncalibrated teacher is an object.

    Teachers use the scale differently: where one gives clear objects 0.999, its 0.9 is a guess.
    So the bar lies halfway, in log-odds, from the threshold to the class's clearest objects, and
    for a class that was only ever guessed, a quarter of the way to the clearest of any class.
    """
    every = Detections.join(found)
    passing = every[every.scores >= thresholds[every.labels]]
    rises, clear = (
        logit(passing.scores) - logit(thresholds)[passing.labels],
        np.zeros_like(thresholds),
    )
    for label in np.unique(passing.labels):
        clear[label] = np.quantile(rises[passing.labels == label], _CLEAREST)
    return logistic(logit(thresholds) + np.maximum(clear / 2, clear.max() / 4))


@dataclass(frozen=True, slots=True, eq=False)
class PseudoLabels:
    """The labels of one image."""

    truth: Truth
    scores: Scores  # (N,) of its rows

    @classmethod
    def of(cls, found: Detections, sure: Scores) -> Self:
        """`found` is best first. A weak echo of a better box is dropped, to stay a negative."""
        is_sure = found.scores >= sure[found.labels]
        alike = (iou(found.boxes, found.boxes) > _SAME_OBJECT) & (
            found.labels[:, None] == found.labels
        )
        kept = is_sure | ~np.tril(alike, -1).any(axis=1)
        marks = np.where(is_sure, BoxFlag.OBJECT, BoxFlag.REGION)
        return cls(Truth.of(found.boxes, found.labels, marks)[kept], found.scores[kept])

    @property
    def expected_corrections(self) -> float:
        """About how many of its labels a person would change: every region, and weak objects."""
        return float(np.where(self.truth.is_object, 1 - self.scores, 1).sum())
