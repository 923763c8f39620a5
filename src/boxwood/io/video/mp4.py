"""Writing frames as an MP4 that browsers play: H.264, 4:2:0, with even width and height."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from boxwood.errors import OutputError
from boxwood.io.files import DRAWING_MARKER, atomic_write, reporting_write_errors
from boxwood.io.pixels import Rgb
from boxwood.io.video.colour import Matrix
from boxwood.io.video.containers import open_input

_TIME_BASE = Fraction(1, 90_000)  # seconds
_FAST_START = {"movflags": "+faststart"}
_FRAGMENTED = {
    "movflags": "+empty_moov+default_base_moof+frag_keyframe",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}


@contextmanager
def open_mp4(
    path: Path,
    rate: float,
    threads: int = 1,
    *,
    fragmented: bool = False,
    description: str = "",
) -> Iterator["Mp4Writer"]:
    """Yield a writer. The file is created only once a frame is written.

    Args:
        rate: Frames a second, on average.
        fragmented: Write straight to `path` in fragments of half a second, so that the file plays
            while it grows and after a crash. Otherwise it appears only when the block succeeds.
        description: For the tag of that name.
    """
    if "libx264" not in av.codecs_available:
        raise OutputError(f"{path}: this build of PyAV has no H.264 encoder. Install its wheel.")
    try:
        with ExitStack() as stack:
            writer = Mp4Writer(stack, path, rate, threads, fragmented)
            if description:
                writer.metadata["description"] = description
            yield writer
            writer.flush()
    except av.FFmpegError as error:
        raise OutputError(
            f"{path}: cannot be encoded ({error.strerror}). Leave out --draw."
        ) from error


class Mp4Writer:
    """Encodes frames into one file. Get one from `open_mp4`."""

    def __init__(
        self, stack: ExitStack, path: Path, rate: float, threads: int, fragmented: bool
    ) -> None:
        self._stack, self._path, self._rate, self._threads = stack, path, rate, threads
        self._fragmented = fragmented
        self.metadata = {"comment": DRAWING_MARKER}  # written with the first frame
        self._container: av.container.OutputContainer  # opened with the first frame
        self._stream: av.VideoStream | None = None
        self._converter = VideoReformatter()
        self._origin, self._pts = 0.0, -1

    def write(self, rgb: Rgb, time: float, pixel_aspect: Fraction = Fraction(1)) -> None:
        """Add a frame at `time` seconds. The first sets the size and the pixel aspect ratio."""
        height, width, _ = rgb.shape
        if height % 2 or width % 2:
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._stream is None:
            self._stream = self._start(rgb.shape[1], rgb.shape[0], pixel_aspect)
            self._origin = time
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(rgb, format="rgb24"),
            self._stream.codec_context.width,
            self._stream.codec_context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._pts = max(self._pts + 1, round((time - self._origin) / _TIME_BASE))
        frame.pts, frame.time_base = self._pts, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still holds."""
        if self._stream:
            self._container.mux(self._stream.encode(None))

    def _start(self, width: int, height: int, pixel_aspect: Fraction) -> av.VideoStream:
        # B-frames would give a wrong duration to a video with a variable frame rate.
        options = {"preset": "veryfast", "bf": "0"}
        if self._fragmented:
            with reporting_write_errors(self._path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
            target, container_options = self._path, _FRAGMENTED
            options["tune"] = "zerolatency"  # the encoder holds no frames back
        else:
            target, container_options = (
                self._stack.enter_context(atomic_write(self._path)),
                _FAST_START,
            )
        self._container = self._stack.enter_context(
            av.open(f"file:{target}", "w", "mp4", container_options=container_options)
        )
        self._container.metadata.update(self.metadata)
        rate = Fraction(self._rate).limit_denominator(1001) or Fraction(1, 1000)
        stream = self._container.add_stream("libx264", rate, options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.time_base = (
            width,
            height,
            "yuv420p",
            _TIME_BASE,
        )
        codec.colorspace, codec.color_range = Matrix.BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        codec.sample_aspect_ratio = pixel_aspect
        codec.thread_count = self._threads
        return stream


def read_metadata(path: Path) -> dict[str, str]:
    """The tags in an MP4 file's metadata."""
    with open_input(f"file:{path}", {}, format="mp4") as container:
        return container.metadata
