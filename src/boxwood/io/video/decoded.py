"""A frame as FFmpeg decoded it, and its upright RGB pixels at any size."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import av
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import PictureError
from boxwood.io.lazy_image import LazyImage, Size
from boxwood.io.pixels import Rgb
from boxwood.io.video.colour import frame_to_rgb
from boxwood.io.video.sources import Source
from boxwood.runtime.extras import has_module

_MIN_SHRINK = 1.5  # a frame that shrinks less is resized as an image is, which is then cheap

Sample = TypeVar("Sample", bound=np.generic)


class Orientation(NamedTuple):
    """How the stored pixels are turned and mirrored to be upright."""

    is_transposed: bool = False
    row_step: int = 1  # -1 flips the image
    column_step: int = 1

    def upright(self, stored: NDArray[Sample]) -> NDArray[Sample]:
        """An upright view of (H, W, ...) values."""
        turned = stored.swapaxes(0, 1) if self.is_transposed else stored
        return turned[:: self.row_step, :: self.column_step]


def read_orientation(frame: av.VideoFrame) -> Orientation:
    """The container's display matrix shows (x, y) at (ax + cy, bx + dy). It may also mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_transposed = abs(b) > abs(a)
    down, across = (b, c) if is_transposed else (d, a)
    return Orientation(is_transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)


class DecodedFrame:
    """Converts one frame to RGB, on any thread."""

    def __init__(self, frame: av.VideoFrame, orientation: Orientation, source: Source) -> None:
        self._frame, self._orientation, self._source = frame, orientation, source
        self._lock = threading.Lock()  # PyAV sets the frame's colour tags while it converts

    def open(self) -> LazyImage:
        """The frame as an image that is scaled while its colours are converted."""
        size = self._swap_if_turned((self._frame.width, self._frame.height))
        return LazyImage(size, self.read, self._read_resized)

    def read(self) -> Rgb:
        """The upright (H, W, 3) pixels."""
        return self._upright(self._convert(None))

    def block_sums(self) -> list[NDArray[np.int16]]:
        """Upright (rows, columns) sums of each plane's samples in blocks, luma first."""
        from boxwood.io.video.blocks import block_sums  # loads Numba

        with self._lock, self._reporting_errors():
            return [self._orientation.upright(sums) for sums in block_sums(self._frame)]

    def _read_resized(self, size: Size) -> Rgb | None:
        width, height = stored = self._swap_if_turned(size)
        if _MIN_SHRINK * width > self._frame.width or _MIN_SHRINK * height > self._frame.height:
            return None
        return self._upright(self._convert(stored))

    def _swap_if_turned(self, size: Size) -> Size:
        return size[::-1] if self._orientation.is_transposed else size

    def _convert(self, size: Size | None) -> Rgb:
        with self._lock, self._reporting_errors():
            return frame_to_rgb(self._frame, size, is_camera=bool(self._source.device))

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        frame = self._frame
        try:
            yield
        except av.FFmpegError as error:
            raise PictureError(
                f"{self._source.name}: has colours that cannot be converted to RGB "
                f"({frame.format.name}, matrix {frame.colorspace}: {error.strerror}). "
                "Convert it to BT.709."
            ) from None

    def _upright(self, rgb: Rgb) -> Rgb:
        orientation = self._orientation
        if orientation == Orientation():
            return np.ascontiguousarray(rgb)
        upright = orientation.upright(rgb)
        if not has_module("numba"):
            return np.ascontiguousarray(upright)
        from boxwood.io.bgr import contiguous_copy  # loads Numba

        return contiguous_copy(upright)
