"""The one picture decoder: any file or array becomes upright 8-bit RGB."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from boxwood.errors import PictureError

Rgb = NDArray[np.uint8]  # (H, W, 3), C-contiguous
Picture = str | os.PathLike[str] | Image.Image | NDArray[np.generic]

PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith(".")


def read_picture(path: Path) -> Rgb:
    try:
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except OSError as error:
        raise PictureError(f"{path}: {error}") from error


def read_header(path: Path) -> tuple[int, int, int]:
    """Upright width and height, and the EXIF orientation (1 to 8), without decoding pixels."""
    try:
        with Image.open(path) as image:
            orientation = image.getexif().get(0x0112, 1)
            width, height = image.size[::-1] if orientation > 4 else image.size
            return width, height, orientation
    except OSError as error:
        raise PictureError(f"{path}: {error}") from error


def as_rgb(picture: Picture, *, bgr: bool = False) -> Rgb:
    if isinstance(picture, np.ndarray):
        return np.ascontiguousarray(picture[..., ::-1] if bgr else picture, np.uint8)
    if isinstance(picture, Image.Image):
        return np.asarray(picture.convert("RGB"))
    return read_picture(Path(picture))
