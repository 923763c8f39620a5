"""Sorting copies of images into a folder for each class or verdict."""

import hashlib
import io
import itertools
import json
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from PIL import Image

from boxwood.errors import OutputError
from boxwood.io.drawing import save_crop
from boxwood.io.files import atomic_write, numbered_name, reporting_write_errors, unused_name
from boxwood.io.images import Rgb
from boxwood.io.inputs import InputFile
from boxwood.io.names import class_folder_names, name_key, safe_name, video_frame_name
from boxwood.io.source import ImageSource, SourceImage
from boxwood.io.video.sources import is_video
from boxwood.pipeline.sinks import ImageSink, PlannedFiles
from boxwood.results import (
    UNSURE,
    ClassificationResult,
    InspectionResult,
    MultiLabelResult,
    Result,
    Verdict,
)
from boxwood.results.classification import NO_CLASS

log = logging.getLogger(__name__)

_RECORD_NAME = ".boxwood-sorted"
_NUMBER = re.compile(r"-\d+$")


class SortedFolder:
    """A folder that holds each image in exactly one subfolder. No file is ever replaced.

    A hidden file records where each image was put, as lines of JSON: its name, its SHA-256 and its
    path. A copy that is still at its recorded path may be moved; one moved by hand stays.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._placed: dict[tuple[str, str], str] = {}  # relative paths, by name and digest
        with suppress(FileNotFoundError), (root / _RECORD_NAME).open("rb") as record:
            for line in record:
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    name, digest, path = json.loads(line)
                    self._placed[name, digest] = path
        # What is there now, by each name that it may be a copy of. It is hashed on demand.
        self._unhashed: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(root.glob("*/*")):
            for name in {path.name, _NUMBER.sub("", path.stem) + path.suffix}:
                self._unhashed[name_key(name)].append(path)
        self._found: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self._claimed = {(root / path, digest) for (_, digest), path in self._placed.items()}
        self._numbers: dict[Path, Iterator[int]] = defaultdict(partial(itertools.count, 1))
        self._done: set[tuple[str, str]] = set()

    def put(self, name: str, digest: str, subfolder: str, write: Callable[[Path], object]) -> None:
        """Move an image's earlier copy to `subfolder`, or save it there with `write`."""
        if (name, digest) in self._done:
            return
        self._done.add((name, digest))
        placed, copies = self._placed.get((name, digest)), self._earlier_copies(name, digest)
        if placed and (copy := self._root / placed) in copies:
            if copy.parent.name != subfolder:
                self._record(name, digest, copy.rename(self._free_path(subfolder, name)))
            return
        unrecorded = [copy for copy in copies if (copy, digest) not in self._claimed]
        if not unrecorded:
            with atomic_write(path := self._free_path(subfolder, name)) as temporary:
                write(temporary)
            self._record(name, digest, path)
        elif all(one.parent.name != subfolder for one in unrecorded):
            if placed is None:
                raise OutputError(
                    f"{unrecorded[0]}: is now {subfolder}, but was not moved, since it may have "
                    "been put there by hand. Delete it, or sort into an empty folder."
                )
            message = "%s: was moved there by hand, and stays, although the model says %s."
            log.warning(message, unrecorded[0], subfolder)

    def _earlier_copies(self, name: str, digest: str) -> list[Path]:
        key = name_key(name)
        for path in self._unhashed.pop(key, ()):
            with suppress(OSError):  # a subfolder, or a file that this run has moved
                self._found[key, _digest(path)].append(path)
        return self._found.get((key, digest), [])

    def _free_path(self, subfolder: str, name: str) -> Path:
        wanted = self._root / subfolder / name
        wanted.parent.mkdir(parents=True, exist_ok=True)
        paths = (numbered_name(wanted, number) for number in self._numbers[wanted])
        return next(path for path in paths if not os.path.lexists(path))

    def _record(self, name: str, digest: str, path: Path) -> None:
        line = json.dumps([name, digest, path.relative_to(self._root).as_posix()])
        with (self._root / _RECORD_NAME).open("a", encoding="ascii") as record:
            record.write(f"\n{line}")  # the break comes first, to end any line that was cut short


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _CopySink(ImageSink[Result]):
    """A copy of each image in one of several subfolders."""

    _unread_folder: str  # for the images that cannot be decoded

    def planned_files(self, source: ImageSource) -> PlannedFiles:
        """None. A folder that holds the inputs is refused."""
        folder = self.path.resolve()
        if any(folder in file.path.resolve().parents for file in source.files):
            raise OutputError(f"{self.path}: holds some of the input images. Sort elsewhere.")
        return []

    def needs_pixels(self, image: SourceImage) -> bool:
        """Only for a video's frame, since a file is copied."""
        return image.frame is not None

    def write_unread(self, file: InputFile) -> None:
        """Copy a damaged image too, so that every part is accounted for."""
        if not is_video(file.path) and os.access(file.path, os.R_OK):
            self._copy(file.path, self._unread_folder)

    @cached_property
    def _folder(self) -> SortedFolder:
        return SortedFolder(self.path)

    def _copy(self, file: Path, subfolder: str) -> None:
        with self._writing(), reporting_write_errors(self.path / subfolder / file.name):
            self._folder.put(file.name, _digest(file), subfolder, partial(shutil.copy2, file))


class SortSink(_CopySink[ClassificationResult]):
    """A copy of each image in the folder of its class."""

    _unread_folder = UNSURE

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._folder_names = class_folder_names(classes, reserved=[UNSURE])

    def write(self, image: SourceImage, result: ClassificationResult, rendered: None) -> None:
        """Copy an image into its class's folder."""
        assert image.path is not None
        self._copy(image.path, self._folder_names[result.label] if result.is_sure else UNSURE)


class MultiLabelSortSink(_CopySink[MultiLabelResult]):
    """A copy of each image in the folder of its set of classes, such as `dent+rust` or `none`."""

    _unread_folder = UNSURE

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._names = class_folder_names(classes, reserved=[UNSURE, NO_CLASS])

    def write(self, image: SourceImage, result: MultiLabelResult, rendered: None) -> None:
        """Copy an image into the folder of its classes."""
        assert image.path is not None
        name = "+".join(self._names[label] for label in result.labels) or NO_CLASS
        if (short := safe_name(name)) != name:  # too long, and another set may end the same
            name = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}+{short}"
        self._copy(image.path, name if result.is_sure else UNSURE)


class VerdictSink(_CopySink[InspectionResult]):
    """A copy of each image, and a JPEG of each frame, in the folder of its verdict."""

    _unread_folder = Verdict.UNUSABLE

    def render(self, image: SourceImage, rgb: Rgb, result: InspectionResult) -> bytes | None:
        """Encode a recording's frame. A live frame is saved at once, outside the record."""
        assert image.frame is not None
        if self._source.is_live:
            name = video_frame_name(self._output_name(image.output_name), image.frame.number)
            save_crop(Image.fromarray(rgb), unused_name(self.path / result.verdict / name))
            return None
        jpeg = io.BytesIO()
        Image.fromarray(rgb).save(jpeg, "JPEG", quality=95, subsampling=0)
        return jpeg.getvalue()

    def write(self, image: SourceImage, result: InspectionResult, rendered: bytes | None) -> None:
        """Copy an image file, or save an encoded frame."""
        if image.frame is None:
            assert image.path is not None
            self._copy(image.path, result.verdict)
        elif rendered:
            name = video_frame_name(image.output_name, image.frame.number).name
            digest = hashlib.sha256(rendered).hexdigest()
            with self._writing(), reporting_write_errors(self.path / result.verdict / name):
                self._folder.put(name, digest, result.verdict, lambda to: to.write_bytes(rendered))
