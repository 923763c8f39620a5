"""Running a classifier over images or video, and writing, sorting and drawing the results."""

import logging
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from boxwood.api.load import as_model
from boxwood.data.formats.class_results import (
    CLASS_RESULTS,
    TIMELINE,
    check_class_results_name,
    open_class_results,
    open_timeline,
    unread_class_row,
)
from boxwood.errors import UsageError
from boxwood.io.drawing import draw_heat
from boxwood.io.images import Rgb
from boxwood.io.inputs import find_inputs
from boxwood.io.source import EVERY_FRAME, Inputs, PathLike, input_names, open_source
from boxwood.io.video.reader import check_rate
from boxwood.io.video.sources import is_camera_or_stream, is_video
from boxwood.models.classifier import Classifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.model import Model
from boxwood.pipeline.run import Run
from boxwood.pipeline.sinks import DrawingSink, ImageSink, RowSink, Sink
from boxwood.pipeline.sorting import SortSink
from boxwood.pipeline.stream import Pipeline, check_sinks, for_each, from_pixels, write_rows
from boxwood.pipeline.timeline import TimelinePipeline, draw_caption
from boxwood.results import UNSURE, ClassificationResult
from boxwood.runtime.events import EventHandler
from boxwood.runtime.text import plural
from boxwood.tasks.loading import as_classifier

log = logging.getLogger(__name__)


def classify(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    out: PathLike | None = None,
    sort: PathLike | None = None,
    draw: PathLike | None = None,
    threshold: float = 0.0,
    frames: range = EVERY_FRAME,
    fps: float | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[ClassificationResult]:
    """Give each image a class, or each video a timeline, as `boxwood classify` does.

    The results for video are `Segment`s. A clip model gives a short clip a single one.

    Nothing is read until you iterate over the returned `Run`, or call its `finish`. Inputs that
    cannot be read are skipped, and listed in its `failures`. An image unlike the training images
    is `unsure`, unless the model was loaded with `max_novelty=None`.

    Args:
        inputs: Images or videos, as files, folders or patterns; or one camera or stream.
        model: A classifier of images or of clips, or a path that `load` opens.
        out: A file for every probability: `.csv`, `.json` or `.jsonl`. An image that cannot be
            read is `unsure` there, and has none.
        sort: A folder to copy the images into, with a subfolder for each class. A video is
            copied if it has one class throughout.
        draw: A folder for heat maps of the evidence for each image's class, or captioned videos.
        threshold: The probability under which an image or a segment is `unsure`.
        frames: Those to take from each video, as from `frame_range`.
        fps: The frame rate of videos that state none, or a wrong one.
        threads: Cores for a model that is loaded here; all of them if not given.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    check_rate(fps)
    loaded = as_model(model, threads)
    classifier = loaded if isinstance(loaded, ClipClassifier) else as_classifier(loaded)
    if isinstance(classifier, ClipClassifier) or _are_videos(input_names(inputs)):
        pipeline = TimelinePipeline(
            classifier,
            threshold,
            DrawingSink(Path(draw), draw_caption) if draw else None,
            SortSink(Path(sort), classifier.classes) if sort else None,
        )
        return _classify_videos(inputs, pipeline, out, frames, fps, force, on_event)
    image_sinks: list[ImageSink[ClassificationResult]] = []
    if sort:
        image_sinks.append(SortSink(Path(sort), classifier.classes))
    if draw:
        classifier.heat_map_backend()  # refuses a method that has none
        image_sinks.append(DrawingSink(Path(draw), partial(_draw_heat_map, classifier)))
    row_sinks = [_results_sink(Path(out), classifier)] if out else []
    sinks = [*row_sinks, *image_sinks]
    stages = [for_each(partial(_apply_threshold, threshold))]
    images = Pipeline("Classifying", from_pixels(classifier.classify), stages, image_sinks)

    def results() -> Generator[ClassificationResult, None, None]:
        white = classifier.card.white
        with open_source(
            inputs, frames=frames, white=white, threads=classifier.threads, videos=False
        ) as source:
            check_sinks(sinks, source, classifier.files, force=force)
            if out:
                check_class_results_name(Path(out))
            yield from write_rows(images.run(source), sinks, source)

    return Run(results(), classifier.classes, sinks, on_event)


def _are_videos(names: list[str]) -> bool:
    """Whether an image classifier is given video. A folder that has images gives only those."""
    if any(map(is_camera_or_stream, names)):
        return True
    paths = [file.path for file in find_inputs(names, videos=True).files]
    videos = sum(map(is_video, paths))
    if videos in (0, len(paths)):
        return videos > 0
    if any(is_video(Path(name)) for name in names):
        raise UsageError("The inputs mix images and videos. Classify each kind by itself.")
    log.info("Left out: %s among the images. Classify them by themselves.", plural(videos, "video"))
    return False


def _classify_videos(
    inputs: Inputs,
    pipeline: TimelinePipeline,
    out: PathLike | None,
    frames: range,
    fps: float | None,
    force: bool,
    on_event: EventHandler | None,
) -> Run[ClassificationResult]:
    model = pipeline.model
    if isinstance(model, ClipClassifier) and frames.step > 1:
        # Fewer frames would change the motion that it sees, and so its answers.
        log.info("--every is not used: this model takes %g frames a second.", model.settings.fps)
        frames = range(frames.start, frames.stop)
    rows = _timeline_sink(Path(out), model.classes) if out else None
    sinks: list[Sink] = [sink for sink in (rows, pipeline.sorting, pipeline.drawing) if sink]

    def results() -> Generator[ClassificationResult, None, None]:
        with open_source(inputs, frames=frames, threads=model.threads) as found:
            videos = [file for file in found.files if is_video(file.path)]
            source = replace(found, files=videos).at_rate(fps)
            if not source.has_video:
                raise UsageError(f"{model.name}: classifies clips, and no input is a video.")
            if images := len(found.files) - len(source.files):
                log.warning(
                    "The inputs mix images and clips; %s left out.", plural(images, "image")
                )
            if source.stream and pipeline.sorting:
                raise UsageError(
                    "--sort copies files, and a camera or a stream is none. Use --out."
                )
            check_sinks(sinks, source, [*model.files, *(f.path for f in found.files)], force=force)
            if out:
                check_class_results_name(Path(out))
            yield from write_rows(pipeline.run(source), sinks, source)

    return Run(results(), model.classes, sinks, on_event)


def _timeline_sink(path: Path, classes: tuple[str, ...]) -> RowSink[ClassificationResult, Any]:
    return RowSink(
        path,
        TIMELINE,
        open_writer=lambda file, source: open_timeline(file, classes, live=source.is_live),
        write_rows=lambda write, segment: write(segment.to_dict()),
    )


def _results_sink(path: Path, classifier: Classifier) -> RowSink[ClassificationResult, Any]:
    has_dropout = classifier.passes > 0
    unread = unread_class_row(classifier.classes, UNSURE, has_dropout)
    return RowSink(
        path,
        CLASS_RESULTS,
        open_writer=lambda file, _: open_class_results(file, classifier.classes, has_dropout),
        write_rows=lambda write, result: write(result.to_dict()),
        write_unread=lambda write, name: write({"file_name": name} | unread),
    )


def _apply_threshold(threshold: float, result: ClassificationResult) -> ClassificationResult:
    return replace(result, is_sure=result.is_sure and result.probability >= threshold)


def _draw_heat_map(classifier: Classifier, rgb: Rgb, result: ClassificationResult) -> Image.Image:
    location = classifier.locate(rgb, result.label)
    return draw_heat(rgb, location.heat, location.box, result.name, result.probability)
