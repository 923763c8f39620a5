"""A cheap appearance descriptor: colour histograms of the middle of a box, in three stripes."""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.io.lazy_image import LazyImage
from boxwood.io.pixels import Rgb
from boxwood.runtime.jit import kernel, step
from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Boxes

Descriptors = NDArray[np.float32]  # (N, LENGTH) of unit length; or (N, 0) without frames

_STRIPES = 3
_ROWS, _COLUMNS = 12, 10  # pixels sampled in each stripe
_WIDTH_SHARE, _HEIGHT_SHARE = 0.5, 0.9  # of the box; its margins are mostly background
_LEVELS = 4  # for each of brightness and two opponent colours
_CHROMA_SPAN = 96  # opponent colours beyond half of this, of 255, count as fully saturated
_MIN_SIDE = 8  # pixels; a thinner object's colours are mixed with the background's
LENGTH = _STRIPES * _LEVELS**3

_WEIGHT, _MAX_GAIN = 30.0, 10.0
_MIN_DISTANCE = 0.1  # smaller distances are noise
_MEMORY = 100  # frames over which distances are averaged


def describe(rgb: Rgb, boxes: Boxes) -> Descriptors:
    """The descriptor of each of (N, 4) boxes in an (H, W, 3) image."""
    if rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise ValueError(f"The image must be (H, W, 3); got {rgb.shape}")
    # One array type, so that a video's read-only frames need no second compilation.
    pixels = np.ascontiguousarray(rgb).view()
    pixels.flags.writeable = False
    return _histograms(pixels, np.nan_to_num(boxes.reshape(-1, 4)).clip(-1e9, 1e9))


def describe_lazily(image: LazyImage, boxes: Boxes) -> Descriptors:
    """`describe` on the pixels that a network saw. Only small objects need the full image."""
    small = image.smallest()
    if small.shape[1::-1] == image.size:
        return describe(small, boxes)
    scaled = Affine.resize(image.size, (small.shape[1], small.shape[0])).apply_to_boxes(boxes)
    descriptors = describe(small, scaled)
    if (is_tiny := geometry.sizes(scaled).min(axis=1) < _MIN_SIDE).any():
        descriptors[is_tiny] = describe(image.read(), boxes[is_tiny])
    return descriptors


@kernel
def _histograms(rgb: Rgb, boxes: Boxes) -> Descriptors:
    height, width, _ = rgb.shape
    counts = np.zeros((len(boxes), LENGTH), np.float32)
    for index in range(len(boxes)):
        x0, y0, x1, y1 = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        for row in range(_STRIPES * _ROWS):
            y = _sample(y0, y1, _HEIGHT_SHARE, (row + 0.5) / (_STRIPES * _ROWS), height)
            stripe = counts[index, row // _ROWS * _LEVELS**3 :]
            for column in range(_COLUMNS):
                x = _sample(x0, x1, _WIDTH_SHARE, (column + 0.5) / _COLUMNS, width)
                _count_pixel(stripe, rgb[y, x, 0] / 1, rgb[y, x, 1] / 1, rgb[y, x, 2] / 1)
        for place in range(LENGTH):  # so that Euclidean distance is Hellinger distance
            counts[index, place] = math.sqrt(counts[index, place] / (_STRIPES * _ROWS * _COLUMNS))
    return counts


@step
def _sample(start: float, stop: float, share: float, fraction: float, size: int) -> int:
    position = start + (stop - start) * (0.5 + share * (fraction - 0.5))
    return min(max(int(position), 0), size - 1)


@step
def _count_pixel(histogram: Descriptors, red: float, green: float, blue: float) -> None:
    """Share a pixel among the eight nearest bins."""
    first, first_share = _bin(math.sqrt((red + green + blue) / 765))
    second, second_share = _bin(0.5 + (red - green) / _CHROMA_SPAN)
    third, third_share = _bin(0.5 + ((red + green) / 2 - blue) / _CHROMA_SPAN)
    for i in range(2):
        for j in range(2):
            for k in range(2):
                share = abs(1 - i - first_share) * abs(1 - j - second_share)
                place = ((first + i) * _LEVELS + second + j) * _LEVELS + third + k
                histogram[place] += share * abs(1 - k - third_share)


@step
def _bin(value: float) -> tuple[int, float]:
    """The lower of the two bins around a value from 0 to 1, and the share of the upper."""
    position = min(max(value, 0.0), 1.0) * (_LEVELS - 1)
    lower = min(int(position), _LEVELS - 2)
    return lower, position - lower


@step
def _distance(first: Descriptors, second: Descriptors) -> float:
    total = np.float32(0)
    for place in range(len(first)):
        total += (first[place] - second[place]) ** 2
    return math.sqrt(total)


@step
def appearance_gain(first: Descriptors, second: Descriptors, same: float, other: float) -> float:
    """The log-likelihood ratio that two descriptors show one object.

    `same` and `other` are the scene's mean distances for one object and for two different ones.
    So the gain is 0 without descriptors, and near 0 where all objects look alike.
    """
    slope = _WEIGHT * max(other - same, 0.0) / max(other, _MIN_DISTANCE) ** 2
    gain = slope * ((same + other) / 2 - _distance(first, second))
    return min(max(gain, -_MAX_GAIN), _MAX_GAIN)


class MeanDistance:
    """A moving average of the distance between pairs of descriptors."""

    def __init__(self) -> None:
        self.value, self._count = 0.0, 0

    def add(self, differences: Descriptors) -> None:
        """Take in the (N, LENGTH) differences of one frame."""
        if differences.size:
            self._count = min(self._count + 1, _MEMORY)
            distance = float(np.linalg.norm(differences, axis=1).mean())
            self.value += (distance - self.value) / self._count
