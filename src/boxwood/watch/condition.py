"""Telling a camera that is dark or frozen, from the luma blocks of a frame each second."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Frame
from boxwood.io.video.blocks import BLOCK

_SAMPLE_SECONDS = 1.0
_REMEMBERED = 12  # of the latest new images
_LEVEL = BLOCK * BLOCK  # one level of 255, in a block's sum
_DARK = 40 * _LEVEL  # video's black is 16
_BRIGHT_SHARE = 0.02  # of a dark frame, for a clock or a name that the camera prints on it
_NOISE = 0.05 * _LEVEL  # the mean change between an encoder's copies of one image
_MOTION = 12 * _LEVEL  # in any one block


class Condition:
    """The state of one connection's image.

    A sensor's noise makes even a still scene new at each key frame. A frozen stream encodes one
    image again and again, so its frames only repeat earlier ones.
    """

    def __init__(self) -> None:
        self.is_dark = False
        self.unchanged_seconds = 0.0  # since the last new image
        self._sampled_at = self._changed_at = -math.inf
        self._images: deque[NDArray[np.int16]] = deque(maxlen=_REMEMBERED)

    def update(self, frame: Frame) -> None:
        """Take the next frame."""
        if frame.time - self._sampled_at < _SAMPLE_SECONDS or frame.block_sums is None:
            return
        self._sampled_at, luma = frame.time, frame.block_sums()[0]
        self.is_dark = bool(np.count_nonzero(luma >= _DARK) < _BRIGHT_SHARE * luma.size)
        if self._has_moved(luma) or not any(_is_repeat(luma, one) for one in self._images):
            self._images.appendleft(luma)
            self._changed_at = frame.time
        self.unchanged_seconds = frame.time - self._changed_at

    def _has_moved(self, luma: NDArray[np.int16]) -> bool:
        """Motion counts even if it repeats itself, as a machine's or a looped video's does."""
        if not self._images or luma.shape != self._images[0].shape or not luma.size:
            return True
        return bool(np.abs(luma - self._images[0]).max() > _MOTION)


def _is_repeat(luma: NDArray[np.int16], earlier: NDArray[np.int16]) -> bool:
    return luma.shape == earlier.shape and np.abs(luma - earlier).sum() <= _NOISE * luma.size
