"""Tracking a sequence of frames, live or recorded, or one frame at a time."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import ImageLike, as_rgb
from boxwood.models.settings import apply_changes
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.appearance import describe
from boxwood.tracking.frames import Clock, FrameDetections, merge_classes
from boxwood.tracking.refinement import OfflineTracker
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.still_frames import fill_still_frames
from boxwood.tracking.tracker import OnlineTracker

__all__ = ["FrameDetections", "Tracker", "default_threshold", "track_frames"]


def track_frames(
    frames: Iterable[FrameDetections], settings: TrackerSettings
) -> Iterator[TrackedObjects]:
    """Yield the objects of each frame, in order, about `settings.lookahead` seconds behind.

    A still frame that the tracker skips gets the very object that the frame before it got.
    """
    filled = fill_still_frames(map(Clock().retime, frames), settings.max_gap)
    return (
        _track_offline(filled, settings) if settings.lookahead else _track_online(filled, settings)
    )


def _track_online(
    frames: Iterable[FrameDetections | None], settings: TrackerSettings
) -> Iterator[TrackedObjects]:
    tracker = OnlineTracker(settings)
    for frame in frames:
        if frame:  # as the first one is
            tracker.update(frame)
            objects = tracker.visible()
        yield objects


def _track_offline(
    frames: Iterable[FrameDetections | None], settings: TrackerSettings
) -> Iterator[TrackedObjects]:
    tracker = OfflineTracker(settings)
    spans: deque[int] = deque()  # how many frames each one that the tracker holds stands for

    def results() -> Iterator[TrackedObjects]:
        for frame in frames:
            if frame:
                spans.append(1)
                yield from tracker.update(frame)
            else:
                spans[-1] += 1
        yield from tracker.finish()

    for objects in results():
        yield from repeat(objects, spans.popleft())


def default_threshold(scores: NDArray[np.float64]) -> float:
    """The score from which another tool's detections count as confident: 0.5, on most scales.

    Where no score is near 1, it is half of the highest. Where none is positive, the file has no
    scores, and all count.
    """
    best = float(scores.max(initial=-np.inf))
    return min(best, 1.0) / 2 if best > 0 else -np.inf


class Tracker:
    """Gives ids to the detections of one frame after another, in a loop of your own.

        tracker = boxwood.Tracker()
        for frame in boxwood.read_video("street.mp4"):
            rgb = frame.read()
            tracked = tracker.update(model.detect(rgb), frame.time, rgb)

    It answers at once, as `boxwood.track` does on a live source.
    """

    def __init__(
        self,
        *,
        threshold: float = -np.inf,
        max_gap: float | None = None,
        still_gap: float | None = None,
        max_step: float | None = None,
    ) -> None:
        """Start with no tracks.

        Args:
            threshold: Detections that score less are weak: they continue tracks, but start none.
            max_gap: Seconds for which a lost object keeps its id.
            still_gap: The same, for an object that stood still.
            max_step: The most that an object moves in a frame, in its own size.
        """
        given = {"max_gap": max_gap, "still_gap": still_gap, "max_step": max_step}
        changes = {name: value for name, value in given.items() if value is not None}
        settings = apply_changes(TrackerSettings(), changes)
        self._online, self._clock = OnlineTracker(settings), Clock()
        self._threshold, self._time = threshold, -np.inf

    def update(
        self, found: Detections, time: float, image: ImageLike | None = None
    ) -> TrackedObjects:
        """The confirmed objects of the next frame, with filtered boxes and majority classes.

        Args:
            found: The frame's detections. Give empty ones too.
            time: Of the frame, in seconds.
            image: The frame, to tell objects apart by colour. Give it always or never.

        Raises:
            DataError: The objects are so evenly spaced that their motion is ambiguous.
        """
        if not (math.isfinite(time) and time >= self._time):
            raise UsageError(
                f"time={time} does not follow the last frame's, {self._time}. "
                "Give the frames in order, and make a new Tracker for each video."
            )
        is_finite = np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()
        if not is_finite or (found.labels < 0).any():
            raise UsageError("Boxes and scores must be finite, and labels must not be negative.")
        self._time = time
        descriptors = None if image is None else describe(as_rgb(image), found.boxes)
        is_confident = found.scores >= self._threshold
        frame = self._clock.retime(FrameDetections(found, time, is_confident, descriptors))
        self._online.update(merge_classes(frame))
        tracked = self._online.visible()
        if found.skeleton:
            return replace(tracked, found=replace(tracked.found, skeleton=found.skeleton))
        return tracked
