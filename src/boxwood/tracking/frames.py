"""The tracker's input for each frame, and its clock."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel
from boxwood.structures.detections import Boxes, Detections
from boxwood.tracking.appearance import Descriptors
from boxwood.tracking.kalman import Indices

_FIRST_INTERVAL = 0.04  # seconds; assumed until two frames have been seen
_SLOW_INTERVAL = 0.2  # seconds; longer frame intervals are scaled down to this
_SCALE_SLACK = 2.8  # the time scale changes only by this factor or more, as that upsets velocities
_LONGEST_STEP = 10.0  # seconds; after so long, motion predicts nothing anyway
_MIN_GAP_FRAMES = 3.5  # so that two missed frames end no track
_SAME_OBJECT_IOU = 0.7  # of boxes of different classes


class FrameDetections(NamedTuple):
    """The tracker's input for one frame."""

    found: Detections
    time: float  # seconds
    is_confident: NDArray[np.bool_]  # (N,) the others are weak, and only continue tracks
    descriptors: Descriptors | None = None
    is_restart: bool = False  # the source was lost before this frame, so every track has ended
    is_still: bool = False  # nothing has moved, so the detector did not run and `found` is empty
    # `Clock` sets these:
    interval: float = _FIRST_INTERVAL  # the usual time between frames
    time_scale: float = 1.0  # seconds of `time` in a real second
    elapsed: float = 0.0  # real seconds since the first frame

    def select(self, is_kept: NDArray[np.bool_]) -> "FrameDetections":
        """The same frame with only the detections of an (N,) mask."""
        if is_kept.all():
            return self
        descriptors = None if self.descriptors is None else self.descriptors[is_kept]
        return self._replace(
            found=self.found[is_kept],
            is_confident=self.is_confident[is_kept],
            descriptors=descriptors,
        )

    def gap(self, seconds: float) -> float:
        """Convert a maximum gap from real seconds to the tracker's clock; at least a few frames."""
        return max(seconds * self.time_scale, _MIN_GAP_FRAMES * self.interval)


class Clock:
    """Maps frame times to the tracker's clock: strictly increasing, with long intervals shortened.

    The motion model predicts nothing over seconds. So a time-lapse is tracked as if it were
    played at five frames a second.
    """

    def __init__(self) -> None:
        self._real: float | None = None
        self._time = self._elapsed = 0.0
        self._scale, self._interval = 1.0, _FIRST_INTERVAL
        self._steps: deque[float] = deque(maxlen=7)  # real seconds

    def retime(self, frame: FrameDetections) -> FrameDetections:
        """The next frame, with its time on this clock."""
        if self._real is not None:
            step = frame.time - self._real
            if step > 0:
                self._steps.append(step)
                self._interval = median_low(self._steps)
            else:  # joined or damaged recordings can repeat a time, or go back
                step = self._interval
            # The lower quartile, so that dropped frames do not change the time scale.
            short = sorted(self._steps or [step])[len(self._steps) // 4]
            wanted = min(_SLOW_INTERVAL / short, 1.0)
            if not 1 / _SCALE_SLACK < wanted / self._scale < _SCALE_SLACK:
                self._scale = wanted
            self._time += min(step * self._scale, _LONGEST_STEP)
            self._elapsed += step
        self._real = frame.time
        interval = self._interval * self._scale
        return frame._replace(
            time=self._time, interval=interval, time_scale=self._scale, elapsed=self._elapsed
        )


def merge_classes(frame: FrameDetections) -> FrameDetections:
    """Keep only the best box of an object that the detector gives several classes."""
    found = frame.found
    if len(found) < 2 or (found.labels == found.labels[0]).all():
        return frame
    ranks = np.lexsort((-found.scores, ~frame.is_confident)).argsort()
    is_kept = _best_of_classes(found.boxes, found.labels, ranks, found.boxes[:, 0].argsort())
    return frame.select(is_kept)


@kernel
def _best_of_classes(
    boxes: Boxes, labels: Indices, ranks: Indices, order: Indices
) -> NDArray[np.bool_]:
    """(N,) whether no better box of another class covers each. `order` is from left to right."""
    is_kept = np.ones(len(boxes), np.bool_)
    for place, first in enumerate(order):
        x0, y0, x1, y1 = boxes[first]
        for second in order[place + 1 :]:
            left, top, right, bottom = boxes[second]
            if left >= x1:
                break
            shared = (min(x1, right) - left) * max(min(y1, bottom) - max(y0, top), 0.0)
            union = (x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared
            if labels[first] != labels[second] and shared > _SAME_OBJECT_IOU * union:
                is_kept[first if ranks[first] > ranks[second] else second] = False
    return is_kept
