"""Decoding image files with Pillow, upright and at their full bit depth."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag

from boxwood.errors import PictureError
from boxwood.io.pixels import (
    FULL_RANGE,
    MULTI_PAGE_ERROR,
    REDUCING_GAP,
    Rgb,
    Samples,
    apply_orientation,
    check_size,
    is_16_bit_mode,
    read_samples,
)
from boxwood.runtime.extras import require_extra

if TYPE_CHECKING:
    from boxwood.io.tiff import MultibandTiff

_TIFF_SIGNATURE = rb"II[*+]\0|MM\0[*+]"
_HEIC_SIGNATURE = rb"....ftyp(hei[cxms]|mif1)"
# `Image.open` tries dozens of formats, one of which runs Ghostscript. So these are called directly.
_READERS = {
    rb"\xff\xd8\xff": ("PIL.JpegImagePlugin", "JpegImageFile"),  # of an MPO, the main image
    rb"\x89PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    _TIFF_SIGNATURE: ("PIL.TiffImagePlugin", "TiffImageFile"),
    rb"RIFF....WEBP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    rb"BM": ("PIL.BmpImagePlugin", "BmpImageFile"),
    rb"GIF8": ("PIL.GifImagePlugin", "GifImageFile"),
    rb"P[1-6]\s": ("PIL.PpmImagePlugin", "PpmImageFile"),
    # AVIF may be the major brand, or only a compatible one beside the generic "mif1".
    rb"....ftyp(....)*avi[fs]": ("PIL.AvifImagePlugin", "AvifImageFile"),
    _HEIC_SIGNATURE: ("pillow_heif.as_plugin", "HeifImageFile"),
}
_TIFF_WHITE_IS_ZERO = 0
_LARGE_JPEG_SIDE = 700  # pixels; a shorter side is seldom four times that in a network's input
_JPEG_END = b"\xff\xd9"
# The header of a progressive scan of one component: first and last coefficient, and bit positions.
_JPEG_SCAN = re.compile(rb"\xff\xda\0\x08\x01..([\x01-\x3f]..)", re.DOTALL)

_is_reading = ContextVar("is_reading", default=False)
_pillows_size_check = Image._decompression_bomb_check


def _check_decompression_bomb(size: tuple[int, int], **options: bool) -> None:
    if _is_reading.get():
        check_size(*size)
    else:
        _pillows_size_check(size, **options)


# Pillow's lower limit is global, and guards the host program's threads too. So it is not changed.
Image._decompression_bomb_check = _check_decompression_bomb


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """In this thread, have Pillow's readers apply Boxwood's size limit in place of their own."""
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)


def open_image(file: BinaryIO) -> "ImageFile | MultibandTiff":
    """Read an image's header, whatever its format."""
    file.seek(0)
    if re.match(_TIFF_SIGNATURE, file.read(4)):
        from boxwood.io import tiff

        if tiff.needs_tifffile(file):
            return tiff.MultibandTiff(file)
    return ImageFile(file)


class ImageFile:
    """An open file that Pillow decodes, of which only the header has been read."""

    @_own_size_limit()
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._image = image = _open_with_pillow(file)
        self._tags = getattr(image, "tag_v2", {})  # a TIFF's
        self.stored_size = (
            self._tags.get(Tag.ImageWidth, image.width),
            self._tags.get(Tag.ImageLength, image.height),
        )
        check_size(*self.stored_size)
        if _is_multi_page(image):
            raise PictureError(MULTI_PAGE_ERROR)
        if (
            image.format == "PNG"
            and "exif" not in image.info
            and (exif := _read_trailing_exif(file))
        ):
            image.info["exif"] = exif
        self.orientation = read_orientation(image)
        self.tile_size = self._tags.get(Tag.TileWidth) or 1, self._tags.get(Tag.TileLength) or 1
        self.bands = len(image.getbands())
        self.is_16_bit = is_16_bit_mode(image) or _is_16_bit_colour(image)

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and height once the orientation is applied."""
        return self._swap_if_turned(self.stored_size)

    @property
    def is_large_jpeg(self) -> bool:
        """Whether `decode_resized` may be quicker than `decode`."""
        is_plain_jpeg = self._image.format == "JPEG" and self._image.mode in ("RGB", "L")
        return is_plain_jpeg and min(self.stored_size) >= _LARGE_JPEG_SIDE

    def decode_resized(self, size: tuple[int, int]) -> Rgb | None:
        """A JPEG's upright pixels at this size, by way of a decoding at 1/2, 1/4 or 1/8 scale.

        Returns:
            None if it is too small for that or breaks off, which are cases for `decode`.
        """
        image, size = self._image, self._swap_if_turned(size)
        _, box = image.draft(None, [REDUCING_GAP * side for side in size])
        if image.size == self.stored_size:
            return None
        try:
            image = image.resize(size, Image.Resampling.BILINEAR, box, REDUCING_GAP)
        except OSError:
            return None
        return read_samples(apply_orientation(image, self.orientation))

    def _swap_if_turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.orientation > 4 else size

    def allow_reduction(self, side: int) -> None:
        """Let a JPEG be decoded at 1/2, 1/4 or 1/8 scale, if its longer side stays `side` long."""
        if self._image.format == "JPEG":
            longer = max(self.stored_size)
            self._image.draft(None, [max(1, one * side // longer) for one in self.stored_size])

    @_own_size_limit()
    def decode(self) -> Samples:
        """Upright samples at the file's own bit depth. Call it once."""
        if _is_16_bit_colour(self._image):
            return self._decode_16_bit_colour()
        try:
            samples = self._load(self._image)
        except OSError:
            if (
                self._image.format != "JPEG"
                or (recovered := self._decode_unterminated_jpeg()) is None
            ):
                raise
            return recovered
        is_negative = self._tags.get(Tag.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
        if is_negative and is_16_bit_mode(self._image):
            return FULL_RANGE - samples  # Pillow inverts only 8-bit data
        return samples

    def _load(self, image: Any) -> Samples:
        if image.format == "TIFF":  # its reader rotates it
            return read_samples(image)
        return read_samples(apply_orientation(image, self.orientation))

    def _decode_16_bit_colour(self) -> Samples:
        """Pillow would keep only the high byte of each sample."""
        image = self._image
        if image.format == "PPM":
            _, _, offset, (_, maximum) = image.tile[0]
            self._file.seek(offset)
            stored = np.frombuffer(self._file.read(6 * image.width * image.height), ">u2")
            stretched = stored * np.uint32(FULL_RANGE) // maximum  # as Pillow does with grey
            return np.asarray(stretched, np.uint16).reshape(image.height, image.width, 3)
        raw_mode = image.tile[0].args
        if raw_mode == "LA;16B":  # four bytes a pixel, so they fit one pass
            return np.ascontiguousarray(self._load_png_as("RGBA")).view(">u2").astype(np.uint16)
        # Decode twice: read in the opposite byte order, a sample gives its low byte.
        high, low = self._load_png_as(raw_mode), self._load_png_as(raw_mode.replace("16B", "16L"))
        return np.asarray(high.astype(np.uint16) << 8 | low)

    def _load_png_as(self, raw_mode: str) -> Samples:
        image = _open_with_pillow(self._file)
        image.info.pop("transparency", None)  # a key colour cannot be matched in half a sample
        image.tile = [image.tile[0]._replace(args=raw_mode)]
        return self._load(image)

    def _decode_unterminated_jpeg(self) -> Samples | None:
        """The pixels of a JPEG that lacks only its end marker; None if it lacks data too.

        The decoder reads a few bytes ahead, so it needs filler. Given the marker instead, it
        would paint what is missing grey. If the data is whole, the filler changes no pixel.
        """
        self._file.seek(0)
        data, end = self._file.read().removesuffix(_JPEG_END[:1]), b""
        if self._image.info.get("progressive"):
            if not _has_every_scan(data, self._image.layers):
                return None
            end = _JPEG_END  # without it, the decoder waits for further scans
        first, second = (
            self._load(_open_with_pillow(io.BytesIO(data + filler + end)))
            for filler in (bytes(16), b"\xaa" * 16)
        )
        return first if np.array_equal(first, second) else None


def read_orientation(image: Image.Image) -> int:
    """The EXIF orientation still to be applied, 1 to 8. A damaged tag means 1, as in a viewer."""
    try:
        # PNG's own `getexif` would decode all the pixels first.
        orientation = Image.Image.getexif(image).get(Tag.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _open_with_pillow(file: BinaryIO) -> Any:
    """Open a file with the Pillow reader that its first bytes call for."""
    file.seek(0)
    start = file.read(48)
    file.seek(0)
    if not start:
        raise PictureError("is empty. Copy it again.")
    for signature, (module, reader) in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            if signature == _HEIC_SIGNATURE:
                require_extra("heic", "a HEIC image")
            return getattr(import_module(module), reader)(file)
    raise PictureError(
        "is not a JPEG, PNG, TIFF, WebP, AVIF, HEIC, BMP, GIF or PNM image. "
        "Convert it to one of them."
    )


def _is_16_bit_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm" and bool(image.tile[0].args[-1] > 255)
    return bool(image.format == "PNG" and image.tile[0].args.endswith(";16B"))


def _is_multi_page(image: Any) -> bool:
    if image.format == "HEIF" or not getattr(image, "is_animated", False):
        return False  # a HEIC file says which of its images is the primary one
    if image.format != "TIFF":
        return True
    # Scanners append previews, marked by the lowest bit of a page's type.
    pages = ImageSequence.Iterator(image)
    next(pages)
    has_second_page = any(not image.tag_v2.get(Tag.NewSubfileType, 0) & 1 for _ in pages)
    image.seek(0)
    return has_second_page


def _has_every_scan(jpeg: bytes, components: int) -> bool:
    """Whether a progressive JPEG's scans reach the lowest bit of all 63 AC coefficients."""
    scans = _JPEG_SCAN.findall(jpeg)
    finished: int = sum(last - first + 1 for first, last, bits in scans if bits & 0x0F == 0)
    return finished >= 63 * components


def _read_trailing_exif(png: BinaryIO) -> bytes | None:
    """The EXIF chunk that some writers put after a PNG's pixels, found without decoding them."""
    png.seek(8)
    while len(header := png.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        if kind == b"eXIf":
            return png.read(length)
        if kind == b"IEND" or not kind.isalpha():
            break
        png.seek(length + 4, os.SEEK_CUR)
    return None
