"""Running a classifier over images, and writing, sorting and drawing them."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from boxwood.api.load import as_model
from boxwood.data.formats.class_results import (
    CLASS_RESULTS,
    check_class_results_name,
    open_class_results,
)
from boxwood.errors import UsageError
from boxwood.io.drawing import draw_heat
from boxwood.io.images import Rgb
from boxwood.io.source import Inputs, PathLike, input_names, open_source
from boxwood.io.video.sources import is_camera_or_stream, is_video
from boxwood.models.classifier import Classifier
from boxwood.models.model import Model
from boxwood.pipeline.run import Run
from boxwood.pipeline.sinks import DrawingSink, ImageSink, RowSink, SortSink
from boxwood.pipeline.stream import Pipeline, check_sinks, for_each, from_pixels, write_rows
from boxwood.results import ClassificationResult
from boxwood.runtime.events import EventHandler
from boxwood.tasks.loading import as_classifier


def classify(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    out: PathLike | None = None,
    sort: PathLike | None = None,
    draw: PathLike | None = None,
    threshold: float = 0.0,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[ClassificationResult]:
    """Give each image a class, as `boxwood classify` does.

    Nothing is read until you iterate over the returned `Run`, or call its `finish`. Inputs that
    cannot be read are skipped, and listed in its `failures`. An image unlike the training images
    is `unsure`, unless the model was loaded with `max_novelty=None`.

    Args:
        inputs: Images, folders or patterns.
        model: A classifier, or a path that `load` opens.
        out: A file for every probability: `.csv`, `.json` or `.jsonl`.
        sort: A folder to copy the images into, with a subfolder for each class.
        draw: A folder for heat maps of the evidence for each image's class.
        threshold: The probability under which an image is `unsure`.
        threads: Cores for a model that is loaded here; all of them if not given.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    classifier = as_classifier(as_model(model, threads))
    if any(is_camera_or_stream(name) or is_video(Path(name)) for name in input_names(inputs)):
        raise UsageError("classify takes no video. In Python, use the model's classify_many.")
    image_sinks: list[ImageSink[ClassificationResult]] = []
    if sort:
        image_sinks.append(SortSink(Path(sort), classifier.classes))
    if draw:
        classifier.heat_map_backend()  # refuses a method that has none
        image_sinks.append(DrawingSink(Path(draw), partial(_draw_heat_map, classifier)))
    row_sinks = [_results_sink(Path(out), classifier)] if out else []
    sinks = [*row_sinks, *image_sinks]
    stages = [for_each(partial(_apply_threshold, threshold))]
    pipeline = Pipeline("Classifying", from_pixels(classifier.classify), stages, image_sinks)

    def results() -> Generator[ClassificationResult, None, None]:
        white = classifier.card.white
        with open_source(inputs, white=white, threads=classifier.threads, videos=False) as source:
            check_sinks(sinks, source, classifier.files, force=force)
            if out:
                check_class_results_name(Path(out))
            yield from write_rows(pipeline.run(source), sinks, source)

    return Run(results(), classifier.classes, sinks, on_event)


def _results_sink(path: Path, classifier: Classifier) -> RowSink[ClassificationResult, Any]:
    has_dropout = classifier.passes > 0
    return RowSink(
        path,
        CLASS_RESULTS,
        open_writer=lambda file, _: open_class_results(file, classifier.classes, has_dropout),
        write_rows=lambda write, result: write(result.to_dict()),
    )


def _apply_threshold(threshold: float, result: ClassificationResult) -> ClassificationResult:
    return replace(result, is_sure=result.is_sure and result.probability >= threshold)


def _draw_heat_map(classifier: Classifier, rgb: Rgb, result: ClassificationResult) -> Image.Image:
    location = classifier.locate(rgb, result.label)
    return draw_heat(rgb, location.heat, location.box, result.name, result.probability)
