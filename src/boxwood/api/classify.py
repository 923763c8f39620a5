"""Running a classifier over images or video, and writing, sorting and drawing the results."""

import logging
import os
from pathlib import Path
from typing import Any, cast

from boxwood.api.load import as_model
from boxwood.data.dataset import SAMPLE_KINDS
from boxwood.data.formats.class_results import class_format, multi_label_format, timeline_format
from boxwood.errors import UsageError
from boxwood.io.files import optional_path
from boxwood.io.inputs import find_inputs
from boxwood.io.source import EVERY_FRAME, Inputs, PathLike, input_names, open_source
from boxwood.io.video.reader import check_rate
from boxwood.io.video.sources import is_camera_or_stream, is_video
from boxwood.models.classifier import Classifier, ImageClassifier, MultiLabelClassifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.model import Model
from boxwood.pipeline.classification import image_pipeline, multi_label_pipeline, record_sink
from boxwood.pipeline.outputs import Outputs
from boxwood.pipeline.run import Run
from boxwood.pipeline.sinks import DrawingSink, Sink
from boxwood.pipeline.sorting import SortSink
from boxwood.pipeline.stream import Pipeline
from boxwood.pipeline.timeline import TimelinePipeline, draw_caption
from boxwood.results import UNSURE
from boxwood.runtime.events import EventHandler
from boxwood.runtime.text import plural
from boxwood.tasks.loading import checked_model

log = logging.getLogger(__name__)


def classify(
    inputs: Inputs,
    model: Model | PathLike,
    *,
    out: PathLike | None = None,
    sort: PathLike | None = None,
    draw: PathLike | None = None,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    fps: float | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Run[Any]:
    """Give each image a class, or each video a timeline, as `boxwood classify` does.

    The results are `ClassificationResult`s, or from a multi-label model `MultiLabelResult`s. Those
    for video are `Segment`s. A clip model gives a short clip a single one.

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
        threshold: The probability under which an image or a segment is `unsure`, in place of
            the model's own. For a multi-label model, that from which any class is given.
        frames: Those to take from each video, as from `frame_range`.
        fps: The frame rate of videos that state none, or a wrong one.
        threads: Cores for a model that is loaded here; all of them if not given.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each event, such as a `Progress`, and may raise `Cancelled`.
    """
    check_rate(fps)
    loaded = as_model(model, threads)
    if threshold is not None:
        loaded = loaded.with_threshold(threshold)
    is_clip = SAMPLE_KINDS[loaded.card.task].is_clip
    if not isinstance(loaded, ImageClassifier):
        checked_model(loaded, ClipClassifier)
    if is_clip or _are_videos(input_names(inputs)):
        if isinstance(loaded, MultiLabelClassifier):
            raise UsageError(
                f"{loaded.name}: gives an image several classes, and a timeline holds one. Give "
                "images or, in Python, classify each frame with `model.classify_many(VIDEO)`."
            )
        classifier = cast(Classifier | ClipClassifier, loaded)
        timeline = TimelinePipeline(
            classifier,
            classifier.card.min_probability,
            DrawingSink(Path(draw), draw_caption) if draw else None,
            SortSink(Path(sort), classifier.classes) if sort else None,
        )
        rows = record_sink(Path(out), timeline_format(classifier.classes)) if out else None
        sinks: list[Sink] = [sink for sink in (rows, timeline.sorting, timeline.drawing) if sink]
        # Images among the inputs are left out of the source, and must still not be replaced.
        named = [Path(name) for name in input_names(inputs) if os.path.isfile(name)]  # noqa: PTH113
        outputs = Outputs(sinks, [*classifier.files, *named], force)
        videos = timeline.open_videos(inputs, frames, fps)
        return Run(videos, timeline.run, outputs, classifier.classes, on_event)
    pipeline: Pipeline[Any]
    if isinstance(loaded, MultiLabelClassifier):
        format = multi_label_format(loaded.classes, UNSURE)
        pipeline = multi_label_pipeline(loaded, optional_path(sort), optional_path(draw))
    else:
        classifier = checked_model(loaded, Classifier)
        format = class_format(loaded.classes, UNSURE, has_dropout=classifier.passes > 0)
        pipeline = image_pipeline(classifier, optional_path(sort), optional_path(draw))
    sinks = [*([record_sink(Path(out), format)] if out else []), *pipeline.sinks]
    outputs, white = Outputs(sinks, loaded.files, force), loaded.card.white
    images = open_source(inputs, frames=frames, white=white, threads=loaded.threads, videos=False)
    return Run(images, pipeline.run, outputs, loaded.classes, on_event)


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
