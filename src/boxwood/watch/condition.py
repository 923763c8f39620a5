"""Telling a camera that is dark or frozen, from a sample of its frames."""

import math
import zlib
from collections import deque

import numpy as np

from boxwood.io.images import Frame, as_lazy

_SAMPLE_SECONDS = 1.0
_THUMBNAIL = 96, 54
_DARK_LEVEL = 32  # of 255, which all but the brightest part of a dark frame stays under
_BRIGHT_SHARE = 0.02  # of the frame, for a clock or a name that the camera prints on it
_REMEMBERED = 256  # samples


class Condition:
    """A sensor's noise makes even a still scene new at each key frame. A frozen stream encodes
    one image again and again, so its frames only repeat earlier ones."""

    def __init__(self) -> None:
        self.is_dark = False
        self.unchanged_seconds = 0.0  # since the last new image
        self._sampled_at = self._changed_at = -math.inf
        self._checksums: deque[int] = deque(maxlen=_REMEMBERED)

    def update(self, frame: Frame) -> None:
        """Take the next frame of one connection."""
        if frame.time - self._sampled_at < _SAMPLE_SECONDS:
            return
        self._sampled_at = frame.time
        levels = as_lazy(frame).resized(_THUMBNAIL).max(axis=2)
        self.is_dark = bool(np.count_nonzero(levels >= _DARK_LEVEL) <= _BRIGHT_SHARE * levels.size)
        if (checksum := zlib.crc32(levels.tobytes())) not in self._checksums:
            self._checksums.append(checksum)
            self._changed_at = frame.time
        self.unchanged_seconds = frame.time - self._changed_at
