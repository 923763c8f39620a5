"""From a mask's logits to polygons, at a cost that does not depend on the image's size."""

import numpy as np
from numpy.typing import NDArray
from skimage.measure import find_contours, points_in_poly

from boxwood.structures.masks import Size, signed_area

Ring = NDArray[np.float64]  # (N, 2) x and y of a polygon's corners; the first is not repeated


def outer_contours(logits: NDArray[np.floating], size: Size) -> list[Ring]:
    """The outline of each region of positive logits, in pixels, the largest first.

    Args:
        logits: (rows, columns) spanning an image of this size. An outline passes where they cross
            zero, interpolated linearly. Holes are filled.
    """
    # The first margin carries a region to the image's edge, and the second closes its outline.
    padded = np.pad(np.pad(logits, 1, "edge"), 1, constant_values=-1)
    pixels_per_cell = np.divide(size, logits.shape[::-1])
    contours = find_contours(padded, 0, fully_connected="high", positive_orientation="low")
    rings = [((contour[:-1, ::-1] - 1.5) * pixels_per_cell).clip(0, size) for contour in contours]
    # A hole's outline runs the other way round.
    return sorted((ring for ring in rings if signed_area(ring) > 0), key=signed_area, reverse=True)


def contains(ring: Ring, points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """(N,) whether each of the (N, 2) points lies in the polygon."""
    return np.asarray(points_in_poly(points, ring))


def simplify(ring: Ring, tolerance: float) -> Ring:
    """Douglas-Peucker: some of the corners, whose sides stay within `tolerance` pixels of all.

    scikit-image's version imports `scipy.signal`, which would delay the studio by a second.
    """
    # The first corner is always kept, so start from one that is a true corner.
    start = np.linalg.norm(ring - ring.mean(axis=0), axis=1).argmax()
    closed = np.vstack([ring[start:], ring[: start + 1]])
    kept, spans = [0], [(0, len(ring))]
    while spans:
        first, last = spans.pop()
        distances = _distances_to_side(closed[first:last], closed[first], closed[last])
        if distances.max() > tolerance:
            farthest = first + int(distances.argmax())
            kept.append(farthest)
            spans += [(first, farthest), (farthest, last)]
    return closed[sorted(kept)] if len(kept) >= 3 else ring


def _distances_to_side(
    points: NDArray[np.float64], start: NDArray[np.float64], end: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(N,) from each of the (N, 2) points to a line segment, which may have no length."""
    offsets, side = points - start, end - start
    along = (offsets @ side / max(float(side @ side), 1e-12)).clip(0, 1)
    return np.asarray(np.linalg.norm(offsets - along[:, None] * side, axis=1))
