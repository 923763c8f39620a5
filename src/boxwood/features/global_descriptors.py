"""Descriptors of a whole image, of one length whatever its size."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from skimage.feature import hog, local_binary_pattern

from boxwood.features.channels import Floats

_HUES = 12
STATISTICS = 18  # the length of `image_statistics`


def global_descriptors(rgb: NDArray[np.uint8], names: list[str], size: int) -> list[Floats]:
    """A flat descriptor for each name, from the image stretched to `size` pixels a side."""
    image = Image.fromarray(rgb).resize((size, size), Image.Resampling.BILINEAR)
    return [np.asarray(_describe(image, name), np.float32).ravel() for name in names]


def image_statistics(rgb: NDArray[np.uint8]) -> Floats:
    """(STATISTICS,) mean colour, contrast, and edge strength in four directions at three scales."""
    image = Image.fromarray(rgb).resize((64, 64), Image.Resampling.BILINEAR, reducing_gap=2)
    red, green, blue = np.asarray(image, np.float32).transpose(2, 0, 1) / 255
    grey = (red + green + blue) / 3
    opponent = np.stack([grey, red - green, blue - grey])
    parts = [opponent.mean(axis=(1, 2)), np.log1p(opponent.std(axis=(1, 2)) / 0.02)]
    for factor in 1, 2, 4:
        dy, dx = np.gradient(np.asarray(Image.fromarray(grey).reduce(factor)))
        edges = np.abs([dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5])
        parts.append(np.log1p(edges.mean(axis=(1, 2)) / 0.004))
    return np.concatenate(parts, dtype=np.float32)


def _describe(image: Image.Image, name: str) -> ArrayLike:
    if name == "pixels":
        return np.asarray(np.asarray(image.reduce(2)) / 255)
    if name == "hue":  # weighted by chroma, since a grey pixel has no hue
        hue, saturation, value = np.asarray(image.convert("HSV"), int).transpose(2, 0, 1)
        bins = (hue * _HUES + 128) // 256 % _HUES
        return _quadrant_histograms(bins, _HUES, saturation * value / 255**2)
    if name == "hog":
        cell = max(image.width // 8, 8)
        return np.asarray(hog(np.asarray(image), 9, (cell, cell), (2, 2), channel_axis=2))
    patterns = local_binary_pattern(np.asarray(image.convert("L")), 8, 1, "nri_uniform")
    return _quadrant_histograms(patterns.astype(int), 59, np.ones(patterns.shape))


def _quadrant_histograms(
    bins: NDArray[np.integer], count: int, weights: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The square roots of the histograms of the image's four quadrants."""
    lower, right = np.indices(bins.shape) >= len(bins) // 2
    sums = np.bincount(((2 * lower + right) * count + bins).ravel(), weights.ravel(), 4 * count)
    return np.sqrt(sums / bins.size)
