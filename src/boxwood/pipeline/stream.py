"""Streaming a source through parallel prediction, ordered stages and sinks."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np

from boxwood.errors import OutputError, PictureError
from boxwood.io.files import check_outputs
from boxwood.io.images import Rgb
from boxwood.io.source import ImageSource, SourceImage, skip_failures
from boxwood.pipeline.reservations import reserving_outputs
from boxwood.pipeline.sinks import ImageSink, RowSink, Sink
from boxwood.results import Result, with_source
from boxwood.runtime.events import Event, Failure, listening, report_failure, track
from boxwood.runtime.signals import handling_stop_signals
from boxwood.runtime.threads import ordered_map, thread_pool

log = logging.getLogger(__name__)


# Takes one item for each image and yields one for each, in order. It may keep state.
Stage = Callable[[Iterator[Any]], Iterator[Any]]


class _Prediction(NamedTuple, Generic[Result]):
    image: SourceImage
    result: Result


def from_pixels(predict: Callable[[Rgb], Result]) -> Callable[[SourceImage, Rgb], Result]:
    """A pipeline's `predict`, for a model whose result depends only on the pixels."""
    return lambda image, rgb: with_source(predict(rgb), image)


def for_each(change: Callable[[Result], Result]) -> Stage:
    """A stage that changes each result by itself."""
    return partial(map, change)


@dataclass(frozen=True, eq=False)
class Pipeline(Generic[Result]):
    """The work on each image. A cluster's worker runs the same on its share of the files."""

    name: str  # the stage under which progress is reported
    predict: Callable[[SourceImage, Rgb], Any]  # runs on several threads at once
    stages: Sequence[Stage] = ()  # in order, on one thread; the last gives the results
    sinks: Sequence[ImageSink[Result]] = ()
    # Whether a stage holds many frames back. The sinks then get their pixels from a second pass.
    reads_ahead: bool = False

    def run(self, source: ImageSource) -> Generator[Result, None, None]:
        """Yield the results in the order of the source. Only a few images are in memory at once."""
        with ExitStack() as stack:
            for sink in self.sinks:
                stack.enter_context(sink.open(source))
            pool = stack.enter_context(thread_pool(source.threads))
            mapped = stack.enter_context(closing(source.map_with_origin(self._predict, pool)))
            predicted: Iterator[tuple[SourceImage, tuple[Rgb, Any]]] = skip_failures(mapped)
            if not source.has_video:  # a video reports the progress of its own frames
                predicted = track(predicted, self.name, len(source.files))
            if not self.sinks:
                yield from self._apply_stages(value for _, (_, value) in predicted)
                return
            if self.reads_ahead:
                results = self._apply_stages(value for _, (_, value) in predicted)
                staged = _match_frames(results, stack.enter_context(closing(source.read_again())))
            else:
                staged = self._apply_stages_keeping_pixels(predicted)
            # Rendering in the pool would hold a live frame's result back until more frames came.
            threads = 1 if source.is_live else source.threads
            rendered = closing(ordered_map(self._render, staged, threads, pool))
            for prediction, outputs in stack.enter_context(rendered):
                self._write(prediction, outputs)
                yield prediction.result

    def _predict(self, image: SourceImage, rgb: Rgb) -> tuple[Rgb, Any]:
        return rgb, self.predict(image, rgb)

    def _apply_stages(self, items: Iterator[Any]) -> Iterator[Result]:
        for stage in self.stages:
            items = stage(items)
        return items

    def _apply_stages_keeping_pixels(
        self, predicted: Iterable[tuple[SourceImage, tuple[Rgb, Any]]]
    ) -> Iterator[_Prediction[Result]]:
        waiting: deque[SourceImage] = deque()

        def values() -> Iterator[Any]:
            for image, (rgb, value) in predicted:
                waiting.append(replace(image, read=partial(np.asarray, rgb)))
                yield value

        for result in self._apply_stages(values()):
            yield _Prediction(waiting.popleft(), result)

    def _render(self, prediction: _Prediction[Result]) -> tuple[_Prediction[Result], list[Any]]:
        """What each sink rendered. A failure is returned, since only the caller's thread emits."""
        image, result = prediction
        rgb, outputs = image.read(), []
        for sink in self.sinks:
            try:
                outputs.append(sink.render(image, rgb, result))
            except OutputError as error:
                outputs.append(Failure(str(sink.destination), error))
        return prediction, outputs

    def _write(self, prediction: _Prediction[Result], outputs: list[Any]) -> None:
        for sink, output in zip(self.sinks, outputs, strict=True):
            if isinstance(output, Failure):
                report_failure(output)
            else:
                sink.write(prediction.image, prediction.result, output)


def _match_frames(
    results: Iterable[Result], images: Iterator[SourceImage]
) -> Iterator[_Prediction[Result]]:
    """Pair each result with its frame of a second pass. Frames without a result are skipped."""
    for result in results:
        image = next(
            (one for one in images if one.frame and one.frame.number == result.frame), None
        )
        if image is None:
            raise PictureError(f"{result.source}: changed while it was being read. Run it again.")
        yield _Prediction(image, result)


def check_sinks(
    sinks: Sequence[Sink], source: ImageSource, protected: Iterable[Path], *, force: bool
) -> None:
    """Refuse outputs that would destroy a file.

    Args:
        protected: Inputs other than the source's files, such as the model's file.
    """
    planned = [file for sink in sinks for file in sink.planned_files(source)]
    check_outputs(planned, [*protected, *(file.path for file in source.files)], force=force)


def write_rows(
    results: Generator[Result, None, None],
    sinks: Sequence[Sink],
    source: ImageSource,
    growing: Sequence[Path] = (),
) -> Generator[Result, None, None]:
    """Write each result to the row sinks and pass it on. Stop if all of `sinks` have failed.

    Args:
        growing: The files that grow in place even though the source is not live.
    """
    row_sinks = [sink for sink in sinks if isinstance(sink, RowSink)]
    with ExitStack() as stack:
        if source.stream and source.is_live:  # first, so that a signal cannot cut a file's end off
            stack.enter_context(handling_stop_signals(source.stream.stop))
            log.info("%s: live. Ctrl-C ends the run and keeps the results.", source.stream.name)
        stack.enter_context(reserving_outputs(sinks, source, growing))
        for sink in row_sinks:
            stack.enter_context(sink.open(source))
        is_empty, unread = True, _UnreadFiles(source, sinks)
        for result in unread.watch(stack.enter_context(closing(results))):
            is_empty = False
            unread.write_before(result.source)
            for sink in row_sinks:
                sink.write(result)
            yield result
            if sinks and all(sink in row_sinks and sink.has_failed for sink in sinks):
                return
        unread.write_rest()
    if is_empty:
        raise PictureError("No image or frame could be read.")


class _UnreadFiles:
    """Tells the sinks of the files that failed and gave no result, in the source's order."""

    def __init__(self, source: ImageSource, sinks: Sequence[Sink]) -> None:
        self._files, self._sinks = source.files, sinks
        self._positions = {Path(file.name): row for row, file in enumerate(source.files)}
        self._positions |= {file.path: row for row, file in enumerate(source.files)}
        self._failed: set[int | None] = set()  # a video may also have none of the chosen frames
        self._next = 0

    def watch(self, results: Iterator[Result]) -> Iterator[Result]:
        while True:
            with listening(self._note_failure):
                result = next(results, None)
            if result is None:
                return
            yield result

    def _note_failure(self, event: Event) -> None:
        if isinstance(event, Failure):
            self._failed.add(self._positions.get(Path(event.source)))

    def write_before(self, name: str | None) -> None:
        if name and (position := self._positions.get(Path(name))) is not None:
            self._write_until(position)

    def write_rest(self) -> None:
        self._write_until(len(self._files))

    def _write_until(self, position: int) -> None:
        for row in range(self._next, position):
            if row in self._failed:
                for sink in self._sinks:
                    sink.write_unread(self._files[row])
        self._next = max(self._next, position + 1)
