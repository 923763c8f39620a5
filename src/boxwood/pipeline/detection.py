"""The pipeline that runs a detector, for `detect` and `label`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from boxwood.errors import UsageError
from boxwood.io.images import Rgb
from boxwood.models.detector import Detector
from boxwood.pipeline.sinks import CropSink, DrawingSink, ImageSink
from boxwood.pipeline.stream import Pipeline, Stage, for_each, from_pixels
from boxwood.results import DetectionResult


@dataclass(frozen=True, slots=True)
class DetectOptions:
    """What to do with each image. It holds no model, so it can be sent to a cluster's workers."""

    threshold: float | None = None  # None takes the model's own
    classes: Sequence[str] | None = None  # None keeps all
    draw: Path | None = None
    crop: Path | None = None
    blur: bool = False  # blur the objects in the drawings, in place of outlining them

    def __post_init__(self) -> None:
        if self.blur and not self.draw:
            raise UsageError("--blur needs --draw DIR, the folder for the blurred images.")

    def pipeline(self, detector: Detector) -> Pipeline[DetectionResult]:
        """Build the pipeline that applies these options with a detector."""
        stages: list[Stage] = []
        if self.classes is not None:
            stages.append(for_each(partial(_keep_labels, detector.labels_of(self.classes))))
        sinks: list[ImageSink[DetectionResult]] = []
        if self.draw:
            sinks.append(DrawingSink(self.draw, self._draw))
        if self.crop:
            sinks.append(CropSink(self.crop, detector.classes))
        predict = partial(detector.detect, threshold=self.threshold)
        return Pipeline("Detecting", from_pixels(predict), stages, sinks)

    def _draw(self, rgb: Rgb, found: DetectionResult) -> Image.Image:
        return found.blur(rgb) if self.blur else found.draw(rgb)


def _keep_labels(labels: list[int], found: DetectionResult) -> DetectionResult:
    return found[np.isin(found.labels, labels)]
