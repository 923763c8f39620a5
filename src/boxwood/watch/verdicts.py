"""Following the verdict of an anomaly detector or a classifier through a camera's frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import ImageSource, SourceImage
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.classifier import Classifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.model import Model
from boxwood.pipeline.stream import Pipeline
from boxwood.results.classification import UNSURE
from boxwood.structures.roi import RegionOfInterest


class Reading(NamedTuple):
    """A model's answer for one frame."""

    verdict: str
    score: float
    reason: str | None = None  # of an anomaly detector's reject
    drift: NDArray[np.float32] | None = None  # for a `SetupMonitor`


def read_verdicts(
    model: Model, source: ImageSource, threshold: float | None, roi: RegionOfInterest
) -> Iterator[Reading]:
    """Yield a reading for each frame; or from a clip classifier, for each window."""
    if threshold is not None:
        model = model.with_threshold(threshold)
    least = model.card.min_probability
    if isinstance(model, ClipClassifier):
        for window in model.windows(image.frame for image in source if image.frame):
            step = model.step_of(window)
            label = int(step.probabilities.argmax())
            name = UNSURE if step.is_novel else model.classes[label]
            probability = float(step.probabilities[label])
            yield Reading(name if probability >= least else UNSURE, probability)
        return

    def predict(image: SourceImage, pixels: LazyImage) -> Reading | None:
        if image.is_still:
            return None
        if isinstance(model, AnomalyDetector):
            inspected = model.inspect(pixels, keep_image=False, roi=roi)
            return Reading(
                inspected.verdict.value, inspected.score, inspected.reason, inspected.drift
            )
        assert isinstance(model, Classifier)
        classified = model.classify(pixels)
        return Reading(classified.name if classified.is_sure else UNSURE, classified.probability)

    yield from Pipeline("Watching", predict, [_repeat_when_still]).run(source)


def _repeat_when_still(readings: Iterator[Reading | None]) -> Iterator[Reading | None]:
    latest = None
    for reading in readings:
        yield (latest := reading or latest)


class SteadyVerdict:
    """A verdict that changes only once another has lasted for `hold` seconds."""

    def __init__(self, hold: float, verdict: str | None) -> None:
        self.verdict = verdict
        self._hold = hold
        self._candidate: str | None = None
        self._since = 0.0

    def update(self, verdict: str, time: float) -> bool:
        """Take the next frame's verdict, and return whether the steady one has changed."""
        if verdict != self._candidate or time < self._since:
            self._candidate, self._since = verdict, time
        if verdict == self.verdict or time - self._since < self._hold:
            return False
        self.verdict = verdict
        return True
