"""A stream of images from files, folders, patterns, videos or a camera, read on several threads."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self, TypeVar

from boxwood.errors import PictureError, UsageError
from boxwood.io.images import Frame, Rgb, as_lazy, read_image
from boxwood.io.inputs import InputFile, find_inputs
from boxwood.io.lazy_image import LazyImage
from boxwood.io.video.reader import Video, at_rate, frame_range
from boxwood.io.video.sources import is_camera_or_stream, is_video, source_of
from boxwood.runtime.events import Failure, progress, report_failure, track
from boxwood.runtime.threads import live_map, ordered_map

PathLike = str | os.PathLike[str]
Inputs = PathLike | Sequence[PathLike]

EVERY_FRAME = frame_range()


class Readable(Protocol):
    """An image that is decoded when it is read, such as a data set's sample."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def read(self) -> Callable[[], Rgb]:
        """The function that decodes it."""


Image = TypeVar("Image", bound=Readable)
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_images(
    function: Callable[[Rgb], Result], images: Iterable[Image], threads: int
) -> Generator[tuple[Image, Result | Failure], None, None]:
    """Each image in order, with `function` of its pixels or the reason that it cannot be read."""
    return ordered_map(partial(_read_and_apply, function), images, threads)


def skip_failures(
    results: Iterable[tuple[Item, Result | Failure]],
) -> Generator[tuple[Item, Result], None, None]:
    """Report the images that could not be read, and pass the others on."""
    for image, result in results:
        if isinstance(result, Failure):
            report_failure(result)
        else:
            yield image, result


def _read_and_apply(
    function: Callable[[Rgb], Result], image: Image
) -> tuple[Image, Result | Failure]:
    try:
        rgb = image.read()
    except PictureError as error:
        return image, _failure(image, error)
    return image, function(rgb)


def _failure(image: Readable, error: PictureError) -> Failure:
    # Copy the error without its traceback, which would keep the decoder's pixels alive.
    return Failure(image.name, PictureError(str(error)))


@dataclass(frozen=True, slots=True, eq=False)
class SourceImage:
    """One image file, or one frame of a video."""

    name: str  # of the file or stream, for results and messages
    output_name: Path  # of its drawing, relative to an output folder
    read: Callable[[], Rgb]
    path: Path | None = None  # None for a stream
    frame: Frame | None = None
    frame_rate: float = 0.0  # of the frames that are taken, per second
    is_still: bool = False  # whether nothing has moved since the frames before it

    def open(self, white: int | None) -> LazyImage:
        """Its pixels, to be decoded at the sizes that are needed."""
        origin = self.frame or self.path
        assert origin is not None
        return as_lazy(origin, white=white)


@dataclass(frozen=True, eq=False)
class ImageSource:
    """The images and frames of some files, or those of one camera or stream."""

    files: Sequence[InputFile] = ()
    stream: Video | None = None
    frames: range = EVERY_FRAME  # those to take from each video
    white: int | None = None  # the white level of 16-bit images
    threads: int = 1
    reports_progress: bool = True
    fps: float | None = None  # frames a second, in place of the frames' own times
    broken_videos: set[str] = field(default_factory=set)  # those that ended early, so far
    is_still: Callable[[Frame], bool] | None = None  # is asked of each frame of a video, in order

    @property
    def has_video(self) -> bool:
        """Whether any input is a video, a camera or a stream."""
        return self.stream is not None or any(is_video(file.path) for file in self.files)

    @property
    def is_live(self) -> bool:
        """Whether frames arrive in real time, so that some may be dropped."""
        return self.stream is not None and self.stream.is_live

    @property
    def output_names(self) -> list[Path]:
        """The name of each input's drawing, relative to an output folder."""
        if self.stream:
            words = re.sub(r"[\W_]+", "-", self.stream.name).strip("-")
            return [Path(f"{words[:60]}.mp4")]
        return [file.output_name for file in self.files]

    def at_rate(self, fps: float | None) -> Self:
        """The same source at its true frame rate, if that is given."""
        if fps and self.is_live:
            raise UsageError("A live source keeps its own time. Leave out --fps.")
        return replace(self, fps=fps)

    def check_frames(self) -> None:
        """Refuse a choice of frames where there is no video."""
        if self.frames != EVERY_FRAME and not self.has_video:
            raise UsageError("--every and --frames choose frames of a video, and no input is one.")

    def map(
        self, function: Callable[[Rgb], Result]
    ) -> Generator[tuple[SourceImage, Result | Failure], None, None]:
        """`map_images` on this source. A live source drops frames while all threads are busy."""
        return self.map_with_origin(lambda _, rgb: function(rgb))

    def map_with_origin(
        self, function: Callable[[SourceImage, Rgb], Result]
    ) -> Generator[tuple[SourceImage, Result | Failure], None, None]:
        """`map`, for a function that also needs to know which image or frame it has."""
        return self.map_lazily(lambda image, pixels: function(image, pixels.read()))

    def map_lazily(
        self, function: Callable[[SourceImage, LazyImage], Result], pool: Executor | None = None
    ) -> Generator[tuple[SourceImage, Result | Failure], None, None]:
        """`map_with_origin`, for a function that may need the pixels only at a smaller size."""

        def work(image: SourceImage) -> tuple[SourceImage, Result | Failure]:
            try:
                return image, function(image, image.open(self.white))
            except PictureError as error:
                return image, _failure(image, error)

        if self.stream and self.is_live:
            return live_map(work, self, self.threads, 1 / self.stream.rate)
        return ordered_map(work, self, self.threads, pool)

    def read_again(self) -> Generator[SourceImage, None, None]:
        """A second pass over a source that is not live, without reports of progress."""
        stream = self.stream.reopen() if self.stream else None
        yield from replace(self, stream=stream, reports_progress=False, is_still=None)

    def __iter__(self) -> Iterator[SourceImage]:
        """A video that cannot be opened, or breaks off, is reported as a failure."""
        if self.stream:
            yield from self._read_frames(self.stream, self.output_names[0], None)
        for file in self.files:
            if not is_video(file.path):
                read = partial(read_image, file.path, white=self.white)
                yield SourceImage(file.name, file.output_name, read, file.path)
                continue
            try:
                video = Video(source_of(file.path), self.frames, self.threads)
            except PictureError as error:
                report_failure(Failure(file.name, error))
                continue
            yield from self._read_frames(video, file.output_name, file.path)

    def _read_frames(self, video: Video, output: Path, path: Path | None) -> Iterator[SourceImage]:
        rate = (self.fps or video.rate) / self.frames.step
        with video:
            try:
                for frame in self._with_video_progress(video):
                    timed = at_rate(frame, self.fps) if self.fps else frame
                    is_still = self.is_still is not None and self.is_still(timed)
                    yield SourceImage(video.name, output, frame.read, path, timed, rate, is_still)
            except PictureError as error:
                if video.is_live:
                    raise
                self.broken_videos.add(video.name)
                report_failure(Failure(video.name, error))

    def _with_video_progress(self, video: Video) -> Iterator[Frame]:
        if not video.is_live:
            yield from self._with_progress(video, video.expected)
            return
        with progress("Frames", None) as reporter:
            for done, frame in enumerate(video, 1):
                reporter.update(done, {"dropped": video.dropped})
                yield frame

    def _with_progress(self, frames: Iterable[Item], total: int | None) -> Iterable[Item]:
        return track(frames, "Frames", total) if self.reports_progress else frames


def input_names(inputs: Inputs) -> list[str]:
    """One input or several, as a list of strings."""
    if isinstance(inputs, str | os.PathLike):
        return [os.fspath(inputs)]
    try:
        return [os.fspath(one) for one in inputs]
    except TypeError:
        message = "Inputs must be paths. Give images in memory to the model's own methods."
        raise UsageError(message) from None


def find_files(inputs: Inputs, *, videos: bool = True) -> list[InputFile]:
    """Expand files, folders and patterns. Those that give nothing are reported as failures."""
    files, failures = find_inputs(input_names(inputs), videos=videos)
    if not files:
        raise PictureError(
            "\n".join(map(str, failures)) or "There are no inputs. Give at least one."
        )
    for failure in failures:
        report_failure(failure)
    return files


@contextmanager
def open_source(
    inputs: Inputs,
    *,
    frames: range = EVERY_FRAME,
    white: int | None = None,
    threads: int = 1,
    videos: bool = True,
) -> Iterator[ImageSource]:
    """Open images, videos, folders and patterns; or one camera or stream.

    Args:
        videos: Whether folders and patterns give their videos too.
    """
    names = input_names(inputs)
    if not any(map(is_camera_or_stream, names)):
        source = ImageSource(find_files(names, videos=videos), None, frames, white, threads)
        source.check_frames()
        yield source
        return
    if len(names) > 1:
        raise UsageError("A camera or a stream may never end, so it must be the only input.")
    with Video(source_of(names[0]), frames, threads) as video:
        yield ImageSource((), video, frames, white, threads)
