"""The outputs of a pipeline. If one fails, that is reported and the others continue."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

import numpy as np
from PIL import Image

from boxwood.errors import OutputError
from boxwood.io.drawing import CROP, DRAWING, save_crop, save_drawing
from boxwood.io.files import (
    OutputKind,
    numbered_name,
    reporting_write_errors,
)
from boxwood.io.images import Rgb
from boxwood.io.inputs import InputFile
from boxwood.io.names import class_folder_names, name_key, video_frame_name
from boxwood.io.origin import Origin, coded_name, drawing_path, read_origin
from boxwood.io.source import ImageSource, SourceImage
from boxwood.results import DetectionResult
from boxwood.runtime.events import reporting_output_failure
from boxwood.runtime.text import abbreviate

if TYPE_CHECKING:
    from boxwood.io.video.mp4 import Mp4Writer

log = logging.getLogger(__name__)


class Sourced(Protocol):
    """What a sink is given: a result, or another value that names its input and frame."""

    @property
    def source(self) -> str | None:
        """The name of the file or stream."""

    @property
    def frame(self) -> int | None:
        """The frame's number, in a video."""


Item = TypeVar("Item", bound=Sourced)
Writer = TypeVar("Writer")
PlannedFiles = list[tuple[Path, OutputKind]]

_CROP_STEM = re.compile(r"(?P<image>(?P<input>.+?)(_frame\d{6,})?)_\d+")


class Sink(ABC):
    """A file or a folder that a run writes. It is opened on first use, and closed by `with`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_number = 1  # a live run takes a higher one, so that it replaces no earlier run
        self.has_failed = False  # whether writing the current file has failed
        self._source = ImageSource()
        self._open_file = ExitStack()

    @property
    def destination(self) -> Path:
        """The file or folder that messages name."""
        return self.path

    @abstractmethod
    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """The files that it may replace, so that they can be checked before the run."""

    def open(self, source: ImageSource) -> Self:
        """Bind the sink to the source whose results it will write."""
        self._source = source
        return self

    def write_unread(self, file: InputFile) -> None:  # noqa: B027
        """Account for an input that gave no result, since it could not be read."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any
    ) -> None:
        if error is None:
            self._finish_file()
        else:
            with suppress(OutputError):  # the original error is the one to raise
                self._open_file.__exit__(kind, error, traceback)

    def _finish_file(self) -> None:
        with reporting_output_failure(self.destination):
            self._open_file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Pass an error to the open file's context, which cleans up and names the file."""
        with reporting_output_failure(self.destination):
            try:
                yield
            except Exception:
                self.has_failed = True
                with self._open_file:
                    raise


class RowSink(Sink, Generic[Item, Writer]):
    """A file with rows for each result. It needs no pixels, so a cluster's driver writes it."""

    def __init__(
        self,
        path: Path,
        kind: OutputKind,
        check_name: Callable[[Path], None],
        open_writer: Callable[[Path, ImageSource], AbstractContextManager[Writer]],
        write_rows: Callable[[Writer, Item], None],
        write_unread: Callable[[Writer, str], None] | None = None,
        *,
        grows_in_place: bool = False,  # even where the source is not live
    ) -> None:
        super().__init__(path)
        self.check_name, self.grows_in_place = check_name, grows_in_place
        self._kind, self._open_writer, self._write_rows = kind, open_writer, write_rows
        self._write_unread = write_unread
        self._writer: Writer | None = None

    @property
    def destination(self) -> Path:
        """The file's path, numbered if a live run was restarted."""
        return numbered_name(self.path, self.run_number)

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """The one file."""
        return [(self.destination, self._kind)]

    def write(self, result: Item) -> None:
        """Append a result's rows. After a failure it does nothing."""
        self._append(self._write_rows, result)

    def write_unread(self, file: InputFile) -> None:
        """Append a row that says so, if the format has one."""
        if self._write_unread:
            self._append(self._write_unread, file.name)

    def _append(self, write: Callable[[Writer, Any], None], value: object) -> None:
        if self.has_failed:
            return
        with self._writing():
            if self._writer is None:
                writer = self._open_writer(self.destination, self._source)
                self._writer = self._open_file.enter_context(writer)
            write(self._writer, value)


class ImageSink(Sink, Generic[Item]):
    """A folder of files that are made from each image and its result."""

    def needs_pixels(self, image: SourceImage) -> bool:
        """Whether `render` is called, for which the image is decoded at its full size."""
        return True

    def render(self, image: SourceImage, rgb: Rgb, result: Item) -> Any:
        """The heavy work, on any thread and in any order. `write` is given what it returns."""

    def write(self, image: SourceImage, result: Item, rendered: Any) -> None:
        """The work that must be done in order, on the pipeline's own thread."""

    def _output_name(self, name: Path) -> Path:
        return numbered_name(name, self.run_number)


class OriginSink(ImageSink[Item]):
    """A folder whose files record their input, so another input of that name replaces none."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._inputs: dict[Path, list[Path]] = {}  # files, by output name
        self._origins: dict[Path, Origin] = {}

    def open(self, source: ImageSource) -> Self:
        """Bind the sink to the source whose results it will write."""
        self._bind(source)
        return super().open(source)

    def _bind(self, source: ImageSource) -> None:
        self._source = source
        names, paths = source.output_names, [file.path for file in source.files]
        if len(names) == 1:  # a folder of frames is one input
            self._inputs = {names[0]: paths}
        else:
            self._inputs = {name: [path] for name, path in zip(names, paths, strict=True)}

    def _origin(self, name: Path) -> Origin:
        if stream := self._source.stream:
            return Origin.of_stream(stream.name)
        if name not in self._origins:
            self._origins[name] = Origin.of_files(self._inputs[name])
        return self._origins[name]

    def _report_renamed(self, names: list[Path]) -> None:
        if names:
            message = "%s: keeps the files of other inputs of the same names. New: %s."
            log.info(message, self.path, abbreviate([name.stem for name in names], 3))


class DrawingSink(OriginSink[Item]):
    """A drawing for each image, and an MP4 for each video."""

    def __init__(self, folder: Path, draw: Callable[[Rgb, Item], Image.Image]) -> None:
        super().__init__(folder)
        self._draw = draw
        self._video_name: Path | None = None
        self._video: Mp4Writer | None = None

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """One file for each input."""
        self._bind(source)
        paths = {name: self._path_of(name) for name in source.output_names}
        self._report_renamed([p for n, p in paths.items() if p.name != self._output_name(n).name])
        return [(path, DRAWING) for path in paths.values()]

    def _path_of(self, name: Path) -> Path:
        path = self.path / self._output_name(name)
        if self._source.is_live or not os.path.lexists(path.parent):
            return path
        return drawing_path(path, self._origin(name))

    def render(self, image: SourceImage, rgb: Rgb, result: Item) -> Rgb | None:
        """Draw and save an image; or draw a video's frame, and return it."""
        drawing = self._draw(rgb, result)
        if image.frame:
            return np.asarray(drawing)
        save_drawing(drawing, self._path_of(image.output_name), self._origin(image.output_name))
        return None

    def write(self, image: SourceImage, result: Item, rendered: Rgb | None) -> None:
        """Append a frame to its video, and finish the previous input's video."""
        if image.output_name != self._video_name:
            self._finish_file()
            self._video_name, self._video, self.has_failed = image.output_name, None, False
        if image.frame is None or rendered is None or self.has_failed:
            return
        with self._writing():
            self._video = self._video or self._open_video(image)
            self._video.write(rendered, image.frame.time, image.frame.pixel_aspect)

    def _open_video(self, image: SourceImage) -> "Mp4Writer":
        from boxwood.io.video.mp4 import open_mp4  # loads PyAV

        path, source = self._path_of(image.output_name), self._source
        origin = self._origin(image.output_name)
        video = open_mp4(
            path,
            image.frame_rate,
            source.threads,
            fragmented=source.is_live,
            description=str(origin),
        )
        return self._open_file.enter_context(video)


class CropSink(OriginSink[DetectionResult]):
    """Each detection as an image of its own: `CLASS/NAME_1.jpg`, `CLASS/NAME_2.jpg` and so on.

    An input is identified by its contents and not its path, since crops are collected over many
    runs, and a camera's card reuses the same paths.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._folders = [folder / name for name in class_folder_names(classes)]
        self._names: dict[Path, Path] = {}  # for the crops of each input, by its output name
        self._earlier: dict[str, list[Path]] = {}  # crops to replace, by their image or frame

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """The existing files that a crop could replace, since the crops are not yet known."""
        self._bind(source)
        files = self._choose_names()
        self._report_renamed([new for n, new in self._names.items() if new != self._output_name(n)])
        return [(file, CROP) for file in files]

    def open(self, source: ImageSource) -> Self:
        """Bind the sink to its source. On a cluster's worker, nothing has been planned yet."""
        super().open(source)
        if not self._names.keys() >= set(source.output_names):
            self._choose_names()
        return self

    def _choose_names(self) -> list[Path]:
        """Give each input a unique name for its crops, and return the files they may replace."""
        existing, replaced = self._list_crops(), []
        self._earlier = defaultdict(list)
        for output_name in self._source.output_names:
            name = self._output_name(output_name)
            files = existing.get(_stem_key(name), [])
            if existing and not self._source.is_live:
                contents = self._origin(output_name).contents
                coded = coded_name(name, contents)
                own = [file for file in files if not _is_crop_of_another(file, contents)]
                if len(own) < len(files) or _stem_key(coded) in existing:
                    name = coded
                    files = [*filter(CROP.matches, own), *existing.get(_stem_key(coded), [])]
            self._names[output_name] = name
            replaced += files
            for file in files:
                image = file.stem.rpartition("_")[0]
                self._earlier[name_key((name.parent / image).as_posix())].append(file)
        return list(dict.fromkeys(replaced))

    def _list_crops(self) -> dict[str, list[Path]]:
        """Existing crops, by the `_stem_key` of each input name that they could be from."""
        crops = defaultdict(list)
        for parent in {name.parent for name in self._source.output_names}:
            for file in (f for folder in self._folders for f in (folder / parent).glob("*_*.*")):
                if parts := _CROP_STEM.fullmatch(file.stem):
                    for stem in {parts["image"], parts["input"]}:
                        crops[name_key((parent / stem).as_posix())].append(file)
        return crops

    def render(self, image: SourceImage, rgb: Rgb, result: DetectionResult) -> None:
        """Save an image's crops, and delete those that an earlier run left over."""
        names = self._names[image.output_name], self._output_name(image.output_name)
        if image.frame:
            number = image.frame.number
            names = video_frame_name(names[0], number), video_frame_name(names[1], number)
        name, crops, saved = names[0], result.crop(rgb), set()
        for label, folder in enumerate(self._folders):
            for number, row in enumerate(np.flatnonzero(result.labels == label), 1):
                path = folder / name.with_stem(f"{name.stem}_{number}")
                save_crop(crops[row], path, self._origin(image.output_name))
                saved.add(name_key(str(path)))
        for earlier in {file for one in names for file in self._earlier.get(_stem_key(one), ())}:
            if name_key(str(earlier)) not in saved and CROP.matches(earlier):
                with reporting_write_errors(earlier):
                    earlier.unlink()


def _stem_key(name: Path) -> str:
    return name_key(name.with_suffix("").as_posix())


def _is_crop_of_another(file: Path, contents: str) -> bool:
    """A crop that records no origin counts as another input's, so it is kept."""
    origin = read_origin(file)
    return origin.contents != contents if origin else CROP.matches(file)
