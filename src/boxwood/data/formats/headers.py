"""Image sizes for a hundred thousand images at a time."""

import struct
from contextlib import suppress
from pathlib import Path

from boxwood.io.images import read_header
from boxwood.io.pixels import MAX_PIXELS

_FIRST_BYTES = 4096
_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)
_PLAIN = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)  # JFIF, tables, restart interval, comment
_SCAN = 0xFFDA


def header_of(path: Path) -> tuple[int, int, int]:
    """What `read_header` gives. A JPEG without metadata is several times as quick this way."""
    with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
        if size := _plain_jpeg_size(file.read(_FIRST_BYTES)):
            return *size, 1
    return read_header(path)


def _plain_jpeg_size(start: bytes) -> tuple[int, int] | None:
    """None for anything that the decoder might have an opinion on."""
    size, position = None, 2
    while start.startswith(b"\xff\xd8"):
        marker, length = struct.unpack_from(">HH", start, position)
        if marker == _SCAN:
            return size
        if marker in _FRAMES:
            bits, height, width, channels = struct.unpack_from(">BHHB", start, position + 4)
            is_usual = bits == 8 and channels in (1, 3) and 0 < width * height <= MAX_PIXELS
            size = (width, height) if is_usual else None
        elif marker not in _PLAIN:
            break
        position += 2 + length
    return None
