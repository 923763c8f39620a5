"""File names made from users' text: safe on every file system, and distinct."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

# What would split a path or a list, hide a file, or be refused or dropped by Windows.
_UNSAFE = re.compile(r'[/\\<>:"|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|^[.#\s]|[.\s]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes


def safe_name(name: str) -> str:
    """`name` as one part of a path, which cannot escape its folder. A long name keeps its end."""
    ending = name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")
    safe = _UNSAFE.sub("_", ending) or "_"
    return f"_{safe}" if _WINDOWS_DEVICE.match(safe) else safe


def name_key(name: str) -> str:
    """A key that is equal for names that some file system would take for the same."""
    return unicodedata.normalize("NFC", name).casefold()


class UniqueNames:
    """Hands out names, and numbers those that some file system would take for an earlier one."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = Counter(map(name_key, reserved))

    def take(self, name: str) -> str:
        """Reserve and return `name` or, if that is taken, `name-2`, `name-3` and so on."""
        free = name
        while self._taken[name_key(free)]:
            self._taken[name_key(name)] += 1
            free = f"{name}-{self._taken[name_key(name)]}"
        self._taken[name_key(free)] += 1
        return free


def class_folder_names(classes: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """A safe folder name for each class, distinct from the others and from `reserved`."""
    names = UniqueNames(reserved)
    return [names.take(safe_name(name)) for name in classes]


def video_frame_name(video: Path, number: int) -> Path:
    """The name under which Boxwood saves a frame: `street_frame000250.jpg`."""
    return video.with_name(f"{video.stem}_frame{number:06}.jpg")


def frame_name(video: str, number: int) -> str:
    """A frame's name as an image, by Caltech's rule: `set06/set06_V000_I00029.jpg`."""
    folder, name = posixpath.split(video.replace("\\", "/"))
    parent = posixpath.basename(folder)
    prefix = f"{parent}_" if re.fullmatch(r"set\d\d", parent, re.IGNORECASE) else ""
    return posixpath.join(folder, f"{prefix}{posixpath.splitext(name)[0]}_I{number:05}.jpg")
