"""Writing to the store on a thread of its own, so that no camera waits for the disk."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from boxwood.errors import OutputError
from boxwood.runtime.text import plural
from boxwood.watch.health import StorageHealth
from boxwood.watch.records import NewEvent, Span
from boxwood.watch.store import Store

log = logging.getLogger(__name__)

MAX_UNSAVED = 100_000  # events that wait in memory while the disk is full

_BATCH = 16  # events in one transaction
_MAX_UNSAVED_SNAPSHOTS = 500
_SAVE_SECONDS = 5.0  # between writes while there are no events
_RETRY_SECONDS = 1.0
_LONGEST_STEP = 5.0  # seconds between two notes of a state; more is a jump of the clock, or a pause


class Recorder:
    """Stores events at once and in order, and the cameras' states and other state soon after."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._events: deque[NewEvent] = deque()
        self._spans: dict[tuple[str, float], Span] = {}  # unsaved, by camera and start
        self._open_spans: dict[str, Span] = {}
        self._state: dict[str, Any] = {}
        self._is_closing = False
        self._cause: str | None = None
        self._overflow = 0

    def add(self, events: Sequence[NewEvent]) -> None:
        """Queue events. It never waits."""
        with self._lock:
            if self._cause or len(self._events) > _MAX_UNSAVED_SNAPSHOTS:
                events = [replace(event, snapshot=None) for event in events]
            room = max(MAX_UNSAVED - len(self._events), 0)
            self._events.extend(events[:room])
            self._overflow += len(events[room:])
        self._wake.set()

    def remember(self, key: str, value: Any) -> None:
        """Store a JSON value with the next write."""
        with self._lock:
            self._state[key] = value

    def note_state(self, camera: str, state: str, utc: float) -> None:
        """Record a camera's state since the last note. Time without notes counts as downtime."""
        with self._lock:
            last = self._open_spans.get(camera)
            if last is None or not 0 <= utc - last.end <= _LONGEST_STEP:
                span = Span(camera, state, utc, utc)
            elif state == last.state:
                span = last._replace(end=utc)
            else:
                span = Span(camera, state, last.end, utc)
            self._open_spans[camera] = self._spans[camera, span.start] = span

    def health(self) -> StorageHealth:
        """The state of the disk, and whether events were lost for lack of space."""
        store, cause = self._store, self._cause
        if self._overflow:
            lost = f"{plural(self._overflow, 'event')} could not be stored in time."
            cause = f"{cause} {lost}" if cause else lost
        if store.discarded and not cause:
            cause = (
                f"The size limit deleted {plural(store.discarded, 'undelivered event')}. "
                "Repair the receiver, or raise keep.megabytes."
            )
        return StorageHealth(cause is None, cause, store.size, store.max_bytes, len(self._events))

    def run(self, on_stored: Callable[[], object], delivered: Callable[[], int]) -> None:
        """Write until `close`.

        Args:
            on_stored: Is called once new events are on the disk.
            delivered: Gives the number up to which every receiver has the events.
        """
        has_more_to_prune = True
        while True:
            if self._cause:
                time.sleep(_RETRY_SECONDS)
            elif not (self._events or has_more_to_prune or self._is_closing):
                self._wake.wait(_SAVE_SECONDS)
            self._wake.clear()
            is_last = self._is_closing
            try:
                if self._save():
                    on_stored()
                has_more_to_prune = self._prune(delivered())
            except OutputError as error:
                self._set_cause(str(error))
            else:
                self._set_cause(None)
            if is_last and (self._cause or not self._events):
                break
        if self._events:
            log.error("%s could not be stored.", plural(len(self._events), "event"))

    def close(self) -> None:
        """Make `run` store what is left, and return."""
        self._is_closing = True
        self._wake.set()

    def _save(self) -> int:
        """Write one batch, and return its number of events."""
        with self._lock:
            events = list(islice(self._events, _BATCH))
            spans, state = dict(self._spans), dict(self._state)
        if self._cause:  # without their snapshots, they may still fit
            events = [replace(event, snapshot=None) for event in events]
        self._store.write(events, list(spans.values()), state)
        with self._lock:
            for _ in events:
                self._events.popleft()
            self._spans = {key: one for key, one in self._spans.items() if spans.get(key) != one}
            self._state = {key: one for key, one in self._state.items() if state.get(key) != one}
        return len(events)

    def _prune(self, delivered: int) -> bool:
        """Delete more than one batch can add, and return whether more is left to delete."""
        return all(self._store.prune(delivered) for _ in range(_BATCH))

    def _set_cause(self, cause: str | None) -> None:
        if cause and not self._cause:
            log.error("%s Events wait in memory until then.", cause)
        elif self._cause and not cause:
            log.info("%s: events are stored again.", self._store.folder)
        self._cause = cause
