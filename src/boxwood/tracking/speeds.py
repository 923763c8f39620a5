"""Ground positions and speeds of tracked objects, from the bottom centre of each box."""

import logging
import math
from collections import Counter, deque
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boxwood.errors import DataError
from boxwood.geometry.camera import Camera
from boxwood.results import TrackEvent, TrackResult
from boxwood.tracking.counting import histogram_median
from boxwood.tracking.regions import Size, feet

log = logging.getLogger(__name__)

_WINDOW, _MIN_SPAN = 1.0, 0.2  # seconds of positions to which a velocity is fitted
_FAR = 1.0  # object sizes; after moving this far, a speed is given before `_MIN_SPAN`
_EDGE = 2  # pixels; a box this near the frame's side or bottom is cut off, and its foot unknown
_EXPIRY_SLACK = 1.0  # seconds beyond `max_gap`; longer than the counter's, whose events need it
_DIGITS = 3  # significant digits of a counted speed, which bound a histogram's size


@dataclass(slots=True)
class _Motion:
    """One track's recent positions, and its speeds so far."""

    seen: float = 0.0  # seconds
    origin: tuple[float, float] | None = None  # pixels; bottom left of its first measured box
    speed: float = math.nan  # the latest
    path: deque[tuple[float, float, float]] = field(default_factory=deque)  # time, x and y
    speeds: Counter[float] = field(default_factory=Counter)

    def update(self, time: float, x: float, y: float, box: list[float]) -> float:
        """Add a position, and return the least-squares speed over the window; NaN if too short."""
        self.seen = time
        if math.isnan(x):
            return math.nan
        self.path.append((time, x, y))
        while len(self.path) > 2 and self.path[0][0] < time - _WINDOW:
            self.path.popleft()
        x0, y0, x1, y1 = box
        self.origin = self.origin or (x0, y1)
        is_far = math.dist(self.origin, (x0, y1)) ** 2 > _FAR**2 * (x1 - x0) * (y1 - y0)
        span = time - self.path[0][0]
        if span < _MIN_SPAN and not (is_far and span > 0):
            return math.nan
        path = np.array(self.path)
        path -= path.mean(axis=0)
        squares, along_x, along_y = path[:, 0] @ path
        self.speed = math.hypot(along_x, along_y) / float(squares)
        self.speeds[float(f"{self.speed:.{_DIGITS}g}")] += 1
        return self.speed


class Speedometer:
    """Adds positions and speeds to each frame's result. It keeps only recent tracks."""

    def __init__(self, camera: Camera) -> None:
        camera.require_ground()
        self._camera = camera
        self._motions: dict[int, _Motion] = {}
        self._ended: Counter[float] = Counter()  # the median speed of each track that has ended

    def set_size(self, size: Size | None) -> None:
        """Scale the camera to frames of `size`, if that is known."""
        if size and size != self._camera.size:
            before, self._camera = self._camera, self._camera.resized(size)
            message = "%s: is for %d x %d pixels, and is scaled to %d x %d as the same view."
            log.info(message, before.name, *before.size, *size)

    def assume_size(self, extent: Size) -> None:
        """Assume the camera's frame size, unless the boxes' `extent` clearly exceeds it."""
        name, (width, height) = self._camera.name, self._camera.size
        if extent[0] > 1.25 * width or extent[1] > 1.25 * height:
            raise DataError(
                f"{name}: is for {width} x {height} pixels, and the boxes reach to {extent[0]} x "
                f"{extent[1]}. Give the video as INPUT, so that the camera can be scaled to it."
            )
        log.info("The boxes are taken to be in the camera's %d x %d pixels.", width, height)

    def measure(
        self, result: TrackResult, size: Size | None, max_gap: float, living: Container[int] = ()
    ) -> TrackResult:
        """The next frame's result, with its `positions` and `speeds`. `living` ids may return."""
        self.set_size(size)
        time, boxes, (width, height) = result.time or 0.0, result.boxes, self._camera.size
        positions = self._camera.to_ground(feet(boxes))
        margins = np.minimum.reduce([boxes[:, 0], width - boxes[:, 2], height - boxes[:, 3]])
        positions[margins < _EDGE] = np.nan
        speeds = [
            self._motions.setdefault(track, _Motion()).update(time, x, y, box)
            for track, (x, y), box in zip(
                result.ids.tolist(), positions.tolist(), boxes.tolist(), strict=True
            )
        ]
        events = tuple(self.with_speeds(result.events))
        oldest = time - max_gap - _EXPIRY_SLACK
        expired = [
            track
            for track, motion in self._motions.items()
            if motion.seen < oldest and track not in living
        ]
        self._ended.update(_medians(map(self._motions.pop, expired)))
        return replace(result, positions=positions, speeds=np.array(speeds), events=events)

    def with_speeds(self, events: Iterable[TrackEvent]) -> list[TrackEvent]:
        """The events, each with its object's latest speed."""
        return [replace(e, speed=self._motions.get(e.track, _Motion()).speed) for e in events]

    def as_dict(self) -> dict[str, Any]:
        """The number of `tracks` with a speed, and the `median` and `max` of their medians."""
        speeds = self._ended + Counter(_medians(self._motions.values()))
        median, fastest = histogram_median(speeds), max(speeds, default=None)
        return {"tracks": speeds.total(), "median": median, "max": fastest}


def _medians(motions: Iterable[_Motion]) -> list[float]:
    medians = (histogram_median(motion.speeds) for motion in motions)
    return [median for median in medians if median is not None]
