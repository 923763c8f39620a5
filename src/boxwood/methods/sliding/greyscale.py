"""A sliding-window detector that has a second one for greyscale images.

Trees that were trained in colour reject much of what has none, and one set of trees for both kinds
of image is worse in colour. The built-in `people` is such a pair.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix
from boxwood.methods.sliding.detector import SlidingDetector
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange

_SAMPLES_A_SIDE = 48
_MAX_CHROMA = 6  # levels; compression leaves a night camera's channels a little apart
_MAX_COLOURED_SHARE = 0.001  # less than one small person in colour on a grey floor
_CAPTION_SHARE = 0.12  # of the height, at the top and the bottom; a time stamp may be in colour


def is_greyscale(rgb: Rgb) -> bool:
    """Whether an (H, W, 3) image has next to no colour, judged by a grid of its pixels."""
    rows, columns = (max(side // _SAMPLES_A_SIDE, 1) for side in rgb.shape[:2])
    margin = int(_CAPTION_SHARE * len(rgb))
    grid = rgb[margin : len(rgb) - margin : rows, ::columns]
    red, green, blue = np.moveaxis(grid, 2, 0).astype(np.int16)
    chroma = np.maximum(np.abs(red - green), np.abs(blue - green))
    return bool((chroma > _MAX_CHROMA).mean() <= _MAX_COLOURED_SHARE)


@dataclass(frozen=True, eq=False)
class ColourOrGreyDetector(SlidingDetector):
    """Passes greyscale images to `grey`, which has the same settings and classes."""

    grey: SlidingDetector
    # These turn `grey`'s raw scores into this detector's, so that one calibration serves both.
    slope: float
    bias: float

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        if not is_greyscale(rgb):
            return super().predict(rgb, size_range)
        found = self.grey.predict(rgb, size_range)
        return replace(found, scores=self.slope * found.scores + self.bias)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        arrays, structure = super().export()
        grey_arrays, grey_structure = self.grey.export()
        grey_structure |= {"slope": self.slope, "bias": self.bias}
        return {**arrays, **add_prefix("grey", grey_arrays)}, structure | {"grey": grey_structure}
