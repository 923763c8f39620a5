"""From the files, folders and patterns on a command line to a list of images and videos."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from boxwood.errors import PictureError
from boxwood.io.images import IMAGE_SUFFIXES, is_image
from boxwood.io.names import name_key
from boxwood.io.video.sources import VIDEO_SUFFIXES, is_video, without_secrets
from boxwood.runtime.events import Failure

_WILDCARD = re.compile(r"[*?[]")
_MISTYPED_URL = re.compile(r"(rtsp|rtmp|http)s?\W*[:/]|[^/\\]{2,}:.*@", re.IGNORECASE)

_Filter = Callable[[Path], bool]


@dataclass(frozen=True, slots=True)
class InputFile:
    path: Path
    name: str  # as the user gave it, with forward slashes
    output_name: Path  # of its drawing in an output folder: a JPEG, PNG or MP4 name like no other


class FoundInputs(NamedTuple):
    files: list[InputFile]
    failures: list[Failure]  # one for each input or subfolder that gave nothing


def find_inputs(inputs: Sequence[str], *, videos: bool = False) -> FoundInputs:
    """Expand files, folders and patterns, in the order given. A file counts once."""
    images: dict[str, InputFile] = {}
    failures: list[Failure] = []
    wanted = (lambda path: is_image(path) or is_video(path)) if videos else is_image
    for given in inputs:
        try:
            for image in _expand(given, wanted, failures, alone=len(inputs) == 1):
                images.setdefault(os.path.realpath(image.path), image)
        except OSError as error:
            failures.append(_unreadable(error))
    return FoundInputs(_with_distinct_outputs(list(images.values())), failures)


def _expand(
    given: str, wanted: _Filter, failures: list[Failure], *, alone: bool
) -> list[InputFile]:
    spelt = given if os.path.lexists(given) else given.replace("\\", "/")
    path = Path(os.path.expanduser(spelt))  # noqa: PTH111 (Path's raises on "~draft.jpg")
    if given and path.is_dir():
        root, paths = path, sorted(_walk(path, wanted, failures))
        lack = "holds no images. Give a folder of JPEG, PNG, TIFF, WebP, AVIF, HEIC or BMP files."
    elif given and path.exists():
        return [InputFile(path, spelt.replace(os.sep, "/"), _output_name(Path(path.name)))]
    elif _WILDCARD.search(given):
        root = next(filter(Path.is_dir, path.parents), Path(path.anchor))
        paths = sorted(set(_matches(root, path.relative_to(root), wanted, failures)))
        lack = "matches no images. Check the pattern."
    else:
        root, paths, lack = path, [], "no such file or folder. Check the path."
    if not paths:
        shown = without_secrets(given) if _MISTYPED_URL.match(given) else given
        failures.append(Failure(shown, PictureError(f"{shown}: {lack}")))
    # Among several inputs, each folder's drawings stay together under its name.
    prefix = Path() if alone else Path(root.resolve().name)
    return [
        InputFile(found, found.as_posix(), _output_name(prefix / found.relative_to(root)))
        for found in paths
    ]


def _matches(root: Path, pattern: Path, wanted: _Filter, failures: list[Failure]) -> Iterator[Path]:
    if pattern.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
        pattern = pattern.with_suffix(f".{any_case}")
    # Unlike Path.glob, this one keeps wildcards from matching dot files and dot folders.
    for match in map(Path, glob.iglob(str(pattern), root_dir=root, recursive=True)):  # noqa: PTH207
        if "__MACOSX" in map(str.upper, match.parts):
            continue
        if (root / match).is_dir():
            yield from _walk(root / match, wanted, failures)
        elif wanted(match):
            yield root / match


def _walk(folder: Path, wanted: _Filter, failures: list[Failure]) -> Iterator[Path]:
    visited = set()  # links may lead in a circle
    for parent, folders, files in os.walk(
        folder, followlinks=True, onerror=lambda error: failures.append(_unreadable(error))
    ):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n.upper() != "__MACOSX")
        yield from filter(wanted, (Path(parent, name) for name in files))


def _unreadable(error: OSError) -> Failure:
    message = (
        f"{error.filename}: cannot be read ({error.strerror}). Check the path and permissions."
    )
    return Failure(str(error.filename), PictureError(message))


def _output_name(relative: Path) -> Path:
    inside = Path(*(part for part in relative.parts if part != ".."))
    if is_video(inside):
        return inside.with_suffix(".mp4")
    is_writable = inside.suffix.lower() in (".jpg", ".jpeg", ".png")
    return inside if is_writable else inside.with_suffix(".jpg")


def _with_distinct_outputs(images: list[InputFile]) -> list[InputFile]:
    """Number the later of two outputs that differ only in case, accents' form or extension."""
    wanted = {_blind(image.output_name.with_suffix("")) for image in images}
    folders = {_blind(folder) for image in images for folder in image.output_name.parents}
    copies: dict[str, int] = {}
    distinct = []
    for image in images:
        relative = original = image.output_name
        key = _blind(original.with_suffix(""))
        clashes = key in copies or _blind(original) in folders
        copies.setdefault(key, 1)
        while clashes:
            copies[key] += 1
            relative = original.with_stem(f"{original.stem}-{copies[key]}")
            clashes = _blind(relative.with_suffix("")) in wanted or _blind(relative) in folders
        distinct.append(replace(image, output_name=relative))
    return distinct


def _blind(path: Path) -> str:
    return name_key(path.as_posix())
