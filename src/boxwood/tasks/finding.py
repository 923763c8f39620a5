"""Fitting a zero-shot detector to unlabelled images."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from boxwood.io.images import Rgb
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.name_thresholds import MIN_SCORE, NameThreshold, Verdict, choose_thresholds
from boxwood.models.detector import Detector

log = logging.getLogger(__name__)


def fit_to_images(
    detector: Detector, images: Sequence[Rgb]
) -> tuple[Detector, list[NameThreshold]]:
    """The detector with the thresholds that these images call for."""
    found = list(detector.detect_many(images, threshold=MIN_SCORE))
    chosen = choose_thresholds(found, len(detector.classes))
    return with_thresholds(detector, chosen), chosen


def with_thresholds(detector: Detector, chosen: Sequence[NameThreshold]) -> Detector:
    """The detector with one of `chosen` for each class."""
    calibrations = tuple(PlattScaling(threshold=one.threshold) for one in chosen)
    return replace(detector, card=replace(detector.card, calibrations=calibrations))


def report_verdicts(classes: Sequence[str], chosen: Sequence[NameThreshold]) -> None:
    """Warn of each name that was not clearly found."""
    for name, one in zip(classes, chosen, strict=True):
        if one.verdict is Verdict.ABSENT:
            log.warning("Found no %r. If it is there, label it in `boxwood studio`.", name)
        elif one.verdict is Verdict.UNSURE:
            log.warning("The model is unsure of %r. Label it in `boxwood studio`.", name)
