"""Streaming videos through a classifier of images or of clips, into segments and captions."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from boxwood.data.dataset import SAMPLE_KINDS, TaskName
from boxwood.errors import PictureError, UsageError
from boxwood.io.drawing import draw_class
from boxwood.io.images import Frame, Rgb
from boxwood.io.source import ImageSource, Inputs, SourceImage, open_source, skip_failures
from boxwood.io.video.reader import check_time
from boxwood.io.video.sources import is_video
from boxwood.learning.smoothing import Step
from boxwood.models.classifier import Classifier
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.timeline import VideoClock, segments_of
from boxwood.pipeline.sinks import DrawingSink
from boxwood.pipeline.sorting import SortSink
from boxwood.results import ClassificationResult, Segment
from boxwood.runtime.events import Failure, report_failure
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)


def draw_caption(rgb: Rgb, result: ClassificationResult) -> Image.Image:
    """A copy of a frame, captioned with a result's class."""
    (name,) = result.names
    if not result.is_sure:
        return draw_class(rgb, name, None, None)
    return draw_class(rgb, name, result.label, result.probability)


@dataclass(frozen=True, eq=False)
class TimelinePipeline:
    """Turns each video into segments. It buffers a few seconds of scores, and no pixels."""

    model: Classifier | ClipClassifier
    threshold: float  # the probability under which a segment is unsure
    drawing: DrawingSink[ClassificationResult] | None
    sorting: SortSink | None

    @property
    def model_rate(self) -> float | None:
        """The frames a second that a clip model takes. An image classifier takes any."""
        return self.model.settings.fps if SAMPLE_KINDS[self.model.card.task].is_clip else None

    @contextmanager
    def open_videos(
        self, inputs: Inputs, frames: range, fps: float | None
    ) -> Iterator[ImageSource]:
        """Open the videos or the stream among `inputs`. Images are left out, with a warning."""
        model = self.model
        if self.model_rate and frames.step > 1:
            # Fewer frames would change the motion that it sees, and so its answers.
            message = "--every is not used: this model takes %g frames a second."
            log.info(message, self.model_rate)
            frames = range(frames.start, frames.stop)
        with open_source(inputs, frames=frames, threads=model.threads) as found:
            videos = [file for file in found.files if is_video(file.path)]
            source = replace(found, files=videos).at_rate(fps)
            if not source.has_video:
                raise UsageError(f"{model.name}: classifies clips, and no input is a video.")
            if images := len(found.files) - len(videos):
                message = "The inputs mix images and clips; %s left out."
                log.warning(message, plural(images, "image"))
            if source.stream and self.sorting:
                raise UsageError(
                    "--sort copies files, and a camera or a stream is none. Use --out."
                )
            yield source

    def run(self, source: ImageSource) -> Generator[Segment, None, None]:
        """Yield the segments of each video in turn."""
        videos = [replace(source, files=[file]) for file in source.files] or [source]
        with ExitStack() as stack:
            for sink in filter(None, [self.drawing, self.sorting]):
                stack.enter_context(sink.open(source))
            for video in videos:
                run = _VideoRun(self, video)
                try:
                    yield from run.segments()
                except PictureError as error:
                    if source.is_live:
                        raise
                    report_failure(Failure(run.name, error))


class _VideoRun:
    """One video's pass through a `TimelinePipeline`."""

    def __init__(self, pipeline: TimelinePipeline, video: ImageSource) -> None:
        self.name = video.stream.name if video.stream else video.files[0].name
        self._pipeline, self._model, self._video = pipeline, pipeline.model, video
        self._clock = VideoClock(model_rate=pipeline.model_rate)
        self._image: SourceImage | None = None  # the latest frame
        self._latest: Step | None = None

    def segments(self) -> Iterator[Segment]:
        predictors: dict[TaskName, Callable[[Any], Iterator[Segment]]] = {
            "classify": self._image_segments,
            "actions": self._clip_segments,
        }
        segments = predictors[self._model.card.task](self._model)
        segments = (replace(self._with_threshold(one), source=self.name) for one in segments)
        if self._pipeline.drawing and not self._video.is_live:
            segments = self._draw_second_pass(segments)
        count, last = 0, None
        for segment in segments:
            count, last = count + 1, segment
            yield segment
        if not (self._pipeline.sorting and last and self._image):
            return
        if count == 1:
            self._pipeline.sorting.write(self._image, last, None)
        else:
            log.warning("%s: is not sorted, since its class changes.", self.name)

    def _clip_segments(self, model: ClipClassifier) -> Iterator[Segment]:
        windows = model.windows(self._advance(image) for image in self._video)
        if not self._video.is_live:
            return model.segments(windows, self._clock)
        steps = (self._remember(model.step_of(window)) for window in windows)
        return segments_of(steps, model.classes, self._clock, is_live=True)

    def _image_segments(self, model: Classifier) -> Iterator[Segment]:
        steps = self._image_steps(model)
        return segments_of(steps, model.classes, self._clock, is_live=self._video.is_live)

    def _image_steps(self, model: Classifier) -> Iterator[Step]:
        with closing(self._video.map(model.classify)) as results:
            for image, result in skip_failures(results):
                assert image.frame is not None
                step = self._remember(Step(image.frame.time, result.probabilities, result.is_novel))
                self._advance(image)
                yield step

    def _remember(self, step: Step) -> Step:
        self._latest = step
        return step

    def _advance(self, image: SourceImage) -> Frame:
        """Advance the clock to a frame. A live frame is drawn now, with the latest answer."""
        assert image.frame is not None
        if self._image is None:
            check_time(image.frame, self.name, "Give the true one with --fps.")
            self._clock.period = 1 / image.frame_rate
        self._image = image
        self._clock.advance(image.frame.time)
        if self._pipeline.drawing and self._video.is_live and (step := self._latest):
            rgb = image.read()
            label, classes = int(step.probabilities.argmax()), self._model.classes
            is_sure = not step.is_novel and step.probabilities[label] >= self._pipeline.threshold
            self._draw(
                image,
                rgb,
                ClassificationResult(label, step.probabilities, classes, is_sure=is_sure),
            )
            return replace(image.frame, read=partial(np.asarray, rgb))
        return image.frame

    def _with_threshold(self, segment: Segment) -> Segment:
        is_sure = segment.is_sure and segment.probability >= self._pipeline.threshold
        return replace(segment, is_sure=is_sure)

    def _draw_second_pass(self, segments: Iterator[Segment]) -> Generator[Segment, None, None]:
        with closing(self._video.read_again()) as images:
            image = None
            for segment in segments:
                image = image or next(images, None)
                while image and image.frame and image.frame.time < segment.end:
                    self._draw(image, image.read(), segment)
                    # Reading past the last frame would report the video's damage a second time.
                    is_last = image.frame.time == self._clock.latest
                    image = None if is_last else next(images, None)
                yield segment

    def _draw(self, image: SourceImage, rgb: Rgb, result: ClassificationResult) -> None:
        if sink := self._pipeline.drawing:
            sink.write(image, result, sink.render(image, rgb, result))
