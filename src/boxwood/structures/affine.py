"""The transform behind letterboxes, tiles, crops, mosaics, flips and changes of resolution."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.boxes import Boxes, scale_and_shift

Size = tuple[int, int]  # of an image: width and height


@dataclass(frozen=True, slots=True)
class Affine:
    """An axis-aligned transform onto a canvas: a point goes to point * scale + shift."""

    scale: tuple[float, float]  # a negative one flips
    shift: tuple[float, float]
    canvas: Size

    @classmethod
    def resize(cls, size: Size, canvas: Size) -> Self:
        """Stretch an image of this size over the canvas."""
        return cls((canvas[0] / size[0], canvas[1] / size[1]), (0, 0), canvas)

    @classmethod
    def between(cls, old: Boxes, new: Boxes, canvas: Size) -> Self:
        """Move and stretch one (4,) box onto another."""
        (scale,), (shift,) = scale_and_shift(old[None], new[None])
        return cls(tuple(scale), tuple(shift), canvas)

    def flipped(self) -> Self:
        """This transform, followed by a horizontal flip of the canvas."""
        (scale_x, scale_y), (x, y) = self.scale, self.shift
        return replace(self, scale=(-scale_x, scale_y), shift=(self.canvas[0] - x, y))

    def inverse(self, canvas: Size) -> Self:
        """The transform back to the original image, whose size is `canvas`."""
        (scale_x, scale_y), (x, y) = self.scale, self.shift
        return type(self)((1 / scale_x, 1 / scale_y), (-x / scale_x, -y / scale_y), canvas)

    def apply_to_points(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """(..., 2) x and y on the canvas."""
        return points * self.scale + self.shift

    def apply_to_boxes(self, boxes: Boxes) -> Boxes:
        """(N, 4) boxes on the canvas, unclipped."""
        corners = self.apply_to_points(boxes.reshape(-1, 2, 2))
        return (np.sort(corners, axis=1) if min(self.scale) < 0 else corners).reshape(-1, 4)


def project_points(homography: NDArray[Any], points: NDArray[Any]) -> NDArray[np.float64]:
    """Apply a (3, 3) homography to (N, 2) points. Those on the horizon go far away."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(mapped[:, :2] / np.where(mapped[:, 2:] == 0, 1e-12, mapped[:, 2:]), float)
