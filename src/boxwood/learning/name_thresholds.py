"""Thresholds for a zero-shot detector, from its scores on unlabelled images.

Its scores are low, and their scale differs by name and by scene. The constants were chosen for
OWL-ViT; `benchmarks/finding.py` measures them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.pseudo_labels import IGNORE_SCORE_RATIO
from boxwood.structures.detections import Detections

MIN_SCORE = 0.01  # lower scores are not read
DEFAULT_THRESHOLD = 0.15  # where no images can be looked at first

_TOP_SHARE, _MAX_TOP_IMAGES = 0.1, 5  # the images whose best scores give a name's level
# The level that an absent name seldom reaches, in one image and in ten or more.
_NOISE_IN_ONE, _NOISE_IN_TEN = 0.1, 0.15
_FOUND_OVER_NOISE = 1.5
_CONVINCING_SCORE = 0.3  # of a single box, whatever the other images show
_MIN_THRESHOLD_IN_ONE, _MIN_THRESHOLD_IN_TEN = 0.05, 0.03
_MIN_UNSURE_THRESHOLD = 0.1
_WEAK_SHARE = 1 / 8  # of the level: a box below it is weak
_CLUTTER_WEIGHT = 0.14
_MAX_SHARE = 1 / 3  # of the level, for a threshold
_MIN_SHARE_PER_LEVEL = 1 / 8  # a name that scores high has false positives that score high

Scores = NDArray[np.float64]


class Verdict(StrEnum):
    """What the scores say of a name."""

    FOUND = "found"
    UNSURE = "unsure"
    ABSENT = "absent"  # or the model is blind to it, which looks the same


@dataclass(frozen=True, slots=True)
class NameThreshold:
    """How to read one class's scores."""

    verdict: Verdict
    threshold: float  # a detection is an object from this score on
    doubtful: float  # from this score up to the threshold, it is an ignore region


def choose_thresholds(found: Sequence[Detections], num_classes: int) -> list[NameThreshold]:
    """One for each class, from each image's detections, whose scores are from 0 to 1."""
    best = np.zeros((max(len(found), 1), num_classes))
    for row, detections in zip(best, found, strict=False):
        np.maximum.at(row, detections.labels, detections.scores)
    joined = Detections.join([one.boxes_only() for one in found])
    joined = joined[joined.scores >= MIN_SCORE]
    return [
        _choose(best[:, label], joined.scores[joined.labels == label])
        for label in range(num_classes)
    ]


def _choose(best: Scores, scores: Scores) -> NameThreshold:
    """From a class's best score in each image, and all of its scores."""
    top_count = min(math.ceil(_TOP_SHARE * len(best)), _MAX_TOP_IMAGES)
    level = float(np.sort(best)[-top_count:].mean())  # what its clearest objects score
    noise = _for_images(len(best), _NOISE_IN_ONE, _NOISE_IN_TEN)
    if level < noise and best.max() < _CONVINCING_SCORE:
        return NameThreshold(Verdict.ABSENT, _CONVINCING_SCORE, _CONVINCING_SCORE)
    if level < noise:
        verdict, lowest = Verdict.UNSURE, _CONVINCING_SCORE
    elif level < _FOUND_OVER_NOISE * noise:
        verdict, lowest = Verdict.UNSURE, _MIN_UNSURE_THRESHOLD
    else:
        verdict = Verdict.FOUND
        lowest = _for_images(len(best), _MIN_THRESHOLD_IN_ONE, _MIN_THRESHOLD_IN_TEN)
    threshold = max(round(level * _share_of_level(scores, level), 3), lowest)
    return NameThreshold(verdict, threshold, IGNORE_SCORE_RATIO * threshold)


def _for_images(count: int, in_one: float, in_ten: float) -> float:
    return float(np.interp(math.log10(count), (0, 1), (in_one, in_ten)))


def _share_of_level(scores: Scores, level: float) -> float:
    """With few weak boxes, even low scores are objects. Many show a cluttered scene."""
    strong = np.count_nonzero(scores >= max(_WEAK_SHARE * level, 2 * MIN_SCORE))
    weak = len(scores) - strong
    clutter = (weak + 2) / (strong + 1)  # the prior steadies the counts of a single image
    return float(np.clip(_CLUTTER_WEIGHT * clutter, _MIN_SHARE_PER_LEVEL * level, _MAX_SHARE))
