"""A trained clip classifier."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Sample
from boxwood.errors import UsageError
from boxwood.io.images import Frame, Rgb, as_rgb, is_image
from boxwood.io.video.clips import read_clip, resample, square_pixels
from boxwood.io.video.reader import read_video
from boxwood.io.video.shots import ShotCounter
from boxwood.io.video.sources import is_camera_or_stream, source_of
from boxwood.learning.smoothing import Step
from boxwood.models.backends import ClipBackend
from boxwood.models.clip_data import window_rows, window_stride
from boxwood.models.model import Model
from boxwood.models.timeline import VideoClock, segments_of
from boxwood.results import Segment

# A video file; or its frames, as `read_video` gives them or as images.
ClipLike = Any

_TIMED_FRAMES = 256


class Window(NamedTuple):
    """What the network made of some consecutive frames."""

    time: float  # seconds: the start of the stride in its middle, or of the shot that it opens
    logits: NDArray[np.float32]  # (classes,)


@dataclass(frozen=True, eq=False, repr=False)
class ClipClassifier(Model):
    """Recognises actions in video. Get one from `boxwood.train` or `boxwood.load`."""

    backend: ClipBackend

    def classify(self, clip: ClipLike, *, fps: float | None = None, bgr: bool = False) -> Segment:
        """Give a whole clip one class, however long it is.

        Args:
            clip: A video file, frames from `read_video`, a (T, H, W, 3) array, or any iterable
                of images.
            fps: The frame rate of an array or of images, which carry no times.
            bgr: The arrays are in OpenCV's channel order.
        """
        if isinstance(clip, str) and is_camera_or_stream(clip):
            raise UsageError("A camera or a stream may never end. Use timeline.")
        clock = VideoClock(fps)
        windows = self.windows(clock.watch(_as_frames(clip, fps, bgr)))
        return replace(self._one_answer(windows, clock), source=_name_of(clip))

    def timeline(
        self, video: ClipLike, *, fps: float | None = None, bgr: bool = False
    ) -> Iterator[Segment]:
        """Yield the smoothed segments of a video, a camera or a stream; see `classify`."""
        is_live = isinstance(video, str) and is_camera_or_stream(video)
        clock = VideoClock(fps)
        steps = map(self.step_of, self.windows(clock.watch(_as_frames(video, fps, bgr))))
        for segment in segments_of(steps, self.classes, clock, is_live=is_live):
            yield replace(segment, source=_name_of(video))

    def segments(self, windows: Iterator[Window], clock: VideoClock) -> Iterator[Segment]:
        """One answer for a recording about as short as the training clips; else a timeline."""
        first = []
        for window in windows:
            first.append(window)
            if clock.end - clock.start > (self.card.clip_seconds or 0):
                steps = map(self.step_of, chain(first, windows))
                yield from segments_of(steps, self.classes, clock, is_live=False)
                return
        if first:
            yield self._one_answer(first, clock)

    def predict(self, image: ClipLike) -> Segment:
        """`classify`, under the name that all models share. Images are at the model's `fps`."""
        return self.classify(image, fps=None if _name_of(image) else self.settings.fps)

    def read_input(self, sample: Sample) -> Rgb:
        size, fps = self.settings.size, self.settings.fps
        frames = read_clip(sample.path, size=size, fps=fps, span=sample.span)
        return np.stack(list(islice(frames, _TIMED_FRAMES)))

    def windows(self, frames: Iterable[Frame]) -> Iterator[Window]:
        """Run the network over each shot of a stream. Motion across a cut would mean nothing."""
        settings, shots = self.settings, ShotCounter()
        taken = resample(frames, settings.fps)
        timed = ((frame.time, square_pixels(frame, settings.size)) for frame in taken)
        for _, shot in groupby(timed, lambda one: shots.shot_of(one[1])):
            yield from self._shot_windows(shot)

    def _shot_windows(self, shot: Iterable[tuple[float, Rgb]]) -> Iterator[Window]:
        """Run the network over the `window_rows` of a shot, holding one window at a time."""
        length = self.settings.window
        stride = window_stride(length)
        held: deque[tuple[float, NDArray[Any]]] = deque(maxlen=length)

        def classify_held(is_first: bool) -> Window:
            rows = window_rows(len(held), length)[0]
            time, _ = held[0 if is_first else rows[(length - stride) // 2]]
            return Window(time, self.backend.classify(np.stack([held[row][1] for row in rows])))

        is_classified = True
        for count, timed_features in enumerate(self._features(shot), 1):
            held.append(timed_features)
            is_classified = count >= length and (count - length) % stride == 0
            if is_classified:
                yield classify_held(count == length)
        if not is_classified:
            yield classify_held(count < length)

    def step_of(self, window: Window) -> Step:
        """A window's calibrated evidence, for smoothing."""
        return Step(window.time, self.card.class_probabilities(window.logits))

    def _features(self, shot: Iterable[tuple[float, Rgb]]) -> Iterator[tuple[float, NDArray[Any]]]:
        """The time and the features of each frame."""
        times: deque[float] = deque()

        def pixels() -> Iterator[Rgb]:
            for time, rgb in shot:
                times.append(time)
                yield rgb

        for prepared in self.settings.preprocess(pixels()):
            yield times.popleft(), self.backend.embed(prepared)

    def _one_answer(self, windows: Iterable[Window], clock: VideoClock) -> Segment:
        total, count = np.zeros(len(self.classes)), 0
        for window in windows:
            total, count = total + window.logits, count + 1
        if not count:
            raise UsageError("The clip has no frames. Give one or more.")
        probabilities = self.card.class_probabilities(total / count)
        label = int(probabilities.argmax())
        return Segment(label, probabilities, self.classes, start=clock.start, end=clock.end)


def _name_of(clip: ClipLike) -> str | None:
    return source_of(clip).name if isinstance(clip, str | os.PathLike) else None


def _as_frames(clip: ClipLike, fps: float | None, bgr: bool) -> Iterator[Frame]:
    if isinstance(clip, str | os.PathLike):
        if is_image(Path(clip)) and not is_camera_or_stream(os.fspath(clip)):
            raise UsageError(f"{clip}: is an image, and this model classifies clips. Give a video.")
        yield from read_video(clip)
        return
    if not isinstance(clip, Iterable) or isinstance(clip, bytes) or getattr(clip, "ndim", 4) != 4:
        raise UsageError("A clip is a video file, a (T, H, W, 3) array, or an iterable of images.")
    for number, image in enumerate(clip):
        if isinstance(image, Frame):
            yield image
        elif fps and fps > 0:
            yield Frame(number, number / fps, partial(as_rgb, image, bgr=bgr))
        else:
            raise UsageError("Images carry no times. Give their frame rate, as fps=30.")
