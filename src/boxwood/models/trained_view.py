"""The scale for an image of another size than a semantic segmenter was trained on.

A larger image either shows more at the same scale, and is tiled, or shows the same in more pixels,
and is shrunk. Its texture tells which: how fast its grey levels drift apart with distance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.pixels import REDUCING_GAP, Rgb
from boxwood.structures.affine import Size

_MAX_ASPECT_RATIO = 2  # a longer image is not shrunk further to fit
_TOLERANCE = 1.3  # the factor by which a side may lie outside the trained ones and be as they are
_DISTANCES = 1, 2, 4, 8, 16  # input pixels
_WINDOW = 512  # input pixels a side, of which the texture is measured
_MARGIN = 1.5  # by which the less likely scale must fit better

_Side = Annotated[int, Meta(ge=1)]


def scaled_side(size: Size) -> int:
    """The length in an image that is scaled to the setting `size`: usually its longer side."""
    return min(max(size), _MAX_ASPECT_RATIO * min(size))


def fitted_size(input_size: int, tile: int, size: Size) -> Size:
    """The size at which a network sees an image, for the settings `size` and `tile`."""
    scale = input_size / (tile or scaled_side(size))
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def texture(rgb: Rgb, scale: float) -> NDArray[np.float64]:
    """The logarithm of how the mean difference of grey levels grows from each distance to the next.

    It is measured in the middle of the image at this scale, and does not depend on the contrast.
    """
    height, width = (min(side, int(_WINDOW / scale)) for side in rgb.shape[:2])
    top, left = (rgb.shape[0] - height) // 2, (rgb.shape[1] - width) // 2
    window = Image.fromarray(rgb[top : top + height, left : left + width, 1])
    size = [max(round(side * scale), 2 * _DISTANCES[-1]) for side in window.size]
    grey = np.asarray(window.resize(size, Image.Resampling.BILINEAR, None, REDUCING_GAP), np.int16)
    differences = [
        sum(np.abs(lines[::3, step:] - lines[::3, :-step]).mean() for lines in (grey, grey.T))
        for step in _DISTANCES
    ]
    return np.diff(np.log(np.add(differences, 1e-3)))


@dataclass(frozen=True, slots=True)
class TrainedView:
    """How a network saw its training images."""

    tile: Annotated[int, Meta(ge=0)]  # the setting that training chose; 0 for whole images
    sides: tuple[_Side, _Side, _Side]  # their smallest, median and largest `scaled_side`
    texture: tuple[float, float, float, float]  # their mean, at the network's scale

    @classmethod
    def of(cls, tile: int, sizes: Sequence[Size], textures: Sequence[NDArray[np.float64]]) -> Self:
        """From the sizes of the training images, and the `texture` of some."""
        sides = sorted(map(scaled_side, sizes))
        mean = np.mean(textures, axis=0).round(4).tolist()
        return cls(tile, (sides[0], sides[len(sides) // 2], sides[-1]), tuple(mean))

    def tile_for(self, rgb: Rgb, input_size: int) -> int:
        """The setting `tile` at which this image looks most like the training images."""
        side, (smallest, median, largest) = scaled_side((rgb.shape[1], rgb.shape[0])), self.sides
        if smallest / _TOLERANCE <= side <= largest * _TOLERANCE:
            return self.tile
        same_scale = self.tile or median
        same_view = max(round(same_scale * side / median), 1)
        usual, other = (same_scale, same_view) if self.tile else (same_view, same_scale)
        first, second = (
            np.linalg.norm(texture(rgb, input_size / tile) - self.texture)
            for tile in (usual, other)
        )
        return other if _MARGIN * second < first else usual
