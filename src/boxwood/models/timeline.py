"""Turning a video's steps of evidence into segments, for image and clip classifiers alike."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Frame
from boxwood.learning.smoothing import Step, smooth
from boxwood.results import Segment

LONGEST_LIVE_SEGMENT = 5.0  # seconds; so that a class that goes on is reported before it ends


class VideoClock:
    """The times that a video's frames have covered so far, in seconds."""

    def __init__(self, rate: float | None = None) -> None:
        self.start = self.end = 0.0
        self.period = 1 / rate if rate else 0.0
        self.latest: float | None = None  # the time of the latest frame

    def advance(self, time: float) -> None:
        """Count a frame. Without a rate, it is taken to last as long as the one before."""
        if self.latest is None:
            self.start = self.latest = time
        self.end, self.latest = time + (self.period or time - self.latest), time

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Count each frame, and pass it on."""
        for frame in frames:
            self.advance(frame.time)
            yield frame


@dataclass(slots=True)
class _OpenSegment:
    start: float
    label: int  # as `smooth` gives it
    total: NDArray[np.float64]  # (classes,) the sum of its steps' probabilities

    def close(self, end: float, classes: tuple[str, ...]) -> Segment:
        is_novel = self.label == len(classes)
        return Segment(
            int(self.total.argmax()) if is_novel else self.label,
            self.total / self.total.sum(),
            classes,
            is_sure=not is_novel,
            is_novel=is_novel,
            start=self.start,
            end=end,
        )


def segments_of(
    steps: Iterable[Step], classes: tuple[str, ...], clock: VideoClock, *, is_live: bool
) -> Iterator[Segment]:
    """Yield segments that cover the time of `clock`, each as soon as its end is decided."""
    longest = LONGEST_LIVE_SEGMENT if is_live else math.inf
    current = None
    for step, label in smooth(steps):
        if current is None:
            current = _OpenSegment(clock.start, label, np.zeros(len(classes)))
        elif label != current.label or step.time - current.start >= longest:
            yield current.close(step.time, classes)
            current = _OpenSegment(step.time, label, np.zeros(len(classes)))
        current.total += step.probabilities
    if current:
        yield current.close(clock.end, classes)
