"""Norpix `.seq` video, as the Caltech benchmark has it. FFmpeg gets its frame rate wrong."""

import io
import struct
from array import array
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boxwood.errors import PictureError
from boxwood.io.images import decode_image
from boxwood.io.pixels import MAX_PIXELS, Rgb, to_rgb

_MAGIC = b"\xed\xfe\0\0"
_HEADER_BYTES = 1024
# Width, height, bits a pixel, format, frames, distance between raw frames, frame rate.
_HEADER = struct.Struct("<548x3I8x2I4xId")
_STAMP = struct.Struct("<IH2x")  # seconds and milliseconds, after each frame
_RAW, _COMPRESSED = (100, 200), (1, 2, 102, 201)


@dataclass(frozen=True, slots=True, eq=False)
class Seq:
    """Where a file's frames lie. It holds no open file, so any thread may read any frame."""

    path: Path
    width: int
    height: int
    raw_channels: int  # 0 where frames are JPEG or PNG
    promised: int  # the header's frame count; a file that was cut short has fewer
    stated_rate: float  # frames a second
    starts: "array[int]"
    sizes: "array[int]"
    stamps: "array[int]"  # milliseconds

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def rate(self) -> float:
        """Frames a second, by the frames' own stamps if they have any."""
        if len(self) > 1 and (span := self.stamps[-1] - self.stamps[0]) > 0:
            return 1000 * (len(self) - 1) / span
        return self.stated_rate

    def time(self, number: int) -> float:
        """Seconds since the first frame."""
        if self.stamps[-1] > self.stamps[0]:
            return (self.stamps[number] - self.stamps[0]) / 1000
        return number / self.stated_rate

    def read(self, number: int) -> Rgb:
        name = f"{self.path}: frame {number}"
        if not 0 <= number < len(self):
            raise PictureError(f"{name}: is not among its {len(self)} frames. Copy it again.")
        try:
            with self.path.open("rb") as file:
                file.seek(self.starts[number])
                stored = file.read(self.sizes[number])
        except OSError as error:
            raise _unreadable(self.path, error) from error
        if not self.raw_channels:
            return decode_image(io.BytesIO(stored), name)
        bgr = np.frombuffer(stored, np.uint8).reshape(self.height, self.width, self.raw_channels)
        return to_rgb(bgr[..., ::-1].copy(), None)


def is_seq(path: Path) -> bool:
    return path.suffix.lower() == ".seq"


def open_seq(path: Path) -> Seq:
    """The file's index. The format has none, so it is made in one walk, and kept."""
    try:
        status = path.stat()
        return _indexed(path, status.st_size, status.st_ino, status.st_mtime_ns)
    except OSError as error:
        raise _unreadable(path, error) from error


@lru_cache(maxsize=256)  # Caltech has 137 videos
def _indexed(path: Path, file_size: int, *_version: int) -> Seq:
    with path.open("rb", buffering=0) as file:
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise PictureError(f"{path}: is not a Norpix .seq video. Copy it again.")
        width, height, bits, format, promised, distance, rate = _HEADER.unpack_from(header)
        channels = bits // 8 if format in _RAW else 0
        if not (format in _COMPRESSED or (format in _RAW and bits in (8, 24))):
            raise PictureError(
                f"{path}: has image format {format} at {bits} bits, which is not read. "
                "Export it as JPEG, PNG or 8-bit grey or BGR."
            )
        if not 0 < width * height <= MAX_PIXELS or distance < width * height * channels:
            raise PictureError(f"{path}: has a damaged header ({width} x {height}). Copy it again.")
        rate = rate if 0.001 < rate < 1e6 else 30.0
        seq = Seq(path, width, height, channels, promised, rate, array("q"), array("q"), array("q"))
        _walk(file, file_size, distance, seq)
        return seq


def _walk(file: BinaryIO, file_size: int, distance: int, seq: Seq) -> None:
    """Note each whole frame. A recording that was never closed promises 0 frames."""

    def read_at(place: int, count: int) -> bytes:
        file.seek(place)
        return file.read(count).ljust(count, b"\0")

    place, padding = _HEADER_BYTES, 0
    while len(seq) < seq.promised or not seq.promised:
        if seq.raw_channels:
            start, size, step = place, seq.width * seq.height * seq.raw_channels, distance
        else:
            length = int.from_bytes(read_at(place, 4), "little")  # counts its own four bytes
            if not len(seq) and not any(read_at(place + length + _STAMP.size, 4)):
                padding = 8  # some files have it after every stamp
            start, size, step = place + 4, length - 4, length + _STAMP.size + padding
        if size <= 0 or start + size > file_size:
            return
        seconds, milliseconds = _STAMP.unpack(read_at(start + size, _STAMP.size))
        seq.starts.append(start)
        seq.sizes.append(size)
        seq.stamps.append(1000 * seconds + milliseconds)
        place += step


def _unreadable(path: Path, error: OSError) -> PictureError:
    return PictureError(
        f"{path}: cannot be opened ({error.strerror}). Check the path and its permissions."
    )
