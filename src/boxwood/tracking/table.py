"""The live tracks of the online tracker, as a table of arrays."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel
from boxwood.structures.detections import Detections
from boxwood.tracking import kalman
from boxwood.tracking.appearance import Descriptors
from boxwood.tracking.frames import FrameDetections
from boxwood.tracking.kalman import Indices, Measurements, Noise, States, Values

_STILL_RADIUS, _STILL_SECONDS = 0.3, 2.0  # stationary: within this many sizes, for this long
_HOLD_FACTOR = 5.0  # a stationary track is held for this multiple of its stationary time


@dataclass(slots=True, eq=False)
class TrackTable:
    """The live tracks, one row each. `rests` and `held_until` are in real, elapsed seconds."""

    keys: Indices  # serial numbers, which tentative tracks have too
    ids: Indices  # 0 until the track is confirmed
    states: States
    innovations: Values  # (T, 4) of the last match, in standard deviations
    descriptors: Descriptors  # moving averages
    votes: Values  # (T, classes)
    scores: Values  # of the last match
    hits: Indices
    evidence: Values  # summed over its confident detections
    is_fast: NDArray[np.bool_]  # it was started from a chain
    origins: Measurements  # its first detection
    latest: Measurements  # and its last
    rests: Values  # (T, 4) x and y where it last stopped, since when, and for how long
    first_seen: Values
    last_seen: Values
    held_until: Values  # until then it is "held": a detection at its last box resumes it

    @classmethod
    def start(
        cls,
        first_key: int,
        found: Detections,
        descriptors: Descriptors,
        evidence: Values,
        time: float,
        elapsed: float,
        noise: Noise,
        class_count: int,
    ) -> "TrackTable":
        """A new track for each detection."""
        count, measurements = len(found), kalman.to_measurements(found.boxes)
        votes, times = np.zeros((count, class_count)), np.full(count, time)
        votes[np.arange(count), found.labels] = 1
        rests = measurements.copy()
        rests[:, 2:] = elapsed, 0
        return cls(
            keys=np.arange(first_key, first_key + count),
            ids=np.zeros(count, np.int64),
            states=kalman.initial_states(measurements, noise),
            innovations=np.zeros((count, 4)),
            descriptors=descriptors,
            votes=votes,
            scores=found.scores,
            hits=np.ones(count, np.int64),
            evidence=evidence,
            is_fast=np.zeros(count, bool),
            origins=measurements,
            latest=measurements.copy(),
            rests=rests,
            first_seen=times,
            last_seen=times.copy(),
            held_until=rests[:, 2].copy(),
        )

    @property
    def is_settled(self) -> NDArray[np.bool_]:
        """(T,) whether each has a velocity."""
        return (self.hits >= kalman.SETTLED_HITS) | self.is_fast

    @property
    def still_for(self) -> Values:
        """(T,) seconds for which each had been stationary when it was last seen."""
        return self.rests[:, 3]

    def select(self, rows: NDArray[np.bool_]) -> "TrackTable":
        """A table of some of the rows."""
        return TrackTable(*[getattr(self, name)[rows] for name in _COLUMNS])

    def append(self, other: "TrackTable") -> "TrackTable":
        """A table of these rows, and then the other's."""
        return TrackTable(
            *[np.concatenate([getattr(self, n), getattr(other, n)]) for n in _COLUMNS]
        )

    def mark_seen(
        self, matches: Indices, measurements: Measurements, frame: FrameDetections, still_gap: float
    ) -> None:
        """Note where and when the matched tracks were seen, and hold those that stand still."""
        _mark_seen(
            self.latest, self.rests, self.last_seen, self.held_until,
            matches, measurements, frame.time, frame.elapsed, still_gap,
        )  # fmt: skip


_COLUMNS = [field.name for field in fields(TrackTable)]


@kernel
def _mark_seen(
    latest: Measurements,
    rests: Values,
    last_seen: Values,
    held_until: Values,
    matches: Indices,
    measurements: Measurements,
    time: float,
    elapsed: float,
    still_gap: float,
) -> None:
    for track in range(len(matches)):
        if matches[track] < 0:
            continue
        measurement, rest = measurements[matches[track]], rests[track]
        for axis in range(4):
            latest[track, axis] = measurement[axis]
        moved = (measurement[0] - rest[0]) ** 2 + (measurement[1] - rest[1]) ** 2
        if moved > _STILL_RADIUS**2 * math.exp(measurement[2] + measurement[3]):
            rest[0], rest[1], rest[2] = measurement[0], measurement[1], elapsed
        last_seen[track], held_until[track], rest[3] = time, elapsed, elapsed - rest[2]
        if rest[3] >= _STILL_SECONDS:
            held_until[track] += min(_HOLD_FACTOR * rest[3], still_gap)
