"""Polygons as users give them: reading their points, their faults, and what lies inside."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.errors import UsageError

Points = NDArray[np.float64]  # (N, 2) x and y, in pixels

_MAX_COORDINATE = 1e6  # pixels
_MAX_POINTS = 1000  # of one polygon
_EDGES_AT_ONCE = 128  # bounds the memory of the search for crossings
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


def clip(corners: Points, width: float, height: float) -> Points:
    """The part of a polygon that lies in an image, by Sutherland and Hodgman's method."""
    for axis, limit, sign in (0, 0, 1), (0, width, -1), (1, 0, 1), (1, height, -1):
        depths = sign * (corners[:, axis] - limit)
        following = np.roll(depths, -1)
        crosses = np.sign(depths) * np.sign(following) < 0
        along = depths / np.where(crosses, depths - following, 1)
        crossings = corners + along[:, None] * _edges(corners)
        crossings[:, axis] = limit
        corners = np.stack([corners, crossings], axis=1)[np.c_[depths >= 0, crosses]]
    return corners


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
    """Whether any two edges of a polygon cross each other.

    An edge that is followed there and back does not count: such bridges join an outline's parts.
    """
    points = [*map(tuple, corners.tolist())]
    pairs = {*zip(points, points[1:] + points[:1], strict=True)}
    ends = np.reshape([pair for pair in pairs if pair[::-1] not in pairs], (-1, 2, 2))
    ends = ends[np.argsort(ends[:, :, 0].min(axis=1))]
    lefts, rights = ends[:, :, 0].min(axis=1), ends[:, :, 0].max(axis=1)
    for start in range(0, len(ends), _EDGES_AT_ONCE):
        some = slice(start, start + _EDGES_AT_ONCE)
        first = ends[some, None]
        second = ends[None, start : np.searchsorted(lefts, rights[some].max(), "right")]
        if (_separates(first, second) & _separates(second, first)).any():
            return True
    return False


def _separates(edges: Points, others: Points) -> NDArray[np.bool_]:
    """Whether the ends of the (..., 2, 2) others lie on both sides of the edges' lines."""
    start = edges[..., :1, :]
    sides = cross(edges[..., 1:, :] - start, others - start)
    return np.asarray(sides[..., 0] * sides[..., 1] < -1e-12)
