"""Fitting a picture into a network's input, which has one fixed size."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.media.pictures import Rgb
from boxwood.tiles import Tiling

GREY = 114  # what the picture leaves uncovered
GRAIN = 32  # pixels; a backbone's coarsest stride

Side = Annotated[int, Meta(ge=GRAIN, le=4096, multiple_of=GRAIN)]


@dataclass(frozen=True, slots=True)
class Frame:
    width: Side
    height: Side

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def scale_for(self, width: int, height: int, tile: int | None = None) -> float:
        """By how much a picture is enlarged. All tiles share one scale, the cut-off ones too."""
        fitting = min(self.width / width, self.height / height)
        return min(fitting, max(self.size) / tile) if tile else fitting

    def around(self, rgb: Rgb, tile: int | None = None) -> tuple[Rgb, NDArray[np.float64]]:
        """The picture in the frame's top-left corner, and (4,) factors that carry boxes back."""
        height, width = rgb.shape[:2]
        scale = self.scale_for(width, height, tile)
        columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
        framed = np.full((self.height, self.width, 3), GREY, np.uint8)
        framed[:rows, :columns] = Image.fromarray(rgb).resize(
            (columns, rows), Image.Resampling.BILINEAR
        )
        return framed, np.array([width / columns, height / rows] * 2)


def tiles_of(side: int | None) -> Tiling:
    return Tiling(side, side // 4) if side else Tiling()
