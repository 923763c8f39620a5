"""One connection to a camera as a pipeline's source, and the cores that all cameras share."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

from boxwood.errors import PictureError
from boxwood.io.images import Frame, as_lazy
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import ImageSource, SourceImage
from boxwood.io.video.reader import Video, frame_range
from boxwood.io.video.sources import Source
from boxwood.runtime.events import Failure

Result = TypeVar("Result")

_LONGEST_TURN = 0.1  # seconds of CPU time


class Turns:
    """One camera's use of the shared pool, which has a thread for each core.

    A camera has at most one frame in the pool's queue, so under overload they take turns. A slow
    model would hold the others up, so it runs on its camera's own thread, which the system
    preempts.
    """

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        self._is_slow = True  # as a model's first call is

    def run(self, work: Callable[[], Result]) -> Result:
        """Do one frame's work when its turn comes."""
        return self._timed(work) if self._is_slow else self._pool.submit(self._timed, work).result()

    def _timed(self, work: Callable[[], Result]) -> Result:
        started = time.thread_time()
        result = work()
        self._is_slow = time.thread_time() - started > _LONGEST_TURN
        return result


class Feed(Video):
    """The frames of one connection, or of a file in real time. Opening waits for the first."""

    def __init__(self, source: Source, every: int, on_frame: Callable[[Frame], object]) -> None:
        super().__init__(source, frame_range(every=every), is_supervised=True)
        self.error: PictureError | None = None  # why the frames ended
        self.is_waiting = False  # for a frame, as against processing one
        self.since = time.monotonic()  # when `is_waiting` last changed
        self._on_frame = on_frame
        self._stream = super().__iter__()
        if (first := next(self._stream, None)) is None:
            raise PictureError(f"{self.name}: sent no frame. Check the camera.")
        self.latest: Frame = first
        self.size = as_lazy(first).size

    def __iter__(self) -> Iterator[Frame]:
        """A lost connection ends the frames normally, so that the pipeline ends its tracks."""
        try:
            for frame in chain([self.latest], self._stream):
                self.latest, self.since, self.is_waiting = frame, time.monotonic(), False
                self._on_frame(frame)
                yield frame
                self.since, self.is_waiting = time.monotonic(), True
        except PictureError as error:
            self.error = error


@dataclass(frozen=True, eq=False, kw_only=True)
class FeedSource(ImageSource):
    """A `Feed`, whose frames are predicted one at a time on the shared cores."""

    turns: Turns

    def map_lazily(
        self, function: Callable[[SourceImage, LazyImage], Result], pool: Executor | None = None
    ) -> Generator[tuple[SourceImage, Result | Failure], None, None]:
        """A still frame runs no model, and so waits for no core."""
        for image in self:
            work = partial(function, image, image.open(self.white))
            yield image, work() if image.is_still else self.turns.run(work)
