"""What each kind of picture file needs so that its samples come out whole and upright."""

import os
import re
import struct
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag

from boxwood.errors import PictureError
from boxwood.media.pixels import FULL_RANGE, Samples, check_size, has_deep_mode, samples_of

# `Image.open` applies Pillow's lower size limit, which belongs to the host program, and tries
# dozens of formats, one of which runs Ghostscript. So the readers are called directly.
_READERS = {
    rb"\xff\xd8\xff": ("PIL.JpegImagePlugin", "JpegImageFile"),  # of an MPO, the main picture
    rb"\x89PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    rb"II[*+]\0|MM\0[*+]": ("PIL.TiffImagePlugin", "TiffImageFile"),
    rb"RIFF....WEBP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    rb"BM": ("PIL.BmpImagePlugin", "BmpImageFile"),
    rb"GIF8": ("PIL.GifImagePlugin", "GifImageFile"),
    rb"P[1-6]\s": ("PIL.PpmImagePlugin", "PpmImageFile"),
    # AVIF may be the major brand, or only a compatible one beside the generic "mif1".
    rb"....ftyp(....)*avi[fs]": ("PIL.AvifImagePlugin", "AvifImageFile"),
    rb"....ftyp(hei[cxms]|mif1)": ("pi_heif.as_plugin", "HeifImageFile"),
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TIFF_LZW, _TIFF_PLANAR, _TIFF_WHITE_IS_ZERO = 5, 2, 0


class PictureFile:
    """An open file of one picture, of which only the header has been read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._image = image = _identify(file)
        self._tags = getattr(image, "tag_v2", {})  # a TIFF's
        self._stored_size = (
            self._tags.get(Tag.ImageWidth, image.width),
            self._tags.get(Tag.ImageLength, image.height),
        )
        check_size(*self._stored_size)
        if _is_stack(image):
            raise PictureError(
                "is a stack or an animation, not one picture. Save each page as a file of its own."
            )
        if image.format == "PNG" and "exif" not in image.info and (exif := _late_exif(file)):
            image.info["exif"] = exif
        self.orientation = orientation_of(image)

    @property
    def size(self) -> tuple[int, int]:
        """Upright width and height."""
        return self._stored_size[::-1] if self.orientation > 4 else self._stored_size

    @property
    def is_deep(self) -> bool:
        return has_deep_mode(self._image) or self._is_deep_colour

    @property
    def _is_deep_colour(self) -> bool:
        image = self._image
        if image.mode not in ("RGB", "RGBA"):
            return False
        if image.format == "PPM":
            return image.tile[0].codec_name == "ppm" and bool(image.tile[0].args[-1] > 255)
        if image.format == "PNG":
            return bool(image.tile[0].args.endswith(";16B"))
        return 16 in self._tags.get(Tag.BitsPerSample, ())

    def decode(self) -> Samples:
        """Upright samples at the file's own depth. Call it once."""
        if self._is_deep_colour:
            return self._decode_deep_colour()
        samples = self._load(self._image)
        is_negative = self._tags.get(Tag.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
        if is_negative and has_deep_mode(self._image):
            return FULL_RANGE - samples  # Pillow inverts only 8-bit data
        return samples

    def _load(self, image: Any) -> Samples:
        if image.format == "TIFF":
            # Given its buffer, the TIFF reader skips Pillow's size limit. It turns pixels itself.
            image.im = Image.new(image.mode, self._stored_size, None).im
            return samples_of(image)
        return samples_of(turn(image, self.orientation))

    def _decode_deep_colour(self) -> Samples:
        """Pillow would keep only the high byte of each sample."""
        image = self._image
        if image.format == "PPM":
            _, _, offset, (_, top) = image.tile[0]
            self._file.seek(offset)
            stored = np.frombuffer(self._file.read(6 * image.width * image.height), ">u2")
            stretched = stored * np.uint32(FULL_RANGE) // top  # as Pillow does with grey
            return np.asarray(stretched, np.uint16).reshape(image.height, image.width, 3)
        if image.format == "PNG":
            layout = image.tile[0].args
            if layout == "LA;16B":  # four bytes a pixel, so they fit one pass
                return np.ascontiguousarray(self._load_as("RGBA")).view(">u2").astype(np.uint16)
            return self._join_bytes(layout)
        if self._tags.get(Tag.Compression) != _TIFF_LZW:
            return self._decode_with_tifffile()
        # tifffile has no LZW decoder of its own, and LZW is what OpenCV writes.
        if self._tags.get(Tag.PlanarConfiguration) == _TIFF_PLANAR:
            raise PictureError(
                "is a 16-bit TIFF in LZW-compressed colour planes. Save it with ZIP compression."
            )
        return self._join_bytes(image.tile[0].args[0])

    def _join_bytes(self, layout: str) -> Samples:
        """Decode twice: read in the opposite byte order, a sample gives up its low byte."""
        opposite = layout[:-1] + ("L" if layout.endswith("B") else "B")
        high, low = self._load_as(layout), self._load_as(opposite)
        return np.asarray(high.astype(np.uint16) << 8 | low)

    def _load_as(self, layout: str) -> Samples:
        image = _identify(self._file)
        image.info.pop("transparency", None)  # a key colour cannot be matched in half a sample
        tile = image.tile[0]
        args = layout if image.format == "PNG" else (layout, *tile.args[1:])
        image.tile = [tile._replace(args=args)]
        return self._load(image)

    def _decode_with_tifffile(self) -> Samples:
        import tifffile

        self._file.seek(0)
        samples = tifffile.imread(self._file, key=0)
        if self._tags.get(Tag.PlanarConfiguration) != _TIFF_PLANAR:
            samples = np.moveaxis(samples, 2, 0)
        planes = map(Image.fromarray, samples[: len(self._image.mode)])
        return np.dstack([np.asarray(turn(plane, self.orientation)) for plane in planes])


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation still to be applied, 1 to 8. A damaged tag means 1, as in a viewer."""
    try:
        # PNG's own `getexif` would decode all the pixels first.
        orientation = Image.Image.getexif(image).get(Tag.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return int(orientation) if orientation in _TURNS else 1


def turn(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _identify(file: BinaryIO) -> Any:
    """The reader for a file's first bytes. Each format's reader has attributes of its own."""
    file.seek(0)
    start = file.read(48)
    file.seek(0)
    if not start:
        raise PictureError("is empty. Copy it again.")
    for signature, (module, reader) in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            return getattr(import_module(module), reader)(file)
    raise PictureError(
        "is not a JPEG, PNG, TIFF, WebP, AVIF, HEIC, BMP, GIF or PNM image. "
        "Convert it to one of them."
    )


def _is_stack(image: Any) -> bool:
    if image.format == "HEIF" or not getattr(image, "is_animated", False):
        return False  # a HEIC file says which of its pictures is the primary one
    if image.format != "TIFF":
        return True
    # Scanners append previews, marked by the lowest bit of a page's type.
    pages = ImageSequence.Iterator(image)
    next(pages)
    has_second_page = any(not image.tag_v2.get(Tag.NewSubfileType, 0) & 1 for _ in pages)
    image.seek(0)
    return has_second_page


def _late_exif(png: BinaryIO) -> bytes | None:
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
