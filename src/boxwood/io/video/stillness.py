"""Recognising frames that show no action: those of a covered lens, or of a frozen stream."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.pixels import Rgb

Stillness = Literal["blank", "frozen"]
Thumbnail = NDArray[np.float32]

_SIDE = 32  # averages sensor noise away, and still shows an actor of a twentieth of the frame
_BLANK_RANGE = 6.0  # grey levels from a frame's darkest cell to its brightest
# The change, in grey levels, that key frames cause in a frozen stream. Real motion in the dark can
# be as small, but it then exceeds the frame's own standard deviation.
_CODEC_CHANGE = 12.0


def thumbnail(rgb: Rgb) -> Thumbnail:
    """A frame's grey levels in a few cells, less their mean, so that flicker is no motion."""
    grey = np.asarray(Image.fromarray(rgb).convert("F").resize((_SIDE,) * 2, Image.Resampling.BOX))
    return np.asarray(grey - grey.mean())


def stillness_of(thumbnails: Iterable[Thumbnail]) -> Stillness | None:
    """Why consecutive frames show no action, or None if something moves in them."""
    frames = np.stack(list(thumbnails))
    if np.median(np.ptp(frames, axis=(1, 2))) < _BLANK_RANGE:
        return "blank"
    change = np.ptp(frames, axis=0).max()
    return "frozen" if change < min(_CODEC_CHANGE, frames[0].std()) else None
