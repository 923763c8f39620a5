"""How library code responds to a signal that the command line has caught.

The library installs no signal handler. `cli/process.py` does, and calls `stop_gracefully` or
`interrupt`. In another program these blocks change nothing, and its own handlers apply.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _ThreadState(threading.local):
    """Signal handlers run on the main thread, so they see only that thread's blocks."""

    def __init__(self) -> None:
        self.stop_callbacks: list[Callable[[], object]] = []
        self.is_deferring = self.has_deferred = False


_state = _ThreadState()


@contextmanager
def stopping_gracefully(stop: Callable[[], object]) -> Iterator[None]:
    """Within the block, a signal calls `stop` and raises nothing."""
    callbacks = _state.stop_callbacks  # a generator may leave the block on another thread
    callbacks.append(stop)
    try:
        yield
    finally:
        callbacks.remove(stop)


def stop_gracefully() -> bool:
    """Call the innermost `stopping_gracefully` callback, and return whether there was one."""
    if not _state.stop_callbacks:
        return False
    _state.stop_callbacks[-1]()
    return True


@contextmanager
def deferring_interrupt() -> Iterator[None]:
    """Raise the first `interrupt` after the block. A second one is raised at once."""
    _state.has_deferred, _state.is_deferring = False, True
    try:
        yield
    finally:
        _state.is_deferring = False
    if _state.has_deferred:
        raise KeyboardInterrupt


def interrupt() -> None:
    """Raise KeyboardInterrupt, now or at the end of a `deferring_interrupt` block."""
    if not _state.is_deferring or _state.has_deferred:
        raise KeyboardInterrupt
    _state.has_deferred = True
