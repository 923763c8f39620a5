"""The one picture decoder: any file or array becomes upright 8-bit RGB."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import PictureError
from boxwood.machine.progress import track
from boxwood.media.decoding import PictureFile, open_picture, orientation_of
from boxwood.media.pixels import Rgb as Rgb
from boxwood.media.pixels import Samples, check_size, samples_of, to_rgb, turn
from boxwood.media.white import FULL_RANGE, measure_white

if TYPE_CHECKING:
    from boxwood.media.tiff import MultibandTiff

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.generic]

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif"}
    | {".avif", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"}
)


def is_picture(path: Path) -> bool:
    """Whether a file's name marks it as a picture. Only `read_picture` looks at its content."""
    return path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith(".")


def read_picture(path: Path, *, white: int | None = None) -> Rgb:
    """Decode a file. `white` is the 16-bit sample that becomes 255; None measures it."""
    with _opened(path) as file:
        samples = file.decode()
    return to_rgb(samples, white)


def decode_picture(file: BinaryIO, name: str) -> Rgb:
    """Decode a picture that is not a file of its own. Errors call it `name`."""
    with _explained(name):
        return to_rgb(open_picture(file).decode(), None)


def read_header(path: Path) -> tuple[int, int, int]:
    """Upright width and height, and the EXIF orientation (1 to 8), without decoding pixels."""
    with _opened(path) as file:
        return *file.size, file.orientation


def white_level(paths: Iterable[Path]) -> int | None:
    """The `white` for a training set: the highest white level of any of its images.

    8-bit pictures cost a header each, and a set of them gives None. Unreadable files are passed
    over: whoever reads their pixels reports them.
    """
    deep = []
    for path in paths:
        with suppress(PictureError), _opened(path) as file:
            if file.is_deep:
                deep.append(path)
    if not deep:
        return None
    whites = set()
    for path in track(deep, "Measuring 16-bit pictures", len(deep)):
        with suppress(PictureError), _opened(path) as file:
            whites.add(measure_white(file.decode()))
        if FULL_RANGE in whites:
            break
    return max(whites, default=None)


def as_rgb(picture: Picture, *, bgr: bool = False, white: int | None = None) -> Rgb:
    """Any picture as C-contiguous (H, W, 3) uint8. An array that already is one is not copied.

    Args:
        picture: A path, a Pillow picture, or a uint8 or uint16 array of any strides, shaped
            (H, W), (H, W, 1), (H, W, 3) or (H, W, 4).
        bgr: An array's channels are in OpenCV's order. Files and Pillow pictures know their own.
        white: The 16-bit sample that becomes 255; None measures it on this image.
    """
    if isinstance(picture, np.ndarray):
        samples = _checked(picture)
        if samples.shape[2] == 3 and samples.strides[2] < 0:  # the idiom frame[..., ::-1]
            samples, bgr = samples[..., ::-1], not bgr
        rgb = to_rgb(samples, white)
        if not bgr:
            return rgb
        from boxwood.media.bgr import swap_red_and_blue  # loads Numba

        return swap_red_and_blue(rgb)
    if isinstance(picture, Image.Image):
        with _explained(getattr(picture, "filename", "") or "The Pillow picture"):
            if 0 in picture.size:
                raise PictureError("is empty. Check the crop that made it.")
            check_size(*picture.size)
            picture.load()  # turns a TIFF and drops its tag
            samples = samples_of(turn(picture, orientation_of(picture)))
        return to_rgb(samples, white)
    if isinstance(picture, str | os.PathLike):
        return read_picture(Path(picture), white=white)
    if picture is None:
        raise PictureError(
            "The picture is None. cv2.imread returns None for a bad path, and VideoCapture.read "
            "after the last frame: check the call that gave it."
        )
    raise PictureError(
        f"A picture must be a path, a Pillow picture or a NumPy array; got "
        f"{type(picture).__name__}. Give one picture at a time, in one of those forms."
    )


def _checked(array: NDArray[np.generic]) -> Samples:
    shape = array.shape
    if array.size == 0:
        raise PictureError(f"The picture is empty: its shape is {shape}. Check the crop.")
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise PictureError(
            f"A picture array must be uint8 or uint16; got {array.dtype}. "
            "Scale it to 0..255, then call .astype('uint8')."
        )
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        channels_first = array.ndim == 3 and shape[0] in (1, 3, 4)
        raise PictureError(
            f"A picture array must be (H, W), (H, W, 1), (H, W, 3) or (H, W, 4); got {shape}. "
            + (
                "Its channels come first: call .transpose(1, 2, 0)."
                if channels_first
                else "Give one grey or colour picture at a time."
            )
        )
    check_size(shape[1], shape[0])
    return array


@contextmanager
def _opened(path: Path) -> Iterator["PictureFile | MultibandTiff"]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise PictureError(
            f"{path}: cannot be opened ({error.strerror}). Check the path and its permissions."
        ) from error
    with file, _explained(path):
        yield open_picture(file)


@contextmanager
def _explained(name: object) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the picture."""
    try:
        yield
    except PictureError as error:
        raise PictureError(f"{name}: {error}") from None
    except (Image.DecompressionBombError, MemoryError) as error:
        cause = str(error) or "out of memory"
        raise PictureError(f"{name}: is too large to decode ({cause}). Shrink it.") from error
    except Exception as error:  # damaged data surfaces as almost any type
        raise PictureError(
            f"{name}: is truncated, damaged or of a rare variant ({str(error).strip()}). "
            "Copy it again, or save it as PNG or JPEG."
        ) from error
