"""The outputs of a pipeline. If one fails, that is reported and the others continue."""

import filecmp
import logging
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from PIL import Image

from boxwood.errors import OutputError
from boxwood.io.drawing import CROP, DRAWING, save_crop, save_drawing
from boxwood.io.files import (
    OutputKind,
    atomic_write,
    numbered_name,
    reporting_write_errors,
    unused_name,
)
from boxwood.io.images import Rgb
from boxwood.io.names import class_folder_names
from boxwood.io.source import ImageSource, SourceImage
from boxwood.results import UNSURE, ClassificationResult, DetectionResult, InspectionResult, Result
from boxwood.runtime.events import reporting_output_failure

if TYPE_CHECKING:
    from boxwood.io.video.mp4 import Mp4Writer

log = logging.getLogger(__name__)

Writer = TypeVar("Writer")
PlannedFiles = list[tuple[Path, OutputKind]]

_CROP_SUFFIX = re.compile(r"(_frame\d+)?_\d+$")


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


class RowSink(Sink, Generic[Result, Writer]):
    """A file with rows for each result. It needs no pixels, so a cluster's driver writes it."""

    def __init__(
        self,
        path: Path,
        kind: OutputKind,
        open_writer: Callable[[Path, ImageSource], AbstractContextManager[Writer]],
        write_rows: Callable[[Writer, Result], None],
    ) -> None:
        super().__init__(path)
        self._kind, self._open_writer, self._write_rows = kind, open_writer, write_rows
        self._writer: Writer | None = None

    @property
    def destination(self) -> Path:
        """The file's path, numbered if a live run was restarted."""
        return numbered_name(self.path, self.run_number)

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """The one file."""
        return [(self.destination, self._kind)]

    def write(self, result: Result) -> None:
        """Append a result's rows. After a failure it does nothing."""
        if self.has_failed:
            return
        with self._writing():
            if self._writer is None:
                writer = self._open_writer(self.destination, self._source)
                self._writer = self._open_file.enter_context(writer)
            self._write_rows(self._writer, result)


class ImageSink(Sink, Generic[Result]):
    """A folder of files that are made from each image and its result."""

    def render(self, image: SourceImage, rgb: Rgb, result: Result) -> Any:
        """The heavy work, on any thread and in any order. `write` is given what it returns."""

    def write(self, image: SourceImage, result: Result, rendered: Any) -> None:
        """The work that must be done in order, on the pipeline's own thread."""

    def _output_name(self, name: Path) -> Path:
        return numbered_name(name, self.run_number)


class DrawingSink(ImageSink[Result]):
    """A drawing for each image, and an MP4 for each video."""

    def __init__(self, folder: Path, draw: Callable[[Rgb, Result], Image.Image]) -> None:
        super().__init__(folder)
        self._draw = draw
        self._video_name: Path | None = None
        self._video: Mp4Writer | None = None

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """One file for each input."""
        return [(self.path / self._output_name(name), DRAWING) for name in source.output_names]

    def render(self, image: SourceImage, rgb: Rgb, result: Result) -> Rgb | None:
        """Draw and save an image; or draw a video's frame, and return it."""
        drawing = self._draw(rgb, result)
        if image.frame:
            return np.asarray(drawing)
        save_drawing(drawing, self.path / self._output_name(image.output_name))
        return None

    def write(self, image: SourceImage, result: Result, rendered: Rgb | None) -> None:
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

        path, source = self.path / self._output_name(image.output_name), self._source
        video = open_mp4(path, image.frame_rate, source.threads, fragmented=source.is_live)
        return self._open_file.enter_context(video)


class CropSink(ImageSink[DetectionResult]):
    """Each detection as an image of its own: `CLASS/NAME_1.jpg`, `CLASS/NAME_2.jpg` and so on."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._folders = [folder / name for name in class_folder_names(classes)]

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """The existing files that a crop could replace, since the crops are not yet known."""
        stems = {self._output_name(name).with_suffix("") for name in source.output_names}
        return [
            (file, CROP)
            for folder in self._folders
            for file in folder.rglob("*_*.*")
            if file.relative_to(folder).with_name(_CROP_SUFFIX.sub("", file.stem) or "_") in stems
        ]

    def render(self, image: SourceImage, rgb: Rgb, result: DetectionResult) -> None:
        """Save an image's crops, and delete those that an earlier run left over."""
        name = self._output_name(image.output_name)
        if image.frame:
            name = _frame_name(name, image.frame.number)
        crops = result.crop(rgb)
        for label, folder in enumerate(self._folders):
            paths = (folder / name.with_stem(f"{name.stem}_{number}") for number in count(1))
            for row in np.flatnonzero(result.labels == label):
                save_crop(crops[row], next(paths))
            for stale in takewhile(CROP.matches, paths):  # an earlier run found more
                with reporting_write_errors(stale):
                    stale.unlink()


class _CopySink(ImageSink[Result]):
    """A copy of each image in one of several subfolders. Nothing there is ever replaced."""

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """None. A folder that holds the inputs is refused."""
        folder = self.path.resolve()
        if any(folder in file.path.resolve().parents for file in source.files):
            raise OutputError(f"{self.path}: holds some of the input images. Sort elsewhere.")
        return []

    def _copy(self, image: SourceImage, folder: Path) -> None:
        """Copy an image into a subfolder, unless a subfolder already has it."""
        assert image.path is not None
        # The user may have moved it by hand, and an image in two classes would mislead training.
        for class_folder in self.path.glob("*/"):
            if (earlier := _path_for_copy(image.path, class_folder)).exists():
                if class_folder != folder:
                    remedy = "Sort into an empty folder to start again."
                    log.warning(
                        "%s: stays, although it is now %s. %s", earlier, folder.name, remedy
                    )
                return
        with self._writing(), atomic_write(_path_for_copy(image.path, folder)) as temporary:
            shutil.copy2(image.path, temporary)


class SortSink(_CopySink[ClassificationResult]):
    """A copy of each image in the folder of its class."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._folder_names = class_folder_names(classes, reserved=[UNSURE])

    def write(self, image: SourceImage, result: ClassificationResult, rendered: None) -> None:
        """Copy an image into its class's folder."""
        folder = self.path / (self._folder_names[result.label] if result.is_sure else UNSURE)
        self._copy(image, folder)


class VerdictSink(_CopySink[InspectionResult]):
    """A copy of each image, and a JPEG of each frame, in the folder of its verdict."""

    def render(self, image: SourceImage, rgb: Rgb, result: InspectionResult) -> None:
        """Save a video's frame."""
        if image.frame:
            path = unused_name(
                self.path / result.verdict / _frame_name(image.output_name, image.frame.number)
            )
            save_crop(Image.fromarray(rgb), path)

    def write(self, image: SourceImage, result: InspectionResult, rendered: None) -> None:
        """Copy an image file."""
        if image.frame is None:
            self._copy(image, self.path / result.verdict)


def _frame_name(video: Path, number: int) -> Path:
    return video.with_name(f"{video.stem}_frame{number:06}.jpg")


def _path_for_copy(file: Path, folder: Path) -> Path:
    """The copy of `file` in `folder` if there is one, or else a free name for it."""
    return unused_name(folder / file.name, lambda other: filecmp.cmp(file, other, shallow=False))
