"""Frames from FFmpeg, through PyAV: upright, timed, and with any damage noticed."""

import struct
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from boxwood.errors import PictureError
from boxwood.media.frames import Frame
from boxwood.media.pictures import is_picture
from boxwood.media.pixels import MAX_PIXELS, Rgb
from boxwood.media.sources import Source

TIMEOUT = 10.0  # seconds of silence after which a stream counts as lost
_STATE_THEIR_LENGTH = ("mov", "matroska", "avi", "flv", "asf")
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg makes up 25 frames a second for these

_Turn = tuple[bool, int, int]  # transpose; then the steps down and across, each 1 or -1
_UPRIGHT = (False, 1, 1)
_per_thread = threading.local()


class Decoder:
    """One pass over a file, or one connection to a camera or a stream."""

    def __init__(self, source: Source, threads: int = 1) -> None:
        self._source = source
        self._container = container = _open(source)
        if not (stream := container.streams.best("video")) or not stream.codec_context:
            container.close()
            raise PictureError(f"{source.name}: holds no video that can be decoded. Convert it.")
        assert isinstance(stream, av.VideoStream)
        self._stream, self._format = stream, container.format.name.partition(",")[0]
        is_snapshot = self._format != "mpjpeg" and is_picture(Path(source.name))
        self.is_live = not (source.path or container.duration or is_snapshot)
        self.rate = float(stream.guessed_rate or stream.average_rate or 25)
        self.count = stream.frames or None
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        stream.codec_context.thread_count = threads
        # Each thread that works on a frame of its own delays the picture by one.
        stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        self._number, self._time = -1, 0.0
        self._damaged_at: str | None = None

    def close(self) -> None:
        self._container.close()

    def frames(self) -> Iterator[Frame]:
        """Every frame that can be decoded; then a PictureError if some could not."""
        by_clock = self.is_live and self._format in _UNTIMED
        origin, turn = None, _UPRIGHT
        for decoded in self._decoded():
            self._number += 1
            if not self._number:
                turn = _turn_of(decoded)
            stamp = time.monotonic() if by_clock else self._stamp(decoded)
            if stamp is None:
                self._time += 1 / self.rate if self._number else 0
            else:
                origin = stamp - self._time if origin is None else origin
                self._time = stamp - origin
            yield Frame(self._number, round(self._time, 6), partial(_to_rgb, decoded, turn))
        if self._number < 0:
            raise self._broken("no frame can be decoded")
        if self._damaged_at:
            raise PictureError(
                f"{self._source.name}: is damaged {self._damaged_at}. It was read to its end, but "
                "later frames may be smeared, missing or numbered too low. Copy it again."
            )

    def _decoded(self) -> Iterator[av.VideoFrame]:
        promised, reached, cause = self._stated_seconds(), 0.0, None
        try:
            for packet in self._container.demux():  # sound too: the stated length covers it
                if promised and packet.is_corrupt:  # the file ends inside it
                    cause = "the file is cut short"
                    break
                if promised and (stamp := packet.pts or packet.dts) and (unit := packet.time_base):
                    end = (stamp + (packet.duration or 0)) * unit.numerator / unit.denominator
                    reached = max(reached, end)
                if packet.stream is self._stream and packet.size:
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            cause = error.strerror
        yield from self._decode(None)
        if not cause and promised - reached > max(0.5, 2 / self.rate):
            cause = f"it should last {promised:.2f} s"
        if cause:
            raise self._broken(cause)

    def _decode(self, packet: "av.Packet[av.stream.Stream] | None") -> Iterator[av.VideoFrame]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            self._note_damage()
            return
        for frame in frames:
            if frame.is_corrupt:
                self._note_damage()
            yield frame

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        # AVI stores no presentation times, and FFmpeg's guesses come out of order with B-frames.
        ticks = frame.dts if self._format == "avi" else frame.pts
        unit = self._stream.time_base
        return None if ticks is None or not unit else ticks * unit.numerator / unit.denominator

    def _note_damage(self) -> None:
        if self._number >= 0:  # a recording may well begin between two key frames
            self._damaged_at = self._damaged_at or self._place()

    def _stated_seconds(self) -> float:
        if self._format not in _STATE_THEIR_LENGTH:
            return 0
        if self._format == "avi":  # FFmpeg shrinks its duration to fit a file that is cut short
            return float(self._stream.frames * (self._stream.time_base or 0))
        return (self._container.duration or 0) / av.time_base

    def _place(self) -> str:
        if self._number < 0:
            return "before its first frame"
        return f"after frame {self._number}, at {self._time:.2f} s"

    def _broken(self, cause: str) -> PictureError:
        remedy = "Copy it again." if self._source.path else "Check the source and the connection."
        return PictureError(f"{self._source.name}: breaks off {self._place()} ({cause}). {remedy}")


def _open(source: Source) -> av.container.InputContainer:
    if source.device and source.device not in ",".join(av.formats_available).split(","):
        raise PictureError(
            f"{source.name}: this build of PyAV has no {source.device} driver for cameras. "
            "Install one that has, or serve the camera as a stream."
        )
    try:
        return av.open(
            source.target,
            format=source.device,
            container_options=source.options,
            metadata_errors="replace",
            timeout=None if source.path else TIMEOUT,
        )
    except av.FFmpegError as error:
        cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
        if source.device:
            remedy = "Check that the camera is plugged in, allowed, and not in use."
        elif not source.path:
            remedy = "Check the address, the user and the password."
        elif isinstance(error, OSError):
            remedy = "Check the path and its permissions."
        else:
            remedy = "It is damaged, unfinished or not a video; playlists are not followed."
    # Raised out here, so that it keeps no link to FFmpeg's error, which holds the whole URL.
    raise PictureError(f"{source.name}: cannot be opened ({cause}). {remedy}")


def _turn_of(frame: av.VideoFrame) -> _Turn:
    """The container's display matrix shows (x, y) at (ax + cy, bx + dy). It may also mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _UPRIGHT
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


def _to_rgb(frame: av.VideoFrame, turn: _Turn) -> Rgb:
    # Left to itself, PyAV sets up a converter, and a pool of threads, for every frame.
    if not hasattr(_per_thread, "converter"):
        _per_thread.converter = VideoReformatter()
    rgb: Rgb = _per_thread.converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    if turn == _UPRIGHT:
        return np.ascontiguousarray(rgb)
    from boxwood.media.bgr import packed  # loads Numba

    transposed, down, across = turn
    return packed((rgb.swapaxes(0, 1) if transposed else rgb)[::down, ::across])
