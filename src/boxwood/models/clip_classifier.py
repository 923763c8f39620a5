"""A trained clip classifier."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Sample
from boxwood.errors import UsageError
from boxwood.io.images import Frame, Rgb, as_rgb, is_image
from boxwood.io.video.clips import read_clip, resample, square_pixels
from boxwood.io.video.reader import at_rate, check_rate, read_video, require_times
from boxwood.io.video.shots import ShotCounter
from boxwood.io.video.sources import is_camera_or_stream, source_of
from boxwood.io.video.stillness import Thumbnail, stillness_of, thumbnail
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
    is_novel: bool = False  # blank or frozen, as the training clips of its class were not


class _EmbeddedFrame(NamedTuple):
    time: float
    thumbnail: Thumbnail
    features: NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class ClipClassifier(Model):
    """Recognises actions in video. Get one from `boxwood.train` or `boxwood.load`."""

    backend: ClipBackend

    def classify(self, clip: ClipLike, *, fps: float | None = None, bgr: bool = False) -> Segment:
        """Give a whole clip one class, however long it is.

        It is `unsure` if it is blank or frozen, or if most of its time has no frames.

        Args:
            clip: A video file, frames from `read_video`, a (T, H, W, 3) array, or any iterable
                of images.
            fps: The frame rate of an array, of images, or of a video that states none.
            bgr: The arrays are in OpenCV's channel order.
        """
        if isinstance(clip, str) and is_camera_or_stream(clip):
            raise UsageError("A camera or a stream may never end. Use timeline.")
        clock = VideoClock(fps, model_rate=self.settings.fps)
        windows = self.windows(clock.watch(_as_frames(clip, fps, bgr)))
        return replace(self._one_answer(windows, clock), source=_name_of(clip))

    def timeline(
        self, video: ClipLike, *, fps: float | None = None, bgr: bool = False
    ) -> Iterator[Segment]:
        """Yield the smoothed segments of a video, a camera or a stream; see `classify`."""
        is_live = isinstance(video, str) and is_camera_or_stream(video)
        clock = VideoClock(fps, model_rate=self.settings.fps)
        steps = map(self.step_of, self.windows(clock.watch(_as_frames(video, fps, bgr))))
        for segment in segments_of(steps, self.classes, clock, is_live=is_live):
            is_sure = segment.is_sure and segment.probability >= self.card.min_probability
            yield replace(segment, is_sure=is_sure, source=_name_of(video))

    def segments(self, windows: Iterator[Window], clock: VideoClock) -> Iterator[Segment]:
        """One answer for a recording about as short as the training clips; else a timeline."""
        first = []
        for window in windows:
            first.append(window)
            if clock.gaps or clock.end - clock.start > (self.card.clip_seconds or 0):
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
        """Run the network over each shot. Motion across a cut or a gap would mean nothing."""
        for _, shot in groupby(self._by_shot(frames), itemgetter(0)):
            yield from self._shot_windows((time, rgb) for _, time, rgb in shot)

    def _by_shot(self, frames: Iterable[Frame]) -> Iterator[tuple[int, float, Rgb]]:
        """The number of the shot, the time and the pixels of each frame at the model's rate."""
        settings, shots = self.settings, ShotCounter()
        clock = VideoClock(model_rate=settings.fps)
        for frame in resample(clock.watch(frames), settings.fps):
            rgb = square_pixels(frame, settings.size)
            yield len(clock.gaps) + shots.shot_of(rgb), frame.time, rgb

    def _shot_windows(self, shot: Iterable[tuple[float, Rgb]]) -> Iterator[Window]:
        """Run the network over the `window_rows` of a shot, holding one window at a time."""
        length = self.settings.window
        stride = window_stride(length)
        held: deque[_EmbeddedFrame] = deque(maxlen=length)

        def classify_held(is_first: bool) -> Window:
            rows = window_rows(len(held), length)[0]
            time = held[0 if is_first else rows[(length - stride) // 2]].time
            logits = self.backend.classify(np.stack([held[row].features for row in rows]))
            return Window(time, logits, self._is_novel(held, logits))

        is_classified = True
        for count, frame in enumerate(self._features(shot), 1):
            held.append(frame)
            is_classified = count >= length and (count - length) % stride == 0
            if is_classified:
                yield classify_held(count == length)
        if not is_classified:
            yield classify_held(count < length)

    def _is_novel(self, frames: Iterable[_EmbeddedFrame], logits: NDArray[np.float32]) -> bool:
        stillness = stillness_of(frame.thumbnail for frame in frames)
        if stillness is None:
            return False
        name = self.classes[self.card.class_probabilities(logits).argmax()]
        return name not in self.card.still_classes.get(stillness, ())

    def step_of(self, window: Window) -> Step:
        """A window's calibrated evidence, for smoothing."""
        return Step(window.time, self.card.class_probabilities(window.logits), window.is_novel)

    def _features(self, shot: Iterable[tuple[float, Rgb]]) -> Iterator[_EmbeddedFrame]:
        waiting: deque[tuple[float, Thumbnail]] = deque()

        def pixels() -> Iterator[Rgb]:
            for time, rgb in shot:
                waiting.append((time, thumbnail(rgb)))
                yield rgb

        for prepared in self.settings.preprocess(pixels()):
            yield _EmbeddedFrame(*waiting.popleft(), self.backend.embed(prepared))

    def _one_answer(self, windows: Iterable[Window], clock: VideoClock) -> Segment:
        """The mean of the windows that show an action; or of the others, and unsure, if none do."""
        totals, counts = np.zeros((2, len(self.classes))), [0, 0]  # of familiar and novel windows
        for window in windows:
            totals[int(window.is_novel)] += window.logits
            counts[window.is_novel] += 1
        if not any(counts):
            raise UsageError("The clip has no frames. Give one or more.")
        row = 0 if counts[0] else 1
        probabilities = self.card.class_probabilities(totals[row] / counts[row])
        missing = sum(gap.end - gap.start for gap in clock.gaps)
        is_novel = not counts[0] or missing > (clock.end - clock.start) / 2
        return Segment(
            int(probabilities.argmax()),
            probabilities,
            self.classes,
            is_sure=not is_novel and bool(probabilities.max() >= self.card.min_probability),
            is_novel=is_novel,
            start=clock.start,
            end=clock.end,
        )


def _name_of(clip: ClipLike) -> str | None:
    return source_of(clip).name if isinstance(clip, str | os.PathLike) else None


def _as_frames(clip: ClipLike, fps: float | None, bgr: bool) -> Iterator[Frame]:
    check_rate(fps)
    frames = _read_frames(clip, fps, bgr)
    timed = (at_rate(one, fps) if fps and not one.has_time else one for one in frames)
    return require_times(timed, _name_of(clip) or "The clip", "Give the true one, as fps=10.")


def _read_frames(clip: ClipLike, fps: float | None, bgr: bool) -> Iterator[Frame]:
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
        elif fps:
            yield Frame(number, number / fps, partial(as_rgb, image, bgr=bgr))
        else:
            raise UsageError("Images carry no times. Give their frame rate, as fps=30.")
