"""From the files, folders and patterns on a command line to a list of pictures and videos."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from boxwood.media.pictures import PICTURE_SUFFIXES, is_picture
from boxwood.media.portable import name_key
from boxwood.media.sources import VIDEO_SUFFIXES, is_video, without_secrets

_WILDCARD = re.compile(r"[*?[]")
_MISTYPED_URL = re.compile(r"(rtsp|rtmp|http)s?\W*[:/]|[^/\\]{2,}:.*@", re.IGNORECASE)

_Filter = Callable[[Path], bool]


@dataclass(frozen=True, slots=True)
class InputPicture:
    path: Path
    name: str  # as the user gave it, with forward slashes
    relative: Path  # of its drawing in an output folder: a JPEG, PNG or MP4 name like no other


class Inputs(NamedTuple):
    pictures: list[InputPicture]
    problems: list[str]  # one message for each input or subfolder that gave nothing


def find_pictures(inputs: Sequence[str], *, videos: bool = False) -> Inputs:
    """Expand files, folders and patterns, in the order given. A file counts once."""
    pictures: dict[str, InputPicture] = {}
    problems: list[str] = []
    wanted = (lambda path: is_picture(path) or is_video(path)) if videos else is_picture
    for given in inputs:
        try:
            for picture in _expand(given, wanted, problems, alone=len(inputs) == 1):
                pictures.setdefault(os.path.realpath(picture.path), picture)
        except OSError as error:
            problems.append(_unreadable(error))
    return Inputs(_with_distinct_outputs(list(pictures.values())), problems)


def _expand(given: str, wanted: _Filter, problems: list[str], *, alone: bool) -> list[InputPicture]:
    spelt = given if os.path.lexists(given) else given.replace("\\", "/")
    path = Path(os.path.expanduser(spelt))  # noqa: PTH111 (Path's raises on "~draft.jpg")
    if given and path.is_dir():
        root, paths = path, sorted(_walk(path, wanted, problems))
        lack = "holds no pictures. Give a folder of JPEG, PNG, TIFF, WebP, AVIF, HEIC or BMP files."
    elif given and path.exists():
        return [InputPicture(path, spelt.replace(os.sep, "/"), _output_name(Path(path.name)))]
    elif _WILDCARD.search(given):
        root = next(filter(Path.is_dir, path.parents), Path(path.anchor))
        paths = sorted(set(_matches(root, path.relative_to(root), wanted, problems)))
        lack = "matches no pictures. Check the pattern."
    else:
        root, paths, lack = path, [], "no such file or folder. Check the path."
    if not paths:
        shown = without_secrets(given) if _MISTYPED_URL.match(given) else given
        problems.append(f"{shown}: {lack}")
    # Among several inputs, each folder's drawings stay together under its name.
    prefix = Path() if alone else Path(root.resolve().name)
    return [
        InputPicture(found, found.as_posix(), _output_name(prefix / found.relative_to(root)))
        for found in paths
    ]


def _matches(root: Path, pattern: Path, wanted: _Filter, problems: list[str]) -> Iterator[Path]:
    if pattern.suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES:
        any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
        pattern = pattern.with_suffix(f".{any_case}")
    # Unlike Path.glob, this one keeps wildcards from matching dot files and dot folders.
    for match in map(Path, glob.iglob(str(pattern), root_dir=root, recursive=True)):  # noqa: PTH207
        if "__MACOSX" in map(str.upper, match.parts):
            continue
        if (root / match).is_dir():
            yield from _walk(root / match, wanted, problems)
        elif wanted(match):
            yield root / match


def _walk(folder: Path, wanted: _Filter, problems: list[str]) -> Iterator[Path]:
    visited = set()  # links may lead in a circle
    for parent, folders, files in os.walk(
        folder, followlinks=True, onerror=lambda error: problems.append(_unreadable(error))
    ):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n.upper() != "__MACOSX")
        yield from filter(wanted, (Path(parent, name) for name in files))


def _unreadable(error: OSError) -> str:
    return f"{error.filename}: cannot be read ({error.strerror}). Check the path and permissions."


def _output_name(relative: Path) -> Path:
    inside = Path(*(part for part in relative.parts if part != ".."))
    if is_video(inside):
        return inside.with_suffix(".mp4")
    is_writable = inside.suffix.lower() in (".jpg", ".jpeg", ".png")
    return inside if is_writable else inside.with_suffix(".jpg")


def _with_distinct_outputs(pictures: list[InputPicture]) -> list[InputPicture]:
    """Number the later of two outputs that differ only in case, accents' form or extension."""
    wanted = {_blind(picture.relative.with_suffix("")) for picture in pictures}
    folders = {_blind(folder) for picture in pictures for folder in picture.relative.parents}
    copies: dict[str, int] = {}
    distinct = []
    for picture in pictures:
        relative = original = picture.relative
        key = _blind(original.with_suffix(""))
        clashes = key in copies or _blind(original) in folders
        copies.setdefault(key, 1)
        while clashes:
            copies[key] += 1
            relative = original.with_stem(f"{original.stem}-{copies[key]}")
            clashes = _blind(relative.with_suffix("")) in wanted or _blind(relative) in folders
        distinct.append(replace(picture, relative=relative))
    return distinct


def _blind(path: Path) -> str:
    return name_key(path.as_posix())
