"""Telling whether a source that changes its resolution still shows the same view."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from boxwood.io.images import Rgb

_SHAPE_TOLERANCE = 0.02  # of the aspect ratio: 1920 x 1088 and 854 x 480 are both 16:9
_THUMBNAIL = 32, 32
_NOISE = 2.0  # grey levels by which two encodings of one view differ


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
