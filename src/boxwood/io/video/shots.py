"""Shot boundary detection: finding the cuts of an edited or joined video."""

from collections import deque

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.pixels import Rgb

_SIDE = 16  # of the thumbnails that are compared
_HISTORY = 8  # frames of recent changes to compare with; also the shortest shot
_CUT_RATIO = 3.0  # a cut's change is this many times the largest recent one
_MIN_CHANGE = 0.05  # of the mean level


class ShotCounter:
    """Numbers the shots of a video. A cut changes most of the frame, far more than usual."""

    def __init__(self) -> None:
        self._shot = 0
        self._previous: NDArray[np.float32] | None = None
        self._changes: deque[float] = deque(maxlen=_HISTORY)

    def shot_of(self, rgb: Rgb) -> int:
        """The number of the next frame's shot, from 0."""
        grey = Image.fromarray(rgb).convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
        levels = np.asarray(grey)
        levels = levels / (levels.mean() + 1)  # so that flicker is no cut
        previous, self._previous = self._previous, levels
        if previous is None:
            return self._shot
        change = float(np.median(np.abs(levels - previous)))
        is_settled = len(self._changes) == _HISTORY
        if is_settled and change > max(_CUT_RATIO * max(self._changes), _MIN_CHANGE):
            self._shot += 1
            self._changes.clear()
        else:
            self._changes.append(change)
        return self._shot
