"""The pipeline that classifies images, and the files of `classify --out`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from boxwood.data.formats.class_results import (
    CLASS_RESULTS,
    TIMELINE,
    check_class_results_name,
    open_class_results,
    open_timeline,
    unread_class_row,
)
from boxwood.io.drawing import draw_heat
from boxwood.io.images import Rgb
from boxwood.models.classifier import Classifier
from boxwood.pipeline.sinks import DrawingSink, ImageSink, RowSink
from boxwood.pipeline.sorting import SortSink
from boxwood.pipeline.stream import Pipeline, from_pixels
from boxwood.results import UNSURE, ClassificationResult


def image_pipeline(
    classifier: Classifier, threshold: float, sort: Path | None, draw: Path | None
) -> Pipeline[ClassificationResult]:
    """Classify each image, and answer unsure under the probability `threshold`."""
    sinks: list[ImageSink[ClassificationResult]] = []
    if sort:
        sinks.append(SortSink(sort, classifier.classes))
    if draw:
        classifier.heat_map_backend()  # refuses a method that has none
        sinks.append(DrawingSink(draw, partial(_draw_heat_map, classifier)))
    stages = [partial(map, partial(_apply_threshold, threshold))]
    return Pipeline("Classifying", from_pixels(classifier.classify), stages, sinks)


def timeline_sink(path: Path, classes: tuple[str, ...]) -> RowSink[ClassificationResult, Any]:
    """The file of `--out` for videos, with a row for each segment."""
    return RowSink(
        path,
        TIMELINE,
        check_class_results_name,
        open_writer=lambda file, source: open_timeline(file, classes, live=source.is_live),
        write_rows=lambda write, segment: write(segment.to_dict()),
    )


def results_sink(path: Path, classifier: Classifier) -> RowSink[ClassificationResult, Any]:
    """The file of `--out` for images."""
    has_dropout = classifier.passes > 0
    unread = unread_class_row(classifier.classes, UNSURE, has_dropout)
    return RowSink(
        path,
        CLASS_RESULTS,
        check_class_results_name,
        open_writer=lambda file, _: open_class_results(file, classifier.classes, has_dropout),
        write_rows=lambda write, result: write(result.to_dict()),
        write_unread=lambda write, name: write({"file_name": name} | unread),
    )


def _apply_threshold(threshold: float, result: ClassificationResult) -> ClassificationResult:
    return replace(result, is_sure=result.is_sure and result.probability >= threshold)


def _draw_heat_map(classifier: Classifier, rgb: Rgb, result: ClassificationResult) -> Image.Image:
    location = classifier.locate(rgb, result.label)
    return draw_heat(rgb, location.heat, location.box, result.name, result.probability)
