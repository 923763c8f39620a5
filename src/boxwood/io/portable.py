"""Images and names that every labelling tool and file system takes as Boxwood does."""

from pathlib import Path

from PIL import Image

from boxwood.io.images import Rgb, read_header
from boxwood.io.video.sources import is_video

_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LOSSY = (".jpg", ".jpeg", ".jfif", ".mpo", ".avif", ".heic", ".heif")


def is_portable(path: Path) -> bool:
    """Whether every tool sees in the file what Boxwood does. Many ignore an EXIF turn."""
    if path.suffix.lower() not in _WIDELY_READ or read_header(path)[2] != 1:
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] != b"ftyp"  # HEIC or AVIF under another name


def portable_suffix(source: Path) -> str:
    """For pixels from this image or video, so that what was lossless stays so."""
    return ".jpg" if source.suffix.lower() in _LOSSY or is_video(source) else ".png"


def save_portable(rgb: Rgb, path: Path) -> None:
    Image.fromarray(rgb).save(path, quality=95, subsampling=0)
