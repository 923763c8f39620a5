"""Saving images in a form that every labelling tool reads as Boxwood does."""

from pathlib import Path

from PIL import Image

from boxwood.io.images import Rgb, read_header
from boxwood.io.video.sources import is_video

_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LOSSY = (".jpg", ".jpeg", ".jfif", ".mpo", ".avif", ".heic", ".heif")


def is_portable(path: Path) -> bool:
    """Whether other tools see the same pixels in the file. Many ignore the EXIF orientation."""
    if path.suffix.lower() not in _WIDELY_READ or read_header(path)[2] != 1:
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] != b"ftyp"  # HEIC or AVIF under another name


def portable_suffix(source: Path) -> str:
    """The extension for a copy of this image or video frame: PNG, unless the source was lossy."""
    return ".jpg" if source.suffix.lower() in _LOSSY or is_video(source) else ".png"


def save_portable(rgb: Rgb, path: Path) -> None:
    """Save an image as PNG or as a high-quality JPEG, according to the extension."""
    Image.fromarray(rgb).save(path, quality=95, subsampling=0)
