"""Descriptors of a whole image, of one length whatever its size."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.feature import hog, local_binary_pattern

from boxwood.features.channels import Floats

_HUES = 12


def _pixels(image: Image.Image) -> NDArray[np.floating]:
    return np.asarray(np.asarray(image.reduce(2)) / 255)


def _hue(image: Image.Image) -> NDArray[np.floating]:
    """Pixels count by their chroma, since a grey one has no hue."""
    hue, saturation, value = np.asarray(image.convert("HSV"), int).transpose(2, 0, 1)
    return _quarters((hue * _HUES + 128) // 256 % _HUES, _HUES, saturation * value / 255**2)


def _hog(image: Image.Image) -> NDArray[np.floating]:
    cell = max(image.width // 8, 8)
    return np.asarray(hog(np.asarray(image), 9, (cell, cell), (2, 2), channel_axis=2))


def _lbp(image: Image.Image) -> NDArray[np.floating]:
    patterns = local_binary_pattern(np.asarray(image.convert("L")), 8, 1, "nri_uniform")
    return _quarters(patterns.astype(int), 59, np.ones(patterns.shape))


def _quarters(
    bins: NDArray[np.integer], count: int, weights: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The roots of a histogram of each quarter of the image."""
    lower, right = np.indices(bins.shape) >= len(bins) // 2
    sums = np.bincount(((2 * lower + right) * count + bins).ravel(), weights.ravel(), 4 * count)
    return np.sqrt(sums / bins.size)


DESCRIPTORS: dict[str, Callable[[Image.Image], NDArray[np.floating]]] = {
    "pixels": _pixels,
    "hue": _hue,
    "hog": _hog,
    "lbp": _lbp,
}


def described(rgb: NDArray[np.uint8], names: list[str], size: int) -> list[Floats]:
    """A flat array for each name, from the image stretched to `size` pixels a side."""
    image = Image.fromarray(rgb).resize((size, size), Image.Resampling.BILINEAR)
    return [DESCRIPTORS[name](image).astype(np.float32).ravel() for name in names]
