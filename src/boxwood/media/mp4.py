"""Writing frames as an MP4 that a browser plays: H.264, 4:2:0, even sides, index first."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from boxwood.errors import OutputError
from boxwood.media.pixels import Rgb
from boxwood.storage import replacing

_TICK = Fraction(1, 90_000)  # seconds
_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709


@contextmanager
def open_mp4(path: Path, rate: float, threads: int = 1) -> Iterator["Mp4"]:
    """The file appears on success, if it was given a frame. `rate` is in frames a second."""
    if "libx264" not in av.codecs_available:
        raise OutputError(f"{path}: this build of PyAV has no H.264 encoder. Install its wheel.")
    try:
        with ExitStack() as stack:
            yield Mp4(stack, path, rate, threads)
    except av.FFmpegError as error:
        raise OutputError(
            f"{path}: cannot be encoded ({error.strerror}). Leave out --draw."
        ) from error


class Mp4:
    def __init__(self, stack: ExitStack, path: Path, rate: float, threads: int) -> None:
        self._stack, self._path, self._rate, self._threads = stack, path, rate, threads
        self._stream: av.VideoStream | None = None
        self._converter = VideoReformatter()
        self._origin, self._ticks = 0.0, -1

    def write(self, rgb: Rgb, time: float) -> None:
        """Add a frame at `time` seconds. If the size changes, it is scaled to the first frame's."""
        height, width, _ = rgb.shape
        if height % 2 or width % 2:
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._stream is None:
            self._stream, self._origin = self._start(rgb.shape[1], rgb.shape[0]), time
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(rgb, format="rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._ticks = max(self._ticks + 1, round((time - self._origin) / _TICK))
        frame.pts, frame.time_base = self._ticks, _TICK
        self._encode(frame)

    def _start(self, width: int, height: int) -> av.VideoStream:
        draft = self._stack.enter_context(replacing(self._path))
        self._container = self._stack.enter_context(
            av.open(f"file:{draft}", "w", "mp4", container_options={"movflags": "+faststart"})
        )
        rate = Fraction(self._rate).limit_denominator(1001) or Fraction(1, 1000)
        # B-frames would muddle the length of a video whose frames come unevenly.
        stream = self._container.add_stream("libx264", rate, {"preset": "veryfast", "bf": "0"})
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.time_base = width, height, "yuv420p", _TICK
        codec.colorspace, codec.color_range = _BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        codec.thread_count = self._threads
        self._stack.push(lambda failure, *_: None if failure else self._encode(None))
        return stream

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert self._stream
        self._container.mux(self._stream.encode(frame))
