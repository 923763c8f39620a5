"""The training data of a clip classifier, its cache, and the result of fitting one."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.models.backends import ClipBackend
from boxwood.models.context import History


class CacheBudget:
    """The bytes that several `ClipCache`s may hold between them."""

    def __init__(self, megabytes: int) -> None:
        self.bytes_left, self._lock = megabytes * 2**20, threading.Lock()

    def take(self, size: int) -> bool:
        """Reserve `size` bytes, if that many are left."""
        with self._lock:
            fits = size <= self.bytes_left
            if fits:
                self.bytes_left -= size
            return fits

    def release(self, size: int) -> None:
        """Give reserved bytes back."""
        with self._lock:
            self.bytes_left += size


class ClipCache:
    """One read-only array for each clip, computed on demand and kept while the budget lasts.

    Nothing is evicted: training visits clips at random, so no other choice would be hit more often.
    """

    def __init__(
        self, count: int, compute: Callable[[int], NDArray[Any]], budget: CacheBudget
    ) -> None:
        self._count, self._compute, self.budget = count, compute, budget
        self._kept: dict[int, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a list."""
        return list, (), None, iter(self)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self[row] for row in range(self._count))

    def __getitem__(self, row: int) -> NDArray[Any]:
        if (array := self._kept.get(row)) is None:
            array = self._compute(row)
            if self.budget.take(array.nbytes):
                self._kept[row] = array
        return array

    def map(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> "ClipCache":
        """`function` of each clip, such as its features, cached under the same budget."""
        return ClipCache(self._count, lambda row: function(self[row]), self.budget)

    def clear(self) -> None:
        """Free the budget for other caches. Clips are computed again if they are asked for."""
        kept, self._kept = self._kept, {}
        self.budget.release(sum(array.nbytes for array in kept.values()))


@dataclass(frozen=True, slots=True, eq=False)
class ClipData:
    """Training clips. A long clip comes as several rows of one group and one fold."""

    clips: ClipCache  # N of (T, H, W, C) bytes from `settings.preprocess`; T is 1 or more
    labels: NDArray[np.int64]  # (N,)
    groups: NDArray[np.int64]  # (N,) the clips of one recording share a group
    folds: NDArray[np.int64]  # (N,) from 0; every class is still there without any one fold
    classes: int  # how many
    digest: str = ""  # identifies the clips, for `run_identity`
    validation_count: int = 0  # clips that are classified after training, within its time


class ClipFit(NamedTuple):
    """A trained clip classifier, with the out-of-fold logits that calibrate and validate it."""

    backend: ClipBackend
    # (N, classes) the mean over a clip's `window_rows`, from a fit that did not see the clip;
    # NaN where none did. One fold or more must have them.
    logits: NDArray[np.float32]
    history: History
    note: str | None = None  # a caveat about scores computed from those logits


def window_stride(window: int) -> int:
    """The frames from the start of one window to the start of the next."""
    return max(window // 4, 1)


def window_rows(length: int, window: int) -> NDArray[np.intp]:
    """(windows, window) the frames of each window that prediction takes from a clip.

    The last window ends with the clip. A clip that is shorter than a window is slowed down to
    fill one.
    """
    if length < window:
        return (np.arange(window) * length // window)[None]
    last = length - window
    starts = np.array([*range(0, last, window_stride(window)), last])
    return np.asarray(starts[:, None] + np.arange(window))
