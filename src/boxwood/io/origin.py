"""The input that a drawing or a crop was made from, so that no other input's output replaces it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from PIL import ExifTags, Image

EXIF_TAG = ExifTags.Base.DocumentName

_HASHED_BYTES = 2**26  # with the file's size, enough to identify a long video
_DIGITS = 16
_DIGITS_IN_NAME = 8


class Origin(NamedTuple):
    """An input, as two hashes. They go into files that get published, so they reveal no path."""

    place: str  # of its absolute path, or of a stream's name
    contents: str

    @classmethod
    def of_files(cls, paths: Sequence[Path]) -> Self:
        """The origin of one image or video, or of the frames of one sequence."""
        contents, bytes_left = hashlib.sha256(), _HASHED_BYTES
        for path in filter(os.path.isfile, paths):  # a pipe can be read only once
            with suppress(OSError), path.open("rb") as file:  # its decoder reports the error
                size = path.stat().st_size
                start = file.read(min(size, bytes_left))
                bytes_left -= len(start)
                contents.update(f"{size}:".encode())
                contents.update(start)
        return cls(_hash_name(os.path.realpath(paths[0])), contents.hexdigest()[:_DIGITS])

    @classmethod
    def of_stream(cls, name: str) -> Self:
        """The origin of a camera or a stream."""
        return cls(_hash_name(name), _hash_name(name))

    def __str__(self) -> str:
        return f"{self.place} {self.contents}"


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:_DIGITS]


def read_origin(path: Path) -> Origin | None:
    """The origin that an image or an MP4 records, if it can be read and has one."""
    try:
        if path.suffix.lower() == ".mp4":
            from boxwood.io.video.mp4 import read_metadata  # loads PyAV

            text = read_metadata(path)["description"]
        else:
            with Image.open(path) as image:
                # A PNG's own `getexif` decodes all its pixels, to look for a tag behind them.
                text = Image.Image.getexif(image)[EXIF_TAG]
        origin = Origin(*text.split())
    except Exception:  # a parser may raise anything on another program's file
        return None
    return origin if len(origin.place) == len(origin.contents) == _DIGITS else None


def coded_name(path: Path, digest: str) -> Path:
    """`a-3fa9c1d2.jpg` for `a.jpg`. Unlike a counter, the hash is the same in every run."""
    return path.with_stem(f"{path.stem}-{digest[:_DIGITS_IN_NAME]}")


def drawing_path(path: Path, origin: Origin) -> Path:
    """The drawing's path: `path`, or a `coded_name` if `path` is another input's drawing.

    An input is the same if either its path or its contents are unchanged.
    """
    coded = coded_name(path, origin.place)
    if not os.path.isfile(path):  # noqa: PTH113
        return coded if os.path.isfile(coded) else path  # noqa: PTH113
    drawn = read_origin(path)
    is_same = drawn is None or drawn.place == origin.place or drawn.contents == origin.contents
    return path if is_same else coded
