"""Pseudo-labels: a teacher's confident detections become objects, and weak ones are ignored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import logistic, logit
from boxwood.structures.boxes import iou
from boxwood.structures.detections import Annotations, BoxFlag, Detections

IGNORE_SCORE_RATIO = 0.5  # of a class's threshold: weaker detections are background
_TOP_QUANTILE = 0.9  # of a class's scores
_DUPLICATE_IOU = 0.5

Scores = NDArray[np.float64]


def confidence_thresholds(found: list[Detections], thresholds: Scores) -> Scores:
    """(classes,) the score from which an uncalibrated teacher's detection counts as an object.

    Teachers differ in scale: if one scores clear objects 0.999, then 0.9 is unreliable. So the
    Scores differ by teacher: 0.9 is weak from one that gives clear objects 0.999. So the
    result lies halfway, in log-odds, from the given threshold to the class's top scores, and at
    least a quarter of the way to the top scores of any class.
    """
    detections = Detections.join(found)
    passing = detections[detections.scores >= thresholds[detections.labels]]
    margins = logit(passing.scores) - logit(thresholds)[passing.labels]
    top_margins = np.zeros_like(thresholds)
    for label in np.unique(passing.labels):
        top_margins[label] = np.quantile(margins[passing.labels == label], _TOP_QUANTILE)
    return logistic(logit(thresholds) + np.maximum(top_margins / 2, top_margins.max() / 4))


@dataclass(frozen=True, slots=True, eq=False)
class PseudoLabels:
    """The labels of one image."""

    truth: Annotations
    scores: Scores  # (N,) of its rows

    @classmethod
    def of(cls, found: Detections, thresholds: Scores) -> Self:
        """Label detections that are sorted by score. Weak duplicates stay background."""
        is_confident = found.scores >= thresholds[found.labels]
        same_class = found.labels[:, None] == found.labels
        is_duplicate = same_class & (iou(found.boxes, found.boxes) > _DUPLICATE_IOU)
        kept = is_confident | ~np.tril(is_duplicate, -1).any(axis=1)
        flags = np.where(is_confident, BoxFlag.OBJECT, BoxFlag.REGION).astype(np.uint8)
        return cls(Annotations.from_table(found, flags=flags)[kept], found.scores[kept])

    @property
    def expected_corrections(self) -> float:
        """About how many labels a reviewer would change: 1 per region, and 1 - score per object."""
        return float(np.where(self.truth.is_object, 1 - self.scores, 1).sum())
