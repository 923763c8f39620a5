"""Decoding video with FFmpeg, through PyAV: upright frames with timestamps, and damage reports."""

import errno
import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

import av

from boxwood.errors import PictureError
from boxwood.io.images import Frame, is_image
from boxwood.io.pixels import MAX_PIXELS
from boxwood.io.video.containers import HlsOpener, open_container
from boxwood.io.video.decoded import DecodedFrame, Orientation, read_orientation
from boxwood.io.video.sources import FILE_FORMATS, TIMEOUT, Source, is_video

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.002  # seconds between requests to a camera that has no frame ready
_REORDER_FRAMES = 4  # a timestamp at most this far back is out of order, and not a restart
_LONGEST_GAP = 3600  # seconds; in formats that can be joined, a longer one is a restart
_READ_AHEAD = 1.0  # seconds spent on telling a file from a stream, where no length is stated
_LONGEST_BURST = 30  # seconds of video; a live server sends less than this at once
_SEEKABLE_FORMATS = ("mov", "matroska")  # their index and timestamps are exact
_SHORTEST_SEEK = 64  # frames; more than a decoder buffers
_SEEK_MARGIN = 0.5  # seconds, since an index may go by decoding times
_FORMATS_WITH_DURATION = ("mov", "matroska", "avi", "flv", "asf")
_FORMATS_WITHOUT_TIMESTAMPS = (
    "mpjpeg",
    "mjpeg",
    "jpeg_pipe",
)  # FFmpeg assumes 25 frames a second for these
_RAW_FORMATS = ("h264", "hevc", "m4v", "mpegvideo")  # and for these, unless the codec states a rate

_Packet: TypeAlias = "av.Packet[av.stream.Stream]"


class Decoder:
    """One pass over a file, or one connection to a camera or a stream."""

    def __init__(self, source: Source, threads: int = 1, max_pixels: int = MAX_PIXELS) -> None:
        self._source, self._opened_at = source, time.monotonic()
        self._container = container = open_container(source)
        if not (stream := container.streams.best("video")) or not stream.codec_context:
            container.close()
            raise PictureError(f"{source.name}: holds no video that can be decoded. Convert it.")
        assert isinstance(stream, av.VideoStream)
        self._stream, self._format = stream, container.format.name.partition(",")[0]
        self.first_packet = b""  # of video, once it is read
        self.timed_out = False
        self.rate = float(stream.guessed_rate or stream.average_rate or 25)
        self._has_times = self._format not in _FORMATS_WITHOUT_TIMESTAMPS and (
            self._format not in _RAW_FORMATS or bool(stream.codec_context.framerate)
        )
        self._has_length = (container.size or 0) > 0  # over HTTP, a Content-Length
        self._packets = self._demux()
        self._read_ahead: deque[_Packet] = deque()
        self._server_closed = False
        self.is_live = not self._is_recording()
        self.count = stream.frames or None
        stream.codec_context.options = {"max_pixels": str(max_pixels)}
        stream.codec_context.thread_count = threads
        # Frame threading adds one frame of latency per thread.
        stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        self._number, self._time = -1, 0.0
        self._damaged_at: str | None = None

    @property
    def may_be_file(self) -> bool:
        """Whether the URL and the format are those of a video file on a web server."""
        name = self._source.name
        return name.startswith("http") and is_video(Path(name)) and self._format in FILE_FORMATS

    @property
    def size(self) -> tuple[int, int]:
        """The stored width and height of the latest frame, or those that the header states."""
        return self._stream.codec_context.width, self._stream.codec_context.height

    @property
    def seconds(self) -> float | None:
        """The video's length, if its header can be trusted with that. Sound may last longer."""
        if self._format == "mov" and self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        has_sound = len(self._container.streams) > 1 and self._format != "avi"
        return None if has_sound else self._stated_seconds() or None

    def close(self) -> None:
        """Close the file or the connection."""
        self._packets.close()
        self._container.close()

    def frames(self, skip_to: float = 0.0) -> Iterator[Frame]:
        """Every frame that can be decoded; then a PictureError if some could not.

        Args:
            skip_to: Frames before this many seconds may be left out, and are then not counted.
        """
        uses_wall_clock = self.is_live and not self._has_times
        has_time = self._has_times or uses_wall_clock
        is_joinable = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        timeline = _Timeline(1 / self.rate, is_joinable)
        ratio = self._stream.sample_aspect_ratio or Fraction(1)
        orientation, pixel_aspect = Orientation(), Fraction(ratio.numerator, ratio.denominator)
        for decoded in self._decode_all():
            self._number += 1
            if not self._number:
                orientation = read_orientation(decoded)
                pixel_aspect = 1 / pixel_aspect if orientation.is_transposed else pixel_aspect
            self._time = timeline.advance(
                time.monotonic() if uses_wall_clock else self._timestamp(decoded)
            )
            if not self._number and self._seek(decoded, skip_to):
                continue
            pixels, seconds = DecodedFrame(decoded, orientation, self._source), round(self._time, 6)
            yield Frame(
                self._number,
                seconds,
                pixels.read,
                pixel_aspect,
                has_time=has_time,
                open=pixels.open,
                block_sums=pixels.block_sums,
            )
        if self._number < 0:
            raise self._truncation_error("no frame can be decoded")
        if self._server_closed and not self.is_live:
            log.warning(
                "%s: its server closed the connection %s and stated no length, so the video may "
                "be incomplete.",
                self._source.name,
                self._position(),
            )
        if self._damaged_at:
            raise PictureError(
                f"{self._source.name}: is damaged {self._damaged_at}. It was read to its end, but "
                "later frames may be smeared, missing or numbered too low. Copy it again."
            )

    def _seek(self, first: av.VideoFrame, seconds: float) -> bool:
        """Jump to a key frame before this long after the first frame, where that is safe."""
        time_base, ahead = self._stream.time_base, seconds - _SEEK_MARGIN
        is_worthwhile = self._format in _SEEKABLE_FORMATS and ahead * self.rate >= _SHORTEST_SEEK
        if not is_worthwhile or first.pts is None or not time_base:
            return False
        try:
            self._container.seek(first.pts + int(ahead / time_base), stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    def _is_recording(self) -> bool:
        name = Path(self._source.name)
        if self._source.is_file or self._container.duration:
            return True
        if self._format != "mpjpeg" and is_image(name):
            return True
        if self._format in _FORMATS_WITHOUT_TIMESTAMPS and not is_video(name):
            return False  # a camera's snapshot address gives a new image each time
        if self._has_length:
            return self._format in FILE_FORMATS
        return self.may_be_file and self._arrives_like_a_file()

    def _arrives_like_a_file(self) -> bool:
        """Read ahead for a moment. Only a file arrives much faster than it plays."""
        deadline, seconds = time.monotonic() + _READ_AHEAD, 0.0
        try:
            for packet in self._packets:
                self._read_ahead.append(packet)
                if packet.stream is self._stream and packet.size:
                    seconds += 1 / self.rate
                if seconds > _LONGEST_BURST:
                    break
                if time.monotonic() > deadline:
                    return False
        except av.FFmpegError:
            return False
        return seconds > 2 * (time.monotonic() - self._opened_at)

    def _remaining_packets(self) -> Iterator[_Packet]:
        while self._read_ahead:
            yield self._read_ahead.popleft()
        yield from self._packets

    def _demux(self) -> Generator[_Packet, None, None]:
        """The packets of every stream."""
        last_seen = time.monotonic()
        while True:
            try:
                for packet in self._container_packets():
                    yield packet
                    last_seen = time.monotonic()
                return
            except av.error.BlockingIOError:  # the macOS camera, until its next frame is ready
                if time.monotonic() - last_seen > TIMEOUT:
                    raise
                time.sleep(_POLL_INTERVAL)
            except av.FFmpegError as error:
                # A server may end a body of no stated length by closing the connection.
                if error.errno != errno.EIO or self._has_length or not self.may_be_file:
                    raise
                self._server_closed = True
                return

    def _container_packets(self) -> Iterator[_Packet]:
        if not isinstance(hls := self._container.io_open, HlsOpener):
            yield from self._container.demux()
            return
        for packet in hls.demux(self._container):
            if hls.has_lost_data:
                self._record_damage()
            yield packet

    def _decode_all(self) -> Iterator[av.VideoFrame]:
        stated_seconds, seconds_read, cause = self._stated_seconds(), 0.0, None
        try:
            for packet in self._remaining_packets():  # audio too, as the duration includes it
                if stated_seconds and packet.is_corrupt:  # the file ends inside it
                    cause = "the file is cut short"
                    break
                if (
                    stated_seconds
                    and (timestamp := packet.pts or packet.dts)
                    and (time_base := packet.time_base)
                ):
                    end = (
                        (timestamp + (packet.duration or 0))
                        * time_base.numerator
                        / time_base.denominator
                    )
                    seconds_read = max(seconds_read, end)
                if packet.stream is self._stream and packet.size:
                    self.first_packet = self.first_packet or bytes(packet)
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            cause, self.timed_out = error.strerror, isinstance(error, av.ExitError)
        yield from self._decode(None)
        if not cause and stated_seconds - seconds_read > max(0.5, 2 / self.rate):
            cause = f"it should last {stated_seconds:.2f} s"
        if cause:
            raise self._truncation_error(cause)

    def _decode(self, packet: "_Packet | None") -> Iterator[av.VideoFrame]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            self._record_damage()
            return
        for frame in frames:
            if frame.is_corrupt:
                self._record_damage()
            yield frame

    def _timestamp(self, frame: av.VideoFrame) -> float | None:
        # AVI stores no presentation times, and FFmpeg's guesses come out of order with B-frames.
        ticks = frame.dts if self._format == "avi" else frame.pts
        time_base = self._stream.time_base
        return (
            None
            if ticks is None or not time_base
            else ticks * time_base.numerator / time_base.denominator
        )

    def _record_damage(self) -> None:
        if self._number >= 0:  # a recording may well begin between two key frames
            self._damaged_at = self._damaged_at or self._position()

    def _stated_seconds(self) -> float:
        if self._format not in _FORMATS_WITH_DURATION:
            return 0
        if self._format == "avi":  # FFmpeg shrinks its duration to fit a file that is cut short
            return float(self._stream.frames * (self._stream.time_base or 0))
        return (self._container.duration or 0) / av.time_base

    def _position(self) -> str:
        if self._number < 0:
            return "before its first frame"
        return f"after frame {self._number}, at {self._time:.2f} s"

    def _truncation_error(self, cause: str) -> PictureError:
        remedy = (
            "Copy it again." if self._source.is_file else "Check the source and the connection."
        )
        name = self._source.name
        return PictureError(f"{name}: breaks off {self._position()} ({cause}). {remedy}")


class _Timeline:
    """Turns timestamps into seconds since the first frame, which never go back.

    Timestamps restart where recordings were joined or a camera's clock was set. There, and for a
    frame without a timestamp, time advances by one frame period.
    """

    def __init__(self, period: float, is_joinable: bool) -> None:
        self._period = period
        # FFmpeg takes a long step back in MPEG-TS for a counter overflow, and adds 26.5 hours.
        self._longest_gap = _LONGEST_GAP if is_joinable else math.inf
        self._origin: float | None = None
        self._time = -period

    def advance(self, timestamp: float | None) -> float:
        """The time of the next frame, given its timestamp in seconds."""
        if timestamp is not None and self._origin is not None:
            step = timestamp - self._origin - self._time
            if -_REORDER_FRAMES * self._period <= step <= self._longest_gap:
                self._time = max(self._time, timestamp - self._origin)
                return self._time
        self._time += self._period
        if timestamp is not None:
            self._origin = timestamp - self._time
        return self._time
