"""A run: a source, a pipeline and outputs, as one iterator that can be stopped."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, cast

from boxwood.errors import Cancelled, PictureError
from boxwood.io.source import ImageSource
from boxwood.io.video.reader import Video
from boxwood.pipeline.outputs import Outputs
from boxwood.results import Result, Segment
from boxwood.runtime.events import Event, EventHandler, Failure, FramesDropped, Progress, listening
from boxwood.runtime.signals import stopping_gracefully
from boxwood.runtime.text import list_counts, plural

log = logging.getLogger(__name__)

# Runs a pipeline on an open source. It yields one item for each result.
Process = Callable[[ImageSource], Generator[Any, None, None]]


@dataclass(slots=True)
class _StopState:
    """Shared by a run and its generator. A reference to the run itself would make a cycle."""

    is_requested: bool = False
    live_stream: Video | None = None


def _execute(
    opening: AbstractContextManager[ImageSource],
    process: Process,
    outputs: Outputs,
    stop: _StopState,
) -> Generator[Any, None, None]:
    """Open the source, check the outputs, and then write and yield each item."""
    with opening as source, ExitStack() as stack:
        outputs.check(source)
        if source.is_live and (stream := source.stream):
            stop.live_stream = stream
            if stop.is_requested:
                stream.stop()
            stack.enter_context(stopping_gracefully(stream.stop))  # until the files are closed
            log.info("%s: live. Ctrl-C ends the run and keeps the results.", stream.name)
        is_empty = True
        for item in stack.enter_context(closing(outputs.write(process(source), source))):
            is_empty = False
            yield item
    if is_empty and not stop.is_requested:
        raise PictureError("No image or frame could be read.")


class Run(Generic[Result]):
    """An iterator over the results of a job, which does its work as the results are taken.

    Iterate over it, or call `finish`. Files of rows appear when it reaches its end, except those
    of a live source, which grow as it goes.
    """

    def __init__(
        self,
        source: AbstractContextManager[ImageSource],
        process: Process,
        outputs: Outputs,
        classes: Sequence[str],
        on_event: EventHandler | None,
    ) -> None:
        self.counts = Counter(dict.fromkeys(classes, 0))  # objects or images so far, by class
        self.images = 0  # image files so far
        self.frames = 0  # video frames so far
        self.dropped = 0  # frames of a live source that were dropped so far, to keep up
        self.segments = 0  # of videos so far, from `classify`, which counts no frames
        self.failures: list[Failure] = []  # inputs that could not be read, and outputs that failed
        self._sinks, self._on_event, self._stop = outputs.sinks, on_event, _StopState()
        self._items = _execute(source, process, outputs, self._stop)
        self._has_started = False

    @property
    def written(self) -> list[Path]:
        """The output files and folders that have had no failure."""
        failed = {failure.source for failure in self.failures}
        return [sink.destination for sink in self._sinks if str(sink.destination) not in failed]

    def finish(self) -> Self:
        """Do all the remaining work, without keeping the results."""
        for _ in self:
            pass
        return self

    def stop(self) -> None:
        """Ask the run to end. Any thread or a signal handler may call this, and it does not wait.

        A live run ends normally and completes its files, even while its stream is stalled. Any
        other raises `Cancelled` where it is iterated, and writes no file that is not complete.
        """
        self._stop.is_requested = True
        if self._stop.live_stream:
            self._stop.live_stream.stop()

    def close(self) -> None:
        """Stop early, on the thread that iterates. Files that are not complete are not written."""
        self._has_started = True
        with listening(self._handle):
            self._items.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        self._has_started = True
        with listening(self._handle):
            result = self._next_result()
        self.counts.update(result.names)
        if isinstance(result, Segment):
            self.segments += 1
        elif result.frame is None:
            self.images += 1
        else:
            self.frames += 1
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if not self._has_started:
            return "<Run: not started; iterate over it, or call finish()>"
        counts = list_counts(self.counts.items()) or "nothing"
        images = plural(self.images + self.frames, "image")
        if self.segments:
            images = plural(self.segments, "segment")
        return f"<Run: {counts} in {images}, {plural(len(self.failures), 'failure')}>"

    def __del__(self) -> None:
        if self._sinks and not self._has_started:
            message = "A Boxwood run wrote nothing. Iterate over it, or call its finish()."
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _next_result(self) -> Result:
        return cast(Result, next(self._items))

    def _handle(self, event: Event) -> None:
        if isinstance(event, Failure):
            self.failures.append(event)
        elif isinstance(event, FramesDropped):
            self.dropped = event.total
        if self._on_event:
            self._on_event(event)
        is_working = isinstance(event, Progress) and not event.is_finished
        if is_working and self._stop.is_requested and not self._stop.live_stream:
            raise Cancelled
