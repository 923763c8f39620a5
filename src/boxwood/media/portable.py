"""Pictures and names that every labelling tool and file system takes as Boxwood does."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from PIL import Image

from boxwood.media.pictures import Rgb, read_header
from boxwood.media.sources import is_video

_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LOSSY = (".jpg", ".jpeg", ".jfif", ".mpo", ".avif", ".heic", ".heif")
# What would part a path or a list, hide a file, or make a label file pass for something else.
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|^[.#\s]|\s$")
_LONGEST_STEM = 200  # bytes


def is_portable(path: Path) -> bool:
    """Whether every tool sees in the file what Boxwood does. Many ignore an EXIF turn."""
    if path.suffix.lower() not in _WIDELY_READ or read_header(path)[2] != 1:
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] != b"ftyp"  # HEIC or AVIF under another name


def portable_suffix(source: Path) -> str:
    """For pixels from this picture or video, so that what was lossless stays so."""
    return ".jpg" if source.suffix.lower() in _LOSSY or is_video(source) else ".png"


def save_portable(rgb: Rgb, path: Path) -> None:
    Image.fromarray(rgb).save(path, quality=95, subsampling=0)


def safe_name(name: str) -> str:
    ending = name.encode(errors="replace")[-_LONGEST_STEM:].decode(errors="ignore")
    return _UNSAFE.sub("_", ending)


def name_key(name: str) -> str:
    """Equal for names that some file system would take for one."""
    return unicodedata.normalize("NFC", name).casefold()


class FreeNames:
    """Hands out names, and numbers those that some file system would take for an earlier one."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def take(self, name: str) -> str:
        free = name
        while self._taken[name_key(free)]:
            self._taken[name_key(name)] += 1
            free = f"{name}-{self._taken[name_key(name)]}"
        self._taken[name_key(free)] += 1
        return free
