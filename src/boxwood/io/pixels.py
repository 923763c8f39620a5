"""Converting samples of any bit depth and channel count to 8-bit RGB."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import ImageTooLargeError, PictureError, UsageError

Rgb = NDArray[np.uint8]  # (H, W, 3), C-contiguous
Samples = NDArray[Any]  # (H, W, C) uint8 or uint16; C = 1 grey, 2 grey and alpha, 3 RGB, 4 RGBA

MAX_PIXELS = 250_000_000
MAX_SIDE = 1_000_000  # as in libpng; decoding and resizing need memory for each row and column
FULL_RANGE = 65535  # of a 16-bit sample
# Quicker, coarser filters may shrink an image only to this many times its final size.
REDUCING_GAP = 2
_BACKGROUND = (255, 255, 255)  # what shows through transparency
MULTI_PAGE_ERROR = "is a stack or an animation, not one image. Save each page as a file of its own."
FLOAT_ERROR = "holds floating-point samples. Convert it to 8 or 16 bits."
_WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_MAX_HOT_PIXELS = 0.005  # a fraction of the image; enough for a stuck row or column
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def check_size(width: int, height: int) -> None:
    """Refuse an image of more than `MAX_PIXELS`, or with a side over `MAX_SIDE`."""
    if width * height > MAX_PIXELS:
        raise ImageTooLargeError(
            f"{width} x {height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink the image, or cut it into tiles."
        )
    if max(width, height) > MAX_SIDE:
        raise ImageTooLargeError(
            f"{width} x {height} pixels is over the limit of {MAX_SIDE:,} pixels a side. "
            "Cut the image into tiles."
        )


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF orientation."""
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def resize(rgb: Rgb, size: tuple[int, int]) -> Rgb:
    """Bilinear resizing with antialiasing, to a width and a height. It may return `rgb` itself."""
    if size == rgb.shape[1::-1]:
        return rgb
    image = Image.fromarray(rgb)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=REDUCING_GAP))


def shrink_to_fit(
    pixels: NDArray[np.uint8],
    size: tuple[int, int],
    resample: Image.Resampling = Image.Resampling.BICUBIC,
) -> Image.Image:
    """An RGB or grey image within this width and height, with its aspect ratio kept."""
    image = Image.fromarray(pixels)
    scale = min(size[0] / image.width, size[1] / image.height)
    if scale * min(image.size) < 1:  # Pillow's `thumbnail` would leave it no pixels
        width, height = (max(round(scale * side), 1) for side in image.size)
        return image.resize((width, height), resample)
    image.thumbnail(size, resample)
    return image


def is_16_bit_mode(image: Image.Image) -> bool:
    """Whether Pillow holds the image as grey with more than 8 bits."""
    return image.mode.startswith("I")  # "I", "I;16", "I;16B" and so on


def read_samples(image: Image.Image) -> Samples:
    """The (H, W, C) pixels of a Pillow image in any mode, at their own bit depth."""
    if image.mode == "F":
        raise PictureError(FLOAT_ERROR)
    if is_16_bit_mode(image):
        grey = np.asarray(image)
        check_range(grey)
        return grey.astype(np.uint16, copy=False)[..., None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def check_range(samples: Samples) -> None:
    """Refuse signed samples that do not fit in 16 unsigned bits."""
    if samples.dtype.kind == "i" and not 0 <= samples.min() <= int(samples.max()) <= FULL_RANGE:
        raise PictureError(
            f"holds samples outside 0 to {FULL_RANGE}. Convert it to unsigned 8 or 16 bits."
        )


def to_rgb(samples: Samples, white: int | None) -> Rgb:
    """Scale 16-bit samples to 8 bits, repeat grey in three channels, and flatten transparency.

    `white` is the sample that becomes 255. None measures it on these samples.
    """
    if samples.dtype != np.uint8:
        samples = _to_eight_bits(samples, measure_white(samples) if white is None else white)
    channels = samples.shape[2]
    if channels == 3:
        return np.ascontiguousarray(samples)
    if channels == 1:
        return np.dstack([np.ascontiguousarray(samples)] * 3)
    layer = Image.fromarray(samples).convert("RGBA")
    flat = Image.new("RGB", layer.size, _BACKGROUND)
    flat.paste(layer, mask=layer)
    return np.array(flat)


def _to_eight_bits(samples: Samples, white: int) -> Samples:
    if not 1 <= white <= FULL_RANGE:
        raise UsageError(f"white must be from 1 to {FULL_RANGE}; got {white}.")
    table = np.minimum(np.arange(FULL_RANGE + 1) * (255 / white) + 0.5, 255).astype(np.uint8)
    scaled: Samples = table[samples]
    if samples.shape[2] in (2, 4):
        scaled[..., -1] = samples[..., -1] >> 8  # alpha spans the full range whatever the camera
    return scaled


def measure_white(samples: NDArray[np.uint16]) -> int:
    """The white level of (H, W, C) 16-bit samples, of which a camera may fill only 10 to 14 bits.

    It is the maximum of the smallest bit depth that holds the samples, apart from hot pixels.
    """
    colours = np.moveaxis(samples, 2, 0)[: 3 if samples.shape[2] >= 3 else 1]
    brightest = np.maximum.reduce(np.ascontiguousarray(colours))
    white = next(level for level in _WHITE_LEVELS if _are_hot_pixels(brightest > level))
    # 8-bit data scaled by 257 uses the full range, however dark it is.
    if 255 < white < FULL_RANGE and not (brightest % 257).any():
        return FULL_RANGE
    return white


def _are_hot_pixels(mask: NDArray[np.bool_]) -> bool:
    """Whether the marked pixels are few, and nowhere fill 3 x 3 as a small bright object does."""
    count = np.count_nonzero(mask)
    if count == 0:
        return True
    if count > math.ceil(_MAX_HOT_PIXELS * (mask.size - 1)):
        return False
    runs = mask[:-2] & mask[1:-1] & mask[2:]
    return not (runs[:, :-2] & runs[:, 1:-1] & runs[:, 2:]).any()
