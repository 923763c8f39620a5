"""Online tracking: each frame's detections continue, start and end tracks."""

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.tracks import TrackedObjects, with_detected_fields
from boxwood.tracking import association, fragments, initiation, kalman
from boxwood.tracking.appearance import Descriptors, MeanDistance
from boxwood.tracking.assignment import UNASSIGNED, Candidates, assign
from boxwood.tracking.chains import FRAME, TIME
from boxwood.tracking.frames import FrameDetections
from boxwood.tracking.initiation import EVIDENCE, HITS, KEY, ROW, YOUNG_HITS, FastStarts
from boxwood.tracking.kalman import SETTLED_HITS, Indices, Measurements, Values
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.table import TrackTable

# A track is tentative until it has a velocity, and is shown once it is confirmed.
_TENTATIVE_GAP = 0.22  # seconds for which a tentative track may be lost
_SLOW_INTERVAL = 0.16  # above this frame interval, a tentative track may miss one frame
_CONFIRMED_EVIDENCE, _CONFIRMED_SECONDS = 1.5, 0.06
_EVIDENCE_POWER, _MIN_EVIDENCE = 4, 0.15
FAST_EVIDENCE, FAST_HITS = 1.0, 4  # either confirms a fast object, which is soon gone
_FAST_SCENE_FRAMES = 100  # after a fast object; only tracks with a velocity are then confirmed
_COAST_SECONDS = 0.2  # a lost track is shown for this long, where it is predicted to be

# Added to the gain of a match.
_SETTLED_GAIN, _WEAK_GAIN, _LOST_GAIN = 1.0, -3.0, -0.5  # the last is for each second
_WEAK_GAP = 0.5  # seconds; a track that is lost for longer needs a confident detection

_DUPLICATE_IOU = 0.5  # with a tracked object, from which a detection starts no track
_DESCRIPTOR_RATE = 0.1

# A detection with this IoU with a held track's last box resumes it. The lower IoU applies after a
# long stop, or in the very next frame, when another object is unlikely to be there.
_SAME_PLACE_IOU, _LIKELY_PLACE_IOU, _LONG_STOP = 0.7, 0.5, 8.0
_PAUSE_SECONDS = 1.0  # without a frame; a camera may send none while nothing moves


class OnlineTracker:
    """Tracks with no knowledge of later frames. Its frames have been through a `Clock`."""

    def __init__(self, settings: TrackerSettings) -> None:
        self.noise = kalman.initial_noise()
        # The distances between the descriptors of one object, and of different ones.
        self.same, self.other = MeanDistance(), MeanDistance()
        self.class_count = 1
        # Earlier detections that the last update reassigned: frames ago, row and new key.
        self.corrections: list[tuple[int, int, int]] = []
        self._settings = settings
        self._time = self._previous_time = -np.inf
        self._interval = self._elapsed = 0.0
        self._frame_count, self._last_fast_frame = 0, -np.inf
        self._best_score = 1e-9
        self._next_key = self._next_id = 1
        self._fast_starts = FastStarts(settings.max_step)
        self._contested: set[int] = set()
        self._last_update = Detections.empty(), np.empty(0, np.int64)  # detections, and their keys
        self._latest: dict[int, Detections] = {}  # by key; kept only if they have optional fields
        self._tracks = self._new_tracks(Detections.empty(), np.empty((0, 0), np.float32))

    @property
    def keys(self) -> Indices:
        """The keys of the living tracks."""
        return self._tracks.keys

    def end(self, keys: list[int]) -> None:
        """End the tracks that have these keys."""
        self._tracks = self._tracks.select(~np.isin(self._tracks.keys, keys))

    def update(self, frame: FrameDetections) -> Indices:
        """Take a frame in, and return (N,) the key of each detection's track, or 0 for none."""
        found, descriptors = frame.found, frame.descriptors
        is_predictable = self._advance(frame)
        keys = np.zeros(len(found), np.int64)
        self._last_update = found, keys
        if not len(found):
            return keys
        if descriptors is None:
            descriptors = np.empty((len(found), 0), np.float32)
        self._grow_table(found, descriptors)
        tracks, measurements = self._tracks, kalman.to_measurements(found.boxes)
        if frame.time - self._previous_time > frame.gap(self._settings.max_gap):
            everything = np.ones(len(is_predictable), bool), np.arange(len(found))
            is_predictable[self._resume(*everything, found, descriptors)[0]] = True
        matches = self._match(measurements, frame, descriptors, is_predictable)
        new = self._unmatched(frame, matches)
        if len(new):
            rows, resumed = self._resume(matches == UNASSIGNED, new, found, descriptors)
            if len(rows):
                matches[rows], new = resumed, np.setdiff1d(new, resumed)

        kalman.correct_matched(
            tracks.states, tracks.innovations, tracks.hits, matches, measurements, self.noise
        )
        tracks.mark_seen(matches, measurements, frame, self._settings.still_gap)
        (rows,) = (matches != UNASSIGNED).nonzero()
        matched = matches[rows]
        evidence = self.evidence(found.scores) * frame.is_confident
        keys[matched] = tracks.keys[rows]
        tracks.scores[rows] = found.scores[matched]
        tracks.evidence[rows] += evidence[matched]
        tracks.votes[rows, found.labels[matched]] += 1
        if descriptors.size:
            self._learn_appearance(rows, descriptors[matched])
        if len(new):
            started = self._new_tracks(found[new], descriptors[new])
            keys[new], self._tracks = started.keys, tracks.append(started)

        is_young = (tracks.hits <= YOUNG_HITS) & ~tracks.is_fast
        if self._contested:
            is_young |= np.isin(tracks.keys, list(self._contested))
            self._contested = set()
        young = rows[is_young[rows]]
        if len(young) or len(new):
            opened = np.concatenate([matches[young], new])
            points = np.zeros((len(opened), initiation.COLUMNS))
            points[:, :4], points[:, TIME] = measurements[opened], frame.time
            points[:, FRAME], points[:, ROW] = self._frame_count, opened
            points[:, KEY], points[:, EVIDENCE] = keys[opened], evidence[opened]
            points[: len(young), HITS], points[len(young) :, HITS] = tracks.hits[young], 1
            self._start_fast(points[points[:, 0].argsort()], found, descriptors, keys)
        return keys

    def evidence(self, scores: Values) -> Values:
        """How much each detection counts towards confirming a track: 1 for the best so far."""
        relative = np.maximum(scores, 0.0) / self._best_score
        return np.maximum(relative**_EVIDENCE_POWER, _MIN_EVIDENCE)

    def visible(self) -> TrackedObjects:
        """The confirmed tracks that were detected in the last frame, or shortly before it."""
        tracks = self._tracks
        origins = self._confirm() if not tracks.ids.all() else {}
        coast = np.where(tracks.is_fast, min(1.5 * self._interval, _COAST_SECONDS), _COAST_SECONDS)
        (rows,) = ((tracks.ids > 0) & (tracks.last_seen >= self._time - coast)).nonzero()
        rows = rows[tracks.ids[rows].argsort()]
        boxes = kalman.to_boxes(tracks.states[rows, :, kalman.POSITION])
        found = Detections(boxes, tracks.scores[rows], tracks.votes[rows].argmax(axis=1))
        if self._latest or self._last_update[0].has_optional_fields:
            found = self._add_fields(found, tracks.keys[rows])
        return TrackedObjects(tracks.ids[rows], found, tracks.ids.copy(), origins)

    def _add_fields(self, tracked: Detections, keys: Indices) -> Detections:
        """The tracks that have these keys, with the optional fields of their latest detections."""
        found, found_keys = self._last_update
        if len(found) and not found.has_optional_fields:
            self._latest = {}
            return tracked
        latest = self._latest | {key: found[n : n + 1] for n, key in enumerate(found_keys.tolist())}
        self._latest = {key: latest[key] for key in self.keys.tolist() if key in latest}
        if not self._latest.keys() >= set(keys.tolist()):  # some were last seen without the fields
            return tracked
        joined = Detections.concatenate([found[:0], *(latest[key] for key in keys.tolist())])
        return with_detected_fields(tracked, joined, np.isin(keys, found_keys))

    def _confirm(self) -> dict[int, Boxes]:
        """Give ids to the tracks that are now confirmed, and return their first boxes by id."""
        tracks, origins = self._tracks, {}
        is_fast_scene = self._frame_count - self._last_fast_frame < _FAST_SCENE_FRAMES
        is_due = (tracks.ids == 0) & (tracks.hits > 1) & (tracks.last_seen == self._time)
        for row in is_due.nonzero()[0].tolist():
            hits, evidence = tracks.hits[row], tracks.evidence[row]
            if tracks.is_fast[row]:
                is_confirmed = evidence >= FAST_EVIDENCE or hits >= FAST_HITS
            else:
                is_confirmed = (
                    evidence >= _CONFIRMED_EVIDENCE
                    and self._time - tracks.first_seen[row] >= _CONFIRMED_SECONDS
                    and tracks.keys[row] not in self._contested
                    and (hits >= SETTLED_HITS or not (is_fast_scene or self._has_jumped(row)))
                )
            if is_confirmed:
                tracks.ids[row] = self._next_id
                origins[self._next_id] = kalman.to_boxes(tracks.origins[row : row + 1])[0]
                self._next_id += 1
        return origins

    def _has_jumped(self, row: int) -> bool:
        """Whether a track's steps are so long that they may have joined different objects."""
        tracks = self._tracks
        return bool(kalman.are_fast(tracks.origins[row], tracks.latest[row], tracks.hits[row] - 1))

    def _advance(self, frame: FrameDetections) -> NDArray[np.bool_]:
        """End the tracks that are lost for too long, and predict the others.

        Returns:
            (T,) whether each track may be matched by its motion. The others are only held.
        """
        tracks, seconds = self._tracks, frame.time - self._time
        if seconds > frame.gap(_PAUSE_SECONDS) and len(tracks.keys):
            # Time without frames does not show that an object has gone.
            until = tracks.held_until + _PAUSE_SECONDS
            is_held = (until >= self._elapsed) & ~tracks.is_fast
            tracks.held_until[is_held] = until[is_held] + frame.elapsed - self._elapsed
        tentative_gap = 2.5 * frame.interval if frame.interval > _SLOW_INTERVAL else _TENTATIVE_GAP
        max_gap = frame.gap(self._settings.max_gap)
        allowed = np.where(tracks.is_settled, max_gap, tentative_gap)
        # However far apart the frames are, a track gets one chance to be matched.
        is_predictable = frame.time - tracks.last_seen <= allowed
        is_predictable |= tracks.last_seen == self._time
        if frame.is_restart or not is_predictable.all():
            is_alive = (is_predictable | (tracks.held_until >= frame.elapsed)) & (
                not frame.is_restart
            )
            if not is_alive.all():
                self._tracks, is_predictable = tracks.select(is_alive), is_predictable[is_alive]
            # Nothing is predicted of a held track, whose size would otherwise drift without bound.
            self._tracks.states[~is_predictable, :, kalman.VELOCITY] = 0
        if frame.is_restart:
            self._fast_starts.clear()
        kalman.predict_all(self._tracks.states, seconds, self.noise)
        self._previous_time, self._time, self._interval = self._time, frame.time, frame.interval
        self._frame_count, self._elapsed = self._frame_count + 1, frame.elapsed
        self.corrections = []
        return is_predictable

    def _unmatched(self, frame: FrameDetections, matches: Indices) -> Indices:
        """The confident detections that are neither matched nor a second box on a matched one."""
        matched, is_new = matches[matches != UNASSIGNED], frame.is_confident.copy()
        is_new[matched] = False
        (new,) = is_new.nonzero()
        if len(new) and len(matched):
            overlaps = geometry.iou(frame.found.boxes[new], frame.found.boxes[matched])
            new = new[overlaps.max(axis=1) < _DUPLICATE_IOU]
        return new

    def _resume(
        self,
        is_lost: NDArray[np.bool_],
        offered: Indices,
        found: Detections,
        descriptors: Descriptors,
    ) -> tuple[Indices, Indices]:
        """Resume held tracks whose last box matches an offered detection. Returns the pairs."""
        tracks = self._tracks
        (rows,) = (is_lost & (tracks.held_until >= self._elapsed)).nonzero()
        if not len(rows):
            return rows, rows
        overlaps = geometry.iou(kalman.to_boxes(tracks.latest[rows]), found.boxes[offered])
        is_likely = (tracks.still_for >= _LONG_STOP) | (tracks.last_seen == self._previous_time)
        overlaps -= np.where(is_likely[rows, None], _LIKELY_PLACE_IOU, _SAME_PLACE_IOU)
        columns, gains = Candidates.empty(len(rows))
        association.score_overlaps(
            overlaps, tracks.descriptors[rows], descriptors[offered],
            self.same.value, self.other.value, columns, gains,
        )  # fmt: skip
        chosen = assign(columns, gains, len(offered))
        rows = rows[chosen != UNASSIGNED]
        tracks.states[rows] = kalman.initial_states(tracks.latest[rows], self.noise)
        return rows, offered[chosen[chosen != UNASSIGNED]]

    def _start_fast(
        self, points: Values, found: Detections, descriptors: Descriptors, keys: Indices
    ) -> None:
        """Replace young tracks with the accepted chains, and correct `keys` in place."""
        decision = self._fast_starts.update(points, self._interval)
        if decision is None:
            return
        self._contested = decision.contested
        if not decision.starts:
            return
        self._last_fast_frame = self._frame_count
        rows = np.array([chain[-1, ROW] for chain in decision.starts], np.int64)
        tracks, started = self._tracks, self._new_tracks(found[rows], descriptors[rows])
        started.is_fast[:] = True
        owners = np.unique(np.concatenate(decision.starts)[:, KEY]).astype(int).tolist()
        for row, chain in enumerate(decision.starts):
            times, measurements = chain[:, TIME].copy(), chain[:, :4].copy()
            measurements[:, 2:] = measurements[-1, 2:]  # the frame's edge often cuts the first box
            bounds = np.array([0, len(chain)])
            started.states[row] = fragments.filter_rows(times, measurements, bounds, self.noise)[-1]
            started.hits[row], started.evidence[row] = len(chain), chain[:, EVIDENCE].sum()
            started.origins[row], started.first_seen[row] = chain[0, :4], times[0]
            if (previous := self._same_object(chain)) is not None:
                started.keys[row], started.ids[row] = tracks.keys[previous], tracks.ids[previous]
                started.votes[row] = tracks.votes[previous]
                tracks.hits[previous] = 0  # so that no other chain inherits from it
        self.end(owners)
        self._tracks = self._tracks.append(started)
        released = self._fast_starts.release(owners)
        for key, changed in [(0, released), *zip(started.keys, decision.starts, strict=True)]:
            for number, row in changed[:, [FRAME, ROW]].astype(int).tolist():
                if number == self._frame_count:
                    keys[row] = key
                else:
                    self.corrections.append((self._frame_count - number, row, key))

    def _same_object(self, chain: Values) -> int | None:
        """The row of the oldest track that has more than half of its detections in a chain."""
        tracks = self._tracks
        shared = (tracks.keys[:, None] == chain[:, KEY]).sum(axis=1)
        (rows,) = ((tracks.hits > 1) & (2 * shared > tracks.hits)).nonzero()
        return int(rows[0]) if len(rows) else None

    def _grow_table(self, found: Detections, descriptors: Descriptors) -> None:
        """Update the best score, and resize the table for a new class or the first descriptors."""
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
        frame: FrameDetections,
        descriptors: Descriptors,
        is_predictable: NDArray[np.bool_],
    ) -> Indices:
        """(T,) each track's detection: a confident one, or else a weak one, as in ByteTrack."""
        tracks = self._tracks
        track_labels = tracks.votes.argmax(axis=1)
        fast_seconds = (self._time - tracks.last_seen) * tracks.is_fast

        def best(priors: Values, order: Indices) -> Indices:
            columns, gains = Candidates.empty(len(priors))
            association.score_pairs(
                tracks.states, track_labels, tracks.descriptors, priors, fast_seconds,
                measurements, frame.found.labels, descriptors, order,
                self.noise, self.same.value, self.other.value, columns, gains,
            )  # fmt: skip
            return assign(columns, gains, len(measurements))

        order = measurements[:, 0].argsort()
        is_confident = frame.is_confident[order]
        is_settled, lost_for = tracks.is_settled, self._previous_time - tracks.last_seen
        priors = np.where(
            is_predictable, _SETTLED_GAIN * is_settled + _LOST_GAIN * lost_for, -np.inf
        )
        matches = best(priors, order[is_confident])
        if len(weak := order[~is_confident]):
            is_open = (matches == UNASSIGNED) & is_settled & (lost_for <= _WEAK_GAP)
            if is_open.any():
                weak_priors = np.where(is_open, priors + _WEAK_GAIN, -np.inf)
                matches[is_open] = best(weak_priors, weak)[is_open]
        return matches

    def _new_tracks(self, found: Detections, descriptors: Descriptors) -> TrackTable:
        first_key, evidence = self._next_key, self.evidence(found.scores)
        self._next_key += len(found)
        return TrackTable.start(
            first_key, found, descriptors, evidence,
            self._time, self._elapsed, self.noise, self.class_count,
        )  # fmt: skip
