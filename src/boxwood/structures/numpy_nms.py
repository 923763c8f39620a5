"""NMS in NumPy alone, for merging the detections of tiles.

It keeps the same boxes as the kernel in `nms`, which suits the many windows of a scan. A network's
boxes are few, and Numba would take longer to load than they take to merge.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import rotated
from boxwood.structures.boxes import areas
from boxwood.structures.detections import Boxes, Detections


def batched_nms(found: Detections, overlap: float, of: str = "union") -> Detections:
    """NMS within each class, by rotated boxes where there are some.

    `of` is what `overlap` is a fraction of: "union" or "smaller".
    """
    kept = [np.empty(0, np.intp)]
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        if found.rotated_boxes is None:
            is_kept = _is_kept(found.boxes[rows], found.scores[rows], overlap, of)
        else:
            is_kept = is_kept_rotated(found.rotated_boxes[rows], found.scores[rows], overlap, of)
        kept.append(rows[is_kept])
    return found[np.concatenate(kept)]


def _is_kept(
    boxes: Boxes, scores: NDArray[np.float64], overlap: float, of: str
) -> NDArray[np.bool_]:
    # In order of their left edges, a box need only be compared with one range of the others.
    by_left = np.argsort(boxes[:, 0])
    rank, ordered = np.argsort(by_left), boxes[by_left]
    (x0, y0, x1, y1), area = ordered.T.copy(), areas(ordered)
    starts, stops = np.searchsorted(np.maximum.accumulate(x1), x0), np.searchsorted(x0, x1)
    is_kept, is_suppressed = np.zeros((2, len(boxes)), np.bool_)
    for i in rank[np.argsort(-scores, kind="stable")].tolist():
        if is_suppressed[i]:
            continue
        is_kept[i], near = True, slice(starts[i], stops[i])
        width = np.minimum(x1[i], x1[near]) - np.maximum(x0[i], x0[near])
        height = np.minimum(y1[i], y1[near]) - np.maximum(y0[i], y0[near])
        intersection = np.maximum(width, 0) * np.maximum(height, 0)
        if of == "smaller":
            whole = np.minimum(area[i], area[near])
        else:
            whole = area[i] + area[near] - intersection
        is_suppressed[near] |= intersection > overlap * whole
    return np.asarray(is_kept[rank])


def is_kept_rotated(
    shapes: rotated.RotatedBoxes, scores: NDArray[np.float64], overlap: float, of: str
) -> NDArray[np.bool_]:
    """(N,) which of the rotated boxes NMS keeps, whatever their classes."""
    first, second, shared = rotated.overlapping_pairs(shapes, shapes)
    area = rotated.areas(shapes)
    smaller, union = np.minimum(area[first], area[second]), area[first] + area[second] - shared
    is_close = (shared > overlap * (smaller if of == "smaller" else union)) & (first != second)
    first, second = first[is_close], second[is_close]
    neighbours = np.split(second, np.searchsorted(first, np.arange(1, len(shapes))))
    is_kept = np.zeros(len(shapes), np.bool_)
    for row in np.argsort(-scores, kind="stable").tolist():
        is_kept[row] = not is_kept[neighbours[row]].any()
    return is_kept
