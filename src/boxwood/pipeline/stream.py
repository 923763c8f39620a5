"""Streaming a source through parallel prediction, ordered stages and sinks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, NamedTuple

from boxwood.errors import OutputError, PictureError, UsageError
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import ImageSource, SourceImage, skip_failures
from boxwood.pipeline.sinks import ImageSink, Item
from boxwood.results import Result, with_source
from boxwood.runtime.events import Failure, report_failure, track
from boxwood.runtime.threads import ordered_map, thread_pool
from boxwood.structures.roi import RegionOfInterest

# Takes one item for each image and yields one for each, in order. It may keep state.
Stage = Callable[[Iterator[Any]], Iterator[Any]]


class _Prediction(NamedTuple, Generic[Item]):
    image: SourceImage
    result: Item


def from_pixels(
    predict: Callable[[LazyImage], Result],
) -> Callable[[SourceImage, LazyImage], Result]:
    """A pipeline's `predict`, for a model whose result depends only on the pixels."""
    return lambda image, pixels: with_source(predict(pixels), image)


def requiring_fit(
    roi: RegionOfInterest, predict: Callable[[SourceImage, LazyImage], Result]
) -> Callable[[SourceImage, LazyImage], Result]:
    """A `predict` that fails for an image that `roi` does not fit. For a video, the run ends."""

    def checked(image: SourceImage, pixels: LazyImage) -> Result:
        if fault := roi.fault(pixels.size):
            raise (UsageError if image.frame else PictureError)(f"{image.name}: {fault}")
        return predict(image, pixels)

    return checked


def apply_stages(stages: Iterable[Stage], items: Iterator[Any]) -> Iterator[Any]:
    """Chain the stages. Nothing runs until an item is taken from the last one."""
    for stage in stages:
        items = stage(items)
    return items


@dataclass(frozen=True, eq=False)
class Pipeline(Generic[Item]):
    """Prediction, stages and image sinks. A cluster's worker runs one on its shard of the files."""

    name: str  # what its progress is called
    predict: Callable[[SourceImage, LazyImage], Any]  # runs on several threads at once
    stages: Sequence[Stage] = ()  # in order, on one thread; the last gives the results
    sinks: Sequence[ImageSink[Item]] = ()
    # Whether a stage holds many frames back. The sinks then get their pixels from a second pass.
    reads_ahead: bool = False

    def run(self, source: ImageSource) -> Generator[Item, None, None]:
        """Yield the results in the order of the source. Only a few images are in memory at once."""
        with ExitStack() as stack:
            for sink in self.sinks:
                stack.enter_context(sink.open(source))
            pool = stack.enter_context(thread_pool(source.threads))
            mapped = stack.enter_context(closing(source.map_lazily(self._predict, pool)))
            predicted: Iterator[tuple[SourceImage, tuple[LazyImage, Any]]] = skip_failures(mapped)
            if not source.has_video:  # a video reports the progress of its own frames
                predicted = track(predicted, self.name, len(source.files))
            if not self.sinks:
                yield from apply_stages(self.stages, (value for _, (_, value) in predicted))
                return
            if self.reads_ahead:
                results = apply_stages(self.stages, (value for _, (_, value) in predicted))
                staged = _match_frames(results, stack.enter_context(closing(source.read_again())))
            else:
                staged = self._apply_stages_keeping_pixels(predicted)
            # Rendering in the pool would hold a live frame's result back until more frames came.
            threads = 1 if source.is_live else source.threads
            rendered = closing(ordered_map(self._render, staged, threads, pool))
            for prediction, outputs in stack.enter_context(rendered):
                self._write(prediction, outputs)
                yield prediction.result

    def _predict(self, image: SourceImage, pixels: LazyImage) -> tuple[LazyImage, Any]:
        value = self.predict(image, pixels)
        if not self.reads_ahead and any(sink.needs_pixels(image) for sink in self.sinks):
            pixels.read()  # here, where an error is reported as the image's failure
        return pixels, value

    def _apply_stages_keeping_pixels(
        self, predicted: Iterable[tuple[SourceImage, tuple[LazyImage, Any]]]
    ) -> Iterator[_Prediction[Item]]:
        waiting: deque[SourceImage] = deque()

        def values() -> Iterator[Any]:
            for image, (pixels, value) in predicted:
                waiting.append(replace(image, read=pixels.read))
                yield value

        for result in apply_stages(self.stages, values()):
            yield _Prediction(waiting.popleft(), result)

    def _render(self, prediction: _Prediction[Item]) -> tuple[_Prediction[Item], list[Any]]:
        """What each sink rendered. A failure is returned, since only the caller's thread emits."""
        image, result = prediction
        read, outputs = cache(image.read), []
        for sink in self.sinks:
            try:
                needs_pixels = sink.needs_pixels(image)
                outputs.append(sink.render(image, read(), result) if needs_pixels else None)
            except OutputError as error:
                outputs.append(Failure(str(sink.destination), error))
        return prediction, outputs

    def _write(self, prediction: _Prediction[Item], outputs: list[Any]) -> None:
        for sink, output in zip(self.sinks, outputs, strict=True):
            if isinstance(output, Failure):
                report_failure(output)
            else:
                sink.write(prediction.image, prediction.result, output)


def _match_frames(
    results: Iterable[Item], images: Iterator[SourceImage]
) -> Iterator[_Prediction[Item]]:
    """Pair each result with its frame of a second pass. Frames without a result are skipped."""
    for result in results:
        image = next(
            (one for one in images if one.frame and one.frame.number == result.frame), None
        )
        if image is None:
            raise PictureError(f"{result.source}: changed while it was being read. Run it again.")
        yield _Prediction(image, result)
