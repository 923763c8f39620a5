"""The part of its images that an anomaly detector was trained to inspect."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.structures.affine import Size
from boxwood.structures.roi import RegionOfInterest

_Polygons = tuple[tuple[float, ...], ...]  # each as x, y, x, y and so on


@dataclass(frozen=True, slots=True)
class TrainedRegion:
    """A `RegionOfInterest` as a model keeps it. It is stretched to images of another size."""

    size: Size  # of the training images, in whose pixels the polygons are
    regions: _Polygons = ()
    ignored: _Polygons = ()

    def __post_init__(self) -> None:
        try:
            self.mask((1, 1))
        except UsageError as error:
            raise ValueError(str(error)) from error

    @classmethod
    def of(cls, roi: RegionOfInterest, size: Size) -> Self | None:
        """None for the whole image. A region that does not fit the size raises UsageError."""
        roi.check(size)
        regions, ignored = (
            tuple(tuple(corners.ravel().tolist()) for corners in shapes)
            for shapes in (roi.regions, roi.ignored)
        )
        return cls(size, regions, ignored) if roi else None

    def mask(self, grid: Size) -> NDArray[np.bool_]:
        """(rows, columns) which of the cells that lie evenly over the image are inspected."""
        return _parsed(self.regions, self.ignored).mask(self.size, grid)


_parsed = lru_cache(maxsize=16)(RegionOfInterest.parse)  # so that its masks are cached too
