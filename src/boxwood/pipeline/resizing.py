"""Following a source that changes its resolution, in the pixels of its first frame."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from boxwood.io.images import Rgb
from boxwood.structures.affine import Affine, Size

_SHAPE_TOLERANCE = 0.02  # of the aspect ratio: 1920 x 1088 and 854 x 480 are both 16:9
_THUMBNAIL = 32, 32
_NOISE = 2.0  # grey levels by which two encodings of one view differ


class FrameSizes:
    """The size of each frame so far. It keeps only the changes."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._sizes: list[Size] = []

    @property
    def first(self) -> Size | None:
        """The size to which lines, zones and the camera refer, if it is known."""
        return self._sizes[0] if self._sizes else None

    def add(self, number: int, size: Size | None) -> None:
        """Take the next frame."""
        if size and self._sizes[-1:] != [size]:
            self._starts.append(number)
            self._sizes.append(size)

    def from_first(self, number: int) -> Affine | None:
        """The transform from the first frame's pixels to this frame's. None if they are equal."""
        if len(self._sizes) < 2:
            return None
        size = self._sizes[bisect_right(self._starts, number) - 1]
        return None if size == self.first else Affine.resize(self._sizes[0], size)

    def to_first(self, number: int) -> Affine | None:
        """The inverse of `from_first`."""
        resize = self.from_first(number)
        return resize and resize.inverse(self._sizes[0])


def shows_same_view(before: Rgb, after: Rgb) -> bool:
    """Whether a frame of another size is the same view, scaled or stretched.

    One of another shape could also be cropped, padded or turned, which its pixels must rule out.
    """
    first, second = (Image.fromarray(rgb).convert("L") for rgb in (before, after))
    shapes = first.width / first.height, second.width / second.height
    if abs(shapes[0] / shapes[1] - 1) <= _SHAPE_TOLERANCE:
        return True
    if min(shapes) < 1 < max(shapes):
        return False
    stretched = _difference(first, second)
    cropped = min(
        _difference(ImageOps.fit(first, second.size), second),
        _difference(first, ImageOps.fit(second, first.size)),
    )
    contrast = float(np.abs(_levels(first)).mean())
    return stretched <= min(cropped + _NOISE / 4, contrast / 2 + _NOISE)


def _difference(first: Image.Image, second: Image.Image) -> float:
    return float(np.abs(_levels(first) - _levels(second)).mean())


def _levels(grey: Image.Image) -> NDArray[np.float64]:
    levels = np.asarray(grey.resize(_THUMBNAIL, Image.Resampling.BOX), np.float64)
    return np.asarray(levels - levels.mean())
