"""Expanding files, folders and glob patterns into a list of images and videos."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from boxwood.errors import PictureError
from boxwood.io.files import expand_home
from boxwood.io.images import IMAGE_SUFFIXES, is_image
from boxwood.io.names import UniqueNames
from boxwood.io.video.sources import VIDEO_SUFFIXES, is_video, without_secrets
from boxwood.runtime.events import Failure

_WILDCARD = re.compile(r"[*?[]")
_MISTYPED_URL = re.compile(r"(rtsp|rtmp|http)s?\W*[:/]|[^/\\]{2,}:.*@", re.IGNORECASE)

_Filter = Callable[[Path], bool]


@dataclass(frozen=True, slots=True)
class InputFile:
    """An image or a video file to read."""

    path: Path
    name: str  # as the user gave it, with forward slashes
    output_name: Path  # of its drawing, relative to an output folder: a unique JPEG, PNG or MP4


class FoundInputs(NamedTuple):
    """What `find_inputs` returns."""

    files: list[InputFile]
    failures: list[Failure]  # one for each input or subfolder that gave nothing


def find_inputs(inputs: Sequence[str], *, videos: bool = False) -> FoundInputs:
    """Expand files, folders and patterns, in the order given. A file counts once."""
    files: dict[str, InputFile] = {}
    failures: list[Failure] = []
    is_wanted = _is_image_or_video if videos else is_image
    for given in inputs:
        try:
            for file in _expand(given, is_wanted, failures, is_only_input=len(inputs) == 1):
                files.setdefault(os.path.realpath(file.path), file)
        except OSError as error:
            failures.append(_read_failure(error))
    return FoundInputs(_number_duplicates(list(files.values())), failures)


def _is_image_or_video(path: Path) -> bool:
    return is_image(path) or is_video(path)


def _expand(
    given: str, is_wanted: _Filter, failures: list[Failure], *, is_only_input: bool
) -> list[InputFile]:
    normalised = given if os.path.lexists(given) else given.replace("\\", "/")
    path = expand_home(normalised)
    if given and path.is_dir():
        root, paths = path, sorted(_walk(path, is_wanted, failures))
        problem = (
            "holds no images. Give a folder of JPEG, PNG, TIFF, WebP, AVIF, HEIC or BMP files."
        )
    elif given and path.exists():
        return [InputFile(path, normalised.replace(os.sep, "/"), _output_name(Path(path.name)))]
    elif _WILDCARD.search(given):
        root = next(filter(Path.is_dir, path.parents), Path(path.anchor))
        paths = sorted(set(_glob(root, path.relative_to(root), is_wanted, failures)))
        problem = "matches no images. Check the pattern."
    else:
        root, paths, problem = path, [], "no such file or folder. Check the path."
    if not paths:
        shown = without_secrets(given) if _MISTYPED_URL.match(given) else given
        failures.append(Failure(shown, PictureError(f"{shown}: {problem}")))
    # Among several inputs, each folder's drawings stay together under its name.
    prefix = Path() if is_only_input else Path(root.resolve().name)
    return [
        InputFile(found, found.as_posix(), _output_name(prefix / found.relative_to(root)))
        for found in paths
    ]


def _glob(root: Path, pattern: Path, is_wanted: _Filter, failures: list[Failure]) -> Iterator[Path]:
    if pattern.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
        pattern = pattern.with_suffix(f".{any_case}")
    # Unlike Path.glob, this one keeps wildcards from matching dot files and dot folders.
    for match in map(Path, glob.iglob(str(pattern), root_dir=root, recursive=True)):  # noqa: PTH207
        if "__MACOSX" in map(str.upper, match.parts):
            continue
        if (root / match).is_dir():
            yield from _walk(root / match, is_wanted, failures)
        elif is_wanted(match):
            yield root / match


def _walk(folder: Path, is_wanted: _Filter, failures: list[Failure]) -> Iterator[Path]:
    visited = set()  # symbolic links may form a cycle
    for parent, folders, files in os.walk(
        folder, followlinks=True, onerror=lambda error: failures.append(_read_failure(error))
    ):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n.upper() != "__MACOSX")
        yield from filter(is_wanted, (Path(parent, name) for name in files))


def _read_failure(error: OSError) -> Failure:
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


def _number_duplicates(files: list[InputFile]) -> list[InputFile]:
    """Number the later of two outputs whose names differ only in case or extension."""
    folders = {folder for file in files for folder in file.output_name.parents}
    # Reserve the names of folders such as `a.jpg/`, where no drawing could be written.
    names = UniqueNames(
        folder.with_suffix("").as_posix() for folder in folders if _is_image_or_video(folder)
    )
    numbered = []
    for file in files:
        stem = names.take(file.output_name.with_suffix("").as_posix())
        numbered.append(replace(file, output_name=Path(stem + file.output_name.suffix)))
    return numbered
