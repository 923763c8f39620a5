"""The frames of a video file, a camera or a stream."""

import logging
import math
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from boxwood.errors import PictureError, UsageError
from boxwood.io.images import Frame, as_lazy
from boxwood.io.lazy_image import ReferenceFrame
from boxwood.io.video.seq import Seq, is_seq, open_seq
from boxwood.io.video.sources import Source, source_of
from boxwood.runtime.text import plural

if TYPE_CHECKING:
    from boxwood.io.video.ffmpeg import Decoder
    from boxwood.io.video.live import LiveReader

log = logging.getLogger(__name__)

_MIN_RATE, _MAX_RATE = 0.001, 100_000  # frames a second
_REFERENCE_SECONDS = 0.5
_CONVERT = "Convert it at its true one, as in `ffmpeg -r 10 -i FILE clip.mp4`."


def read_video(
    source: str | os.PathLike[str],
    *,
    start: int = 0,
    stop: int | None = None,
    every: int = 1,
    threads: int = 1,
) -> "Video":
    """Open a video, to go through its frames once.

        for frame in boxwood.read_video("street.mp4"):
            print(frame.number, frame.time, model.detect(frame.read()))

    A recording that breaks off gives the frames before the break, then a PictureError.
    A live source gives the newest frame each time, and reconnects when it is lost.

    Args:
        source: A file, `camera:0`, or an RTSP, RTMP or HTTP URL. To trust a camera's own TLS
            certificate, end the URL with `#certificate=camera.pem`.
        start, stop, every: The frames to give, as in `range(start, stop, every)`.
        threads: Cores for decoding a recording.
    """
    return Video(source_of(source), frame_range(start, stop, every), threads)


def frame_range(start: int = 0, stop: int | None = None, every: int = 1) -> range:
    """The frame numbers `range(start, stop, every)`, checked. A `stop` of None has no end."""
    if every < 1:
        raise UsageError(f"every must be 1 or more; got {every}.")
    if not (wanted := range(start, sys.maxsize if stop is None else stop, every)) or start < 0:
        raise UsageError(
            f"There are no frames from {start} to before {stop}. They count from 0, "
            "and the end is left out: 0:100 is the first hundred."
        )
    return wanted


def check_rate(fps: float | None) -> None:
    """Refuse a frame rate that no video has."""
    if fps is not None and not _MIN_RATE <= fps <= _MAX_RATE:
        raise UsageError(f"fps must be from {_MIN_RATE} to {_MAX_RATE}; got {fps:g}.")


def at_rate(frame: Frame, fps: float) -> Frame:
    """The frame with the time that it has at `fps` frames a second."""
    return replace(frame, time=round(frame.number / fps, 6), has_time=True)


def check_time(frame: Frame, name: object, remedy: str = _CONVERT) -> None:
    """Refuse a frame whose time is assumed."""
    if not frame.has_time:
        raise PictureError(f"{name}: states no frame rate, so its times are unknown. {remedy}")


def require_times(frames: Iterable[Frame], name: object, remedy: str = _CONVERT) -> Iterator[Frame]:
    """Pass on frames whose times are true, and refuse others."""
    for frame in frames:
        check_time(frame, name, remedy)
        yield frame


def with_references(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Make a reference frame every `_REFERENCE_SECONDS`, and give each frame the last two."""
    references: tuple[ReferenceFrame, ...] = ()
    due = -math.inf
    for frame in frames:
        if frame.time >= due:
            references = ReferenceFrame(frame.number, partial(as_lazy, frame)), *references[:1]
            due = frame.time + _REFERENCE_SECONDS
        yield replace(frame, references=references)


class Video:
    """An open video. Iterating to the end closes it, and so does leaving a `with` block."""

    name: str  # without any password
    rate: float  # frames a second, on average
    is_live: bool
    expected: int | None  # how many frames it will give, if its header says
    seconds: float | None = None  # the whole recording's length, if its header says

    def __init__(
        self, source: Source, wanted: range, threads: int = 1, *, is_supervised: bool = False
    ) -> None:
        """A supervised video ends with its connection, and is live even if it is a recording."""
        self.name, self._wanted, self._stopped = source.name, wanted, False
        self._source, self._threads = source, threads
        self._idle_decoder: Decoder | None = None
        self._live: LiveReader | None = None
        if source.path and is_seq(source.path) and not is_supervised:
            seq = open_seq(source.path)
            self.rate, self.is_live, count = seq.rate, False, len(seq) or None
            self._frames = self._from_seq(seq)
        else:
            from boxwood.io.video import ffmpeg

            self._idle_decoder = decoder = ffmpeg.Decoder(source, threads)
            self.rate, self.is_live, count = decoder.rate, decoder.is_live, decoder.count
            self.seconds = decoder.seconds
            self._frames = self._from_ffmpeg(source, decoder, is_supervised)
        self.is_recording = not self.is_live
        self.is_live |= is_supervised
        self.expected = count and len(range(wanted.start, min(wanted.stop, count), wanted.step))

    def __iter__(self) -> Iterator[Frame]:
        # A wrapper, so that leaving a loop closes `_frames`, which a reference cycle would keep.
        with closing(self._frames):
            yield from with_references(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frames.close()
        if self._idle_decoder:
            self._idle_decoder.close()

    @property
    def dropped(self) -> int:
        """The frames of a live source that were dropped so far, to keep up with it."""
        return self._live.dropped if self._live else 0

    def reopen(self) -> "Video":
        """The same frames of a recording, from the start."""
        return Video(self._source, self._wanted, self._threads)

    def stop(self) -> None:
        """End a live source's frames. Another thread or a signal handler may call this."""
        self._stopped = True

    def _from_seq(self, seq: Seq) -> Generator[Frame, None, None]:
        wanted = self._wanted
        for number in range(len(seq))[wanted.start : wanted.stop : wanted.step]:
            yield Frame(number, seq.time(number), partial(seq.read, number), has_time=seq.has_times)
        if not len(seq):
            raise PictureError(f"{self.name}: breaks off before its first frame. Copy it again.")
        if len(seq) < min(seq.stated_count, wanted.stop):
            raise PictureError(
                f"{self.name}: breaks off after frame {len(seq) - 1}, at "
                f"{seq.time(len(seq) - 1):.2f} s (it should have {seq.stated_count}). "
                "Copy it again."
            )
        self._warn_if_short(len(seq))

    def _from_ffmpeg(
        self, source: Source, decoder: "Decoder", is_supervised: bool
    ) -> Generator[Frame, None, None]:
        self._idle_decoder = None
        if self.is_live:
            from boxwood.io.video.live import ConnectionReader, LiveReader

            reader = ConnectionReader if is_supervised else LiveReader
            self._live = reader(source, decoder, self._wanted)
            yield from self._live.frames(lambda: self._stopped)
            return
        last = self._wanted[-1]
        # Seeking would be quicker, but only decoding from the start gives exact frame numbers.
        with closing(decoder):
            for frame in decoder.frames():
                if frame.number in self._wanted:
                    yield frame
                if frame.number == last:
                    return
        self._warn_if_short(frame.number + 1)

    def _warn_if_short(self, count: int) -> None:
        if count <= self._wanted.start:
            frames = plural(count, "frame")
            log.warning("%s: has only %s, and none of those asked for.", self.name, frames)
