"""The signals that ask a process to end."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def termination_signals() -> list[signal.Signals]:
    """SIGTERM, and SIGHUP unless `nohup` has turned it off. Windows has Ctrl-Break in its place."""
    if sys.platform == "win32":
        return [signal.SIGTERM, signal.SIGBREAK]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGTERM]
    return [signal.SIGTERM, signal.SIGHUP]


@contextmanager
def handling_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Within the block, Ctrl-C, SIGTERM and SIGHUP call `stop` and raise nothing."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, *termination_signals()):
                previous = signal.signal(number, lambda *_: stop())
                restore.callback(signal.signal, number, previous)
        yield
