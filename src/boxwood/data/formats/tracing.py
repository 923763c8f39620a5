"""An outline as a single polygon, for formats that can hold nothing else."""

import numpy as np

from boxwood.structures import masks
from boxwood.structures.affine import Size
from boxwood.structures.outlines import Outline, Polygons
from boxwood.structures.polygons import Points, cross


def single_polygon(outline: Outline, size: Size) -> Points:
    """(P, 2) corners that enclose the outline's pixels, in an image of this size.

    Parts and holes are joined by bridges of no width, as Ultralytics joins them.
    """
    if isinstance(outline, Polygons):
        rings = [np.reshape(ring, (-1, 2)) for ring in outline.rings]
    else:
        rings = _trace(masks.edges_of(outline, size), size)
    joined, *others = sorted(rings, key=len, reverse=True) or [np.empty((0, 2))]
    for ring in others:
        start = _nearest(joined, ring[0])
        end = _nearest(ring, joined[start])
        joined = np.vstack([joined[: start + 1], ring[end:], ring[: end + 1], joined[start:]])
    return joined


def _trace(edges: masks.Edges, size: Size) -> list[Points]:
    """The contours of a mask's parts and holes, which pass between the pixels' centres."""
    from skimage.measure import find_contours

    if not len(edges):
        return []
    box = masks.extent(edges, size[1])
    pixels = np.pad(masks.window(edges, size[1], box), 1)
    contours = find_contours(pixels, 0.5, fully_connected="high")
    return [_corners(contour[:-1, ::-1] - 0.5 + box[:2]) for contour in contours]


def _corners(ring: Points) -> Points:
    """A ring without the points that lie on a straight side."""
    turns = cross(ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring)
    return np.asarray(ring[turns != 0])


def _nearest(points: Points, point: Points) -> int:
    return int(((points - point) ** 2).sum(axis=1).argmin())
