"""Online tracking: each frame's detections continue, start and end tracks."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking import association, kalman
from boxwood.tracking.appearance import Descriptors, MeanDistance
from boxwood.tracking.assignment import UNASSIGNED, Candidates, assign
from boxwood.tracking.kalman import SETTLED_HITS, Indices, Measurements, States, Values

# A track is tentative until it has a velocity, and is shown once it is confirmed.
_TENTATIVE_GAP = 0.22  # seconds for which a tentative track may be lost
_CONFIRMED_EVIDENCE, _CONFIRMED_SECONDS = 1.5, 0.06
_EVIDENCE_POWER, _LEAST_EVIDENCE = 4, 0.15
_COAST_SECONDS = 0.2  # a lost track is shown for this long, where it is predicted to be

# Added to the gain of a match.
_SETTLED_GAIN, _WEAK_GAIN, _LOST_GAIN = 1.0, -3.0, -0.5  # the last is for each second
_WEAK_GAP = 0.5  # seconds; a track that is lost for longer needs a confident detection

_DUPLICATE_IOU = 0.5  # with a tracked object, from which a detection starts no track
_DESCRIPTOR_RATE = 0.1


class FrameDetections(NamedTuple):
    """What the tracker is given of one frame."""

    found: Detections
    time: float  # seconds
    is_confident: NDArray[np.bool_]  # (N,) the others are weak, and only continue tracks
    descriptors: Descriptors | None = None
    is_restart: bool = False  # the source was lost before this frame, so every track has ended


@dataclass(slots=True, eq=False)
class _Table:
    """The living tracks, one row each, oldest first."""

    keys: Indices  # serial numbers, which tentative tracks have too
    ids: Indices  # 0 until the track is confirmed
    states: States
    innovations: Values  # (T, 4) of the last match, in standard deviations
    descriptors: Descriptors  # moving averages
    votes: Values  # (T, classes)
    scores: Values  # of the last match
    hits: Indices
    evidence: Values  # summed over its confident detections
    first_seen: Values
    last_seen: Values

    def select(self, rows: NDArray[np.bool_]) -> "_Table":
        return _Table(*(getattr(self, name)[rows] for name in _COLUMNS))

    def append(self, other: "_Table") -> "_Table":
        return _Table(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in _COLUMNS))


_COLUMNS = [field.name for field in fields(_Table)]


class OnlineTracker:
    """Tracks with no knowledge of later frames."""

    def __init__(self, max_gap: float) -> None:
        """`max_gap` is the seconds for which a lost track is kept."""
        self.noise = kalman.initial_noise()
        # The distances between the descriptors of one object, and of different ones.
        self.same, self.other = MeanDistance(), MeanDistance()
        self.class_count = 1
        self._max_gap = max_gap
        self._time = self._previous_time = -np.inf
        self._best_score = 1e-9
        self._next_key = self._next_id = 1
        self._tracks = self._new_tracks(Detections.empty(), np.empty((0, 0), np.float32))

    def update(self, frame: FrameDetections) -> Indices:
        """Take a frame in, and return (N,) the key of each detection's track, or 0 for none."""
        found, descriptors = frame.found, frame.descriptors
        self._advance(frame)
        keys = np.zeros(len(found), np.int64)
        if not len(found):
            return keys
        if descriptors is None:
            descriptors = np.empty((len(found), 0), np.float32)
        self._make_room(found, descriptors)
        tracks, measurements = self._tracks, kalman.to_measurements(found.boxes)
        matches = self._match(measurements, found.labels, descriptors, frame.is_confident)

        kalman.correct_matched(
            tracks.states, tracks.innovations, tracks.hits, matches, measurements, self.noise
        )
        (rows,) = (matches != UNASSIGNED).nonzero()
        matched = matches[rows]
        keys[matched] = tracks.keys[rows]
        tracks.last_seen[rows] = frame.time
        tracks.scores[rows] = found.scores[matched]
        tracks.evidence[rows] += (self.evidence(found.scores) * frame.is_confident)[matched]
        tracks.votes[rows, found.labels[matched]] += 1
        if descriptors.size:
            self._learn_appearance(rows, descriptors[matched])

        (new,) = (frame.is_confident & (keys == 0)).nonzero()
        if len(new) and len(matched):
            overlaps = geometry.iou(found.boxes[new], found.boxes[matched])
            new = new[overlaps.max(axis=1) < _DUPLICATE_IOU]
        if len(new):
            started = self._new_tracks(found[new], descriptors[new])
            keys[new], self._tracks = started.keys, tracks.append(started)
        return keys

    def evidence(self, scores: Values) -> Values:
        """How much each detection counts towards confirming a track: 1 for the best so far."""
        relative = np.maximum(scores, 0.0) / self._best_score
        return np.maximum(relative**_EVIDENCE_POWER, _LEAST_EVIDENCE)

    def visible(self) -> TrackedObjects:
        """The confirmed tracks that were detected in the last frame, or shortly before it."""
        tracks = self._tracks
        is_confirmed = tracks.evidence >= _CONFIRMED_EVIDENCE
        is_confirmed &= tracks.last_seen - tracks.first_seen >= _CONFIRMED_SECONDS
        (unnumbered,) = (is_confirmed & (tracks.ids == 0)).nonzero()
        if len(unnumbered):
            tracks.ids[unnumbered] = self._next_id + np.arange(len(unnumbered))
            self._next_id += len(unnumbered)
        (rows,) = (is_confirmed & (tracks.last_seen >= self._time - _COAST_SECONDS)).nonzero()
        rows = rows[tracks.ids[rows].argsort()]
        boxes = kalman.to_boxes(tracks.states[rows, :, kalman.POSITION])
        found = Detections(boxes, tracks.scores[rows], tracks.votes[rows].argmax(axis=1))
        return TrackedObjects(tracks.ids[rows], found)

    def _advance(self, frame: FrameDetections) -> None:
        """End the tracks that have been lost for too long, and predict the others."""
        tracks, seconds = self._tracks, frame.time - self._time
        allowed = np.where(tracks.hits >= SETTLED_HITS, self._max_gap, _TENTATIVE_GAP)
        # However far apart the frames are, a track gets one chance to be matched.
        is_alive = (frame.time - tracks.last_seen <= allowed) | (tracks.last_seen == self._time)
        if frame.is_restart or not is_alive.all():
            self._tracks = tracks.select(is_alive & (not frame.is_restart))
        kalman.predict_all(self._tracks.states, seconds, self.noise)
        self._previous_time, self._time = self._time, frame.time

    def _make_room(self, found: Detections, descriptors: Descriptors) -> None:
        """Allow for a higher score, a new class, or the first descriptors."""
        tracks = self._tracks
        self._best_score = max(self._best_score, found.scores.max())
        if (more := int(found.labels.max()) + 1 - self.class_count) > 0:
            tracks.votes = np.pad(tracks.votes, [(0, 0), (0, more)])
            self.class_count += more
        if descriptors.shape[1] != tracks.descriptors.shape[1]:
            tracks.descriptors = np.zeros((len(tracks.keys), descriptors.shape[1]), np.float32)
            self.same, self.other = MeanDistance(), MeanDistance()

    def _learn_appearance(self, rows: Indices, descriptors: Descriptors) -> None:
        tracks = self._tracks
        known = tracks.descriptors[rows]
        changes = descriptors - known
        self.same.add(changes)
        self.other.add(descriptors[1:] - known[:-1])
        rates = np.maximum(1 / tracks.hits[rows, None], _DESCRIPTOR_RATE).astype(np.float32)
        tracks.descriptors[rows] = known + rates * changes

    def _match(
        self,
        measurements: Measurements,
        labels: Indices,
        descriptors: Descriptors,
        is_confident: NDArray[np.bool_],
    ) -> Indices:
        """(T,) each track's detection: a confident one, or else a weak one, as in ByteTrack."""
        tracks = self._tracks
        track_labels = tracks.votes.argmax(axis=1)

        def best(priors: Values, order: Indices) -> Indices:
            columns, gains = Candidates.empty(len(priors))
            association.score_pairs(
                tracks.states, track_labels, tracks.descriptors, priors,
                measurements, labels, descriptors, order,
                self.noise, self.same.value, self.other.value, columns, gains,
            )  # fmt: skip
            return assign(columns, gains, len(measurements))

        order = measurements[:, 0].argsort()
        is_confident = is_confident[order]
        is_settled, lost_for = tracks.hits >= SETTLED_HITS, self._previous_time - tracks.last_seen
        priors = _SETTLED_GAIN * is_settled + _LOST_GAIN * lost_for
        matches = best(priors, order[is_confident])
        if len(weak := order[~is_confident]):
            is_open = (matches == UNASSIGNED) & is_settled & (lost_for <= _WEAK_GAP)
            if is_open.any():
                weak_priors = np.where(is_open, priors + _WEAK_GAIN, -np.inf)
                matches[is_open] = best(weak_priors, weak)[is_open]
        return matches

    def _new_tracks(self, found: Detections, descriptors: Descriptors) -> _Table:
        count = len(found)
        votes = np.zeros((count, self.class_count))
        votes[np.arange(count), found.labels] = 1
        self._next_key += count
        return _Table(
            keys=np.arange(self._next_key - count, self._next_key),
            ids=np.zeros(count, np.int64),
            states=kalman.initial_states(kalman.to_measurements(found.boxes), self.noise),
            innovations=np.zeros((count, 4)),
            descriptors=descriptors,
            votes=votes,
            scores=found.scores,
            evidence=self.evidence(found.scores),
            hits=np.ones(count, np.int64),
            first_seen=np.full(count, self._time),
            last_seen=np.full(count, self._time),
        )
