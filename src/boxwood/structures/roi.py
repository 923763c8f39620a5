"""The region of interest: the part of an image that `--region` and `--ignore` leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.errors import UsageError
from boxwood.structures import polygons
from boxwood.structures.affine import Size
from boxwood.structures.boxes import Boxes, centres
from boxwood.structures.polygons import Points

# A list of polygons, or one. Each is x, y, x, y and so on, as numbers, points or text.
PolygonSpecs = Sequence[ArrayLike] | ArrayLike

_SAMPLES = 1024  # along each side of an image, to measure coverage


@dataclass(frozen=True, slots=True, eq=False)
class RegionOfInterest:
    """What lies in any of `regions` and in none of `ignored`. No regions means the whole image."""

    regions: tuple[Points, ...] = ()  # polygons, in pixels
    ignored: tuple[Points, ...] = ()

    @classmethod
    def parse(cls, regions: PolygonSpecs = (), ignore: PolygonSpecs = ()) -> Self:
        """Read and check polygons. Two points are the opposite corners of a rectangle."""
        return cls(tuple(_parse(regions, "Region")), tuple(_parse(ignore, "Ignored region")))

    def __bool__(self) -> bool:
        """Whether it leaves anything out."""
        return bool(self.regions or self.ignored)

    def contains(self, points: Points) -> NDArray[np.bool_]:
        """(N,) whether each of (N, 2) points is inside."""
        is_inside = np.full(len(points), not self.regions)
        for corners in self.regions:
            is_inside |= polygons.contains(corners, points)
        for corners in self.ignored:
            is_inside &= ~polygons.contains(corners, points)
        return is_inside

    def keeps(self, boxes: Boxes) -> NDArray[np.bool_]:
        """(N,) whether the centre of each of (N, 4) boxes is inside."""
        return self.contains(centres(boxes))

    def coverage(self, size: Size, grid: Size) -> NDArray[np.float32]:
        """(rows, columns) the share of each cell that is inside. The array is read-only.

        Args:
            size: The image's width and height, in pixels.
            grid: The columns and rows of cells that lie evenly over it.
        """
        return _coverage(self, size, grid)

    def mask(self, size: Size, grid: Size) -> NDArray[np.bool_]:
        """(rows, columns) the cells that are mostly inside; or, if none is, those that are most."""
        self.check(size)
        coverage = self.coverage(size, grid)
        return np.asarray(coverage >= min(0.5, float(coverage.max())))

    def fault(self, size: Size) -> str | None:
        """Why it does not fit an image of this size, or None. A polygon may cross the edge."""
        if not self:
            return None
        image = f"the image, which is {size[0]} x {size[1]} pixels"
        for title, shapes in ("Region", self.regions), ("Ignored region", self.ignored):
            for number, corners in enumerate(shapes, 1):
                if (corners.min(axis=0) >= size).any() or (corners.max(axis=0) <= 0).any():
                    return f"{title} {number} lies outside {image}. Move it."
        if not self.coverage(size, (1, 1)).any():
            return f"The regions leave nothing of {image}. Ignore less, or enlarge a region."
        return None

    def check(self, size: Size) -> None:
        """Raise any `fault` as a UsageError."""
        if fault := self.fault(size):
            raise UsageError(fault)


WHOLE_IMAGE = RegionOfInterest()


@lru_cache(maxsize=64)  # it is asked for each frame
def _coverage(roi: RegionOfInterest, size: Size, grid: Size) -> NDArray[np.float32]:
    (columns, rows), (across, down) = grid, (-(-_SAMPLES // cells) for cells in grid)
    xs = (np.arange(columns * across) + 0.5) * size[0] / (columns * across)
    ys = (np.arange(rows * down) + 0.5) * size[1] / (rows * down)
    is_inside = np.full((len(ys), len(xs)), not roi.regions)
    for corners in roi.regions:
        is_inside |= polygons.rasterize(corners, xs, ys)
    for corners in roi.ignored:
        is_inside &= ~polygons.rasterize(corners, xs, ys)
    shares = np.asarray(is_inside.reshape(rows, down, columns, across).mean((1, 3), np.float32))
    shares.flags.writeable = False
    return shares


def _parse(specs: PolygonSpecs, kind: str) -> Iterator[Points]:
    for number, spec in enumerate(_as_list(specs), 1):
        points = polygons.parse_points(spec, f"{kind} {number}", "0,0,640,0,320,480")
        corners = polygons.rectangle(points) if len(points) == 2 else points
        if fault := polygons.polygon_fault(corners):
            raise UsageError(f"{kind} {number} {fault}")
        yield corners


def _as_list(specs: Any) -> list[Any]:
    """A list of polygons. One polygon alone starts with a number, or with a point."""
    if isinstance(specs, str) or not isinstance(specs, Sequence | np.ndarray):
        return [specs]
    if not len(specs):
        return []
    first = specs[0]
    if isinstance(first, Sequence | np.ndarray) and len(first) == 2:
        first = first[0]
    return [specs] if isinstance(first, Real) else list(specs)
