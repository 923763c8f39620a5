"""Offline tracking within a sliding window: joining fragments, filling gaps and smoothing.

A frame is final once `lookahead` seconds have followed it, so memory stays flat on a recording of
any length, and results come while it is read.
"""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects, with_detected_fields
from boxwood.tracking import fragments, kalman
from boxwood.tracking.appearance import Descriptors
from boxwood.tracking.assignment import UNASSIGNED, Candidates, assign
from boxwood.tracking.frames import FrameDetections
from boxwood.tracking.kalman import Indices, Measurements, Values
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.tracker import FAST_EVIDENCE, FAST_HITS, OnlineTracker

_BATCH_SHARE = 1 / 3  # of the lookahead: how much is finalised at a time
_CONTEXT_SECONDS = 1.0  # kept beyond the longest gap, to give a fragment's end its velocity
_ONLINE_GAP = 1.3  # seconds; longer gaps are left to the offline joining
_OBJECT_EVIDENCE, _OBJECT_SECONDS = 3.0, 0.1  # a track with less is a false positive

# Multiply the online filter's noise, since motion is steadier over seconds than per frame.
_JOINING_NOISE = np.array([1.5, 0.5, 0.5])
_SMOOTHING_NOISE = np.array([(1, 0.7, 1)] * 2 + [(1, 0.35, 1)] * 2)


class _Rows(NamedTuple):
    """The window's detections that belong to a fragment."""

    keys: Indices  # of the fragment
    frames: Indices  # indices into the window's frames
    times: Values
    measurements: Measurements
    scores: Values
    labels: Indices
    is_confident: NDArray[np.bool_]
    descriptors: Descriptors
    sources: Indices  # rows of the window's joined detections

    def grouped(self, keys: Indices) -> tuple["_Rows", Indices]:
        """The rows under these keys, sorted by key and frame, and the bounds of each key's rows."""
        order = np.lexsort((self.frames, keys))
        order = order[keys[order] > 0]
        rows = _Rows._make(column[order] for column in self._replace(keys=keys))
        return rows, np.flatnonzero(np.diff(rows.keys, prepend=0, append=-1))


class OfflineTracker:
    """Tracks online with a short maximum gap, then joins and smooths the fragments offline."""

    def __init__(self, settings: TrackerSettings) -> None:
        self._settings = settings
        online_gap = min(_ONLINE_GAP, settings.max_gap, settings.lookahead)
        self._online = OnlineTracker(replace(settings, max_gap=online_gap))
        self._frames: list[FrameDetections] = []
        self._keys: list[Indices] = []  # of each frame's detections
        self._final = 0  # how many frames of the window have been returned
        self._first_key_of: dict[int, int] = {}  # maps a fragment's key to its track's key
        self._fast_keys: set[int] = set()  # of the fragments that were started from chains
        self._ids: dict[int, int] = {}  # by key
        self._past_votes: dict[int, Values] = {}  # of rows that have left the window, by id
        self._next_id = 1

    def update(self, frame: FrameDetections) -> list[TrackedObjects]:
        """Take a frame in, and return the earlier frames that have become final."""
        results = self.finish() if frame.is_restart else []
        self._keys.append(self._online.update(frame))
        self._frames.append(frame)
        for age, row, key in self._online.corrections:
            self._fast_keys.add(key)
            if age < len(self._keys):
                self._keys[-1 - age][row] = key
        lookahead = self._settings.lookahead
        if frame.time - self._frames[self._final].time > lookahead * (1 + _BATCH_SHARE):
            results += self._finalise(self._count_before(frame.time - lookahead))
        return results

    def finish(self) -> list[TrackedObjects]:
        """Return all the remaining frames."""
        results = self._finalise(len(self._frames)) if self._frames else []
        self._frames, self._keys, self._final = [], [], 0
        return results

    def _max_gap(self) -> float:
        return self._frames[-1].gap(self._settings.max_gap)

    def _count_before(self, time: float) -> int:
        return bisect_left(self._frames, time, key=lambda frame: frame.time)

    def _finalise(self, stop: int) -> list[TrackedObjects]:
        """The results of the window's frames up to before `stop`."""
        found = Detections.join([frame.found for frame in self._frames])
        rows = self._collect(found)
        keys, places = np.unique(rows.keys, return_inverse=True)
        living = self._online.keys.tolist()  # a held track may have no rows left in the window
        self._first_key_of = {
            key: self._first_key_of.get(key, key) for key in [*keys.tolist(), *living]
        }
        first_keys = np.array([self._first_key_of[key] for key in keys.tolist()], np.int64)
        rows, bounds = rows.grouped(first_keys[places])
        if len(rows.keys):
            rows, bounds = rows.grouped(self._join(rows, bounds, stop))
            rows, bounds = rows.grouped(self._identify(rows, bounds, stop))
        first_keys_living = (self._first_key_of[key] for key in living)
        living_ids = [self._ids[key] for key in first_keys_living if key in self._ids]
        results = self._results(found, rows, bounds, stop, living_ids)

        context = self._max_gap() + _CONTEXT_SECONDS
        dropped = self._count_before(self._frames[stop - 1].time - context)
        votes = self._total_votes(rows, bounds, (rows.frames < dropped).astype(np.float64))
        held_votes = {one: self._past_votes[one] for one in living_ids if one in self._past_votes}
        self._past_votes = held_votes | dict(
            zip(rows.keys[bounds[:-1]].tolist(), votes, strict=True)
        )
        del self._frames[:dropped], self._keys[:dropped]
        self._final = stop - dropped
        return results

    def _collect(self, found: Detections) -> _Rows:
        frames = self._frames
        places = np.repeat(np.arange(len(frames)), [len(keys) for keys in self._keys])
        described = [frame.descriptors for frame in frames if frame.descriptors is not None]
        has_descriptors = len(described) == len(frames)
        return _Rows(
            np.concatenate(self._keys),
            places,
            np.array([frame.time for frame in frames], np.float64)[places],
            kalman.to_measurements(found.boxes),
            found.scores,
            found.labels,
            np.concatenate([frame.is_confident for frame in frames]),
            np.concatenate(described) if has_descriptors else np.empty((len(found), 0), np.float32),
            np.arange(len(found)),
        )

    def _join(self, rows: _Rows, bounds: Indices, stop: int) -> Indices:
        """The key of each row's track. A join is kept once its gap begins in a final frame."""
        keys, lengths = rows.keys[bounds[:-1]].tolist(), np.diff(bounds)
        successors = self._successors(rows, bounds)
        track_keys, final_keys, continued = np.array(keys), {}, set()
        for first in np.argsort(rows.frames[bounds[:-1]], kind="stable").tolist():
            if (second := successors[first]) == UNASSIGNED:
                continue
            track_keys[second] = track_keys[first]
            if rows.frames[bounds[first + 1] - 1] < stop:
                final_keys[keys[second]] = int(track_keys[first])
                continued.add(keys[first])
        # End the online tracks of fragments that were joined to a successor, to avoid duplicates.
        self._online.end([one for one, key in self._first_key_of.items() if key in continued])
        for fragment, key in self._first_key_of.items():
            self._first_key_of[fragment] = final_keys.get(key, key)
        return np.repeat(track_keys, lengths)

    def _successors(self, rows: _Rows, bounds: Indices) -> Indices:
        """The fragment that continues each fragment."""
        firsts, lasts, lengths = bounds[:-1], bounds[1:] - 1, np.diff(bounds)
        noise = self._online.noise * _JOINING_NOISE
        ends = fragments.filter_rows(rows.times, rows.measurements, bounds, noise)[lasts]
        backwards = -rows.times[::-1], rows.measurements[::-1].copy(), bounds[-1] - bounds[::-1]
        starts = fragments.filter_rows(*backwards, noise)[::-1][firsts]
        start_times, end_times = rows.times[firsts], rows.times[lasts]

        has_velocity = lengths > 1  # a single detection is often false, too
        later = np.flatnonzero(has_velocity & (rows.frames[firsts] >= self._final))
        later = later[np.argsort(start_times[later], kind="stable")]
        limits = end_times[:, None] + np.outer(has_velocity, (0, self._max_gap()))
        spans = np.searchsorted(start_times[later], limits, "right")
        labels = self._votes(rows, bounds).argmax(axis=1)
        descriptors = np.add.reduceat(rows.descriptors, firsts)
        descriptors /= lengths[:, None]
        columns, gains = Candidates.empty(len(firsts))
        fragments.score_joins(
            ends, starts, end_times, start_times, labels, descriptors,
            later, spans, noise, self._online.same.value, self._online.other.value, columns, gains,
        )  # fmt: skip
        return assign(columns, gains, len(firsts))

    def _identify(self, rows: _Rows, bounds: Indices, stop: int) -> Indices:
        """The id of each row's track; 0 if it is too short, or outside the frames to finalise."""
        firsts, lasts = bounds[:-1], bounds[1:] - 1
        keys = rows.keys[firsts].tolist()
        self._ids = {key: self._ids[key] for key in self._first_key_of.values() if key in self._ids}
        evidence = np.add.reduceat(self._online.evidence(rows.scores) * rows.is_confident, firsts)
        is_object = evidence >= _OBJECT_EVIDENCE
        is_object &= rows.times[lasts] - rows.times[firsts] >= _OBJECT_SECONDS
        hits, frames = np.diff(bounds), rows.frames[lasts] - rows.frames[firsts]
        is_fast = kalman.are_fast(rows.measurements[firsts], rows.measurements[lasts], frames)
        is_fast &= hits >= kalman.SETTLED_HITS
        self._fast_keys &= self._first_key_of.keys()
        is_fast |= np.isin(keys, list(self._fast_keys))
        is_object |= is_fast & ((evidence >= FAST_EVIDENCE) | (hits >= FAST_HITS))
        is_due = (rows.frames[firsts] < stop) & (rows.frames[lasts] >= self._final)
        for track in np.flatnonzero(is_object & is_due).tolist():
            if keys[track] not in self._ids:
                self._ids[keys[track]] = self._next_id
                self._next_id += 1
        return np.repeat([self._ids.get(key, 0) for key in keys], np.diff(bounds))

    def _results(
        self, found: Detections, rows: _Rows, bounds: Indices, stop: int, living_ids: list[int]
    ) -> list[TrackedObjects]:
        """For each frame to finalise, the smoothed boxes of the tracks, with gaps filled."""
        living = np.array(living_ids, np.int64)
        if not len(rows.keys):
            return [TrackedObjects(rows.keys, found[:0], living)] * (stop - self._final)
        noise = self._online.noise * _SMOOTHING_NOISE
        states = fragments.filter_rows(rows.times, rows.measurements, bounds, noise)
        fragments.smooth_rows(rows.times, states, bounds, noise)
        ids, labels = rows.keys[bounds[:-1]], self._total_votes(rows, bounds).argmax(axis=1)

        due = np.arange(self._final, stop)[:, None]
        is_present = (rows.frames[bounds[:-1]] <= due) & (due <= rows.frames[bounds[1:] - 1])
        living = np.union1d(living, ids[rows.frames[bounds[:-1]] > self._final])  # resumed later
        frames, tracks = is_present.nonzero()
        # With the tracks laid end to end in time, one interpolation fills the gaps of all.
        times = np.array([frame.time for frame in self._frames], np.float64)
        times -= times[0]
        offsets = np.arange(len(ids)) * (times[-1] + 1)
        known = times[rows.frames] + np.repeat(offsets, np.diff(bounds))
        wanted = times[frames + self._final] + offsets[tracks]
        columns = [*states[:, :, kalman.POSITION].T, rows.scores]
        filled = np.column_stack([np.interp(wanted, known, column) for column in columns])
        tracked = Detections(kalman.to_boxes(filled[:, :4]), filled[:, 4].copy(), labels[tracks])
        if found.has_optional_fields:
            latest = np.searchsorted(known, wanted, "right") - 1
            is_detected = known[latest] == wanted
            tracked = with_detected_fields(tracked, found[rows.sources[latest]], is_detected)
        ids, edges = ids[tracks], np.searchsorted(frames, np.arange(len(due) + 1)).tolist()
        spans = map(slice, edges, edges[1:])
        return [TrackedObjects(ids[rows], tracked.select(rows), living) for rows in spans]

    def _votes(self, rows: _Rows, bounds: Indices, weights: Values | None = None) -> Values:
        """(tracks, classes) how many of each track's rows have each class."""
        tracks, classes = len(bounds) - 1, self._online.class_count
        cells = np.repeat(np.arange(tracks) * classes, np.diff(bounds)) + rows.labels
        votes = np.bincount(cells, weights, tracks * classes)
        return votes.reshape(tracks, classes).astype(np.float64)

    def _total_votes(self, rows: _Rows, bounds: Indices, weights: Values | None = None) -> Values:
        """`_votes` of rows that are grouped by id, with the votes that have left the window."""
        votes = self._votes(rows, bounds, weights)
        for track, track_id in enumerate(rows.keys[bounds[:-1]].tolist()):
            if (past := self._past_votes.get(track_id)) is not None:
                votes[track, : len(past)] += past
        return votes
