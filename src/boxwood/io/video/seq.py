"""Reading Norpix `.seq` video, the format of Caltech Pedestrians. FFmpeg gets its rate wrong."""

import struct
from array import array
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boxwood.errors import PictureError
from boxwood.io.images import decode_image, reporting_read_errors
from boxwood.io.pixels import MAX_PIXELS, Rgb, to_rgb
from boxwood.runtime.text import plural

_MAGIC = b"\xed\xfe\0\0"
_HEADER_BYTES = 1024
# Width, height, bits a pixel, format, frames, distance between raw frames, frame rate.
_HEADER = struct.Struct("<548x3I8x2I4xId")
_TIMESTAMP = struct.Struct("<IH2x")  # seconds and milliseconds, after each frame
_ASSUMED_RATE = 30.0  # frames a second
_RAW, _COMPRESSED = (100, 200), (1, 2, 102, 201)


@dataclass(frozen=True, slots=True, eq=False)
class Seq:
    """The index of a file's frames. It holds no open file, so any thread may read any frame."""

    path: Path
    width: int
    height: int
    raw_channels: int  # 0 where frames are JPEG or PNG
    stated_count: int  # the header's frame count; a file that was cut short has fewer
    stated_rate: float | None  # frames a second
    starts: "array[int]"
    sizes: "array[int]"
    timestamps: "array[int]"  # milliseconds

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def rate(self) -> float:
        """Frames a second, by the frames' timestamps if they have any."""
        if len(self) > 1 and (span := self.timestamps[-1] - self.timestamps[0]) > 0:
            return 1000 * (len(self) - 1) / span
        return self.stated_rate or _ASSUMED_RATE

    @property
    def has_times(self) -> bool:
        """Whether it has timestamps or a frame rate."""
        return bool(self.stated_rate) or self.timestamps[-1:] > self.timestamps[:1]

    def time(self, number: int) -> float:
        """Seconds since the first frame."""
        if self.timestamps[-1] > self.timestamps[0]:
            return (self.timestamps[number] - self.timestamps[0]) / 1000
        return number / self.rate

    def read(self, number: int) -> Rgb:
        """Decode one frame, counted from 0."""
        name = f"{self.path}: frame {number}"
        if not 0 <= number < len(self):
            raise PictureError(
                f"{name}: is not among its {plural(len(self), 'frame')}. Copy it again."
            )
        with reporting_read_errors(self.path), self.path.open("rb") as file:
            file.seek(self.starts[number])
            stored = file.read(self.sizes[number])
        if not self.raw_channels:
            return decode_image(stored, name)
        bgr = np.frombuffer(stored, np.uint8).reshape(self.height, self.width, self.raw_channels)
        return to_rgb(bgr[..., ::-1].copy(), None)


def is_seq(path: Path) -> bool:
    """Whether a file's name marks it as a Norpix video."""
    return path.suffix.lower() == ".seq"


def open_seq(path: Path) -> Seq:
    """The file's index. The format has none, so it is built in one pass and cached."""
    with reporting_read_errors(path):
        status = path.stat()
        return _build_index(path, status.st_size, status.st_ino, status.st_mtime_ns)


@lru_cache(maxsize=256)  # Caltech has 137 videos
def _build_index(path: Path, file_size: int, *_version: int) -> Seq:
    with path.open("rb", buffering=0) as file:
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise PictureError(f"{path}: is not a Norpix .seq video. Copy it again.")
        width, height, bits, image_format, stated_count, raw_stride, rate = _HEADER.unpack_from(
            header
        )
        channels = bits // 8 if image_format in _RAW else 0
        if not (image_format in _COMPRESSED or (image_format in _RAW and bits in (8, 24))):
            raise PictureError(
                f"{path}: has image format {image_format} at {bits} bits, which is not read. "
                "Export it as JPEG, PNG or 8-bit grey or BGR."
            )
        if not 0 < width * height <= MAX_PIXELS or raw_stride < width * height * channels:
            raise PictureError(f"{path}: has a damaged header ({width} x {height}). Copy it again.")
        rate = rate if 0.001 < rate < 1e6 else None
        seq = Seq(
            path, width, height, channels, stated_count, rate, array("q"), array("q"), array("q")
        )
        _index_frames(file, file_size, raw_stride, seq)
        return seq


def _index_frames(file: BinaryIO, file_size: int, raw_stride: int, seq: Seq) -> None:
    """Add each complete frame to `seq`. A recording that was never closed states 0 frames."""

    def read_at(offset: int, count: int) -> bytes:
        file.seek(offset)
        return file.read(count).ljust(count, b"\0")

    offset, padding = _HEADER_BYTES, 0
    while len(seq) < seq.stated_count or not seq.stated_count:
        if seq.raw_channels:
            start, size, step = offset, seq.width * seq.height * seq.raw_channels, raw_stride
        else:
            length = int.from_bytes(read_at(offset, 4), "little")  # counts its own four bytes
            if not len(seq) and not any(read_at(offset + length + _TIMESTAMP.size, 4)):
                padding = 8  # some files have it after every timestamp
            start, size, step = offset + 4, length - 4, length + _TIMESTAMP.size + padding
        if size <= 0 or start + size > file_size:
            return
        seconds, milliseconds = _TIMESTAMP.unpack(read_at(start + size, _TIMESTAMP.size))
        seq.starts.append(start)
        seq.sizes.append(size)
        seq.timestamps.append(1000 * seconds + milliseconds)
        offset += step
