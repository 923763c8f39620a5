"""Reading images: any file, bytes, array or video frame becomes upright 8-bit RGB."""

import io
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import MissingExtraError, PictureError
from boxwood.io.image_decoding import ImageFile, open_image, read_orientation
from boxwood.io.lazy_image import LazyImage, ReferenceFrame, Size
from boxwood.io.pixels import (
    FULL_RANGE,
    Samples,
    apply_orientation,
    check_size,
    measure_white,
    read_samples,
    to_rgb,
)
from boxwood.io.pixels import Rgb as Rgb
from boxwood.runtime.events import track
from boxwood.runtime.extras import explain_missing, has_module

if TYPE_CHECKING:
    from boxwood.io.tiff import MultibandTiff


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One frame of a video. `read()` gives its upright (H, W, 3) RGB pixels, on any thread.

    Colours are converted only then, so a frame that is skipped costs only its decoding.
    """

    number: int  # from 0, counting every frame decoded
    time: float  # seconds since the first frame, by the frame's timestamp
    read: Callable[[], Rgb] = field(repr=False)
    pixel_aspect: Fraction = Fraction(1)  # an upright pixel's width over its height, as played
    connection: int = 0  # how often a live source had been connected again before this frame
    has_time: bool = True  # False where the video states no frame rate, and `time` assumes one
    utc: float | None = None  # when a live source's frame arrived, as `time.time` gives it
    # For `as_lazy`. The first is None where `read` is the only way to the pixels.
    open: Callable[[], LazyImage] | None = field(default=None, repr=False)
    references: tuple[ReferenceFrame, ...] = field(default=(), repr=False)
    # Upright sums of each plane's samples in blocks, where the decoder gives planes.
    block_sums: Callable[[], list[NDArray[np.int16]]] | None = field(default=None, repr=False)


ImageLike = (
    str
    | os.PathLike[str]
    | bytes
    | BinaryIO
    | Frame
    | LazyImage
    | Image.Image
    | NDArray[np.generic]
)

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif"}
    | {".avif", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_BYTES_NAME = "The image's bytes"


def is_image(path: Path) -> bool:
    """Whether a file's name marks it as an image. Only `read_image` looks at its content."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def read_image(path: Path, *, white: int | None = None) -> Rgb:
    """Decode a file. `white` is the 16-bit sample that becomes 255; None measures it."""
    return to_rgb(read_full_depth(path), white)


def read_full_depth(path: Path) -> Samples:
    """A file's upright (H, W, C) samples, in its own 8 or 16 bits."""
    with _open_file(path) as file:
        return file.decode()


def read_reduced(path: Path, side: int) -> Rgb:
    """`read_image`, but a large JPEG is scaled down, to a longer side of no less than `side`."""
    with _open_file(path) as file:
        if isinstance(file, ImageFile):
            file.allow_reduction(side)
        samples = file.decode()
    return to_rgb(samples, None)


class EncodedImage:
    """The bytes of an image file, of which only the header is read. Errors call it `name`."""

    def __init__(self, contents: bytes, name: str) -> None:
        self.name, self._contents = name, contents
        with _naming_errors(name):
            self._file = open_image(io.BytesIO(contents))
            sides = zip(self._file.stored_size, self._file.tile_size, strict=True)
            # The width and height that the decoder fills: before any rotation, in whole tiles.
            self.padded_size = tuple(math.ceil(side / tile) * tile for side, tile in sides)
        self.bands = self._file.bands

    def decode(self, white: int | None = None) -> Rgb:
        """Its upright pixels. Call it once."""
        with _naming_errors(self.name):
            return to_rgb(self._file.decode(), white)

    def open(self, white: int | None = None) -> LazyImage:
        """`decode`, which for a large JPEG waits until the size that is needed is known."""
        if not isinstance(self._file, ImageFile) or not self._file.is_large_jpeg:
            return LazyImage.of(self.decode(white))
        return LazyImage(
            self._file.upright_size,
            partial(decode_image, self._contents, self.name),
            self._decode_resized,
        )

    def _decode_resized(self, size: Size) -> Rgb | None:
        with _naming_errors(self.name):
            return ImageFile(io.BytesIO(self._contents)).decode_resized(size)


def decode_image(contents: bytes, name: str, *, white: int | None = None) -> Rgb:
    """Decode the bytes of an image file. Errors call it `name`."""
    return EncodedImage(contents, name).decode(white)


def read_header(path: Path) -> tuple[int, int, int]:
    """Upright width and height, and the EXIF orientation (1 to 8), without decoding pixels."""
    with _open_file(path) as file:
        width, height = file.stored_size
        if file.orientation > 4:  # these are rotated by 90 degrees
            width, height = height, width
        return width, height, file.orientation


def white_level(paths: Iterable[Path]) -> int | None:
    """The `white` for a training set: the highest white level of any of its images.

    8-bit images cost a header each, and a set of them gives None. Unreadable files are skipped
    here, and reported when their pixels are read.
    """
    paths_16_bit = []
    for path in paths:
        with suppress(PictureError), _open_file(path) as file:
            if file.is_16_bit:
                paths_16_bit.append(path)
    if not paths_16_bit:
        return None
    levels = set()
    for path in track(paths_16_bit, "Measuring 16-bit images", len(paths_16_bit)):
        with suppress(PictureError), _open_file(path) as file:
            levels.add(measure_white(file.decode()))
        if FULL_RANGE in levels:
            break
    return max(levels, default=None)


def as_lazy(image: ImageLike, *, bgr: bool = False, white: int | None = None) -> LazyImage:
    """`as_rgb`, but a video's frame or a large JPEG is decoded only at the sizes that are read."""
    if isinstance(image, LazyImage):
        return image
    if isinstance(image, Frame):
        lazy = image.open() if image.open else LazyImage.of(image.read())
        lazy.references = image.references
        lazy.is_reference = bool(image.references) and image.references[0].number == image.number
        return lazy
    if isinstance(image, bytes | bytearray | memoryview):
        return EncodedImage(bytes(image), _BYTES_NAME).open(white)
    if not isinstance(image, str | os.PathLike):
        return LazyImage.of(as_rgb(image, bgr=bgr, white=white))
    with _open_file(path := Path(image)) as file:
        if not isinstance(file, ImageFile) or not file.is_large_jpeg:
            return LazyImage.of(to_rgb(file.decode(), white))
        contents = path.read_bytes()
    return EncodedImage(contents, str(path)).open()


def as_rgb(image: ImageLike, *, bgr: bool = False, white: int | None = None) -> Rgb:
    """Any image as C-contiguous (H, W, 3) uint8. An array that already is one is not copied.

    Args:
        image: A path, an image file's bytes, a binary file object, a video's frame, a Pillow
            image, or a uint8 or uint16 array of any strides, shaped
            (H, W), (H, W, 1), (H, W, 3) or (H, W, 4).
        bgr: An array's channels are in OpenCV's order. Files and Pillow images know their own.
        white: The 16-bit sample that becomes 255; None measures it on this image.
    """
    if isinstance(image, np.ndarray):
        samples = _check_array(image)
        if samples.shape[2] == 3 and samples.strides[2] < 0:  # the idiom frame[..., ::-1]
            samples, bgr = samples[..., ::-1], not bgr
        rgb = to_rgb(samples, white)
        if not bgr:
            return rgb
        if not has_module("numba"):
            return np.ascontiguousarray(rgb[..., ::-1])
        from boxwood.io.bgr import swap_red_and_blue  # loads Numba

        return swap_red_and_blue(rgb)
    if isinstance(image, Image.Image):
        with _naming_errors(getattr(image, "filename", "") or "The Pillow image"):
            if 0 in image.size:
                raise PictureError("is empty. Check the crop that made it.")
            check_size(*image.size)
            image.load()  # rotates a TIFF and drops its tag
            samples = read_samples(apply_orientation(image, read_orientation(image)))
        return to_rgb(samples, white)
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), white=white)
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), _BYTES_NAME, white=white)
    if isinstance(image, Frame | LazyImage):
        return image.read()
    if hasattr(image, "read"):  # it need not be seekable, as an HTTP response is not
        if isinstance(image, io.TextIOBase):
            raise PictureError('The image\'s file is open as text. Open it with the mode "rb".')
        name = str(getattr(image, "name", "The image's file"))
        return decode_image(image.read(), name, white=white)
    if image is None:
        raise PictureError(
            "The image is None. cv2.imread returns None for a bad path, and VideoCapture.read "
            "after the last frame: check the call that gave it."
        )
    raise PictureError(
        f"An image must be a path, bytes, a file object, a Pillow image or a NumPy array; got "
        f"{type(image).__name__}. Give one image at a time, in one of those forms."
    )


def is_single_image(value: object) -> bool:
    """Whether a value that can be iterated over is one image, and not a collection of images."""
    if isinstance(value, np.ndarray):
        return value.ndim < 3 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    return isinstance(value, bytes | bytearray | Image.Image | io.IOBase)


def _check_array(array: NDArray[np.generic]) -> Samples:
    shape = array.shape
    if array.size == 0:
        raise PictureError(f"The image is empty: its shape is {shape}. Check the crop.")
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise PictureError(
            f"An image array must be uint8 or uint16; got {array.dtype}. "
            "Scale it to 0..255, then call .astype('uint8')."
        )
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        remedy = "Give one grey or colour image at a time."
        if array.ndim == 3 and shape[0] in (1, 3, 4):
            remedy = "Its channels come first: call .transpose(1, 2, 0)."
        raise PictureError(
            f"An image array must be (H, W), (H, W, 1), (H, W, 3) or (H, W, 4); got {shape}. "
            f"{remedy}"
        )
    check_size(shape[1], shape[0])
    return array


@contextmanager
def reporting_read_errors(path: Path) -> Iterator[None]:
    """Report an `OSError` in the block as a failure to open the image or video at `path`."""
    try:
        yield
    except OSError as error:
        raise PictureError(
            f"{path}: cannot be opened ({error.strerror}). Check the path and its permissions."
        ) from error


@contextmanager
def _open_file(path: Path) -> Iterator["ImageFile | MultibandTiff"]:
    with reporting_read_errors(path):
        file = path.open("rb")
    with file, _naming_errors(path):
        yield open_image(file)


@contextmanager
def _naming_errors(name: object) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the image."""
    try:
        yield
    except PictureError as error:
        raise type(error)(f"{name}: {error}") from None
    except (Image.DecompressionBombError, MemoryError) as error:
        cause = str(error) or "out of memory"
        raise PictureError(f"{name}: is too large to decode ({cause}). Shrink it.") from error
    except MissingExtraError as error:
        raise PictureError(f"{name}: {error}") from None
    except ModuleNotFoundError as error:
        raise PictureError(f"{name}: {explain_missing(error, 'its format')}") from error
    except Exception as error:  # damaged data surfaces as almost any type
        raise PictureError(
            f"{name}: is truncated, damaged or of a rare variant ({str(error).strip()}). "
            "Copy it again, or save it as PNG or JPEG."
        ) from error
