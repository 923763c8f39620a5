"""Spreading work over cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar, cast

from boxwood.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_here = threading.local()


def thread_count(threads: int | None) -> int:
    """`threads`, or for None as many as this process has cores."""
    if threads is not None:
        if threads < 1:
            raise UsageError(f"threads must be 1 or more, and {threads} is not.")
        return threads
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def pool_of(threads: int) -> ThreadPoolExecutor:
    """A pool whose threads are given one core each by `cores_here`."""
    return ThreadPoolExecutor(threads, initializer=setattr, initargs=(_here, "is_pooled", True))


def cores_here(threads: int) -> int:
    """How many of `threads` cores one call may use: in a pool, the others are taken."""
    return 1 if getattr(_here, "is_pooled", False) else threads


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Like `map`, on several threads. Only a few items are in flight, so memory stays flat."""
    if threads == 1:
        yield from map(function, items)
        return
    pool = pool_of(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def limited_to(threads: int) -> AbstractContextManager[object]:
    """Hold the thread pools of NumPy's and SciPy's libraries to `threads` within a block."""
    from threadpoolctl import threadpool_limits

    return cast(AbstractContextManager[object], threadpool_limits(threads, "blas"))
