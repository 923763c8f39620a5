"""Thread pools and parallel maps."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar, cast

from boxwood.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_state = threading.local()


def thread_count(threads: int | None) -> int:
    """Validate `threads`. None gives the number of cores that this process may use.

    Every job starts here, so this also holds native libraries to those cores.
    """
    from loky import cpu_count  # respects the CPU affinity and a container's CPU quota

    if threads is not None and threads < 1:
        raise UsageError(f"threads must be 1 or more; got {threads}.")
    cores: int = cpu_count()
    if cores < (os.cpu_count() or 1):
        _limit_library_threads(cores)
    return threads or cores


@cache
def _limit_library_threads(cores: int) -> None:
    """Lower the default of the libraries that size their pools by the host's cores."""
    from PIL import AvifImagePlugin
    from threadpoolctl import ThreadpoolController

    # BLAS, OpenMP and PyTorch read this when they are loaded, in child processes too.
    os.environ.setdefault("OMP_NUM_THREADS", str(cores))
    for loaded in ThreadpoolController().lib_controllers:
        loaded.set_num_threads(min(loaded.num_threads or cores, cores))
    AvifImagePlugin.DEFAULT_MAX_THREADS = AvifImagePlugin.DEFAULT_MAX_THREADS or cores


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """A pool whose threads are given one core each by `threads_for_call`."""
    return ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_thread_state, "is_pooled", True)
    )


def threads_for_call(threads: int) -> int:
    """How many threads one call may use: `threads`, or 1 inside a `thread_pool`."""
    return 1 if getattr(_thread_state, "is_pooled", False) else threads


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    pool: Executor | None = None,
) -> Generator[Result, None, None]:
    """Like `map`, on several threads. Only a few items are in flight, so memory stays flat.

    Args:
        pool: Threads to share with another map. By default it starts its own.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with nullcontext(pool) if pool else thread_pool(threads) as executor:
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def live_map(
    function: Callable[[Item], Result], frames: Iterable[Item], threads: int, period: float
) -> Generator[Result, None, None]:
    """An ordered map without a queue: a frame is taken only when a thread is free.

    A second thread is used only if a result takes longer than the `period` between frames.
    """
    pending: deque[Future[Result]] = deque()
    with thread_pool(threads) as pool:
        for frame in frames:
            pending.append(pool.submit(function, frame))
            wait([pending[0]], timeout=period)
            while pending and (pending[0].done() or len(pending) == threads):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def limit_blas_threads(threads: int) -> AbstractContextManager[object]:
    """Hold the thread pools of NumPy's and SciPy's libraries to `threads` within a block."""
    from threadpoolctl import threadpool_limits

    return cast(AbstractContextManager[object], threadpool_limits(threads, "blas"))


class _OneOpenCvThread:
    """Holds OpenCV to one thread while any thread is within the block.

    Its pool would take every core, whatever `threads` is, and gains little on small images.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, 1

    def __enter__(self) -> None:
        import cv2

        with self._lock:
            if not self._users:
                self._before = cv2.getNumThreads()
                cv2.setNumThreads(1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        import cv2

        with self._lock:
            self._users -= 1
            if not self._users:
                cv2.setNumThreads(self._before)


ONE_OPENCV_THREAD = _OneOpenCvThread()
