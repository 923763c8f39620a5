"""The pipeline that runs a detector, for `detect` and `label`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.formats.writing import (
    RESULTS,
    ResultWriter,
    check_names,
    counts_kind,
    open_counts,
    open_results,
)
from boxwood.errors import UsageError
from boxwood.io.cropping import blur_boxes
from boxwood.io.images import Rgb
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import ImageSource, PathLike, SourceImage
from boxwood.models.detector import Detector, check_threshold
from boxwood.models.ensemble import Ensemble, merge_detections
from boxwood.pipeline.blurring import BLUR_THRESHOLD_RATIO, BlurPipeline, BlurResult
from boxwood.pipeline.sinks import CropSink, DrawingSink, ImageSink, RowSink
from boxwood.pipeline.stream import Pipeline, requiring_fit
from boxwood.results import DetectionResult, with_source
from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.measurements import check_pixel_size
from boxwood.structures.roi import WHOLE_IMAGE, RegionOfInterest


@dataclass(frozen=True, slots=True)
class DetectOptions:
    """What to do with each image. It holds no model, so it can be sent to a cluster's workers."""

    threshold: float | None = None  # None takes the model's own
    classes: Sequence[str] | None = None  # None keeps all
    draw: Path | None = None
    crop: Path | None = None
    blur: bool = False  # blur the objects in the drawings, in place of outlining them
    roi: RegionOfInterest = WHOLE_IMAGE
    pixel_size: float | None = None  # millimetres, for measurements

    def __post_init__(self) -> None:
        if self.blur and not self.draw:
            raise UsageError("--blur needs --draw DIR, the folder for the blurred images.")
        check_threshold(self.threshold)
        check_pixel_size(self.pixel_size)

    def pipeline(self, *detectors: Detector) -> Pipeline[DetectionResult]:
        """Build the pipeline that applies these options with one detector, or with several."""
        ensemble = Ensemble(detectors)
        labels = None if self.classes is None else ensemble.labels_of(self.classes)
        sinks: list[ImageSink[DetectionResult]] = []
        if self.draw:
            sinks.append(DrawingSink(self.draw, _draw))
        if self.crop:
            sinks.append(CropSink(self.crop, ensemble.classes))
        kind = BlurPipeline if self.blur else Pipeline
        predict = requiring_fit(self.roi, partial(self._predict, ensemble, labels))
        return kind("Detecting", predict, sinks=sinks)

    def _predict(
        self, ensemble: Ensemble, labels: list[int] | None, image: SourceImage, pixels: LazyImage
    ) -> DetectionResult:
        white = ensemble.detectors[0].card.white  # with which the source decodes `pixels`
        if self.blur:  # a missed frame would show a face, so each is searched on its own
            pixels.references = ()
        reported, blurred = [], []
        for detector in ensemble.detectors:
            own = pixels
            if detector.card.white != white and image.path and not image.frame:
                own = image.open(detector.card.white)
            raw = detector.predict_raw(own, 0 if self.blur else self.threshold)
            reported.append(detector.apply_calibration(raw, self.threshold))
            if self.blur:
                blurred.append(self._blur_candidates(detector, raw))
        parts = [_keep_labels(part, labels) for part in ensemble.relabel(reported)]
        found = merge_detections(parts, pixels.size)
        if self.roi:
            found = found[self.roi.keeps(found.boxes)]
        context = {
            "classes": ensemble.classes,
            "white": white,
            "skeleton": ensemble.skeleton,
            "image_size": pixels.size,
            "pixel_size": self.pixel_size,
        }
        if not self.blur:
            return with_source(DetectionResult.from_table(found, **context), image)
        hidden = [_keep_labels(one, labels) for one in ensemble.relabel(blurred)]
        regions = np.vstack([one.covering_boxes() for one in hidden])
        if self.roi:
            regions = regions[_reaches_into(self.roi, regions)]
        return with_source(BlurResult.from_table(found, regions=regions, **context), image)

    def _blur_candidates(self, detector: Detector, raw: Detections) -> Detections:
        """The detections that pass the lower threshold for blurring."""
        found = detector.apply_calibration(raw, 0.0)
        own = np.array([calibration.threshold for calibration in detector.card.calibrations])
        thresholds = own[found.labels] if self.threshold is None else self.threshold
        return found[found.scores >= BLUR_THRESHOLD_RATIO * thresholds]


def _draw(rgb: Rgb, found: DetectionResult) -> Image.Image:
    return blur_boxes(rgb, found.regions) if isinstance(found, BlurResult) else found.draw(rgb)


def _reaches_into(roi: RegionOfInterest, boxes: Boxes) -> NDArray[np.bool_]:
    """(N,) whether each box has its centre or a corner inside, since half a face shows a face."""
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)
    return np.asarray(roi.keeps(boxes) | roi.contains(corners).reshape(-1, 4).any(axis=1))


def _keep_labels(found: Detections, labels: list[int] | None) -> Detections:
    return found if labels is None else found[np.isin(found.labels, labels)]


def detection_row_sinks(
    out: PathLike | None, counts: PathLike | None, classes: Sequence[str], columns: list[str]
) -> list[RowSink[DetectionResult, ResultWriter]]:
    """The files of `--out` and `--counts`.

    Args:
        columns: The classes to count. Zeros for a class that was left out would read as counts.
    """

    def open_boxes(file: Path, source: ImageSource) -> AbstractContextManager[ResultWriter]:
        return open_results(file, classes, live=source.is_live)

    def open_table(file: Path, source: ImageSource) -> AbstractContextManager[ResultWriter]:
        return open_counts(file, columns, frames=source.has_video, live=source.is_live)

    def write(writer: ResultWriter, found: DetectionResult) -> None:
        writer.write(found.source or "", found, frame=found.frame, time=found.time, utc=found.utc)

    def write_counts(writer: ResultWriter, found: DetectionResult) -> None:
        labels = np.array([columns.index(name) for name in found.names])
        write(writer, replace(found, labels=labels))

    sinks = []
    if out:
        sinks.append(RowSink(Path(out), RESULTS, check_names, open_boxes, write))
    if counts:
        kind, check = counts_kind(classes), partial(check_names, None)
        sinks.append(RowSink(Path(counts), kind, check, open_table, write_counts))
    return sinks
