"""Running a detector over pictures, recordings and live sources, on this machine."""

import logging
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from boxwood.errors import PictureError, UsageError
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map, pool_of
from boxwood.media.drawing import draw_detections, save_drawing
from boxwood.media.frames import Frame
from boxwood.media.inputs import InputPicture, find_pictures
from boxwood.media.pictures import Rgb, read_picture
from boxwood.media.sources import Source, is_video, source_of
from boxwood.media.video import Video, frame_range
from boxwood.model.detector import Detector
from boxwood.results import Detections

log = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")

EVERY_FRAME = frame_range()


class Result(NamedTuple):
    """What was found in one picture, or in one frame of a video."""

    name: str
    found: Detections
    frame: int | None = None
    time: float | None = None  # seconds


def files_in(inputs: Sequence[str]) -> list[InputPicture]:
    """The pictures and videos. An input that gives none is logged as an error."""
    files, problems = find_pictures(inputs, videos=True)
    if not files:
        raise PictureError("\n".join(problems))
    for problem in problems:
        log.error("%s", problem)
    return files


def check_frames(frames: range, has_video: bool) -> None:
    if frames != EVERY_FRAME and not has_video:
        raise UsageError("--every and --frames choose frames of a video, and no input is one.")


@dataclass(frozen=True, slots=True)
class Run:
    """What cannot be read is logged as an error, and the rest goes on."""

    model: Detector
    threshold: float | None
    frames: range = EVERY_FRAME
    drawings: Path | None = None

    def over_files(self, files: list[InputPicture]) -> Generator[Result, None, None]:
        for are_videos, group in groupby(files, lambda one: is_video(one.path)):
            if are_videos:
                for video in group:
                    yield from self.over_video(source_of(video.path), video.relative)
                continue
            pictures = list(group)
            results = ordered_map(self._in_picture, pictures, self.model.threads)
            for result in track(results, "Detecting", len(pictures)):
                if isinstance(result, PictureError):
                    log.error("%s", result)
                else:
                    yield result

    def over_video(self, source: Source, drawing: Path) -> Generator[Result, None, None]:
        """This thread decodes and writes, while the others convert colours, detect and draw."""
        threads = self.model.threads
        try:
            video = Video(source, self.frames, threads)
        except PictureError as error:
            log.error("%s", error)
            return
        with video, ExitStack() as stack:
            if self.drawings:
                from boxwood.media.mp4 import open_mp4  # loads PyAV

                rate = video.rate / self.frames.step
                mp4 = stack.enter_context(open_mp4(self.drawings / drawing, rate, threads))
            if video.is_live:
                stack.enter_context(_ended_by_signals(video))
                log.info("%s: live. Ctrl-C ends the run and keeps the results.", video.name)
                outcomes = _prompt_map(self._in_frame, iter(video), threads, 1 / video.rate)
            else:
                outcomes = ordered_map(self._in_frame, until_broken(video), threads)
            for outcome in track(stack.enter_context(closing(outcomes)), "Frames", video.expected):
                if isinstance(outcome, PictureError):
                    log.error("%s", outcome)
                    continue
                frame, found, drawn = outcome
                if drawn is not None:
                    mp4.write(drawn, frame.time)
                yield Result(video.name, found, frame.number, frame.time)

    def _in_picture(self, picture: InputPicture) -> Result | PictureError:
        try:
            rgb = read_picture(picture.path, white=self.model.card.white)
        except PictureError as error:
            return error
        found = self.model.detect(rgb, threshold=self.threshold)
        if self.drawings:
            drawing = draw_detections(rgb, found, self.model.classes)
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


def _prompt_map(
    function: Callable[[Frame], Outcome], frames: Iterator[Frame], threads: int, period: float
) -> Generator[Outcome, None, None]:
    """An ordered map in which no frame queues: one is taken only when a thread is free for it.

    A second thread is used only if a result takes longer than the `period` between frames.
    """
    pending: deque[Future[Outcome]] = deque()
    with pool_of(threads) as pool:
        for frame in frames:
            pending.append(pool.submit(function, frame))
            wait([pending[0]], timeout=period)
            while pending and (pending[0].done() or len(pending) == threads):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@contextmanager
def _ended_by_signals(video: Video) -> Iterator[None]:
    """Ctrl-C, or a service manager's request to stop, ends the video between two frames."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: video.stop()))
        yield
