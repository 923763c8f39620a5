"""A running pipeline, as `boxwood.detect` and `boxwood.classify` return it."""

import warnings
from collections import Counter
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Generic, Self

from boxwood.io.source import DROPPED
from boxwood.pipeline.sinks import Sink
from boxwood.results import Result, Segment
from boxwood.runtime.events import Event, EventHandler, Failure, listening
from boxwood.runtime.text import list_counts, plural


class Run(Generic[Result]):
    """An iterator over the results of a job, which does its work as the results are taken.

    Iterate over it, or call `finish`. Files of rows appear when it reaches its end, except those
    of a live source, which grow as it goes.
    """

    def __init__(
        self,
        results: Generator[Result, None, None],
        classes: Sequence[str],
        sinks: Sequence[Sink],
        on_event: EventHandler | None,
    ) -> None:
        self.counts = Counter(dict.fromkeys(classes, 0))  # objects or images so far, by class
        self.images = 0  # image files so far
        self.frames = 0  # video frames so far
        self.dropped = 0  # frames of a live source that were dropped so far, to keep up
        self.segments = 0  # of videos so far, from `classify`, which counts no frames
        self.failures: list[Failure] = []  # inputs that could not be read, and outputs that failed
        self._results, self._sinks, self._on_event = results, sinks, on_event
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

    def close(self) -> None:
        """Stop early. Files that are not complete are not written."""
        self._has_started = True
        with listening(self._handle):
            self._results.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        self._has_started = True
        with listening(self._handle):
            result = next(self._results)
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

    def _handle(self, event: Event) -> None:
        if isinstance(event, Failure):
            self.failures.append(event)
        elif DROPPED in event.metrics:
            self.dropped = int(event.metrics[DROPPED])
        if self._on_event:
            self._on_event(event)
