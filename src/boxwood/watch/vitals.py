"""A camera's state and its recent rates."""

import time
from collections import deque
from datetime import UTC, datetime
from typing import NamedTuple

from boxwood.runtime.text import format_utc
from boxwood.watch.health import CameraHealth, CameraState

_RECENT_SECONDS = 10.0


class _Sample(NamedTuple):
    time: float
    frames: int
    dropped: int


class Vitals:
    """The camera's thread counts, and the supervisor's thread calls `update`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.frames = self.dropped = self.skipped = self.connections = 0
        self._state, self._since = CameraState.CONNECTING, time.time()
        self._cause: str | None = None
        self._samples = deque([_Sample(time.monotonic(), 0, 0)])
        self._fps = self._dropped_share = 0.0

    def update(self, state: CameraState, cause: str | None) -> bool:
        """Take a sample, and return whether the state or its cause is new."""
        new, samples = _Sample(time.monotonic(), self.frames, self.dropped), self._samples
        while len(samples) > 1 and new.time - samples[0].time > _RECENT_SECONDS:
            samples.popleft()
        frames, dropped = new.frames - samples[0].frames, new.dropped - samples[0].dropped
        self._fps = frames / max(new.time - samples[0].time, 1e-3)
        self._dropped_share = dropped / max(frames + dropped, 1)
        samples.append(new)
        is_new = (state, cause) != (self._state, self._cause)
        if state is not self._state:
            self._since = time.time()
        self._state, self._cause = state, cause
        return is_new

    def health(self) -> CameraHealth:
        """As of the last `update`."""
        return CameraHealth(
            self.name,
            self._state,
            self._cause,
            format_utc(datetime.fromtimestamp(self._since, UTC)),
            self.frames,
            self.dropped,
            self.skipped,
            max(self.connections - 1, 0),
            round(self._fps, 2),
            round(self._dropped_share, 4),
        )
