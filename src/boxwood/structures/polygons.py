"""Polygons as users give them: reading their points, their faults, and what lies inside."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.errors import UsageError

Points = NDArray[np.float64]  # (N, 2) x and y, in pixels

_MAX_COORDINATE = 1e6  # pixels
_MAX_POINTS = 1000  # of one polygon
_SEPARATORS = re.compile(r"[\s,;()\[\]]+")


def parse_points(spec: ArrayLike, title: str, example: str) -> Points:
    """Read x, y, x, y and so on from text or numbers. An error starts with `title`."""
    values = [*filter(None, _SEPARATORS.split(spec))] if isinstance(spec, str) else spec
    try:
        points = np.array(values, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        points = np.empty((0, 2))
    if not (len(points) and (np.abs(points) <= _MAX_COORDINATE).all()):
        raise UsageError(
            f"{title}: {spec!r} is not a list of points. Give x and y of each in pixels, "
            f"as in {example}."
        )
    if len(points) > _MAX_POINTS:
        raise UsageError(f"{title} is over the limit of {_MAX_POINTS} points. Simplify it.")
    return points


def rectangle(opposite: Points) -> Points:
    """The (4, 2) corners of the upright rectangle with (2, 2) opposite corners."""
    (x0, y0), (x1, y1) = opposite
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


def cross(first: Points, second: Points) -> NDArray[np.float64]:
    """The cross product of two arrays of 2D vectors, which broadcast."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def contains(corners: Points, points: Points) -> NDArray[np.bool_]:
    """(N,) whether each of (N, 2) points is inside a polygon, by the even-odd rule."""
    offsets, edges = points[:, None] - corners, _edges(corners)
    spans = (offsets[..., 1] < 0) != (offsets[..., 1] < edges[:, 1])
    is_left = (cross(edges, offsets) > 0) == (edges[:, 1] > 0)
    return np.asarray((spans & is_left).sum(axis=1) % 2 == 1)


def rasterize(
    corners: Points, xs: NDArray[np.float64], ys: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """(len(ys), len(xs)) `contains` on a grid, whose `xs` ascend. It works by scan lines."""
    heights, edges = ys[:, None] - corners[:, 1], _edges(corners)
    rows, crossed = np.nonzero((heights < 0) != (heights < edges[:, 1]))
    at = corners[crossed, 0] + heights[rows, crossed] * edges[crossed, 0] / edges[crossed, 1]
    toggles = np.zeros((len(ys), len(xs) + 1), bool)
    np.logical_xor.at(toggles, (rows, np.searchsorted(xs, at)), True)
    return np.logical_xor.accumulate(toggles[:, :-1], axis=1)


def edge_distances(corners: Points, points: Points) -> NDArray[np.float64]:
    """(N,) pixels from each of (N, 2) points to a polygon's nearest edge."""
    offsets, edges = points[:, None] - corners, _edges(corners)
    along = (offsets * edges).sum(axis=2) / np.maximum((edges**2).sum(axis=1), 1e-12)
    gaps = offsets - along.clip(0, 1)[..., None] * edges
    return np.asarray(np.linalg.norm(gaps, axis=2).min(axis=1))


def polygon_fault(corners: Points) -> str | None:
    """Why these are not a polygon's corners in pixels, worded to follow its name."""
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        return "has no area. Give three or more points that are not in one line."
    if edges_cross(corners):
        return "has edges that cross each other. Give its corners in order, going round it."
    return fraction_fault(corners)


def fraction_fault(points: Points) -> str | None:
    """The fault of points that are shares of the frame, worded to follow their shape's name."""
    if points.min() >= 0 and points.max() <= 1:
        return "lies within one pixel. Give pixels, not fractions of the frame."
    return None


def _edges(corners: Points) -> Points:
    return np.diff(corners, axis=0, append=corners[:1])


def edges_cross(corners: Points) -> bool:
    """Whether any two edges of a polygon cross each other."""
    ends = np.roll(corners, -1, axis=0)
    starts, edges = corners[:, None], (ends - corners)[:, None]
    separates = cross(edges, corners - starts) * cross(edges, ends - starts) < 0
    return bool((separates & separates.T).any())
