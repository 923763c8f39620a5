"""`Tree`: the files under a folder, listed once for all the formats to search."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import msgspec

from boxwood.data.formats.mask_files import are_photographs, find_masks
from boxwood.data.formats.matching import by_folder
from boxwood.data.names import standard_split
from boxwood.data.project.database import FILE_NAME as PROJECT_FILE
from boxwood.data.text import read_text
from boxwood.errors import LabelError
from boxwood.io.images import is_image
from boxwood.io.video.sources import is_video

IMAGE_FOLDERS = frozenset(
    {"images", "imgs", "img", "img1", "image_2", "image_02", "jpegimages", "pngimages"}
)
_SAMPLED_FILES = 50
_SNIFFED_JSON_BYTES = 1 << 16
_PARSED_JSON_BYTES = 1 << 20


@dataclass(frozen=True)
class Tree:
    """A folder and every file below it."""

    root: Path
    files: list[Path]  # sorted; without dot files, dot folders, __MACOSX and studio projects

    @classmethod
    def scan(cls, root: Path) -> Self:
        """List the files below `root`, following links but not loops of them."""
        return cls(root, list(_walk(root, frozenset())))

    def under(self, folder: Path) -> Self:
        """The part of this tree that lies in `folder`."""
        if folder == self.root:
            return self
        parts = folder.parts
        return type(self)(folder, [f for f in self.files if f.parts[: len(parts)] == parts])

    def ending(self, *endings: str) -> list[Path]:
        """Files other than images whose names end in one of these lower-case texts."""
        return [file for name, file in self._named if name.endswith(endings)]

    def folders_like(
        self, ending: str, pattern: str | Callable[[Path], bool], exclude: Collection[str] = ()
    ) -> list[Path]:
        """The files of a format that has one file per image, except those named in `exclude`.

        If a few files match `pattern`, a regular expression or a test, their whole folder is taken,
        so that damaged files are reported. So is that folder in other splits, if it is all blank.
        """
        files = [file for file in self.ending(ending) if file.name.lower() not in exclude]
        folders = by_folder(file for file in files if not file.name.lower().startswith("readme"))
        fits = partial(starts_like, pattern=pattern) if isinstance(pattern, str) else pattern
        matching = {folder for folder, files in folders.items() if any(map(fits, _sample(files)))}
        counterparts = set(map(_without_splits, matching))
        return [
            file
            for folder, files in folders.items()
            if folder in matching or (_without_splits(folder) in counterparts and _are_blank(files))
            for file in files
        ]

    @cached_property
    def images(self) -> list[Path]:
        """The image files, in order."""
        return list(filter(is_image, self.files))

    @cached_property
    def masks(self) -> list[Path]:
        """The images that are masks of others."""
        return find_masks(self.root, self.images)

    @cached_property
    def photographs(self) -> list[Path]:
        """The images that are not masks. In a set of drawings, flat images are kept."""
        masks = set(self.masks)
        others = [path for path in self.images if path not in masks] if masks else []
        return others if others and are_photographs(others) else self.images

    @cached_property
    def videos(self) -> list[Path]:
        """The video files, in order."""
        return [file for _, file in self._named if is_video(file)]

    @cached_property
    def _named(self) -> list[tuple[str, Path]]:
        images = set(map(id, self.images))  # quicker than hashing paths
        return [(file.name.lower(), file) for file in self.files if id(file) not in images]


def images_near(folder: Path) -> Path | None:
    """A folder such as `images` that lies beside this one, or beside its parent."""
    for above in folder.parents[:2]:
        found = [f for f in above.glob("*") if f.name.lower() in IMAGE_FOLDERS and f.is_dir()]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def ascii_start(path: Path, size: int) -> bytes:
    """The printable ASCII in the first `size` bytes, which is the same in every encoding read."""
    try:
        with path.open("rb") as file:
            start = file.read(size)
    except OSError:
        return b""
    return re.sub(rb"[^\t\n -~]", b"", start.replace(b"\r", b"\n"))


def starts_like(path: Path, pattern: str, size: int = 4096) -> bool:
    """Whether the first `size` bytes hold an ASCII pattern, in any case. `^` starts any line."""
    flags = re.IGNORECASE | re.MULTILINE
    return re.search(pattern.encode(), ascii_start(path, size), flags) is not None


def json_fits(path: Path, pattern: str, has_structure: Callable[[Any], bool]) -> bool:
    """Whether a JSON file holds `pattern` near its start, and has a format's structure.

    A large file is not parsed twice, and a damaged one is left for its reader to report, so for
    those the pattern decides.
    """
    if not starts_like(path, pattern, _SNIFFED_JSON_BYTES):
        return False
    if path.stat().st_size > _PARSED_JSON_BYTES:
        return True
    try:
        document = msgspec.json.decode(read_text(path))
    except (LabelError, msgspec.DecodeError, RecursionError):
        return True
    return has_structure(document)


def first_record(document: Any) -> dict[str, Any]:
    """A JSON object, or the first of a list of them; otherwise empty."""
    record = document[0] if isinstance(document, list) and document else document
    return record if isinstance(record, dict) else {}


def _without_splits(folder: Path) -> tuple[str, ...]:
    return tuple("" if any(map(standard_split, part.split("_"))) else part for part in folder.parts)


def _are_blank(files: list[Path]) -> bool:
    return not any(starts_like(file, r"\S") for file in _sample(files))


def _sample(files: list[Path]) -> Iterator[Path]:
    """The first few files that are not empty."""
    filled = (file for file in files if file.stat().st_size > 2)
    return islice(filled, _SAMPLED_FILES)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    try:
        real = folder.resolve()
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    if real in above:  # a link back to a folder that holds it
        return
    if any(entry.name == PROJECT_FILE for entry in entries):  # a studio project is no part of it
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
        except OSError:
            continue
        if is_folder:
            yield from _walk(folder / entry.name, above | {real})
        elif is_file:
            yield folder / entry.name
