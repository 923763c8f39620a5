"""Keeping pace with a camera or a stream, and ending it cleanly."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from boxwood.machine.signals import termination_signals
from boxwood.machine.threads import pool_of
from boxwood.media.frames import Frame
from boxwood.media.video import Video

Outcome = TypeVar("Outcome")


def prompt_map(
    function: Callable[[Frame], Outcome], frames: Iterator[Frame], threads: int, period: float
) -> Generator[Outcome, None, None]:
    """An ordered map in which no frame queues: one is taken only when a thread is free for it.

    A second thread is used only if a result takes longer than the `period` between frames.
    """
    pending: deque[Future[Outcome]] = deque()
    with pool_of(threads) as pool:
        for frame in frames:
            pending.append(pool.submit(function, frame))
            wait([pending[0]], timeout=period)
            while pending and (pending[0].done() or len(pending) == threads):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@contextmanager
def ended_by_signals(video: Video) -> Iterator[None]:
    """Ctrl-C, SIGTERM or SIGHUP ends the video between two frames."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in (signal.SIGINT, *termination_signals()) if is_main else ():
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: video.stop()))
        yield
