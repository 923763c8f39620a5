"""A thread that works in steps whenever it is woken."""

import threading
from collections.abc import Callable


class Stepper:
    """Calls `step` after each `wake`, and again for as long as it returns True."""

    def __init__(self, step: Callable[[], bool], name: str) -> None:
        self._step = step
        self._changed = threading.Condition()
        self._is_woken, self._is_stepping, self._is_closed = True, False, False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def is_busy(self) -> bool:
        """Whether a step is running, or about to."""
        with self._changed:
            return self._is_woken or self._is_stepping

    def start(self) -> None:
        """Take the first step."""
        self._thread.start()

    def wake(self) -> None:
        """Take a step, after the one that is running."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def close(self) -> None:
        """Wait for the running step, and take no other."""
        self._is_closed = True
        self.wake()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_stepping = False
                self._changed.wait_for(lambda: self._is_woken)
                if self._is_closed:
                    return
                self._is_woken, self._is_stepping = False, True
            if self._step():
                self.wake()
