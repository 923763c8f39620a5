"""The pipeline that classifies images, and the file of `--out` for `classify` and `inspect`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxwood.data.formats.class_results import RecordFormat, check_class_results_name
from boxwood.data.formats.rows import Write, open_records, with_utc
from boxwood.io.drawing import draw_class, draw_heat
from boxwood.io.images import Rgb
from boxwood.models.classifier import Classifier, MultiLabelClassifier
from boxwood.pipeline.sinks import DrawingSink, ImageSink, RowSink
from boxwood.pipeline.sorting import MultiLabelSortSink, SortSink
from boxwood.pipeline.stream import Pipeline, from_pixels
from boxwood.results import ClassificationResult, MultiLabelResult
from boxwood.results.classification import NO_CLASS, UNSURE


def image_pipeline(
    classifier: Classifier, sort: Path | None, draw: Path | None
) -> Pipeline[ClassificationResult]:
    """Classify each image, and sort or draw it."""
    sinks: list[ImageSink[ClassificationResult]] = []
    if sort:
        sinks.append(SortSink(sort, classifier.classes))
    if draw:
        classifier.heat_map_backend()  # refuses a method that has none
        sinks.append(DrawingSink(draw, partial(_draw_heat_map, classifier)))
    return Pipeline("Classifying", from_pixels(classifier.classify), (), sinks)


def multi_label_pipeline(
    classifier: MultiLabelClassifier, sort: Path | None, draw: Path | None
) -> Pipeline[MultiLabelResult]:
    """Give each image its classes, and sort or draw it."""
    sinks: list[ImageSink[MultiLabelResult]] = []
    if sort:
        sinks.append(MultiLabelSortSink(sort, classifier.classes))
    if draw:
        sinks.append(DrawingSink(draw, partial(_draw_classes, classifier)))
    return Pipeline("Classifying", from_pixels(classifier.classify), (), sinks)


def record_sink(path: Path, format: RecordFormat, *, has_utc: bool = False) -> RowSink[Any, Write]:
    """A CSV, JSON or JSON Lines file with one record for each result.

    Args:
        has_utc: Whether the records of a live source have a UTC time.
    """
    is_csv = path.suffix.lower() == ".csv"

    def write_record(write: Write, record: dict[str, Any]) -> None:
        write([format.csv_row(record) if is_csv else record])

    def write_unread(write: Write, name: str) -> None:
        write_record(write, {"file_name": name, **format.unread})

    return RowSink(
        path,
        format.kind,
        check_class_results_name,
        open_writer=lambda file, source: open_records(
            file, with_utc(format.header, has_utc and source.is_live), live=source.is_live
        ),
        write_rows=lambda write, result: write_record(write, result.to_dict()),
        write_unread=write_unread if format.unread else None,
    )


def _draw_heat_map(classifier: Classifier, rgb: Rgb, result: ClassificationResult) -> Image.Image:
    location = classifier.locate(rgb, result.label)
    return draw_heat(rgb, location.heat, location.box, {result.name: result.probability})


def _draw_classes(
    classifier: MultiLabelClassifier, rgb: Rgb, result: MultiLabelResult
) -> Image.Image:
    """The evidence for all of an image's classes, with a box for each."""
    if result.is_novel or not result.labels:
        return draw_class(rgb, UNSURE if result.is_novel else NO_CLASS, None, None)
    locations = [classifier.locate(rgb, label) for label in result.labels]
    heat = np.stack([location.heat for location in locations]).max(axis=0)
    probabilities = {result.classes[label]: result.probabilities[label] for label in result.labels}
    return draw_heat(rgb, heat, [location.box for location in locations], probabilities)
