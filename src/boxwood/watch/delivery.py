"""Delivering stored events to each receiver: at least once, in order, and with back-off."""

import hashlib
import logging
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

from boxwood.errors import BoxwoodError
from boxwood.watch.health import ReceiverHealth
from boxwood.watch.receivers import Receiver
from boxwood.watch.site import ReceiverSpec
from boxwood.watch.store import Store

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0  # seconds between attempts
_IDLE_SECONDS = 5.0
_BATCH = 100  # events that are read at once


def receiver_key(spec: ReceiverSpec) -> str:
    """What a receiver's position is stored under. A new password in the environment keeps it."""
    url = spec.webhook or spec.mqtt
    assert url is not None
    identity = repr((url.written, spec.topic, spec.only)).encode()
    return f"{'webhook' if spec.webhook else 'mqtt'} {hashlib.sha256(identity).hexdigest()[:8]}"


def resume_positions(
    keys: Sequence[str], stored: Mapping[str, int], last_number: int
) -> dict[str, int]:
    """The number of the last event that each receiver has.

    A new receiver gets new events only. If one of its kind has gone, its address was probably
    corrected, and it gets what that one had yet to get.
    """
    positions = {}
    for key in keys:
        kind = key.split()[0]
        gone = [n for old, n in stored.items() if old not in keys and old.split()[0] == kind]
        positions[key] = stored.get(key, min(gone, default=last_number))
    return positions


class Courier:
    """Sends the store's events to one receiver, so that a receiver that is down delays no other."""

    def __init__(
        self,
        receiver: Receiver,
        kinds: Collection[str] | None,
        store: Store,
        position: int,
        hide_secrets: Callable[[object], str],
    ) -> None:
        self.position = position  # the number of the last event that was accepted or left out
        self._receiver, self._kinds, self._store = receiver, kinds, store
        self._hide_secrets = hide_secrets
        self._wake, self._closed = threading.Event(), threading.Event()
        self._delivered, self._pause = 0, _FIRST_PAUSE
        self._cause: str | None = None

    def health(self) -> ReceiverHealth:
        """Whether the last attempt worked, and how many events wait."""
        waiting = max(self._store.last_number - self.position, 0)
        name, cause = self._receiver.name, self._cause
        return ReceiverHealth(name, cause is None, cause, waiting, self._delivered)

    def wake(self) -> None:
        """Say that new events are stored."""
        self._wake.set()

    def close(self) -> None:
        """Make `run` return, once it has sent what is stored or has failed to."""
        self._closed.set()
        self._wake.set()

    def run(self) -> None:
        """Deliver until `close`."""
        while True:
            self._wake.clear()
            is_last = self._closed.is_set()
            try:
                self._send_waiting()
                self._receiver.keep_alive()
            except Exception as error:  # whatever it is, the thread must live to try again
                self._fail(error)
                self._closed.wait(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            else:
                self._succeed()
                if not is_last:
                    self._wake.wait(_IDLE_SECONDS)
            if is_last:
                self._receiver.close()
                return

    def _send_waiting(self) -> None:
        while events := self._store.events_after(self.position, _BATCH):
            for event in events:
                if self._kinds is None or event.record["kind"] in self._kinds:
                    self._receiver.send(event.record)
                    self._delivered += 1
                    self._succeed()
                self.position = event.number

    def _succeed(self) -> None:
        if self._cause:
            log.info("%s: works again.", self._receiver.name)
        self._cause, self._pause = None, _FIRST_PAUSE

    def _fail(self, error: Exception) -> None:
        self._receiver.close()
        is_expected = isinstance(error, BoxwoodError)
        cause = self._hide_secrets(error) if is_expected else f"failed ({type(error).__name__})."
        if cause != self._cause:
            log.warning("%s: %s Its events are kept, and sent later.", self._receiver.name, cause)
        self._cause = cause
