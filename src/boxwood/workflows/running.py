"""Running a detector over pictures, recordings and live sources, on this machine."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxwood.errors import PictureError, UsageError
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.media.drawing import draw_detections, save_drawing
from boxwood.media.frames import Frame
from boxwood.media.inputs import InputPicture
from boxwood.media.pictures import Rgb
from boxwood.media.sources import is_video, source_of
from boxwood.media.video import Video, frame_range
from boxwood.model.detector import Detector
from boxwood.results import Detections
from boxwood.workflows.live import ended_by_signals, prompt_map
from boxwood.workflows.outputs import Sink, logging_failure
from boxwood.workflows.pictures import over_inputs

log = logging.getLogger(__name__)

EVERY_FRAME = frame_range()


class Result(NamedTuple):
    """What was found in one picture, or in one frame of a video."""

    name: str
    found: Detections
    frame: int | None = None
    time: float | None = None  # seconds


def check_frames(frames: range, has_video: bool) -> None:
    if frames != EVERY_FRAME and not has_video:
        raise UsageError("--every and --frames choose frames of a video, and no input is one.")


@dataclass(frozen=True, slots=True)
class Run:
    """What cannot be read or drawn is logged as an error, and the rest goes on."""

    model: Detector
    threshold: float | None
    frames: range = EVERY_FRAME
    drawings: Path | None = None
    failed: set[Path] = field(default_factory=set)  # gains `drawings` if one cannot be written

    def over_files(self, files: list[InputPicture]) -> Generator[Result, None, None]:
        for are_videos, group in groupby(files, lambda one: is_video(one.path)):
            if are_videos:
                for video in group:
                    yield from self._over_recording(video)
            else:
                yield from over_inputs(list(group), self._in_picture, "Detecting", self.model)

    def over_video(self, video: Video, drawing: Path) -> Generator[Result, None, None]:
        """This thread decodes and writes, while the others convert colours, detect and draw."""
        threads = self.model.threads
        with video, ExitStack() as stack:
            if video.is_live:  # first, so that a second signal cannot cut the drawing's end off
                stack.enter_context(ended_by_signals(video))
            if self.drawings:
                from boxwood.media.mp4 import Mp4, open_mp4  # loads PyAV

                rate = video.rate / self.frames.step
                opener = open_mp4(self.drawings / drawing, rate, threads, fragmented=video.is_live)
                mp4 = stack.enter_context(Sink(self.drawings, opener, self.failed))
            if video.is_live:
                log.info("%s: live. Ctrl-C ends the run and keeps the results.", video.name)
                outcomes = prompt_map(self._in_frame, iter(video), threads, 1 / video.rate)
            else:
                outcomes = ordered_map(self._in_frame, until_broken(video), threads)
            for outcome in track(stack.enter_context(closing(outcomes)), "Frames", video.expected):
                if isinstance(outcome, PictureError):
                    log.error("%s", outcome)
                    continue
                frame, found, drawn = outcome
                if drawn is not None:
                    mp4.write(Mp4.write, drawn, frame.time, frame.pixel_aspect)
                yield Result(video.name, found, frame.number, frame.time)

    def _over_recording(self, file: InputPicture) -> Iterator[Result]:
        try:
            video = Video(source_of(file.path), self.frames, self.model.threads)
        except PictureError as error:
            log.error("%s", error)
            return
        yield from self.over_video(video, file.relative)

    def _in_picture(self, picture: InputPicture, rgb: Rgb) -> Result:
        found = self.model.detect(rgb, threshold=self.threshold)
        if self.drawings:
            drawing = draw_detections(rgb, found, self.model.classes)
            with logging_failure(self.drawings, self.failed):
                save_drawing(drawing, self.drawings / picture.relative)
        return Result(picture.name, found)

    def _in_frame(self, frame: Frame) -> tuple[Frame, Detections, Rgb | None] | PictureError:
        try:
            rgb = frame.read()
        except PictureError as error:
            return error
        found = self.model.detect(rgb, threshold=self.threshold)
        if not self.drawings:
            return frame, found, None
        return frame, found, np.asarray(draw_detections(rgb, found, self.model.classes))


def until_broken(video: Video) -> Iterator[Frame]:
    """A break ends the frames quietly, so that those still being worked on are kept."""
    try:
        yield from video
    except PictureError as error:
        log.error("%s", error)
