"""TIFF layouts that Pillow refuses or misreads: several bands, separate planes, 16-bit colour."""

import io
import math
import zlib
from itertools import accumulate, compress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from boxwood.errors import PictureError
from boxwood.io.pixels import (
    FLOAT_ERROR,
    MULTI_PAGE_ERROR,
    Samples,
    apply_orientation,
    check_range,
    check_size,
)

if TYPE_CHECKING:
    from tifffile import TiffPage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # photometric interpretations
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2  # kinds of extra sample
_SEPARATE_PLANES, _HORIZONTAL_PREDICTOR = 2, 2
_JPEG_COMPRESSIONS = (6, 7)
_ZIP_COMPRESSIONS = (8, 32946)
_TIFFFILE_COMPRESSIONS = (1, *_ZIP_COMPRESSIONS)  # its other decoders are a separate package
_MAX_BYTES = 2 * 10**9  # of all bands together, which is four 16-bit bands at the pixel limit


def needs_tifffile(file: BinaryIO) -> bool:
    """Whether a TIFF file needs `MultibandTiff`."""
    file.seek(0)
    header = file.read(16)
    if header.startswith(b"MM\0+"):
        return True  # Pillow takes a big-endian BigTIFF for a classic one
    tags = ImageFileDirectory_v2(header if header.startswith(b"II+") else header[:8])
    file.seek(tags.next)
    tags.load(file)
    bands, photometric = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation)
    if bands == 1 or photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return False
    if tags.get(Tag.Compression) in _JPEG_COMPRESSIONS:
        return False
    return (
        photometric != _RGB
        or bands > 4
        or set(tags.get(Tag.BitsPerSample, ())) != {8}
        or tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES
    )


class MultibandTiff:
    """An open TIFF of which only the header has been read.

    The first three bands are red, green and blue; with fewer, the first is grey. A further band
    is alpha only if the file says so, since it may as well be near infrared.
    """

    def __init__(self, file: BinaryIO) -> None:
        import tifffile

        file.seek(0)
        pages = tifffile.TiffFile(file).pages
        self._page = page = pages.first
        self.stored_size = page.imagewidth, page.imagelength
        check_size(*self.stored_size)
        others = (other.aspage() for other in pages[1:])
        if page.imagedepth > 1 or not all(other.is_reduced or other.is_mask for other in others):
            raise PictureError(MULTI_PAGE_ERROR)
        _check_samples(page)
        orientation = page.tags.valueof(Tag.Orientation)
        self.orientation = int(orientation) if orientation in range(1, 9) else 1
        self.tile_size = page.tilewidth or 1, page.tilelength or 1
        self.bands = page.samplesperpixel
        self.is_16_bit = page.bitspersample == 16

    def decode(self) -> Samples:
        """Upright samples at the file's own bit depth."""
        page = self._page
        if page.compression in _ZIP_COMPRESSIONS:
            _check_zip_sizes(page)
        if page.compression in _TIFFFILE_COMPRESSIONS:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        else:
            planes = _decode_with_libtiff(page)
        bands = [band for plane in planes for band in np.moveaxis(plane, 2, 0)]
        samples = np.dstack([self._upright(band) for band in _visible_bands(page, bands)])
        if _PREMULTIPLIED_ALPHA in page.extrasamples:
            opaque = np.iinfo(samples.dtype).max
            straight = samples[..., :-1] * (opaque / np.maximum(samples[..., -1:], 1))
            samples[..., :-1] = straight.round().clip(0, opaque)
        return samples

    def _upright(self, band: Samples) -> Samples:
        check_range(band)
        unsigned = band.astype(f"u{band.itemsize}", copy=False)
        return np.asarray(apply_orientation(Image.fromarray(unsigned), self.orientation))


def _check_samples(page: "TiffPage") -> None:
    if page.dtype is not None and page.dtype.kind == "f":
        raise PictureError(FLOAT_ERROR)
    is_grey_or_rgb = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    is_jpeg = page.compression in _JPEG_COMPRESSIONS
    if page.bitspersample not in (8, 16) or not is_grey_or_rgb or is_jpeg:
        raise PictureError(
            "is a multiband TIFF or a big-endian BigTIFF, which must hold 8-bit or 16-bit grey or "
            "RGB samples without JPEG compression. Convert it to that, or to PNG."
        )
    if page.nbytes > _MAX_BYTES:
        raise PictureError(
            f"its {page.samplesperpixel} bands are over the limit of {_MAX_BYTES // 10**9} GB. "
            "Keep three of them, or cut it into tiles."
        )


def _check_zip_sizes(page: "TiffPage") -> None:
    """tifffile inflates a strip or a tile in full, however far that exceeds its stated size."""
    file, limit = page.parent.filehandle, math.prod(page.chunks) * page.bitspersample // 8
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        if len(zlib.decompressobj().decompress(file.read(count), 2 * limit + 1)) > 2 * limit:
            raise ValueError("its compressed data is far larger than its header says")


def _visible_bands(page: "TiffPage", bands: list[Samples]) -> list[Samples]:
    """Grey or RGB, then alpha if there is one."""
    kinds = [0] * (len(bands) - len(page.extrasamples)) + list(page.extrasamples)
    if page.photometric == _RGB and len(bands) == 4 and not page.extrasamples:
        kinds[3] = _ALPHA  # OpenCV leaves its alpha undeclared
    is_alpha = np.isin(kinds, (_PREMULTIPLIED_ALPHA, _ALPHA))
    colours, alphas = list(compress(bands, ~is_alpha)), list(compress(bands, is_alpha))
    colours = colours[:3] if len(colours) >= 3 else colours[:1]
    if page.photometric == _WHITE_IS_ZERO:
        colours = [~band for band in colours]
    return colours + alphas[:1]


def _decode_with_libtiff(page: "TiffPage") -> Samples:
    """(planes, H, W, bands in a plane), from strips or tiles compressed with LZW or the like."""
    plane_count, _, height, width, bands = page.shaped
    assert page.dtype
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    # A strip is a tile as wide as the image, except that the last one is not padded.
    tile_height, tile_width = page.tile or (page.rowsperstrip, width)
    tile_columns = -(-width // tile_width)
    per_plane = len(page.dataoffsets) // plane_count
    row_count = per_plane * tile_height if page.tile else height
    planes = []
    for first in range(0, len(page.dataoffsets), per_plane):
        shape = row_count, tile_width * bands * dtype.itemsize
        rows = _decompress(page, slice(first, first + per_plane), tile_height, shape)
        stacked = rows.view(dtype).reshape(row_count, tile_width, bands)
        if page.predictor == _HORIZONTAL_PREDICTOR:
            stacked = stacked.cumsum(1, page.dtype)
        if page.tile:
            tiles = stacked.reshape(-1, tile_columns, tile_height, tile_width, bands)
            stacked = tiles.swapaxes(1, 2).reshape(-1, tile_columns * tile_width, bands)
        planes.append(stacked[:height, :width])
    return np.stack(planes)


def _decompress(
    page: "TiffPage", strips: slice, rows_per_strip: int, shape: tuple[int, int]
) -> Samples:
    """The bytes of some strips or tiles, stacked into `shape`.

    Pillow's libtiff has the decoders, so they are handed to it as the strips of a grey 8-bit TIFF.
    """
    file, counts = page.parent.filehandle, page.databytecounts[strips]
    tags = ImageFileDirectory_v2()
    tags[Tag.ImageLength], tags[Tag.ImageWidth] = shape
    tags[Tag.BitsPerSample], tags[Tag.PhotometricInterpretation] = 8, _BLACK_IS_ZERO
    tags[Tag.Compression], tags[Tag.RowsPerStrip] = int(page.compression), rows_per_strip
    tags[Tag.StripByteCounts] = counts
    tags[Tag.StripOffsets] = tuple(accumulate(counts[:-1], initial=0))  # from the tags' end
    grey = io.BytesIO()
    tags.save(grey)
    for offset, count in zip(page.dataoffsets[strips], counts, strict=True):
        file.seek(offset)
        grey.write(file.read(count))
    grey.seek(0)
    image = TiffImageFile(grey)
    image.im = Image.new("L", image.size, None).im  # given a buffer, it skips Pillow's size limit
    return np.asarray(image)
