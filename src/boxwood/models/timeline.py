"""Turning a video's steps of evidence into segments, for image and clip classifiers alike."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from statistics import median

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Frame
from boxwood.io.video.clips import Span, longest_hold
from boxwood.learning.smoothing import Step, smooth
from boxwood.results import Segment

LONGEST_LIVE_SEGMENT = 5.0  # seconds; so that a class that goes on is reported before it ends
_RECENT_STEPS = 9  # between frames, whose median is the usual one


class VideoClock:
    """The times that a video's frames have covered so far, in seconds."""

    def __init__(self, rate: float | None = None, *, model_rate: float | None = None) -> None:
        """`model_rate` is the frames a second that a model needs; by default, any steady rate."""
        self.start = self.end = 0.0
        self.period = 1 / rate if rate else 0.0
        self.latest: float | None = None  # the time of the latest frame
        self.gaps: list[Span] = []  # that have no frames, in order
        self._model_rate = model_rate
        self._steps: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._last_step = 0.0  # that was not a gap

    def advance(self, time: float) -> None:
        """Count a frame. Without a rate, it is taken to last as long as the one before."""
        if self.latest is None:
            self.start = time
        elif self._is_gap(step := time - self.latest):
            # The rate that a video with gaps states may be a mean over them.
            self.period = self._last_step or min(self.period, step / 2)
            self.gaps.append(Span(self.latest + self.period, time))
        else:
            self._last_step = step
        self.end, self.latest = time + (self.period or self._last_step), time

    def _is_gap(self, step: float) -> bool:
        if self._model_rate:
            return step > longest_hold(self._model_rate)
        self._steps.append(step)
        return step > longest_hold(1 / max(median(self._steps), 1e-3))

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
    """Yield segments that cover the time of `clock`, each as soon as its end is decided.

    A gap without frames is an unsure segment, and no evidence is carried across it.
    """
    longest = LONGEST_LIVE_SEGMENT if is_live else math.inf
    gaps = clock.gaps

    def gaps_before(step: Step) -> int:
        return bisect_right(gaps, step.time, key=lambda gap: gap.end)

    for index, part in groupby(steps, gaps_before):
        current = None
        for step, label in smooth(part):
            if current is None:
                start = gaps[index - 1].end if index else clock.start
                current = _OpenSegment(start, label, np.zeros(len(classes)))
            elif label != current.label or step.time - current.start >= longest:
                yield current.close(step.time, classes)
                current = _OpenSegment(step.time, label, np.zeros(len(classes)))
            current.total += step.probabilities
        assert current is not None
        if index == len(gaps):
            yield current.close(clock.end, classes)
        else:
            start, end = gaps[index]
            yield current.close(start, classes)
            yield _OpenSegment(start, len(classes), np.ones(len(classes))).close(end, classes)
