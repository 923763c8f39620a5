"""Finding the image file that a label refers to, and reading its size quickly."""

import posixpath
import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from boxwood.data.names import PathIndex, split_in_name, standard_split
from boxwood.errors import LabelError
from boxwood.io.images import IMAGE_SUFFIXES, read_header
from boxwood.io.pixels import MAX_PIXELS
from boxwood.runtime.text import abbreviate

# Label Studio puts a hash, a UUID or a task number before the name of an upload.
_UPLOAD_PREFIX = re.compile(
    r"(?<![^/])([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]|[0-9a-f]{8}(-|__)|\d+__)(?=[^/]+$)"
)
# Labels may still have these endings after their images were converted.
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {".dcm", ".nii", ".psd", ".exr", ".jxl", ".jp2", ".tga", ".svg"}
    | {".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)
_EXTENSIONS = IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES | {".txt", ".npy", ".pdf"}
_IMAGE_FOLDERS = ("images", "img", "jpegimages", "pngimages")
_FIRST_BYTES = 4096
_JPEG_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC2)
_JPEG_PLAIN_MARKERS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)  # JFIF, tables, restarts, comment
_JPEG_SCAN_MARKER = 0xFFDA


class ImageMatcher:
    """Matches names to images: as written if possible, else as a tool may have rewritten them."""

    def __init__(self, images: list[Path]) -> None:
        self._images = images
        self._exact = PathIndex(map(str, images))

    def locate(self, file: Path, *names: str) -> Path | None:
        """The image that a label `file` refers to, by the first of `names` that matches one."""
        for name in names:
            if rows := self._exact.match(name):
                return self._choose(file, name, rows)
        for name in names:
            if rows := self._match_rewritten(name):
                return self._choose(file, name, rows)
        return None

    def has_match(self, name: str) -> bool:
        """Whether any image fits this name."""
        return bool(self._exact.match(name) or self._match_rewritten(name))

    def _match_rewritten(self, name: str) -> list[int]:
        """Strip the upload prefix from one side only: two prefixes mean two different uploads."""
        if not self._images:
            return []
        key = _key(name)
        return (
            self._by_key.match(key)
            or self._by_key.match(_UPLOAD_PREFIX.sub("", key))
            or self._by_unprefixed_key.match(key)
        )

    @cached_property
    def _keys(self) -> list[str]:
        return [_key(str(path)) for path in self._images]

    @cached_property
    def _by_key(self) -> PathIndex:
        return PathIndex(self._keys)

    @cached_property
    def _by_unprefixed_key(self) -> PathIndex:
        return PathIndex(_UPLOAD_PREFIX.sub("", key) for key in self._keys)

    def _choose(self, file: Path, name: str, rows: list[int]) -> Path:
        found = [self._images[row] for row in rows]
        if len(found) > 1:
            found = _nearest(file, found)
        if len(found) > 1:
            raise LabelError(
                f"{file}: its image '{name}' could be any of {abbreviate(found)}. "
                "Rename the others, or give the right folder with --read pictures=FOLDER."
            )
        return found[0]


def _key(path: str) -> str:
    """The path without what an upload changes: encoding, spaces, punctuation and extension."""
    plain = unicodedata.normalize("NFC", unquote(path)).casefold().replace("\\", "/")
    folder, name = posixpath.split(plain)
    stem, suffix = posixpath.splitext(name)
    while suffix in _EXTENSIONS:
        name = stem
        stem, suffix = posixpath.splitext(name)
    name = re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
    return f"{folder}/{name}.image"  # one extension for all, so that no stem is cut at a dot


def _nearest(file: Path, found: list[Path]) -> list[Path]:
    """Among images of one name, those beside the label file, else in the most similar folder."""
    features = _folder_features(file.parent) | {split_in_name(file.stem)}
    scores = [
        (
            path.parent == file.parent,
            len(features & _folder_features(path.parent)),
            path.parent.name.lower() in _IMAGE_FOLDERS,
        )
        for path in found
    ]
    best = max(scores)
    return [path for path, score in zip(found, scores, strict=True) if score == best]


def _folder_features(folder: Path) -> set[tuple[int, str] | str | None]:
    splits = filter(None, map(standard_split, folder.parts[-2:]))
    return {*enumerate(folder.parts), *splits}


def folder_split(path: Path) -> str | None:
    """The split that one of the two folders above a file is named for."""
    return next(filter(None, map(standard_split, path.parts[-2:-4:-1])), None)


def by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Paths grouped by their parent folder."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    return dict(folders)


def read_size(path: Path) -> tuple[int, int, int]:
    """The same as `read_header`, but several times as fast for a JPEG without metadata."""
    with suppress(OSError, struct.error), path.open("rb", buffering=0) as file:
        if size := _plain_jpeg_size(file.read(_FIRST_BYTES)):
            return *size, 1
    return read_header(path)


def _plain_jpeg_size(start: bytes) -> tuple[int, int] | None:
    """The width and height of an ordinary JPEG, or None if it needs the full decoder."""
    size, position = None, 2
    while start.startswith(b"\xff\xd8"):
        marker, length = struct.unpack_from(">HH", start, position)
        if marker == _JPEG_SCAN_MARKER:
            return size
        if marker in _JPEG_FRAME_MARKERS:
            bits, height, width, channels = struct.unpack_from(">BHHB", start, position + 4)
            is_usual = bits == 8 and channels in (1, 3) and 0 < width * height <= MAX_PIXELS
            size = (width, height) if is_usual else None
        elif marker not in _JPEG_PLAIN_MARKERS:
            break
        position += 2 + length
    return None
