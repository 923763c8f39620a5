"""Geometry of boxes. Every box is x0, y0, x1, y1 in pixel edges, so width = x1 - x0."""

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float64]  # (N, 4) x0, y0, x1, y1; pixel edges in the upright image


def sizes(boxes: Boxes) -> NDArray[np.float64]:
    """(N, 2) width and height."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> NDArray[np.float64]:
    """(N, 2) x and y."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def areas(boxes: Boxes) -> NDArray[np.float64]:
    """(N,) square pixels."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def from_centres(centre: NDArray[np.float64], size: NDArray[np.float64]) -> Boxes:
    """Boxes from (N, 2) centres and (N, 2) or (2,) widths and heights."""
    return np.hstack([centre - size / 2, centre + size / 2])


def clip(boxes: Boxes, width: float, height: float) -> Boxes:
    """The part of each box that lies in an image of this size."""
    return np.asarray(np.minimum(np.maximum(boxes, 0.0), (width, height, width, height)))


def longer_sides(boxes: Boxes) -> NDArray[np.float64]:
    """(N,) the longer side of each box, which is what an object's size means in Boxwood."""
    return np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])


def encode_deltas(targets: Boxes, boxes: Boxes) -> NDArray[np.float64]:
    """(N, 4) each centre's shift in units of the box's size, then the logs of the size ratios."""
    size = sizes(boxes)
    return np.hstack([(centres(targets) - centres(boxes)) / size, np.log(sizes(targets) / size)])


def decode_deltas(deltas: NDArray[np.floating], boxes: Boxes) -> Boxes:
    """Apply (N, 4) deltas to (N, 4) boxes. This is the inverse of `encode_deltas`."""
    size = sizes(boxes)
    return from_centres(centres(boxes) + deltas[:, :2] * size, size * np.exp(deltas[:, 2:]))


def intersections(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N, M) the area of the intersection of every pair."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    width, height = np.moveaxis(np.maximum(bottom_right - top_left, 0.0), 2, 0)
    return np.asarray(width * height)


def iou(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N, M) intersection over union of every pair; 0 where both boxes are empty."""
    intersection = intersections(first, second)
    return _ratio(intersection, areas(first)[:, None] + areas(second) - intersection)


def ioa(boxes: Boxes, regions: Boxes) -> NDArray[np.float64]:
    """(N, M) intersection over area: the fraction of each box that lies in each region."""
    return _ratio(intersections(boxes, regions), areas(boxes)[:, None])


def paired_iou(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N,) intersection over union of the boxes in the same row."""
    extents = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    intersection = np.maximum(extents, 0.0).prod(axis=1)
    return _ratio(intersection, areas(first) + areas(second) - intersection)


def _ratio(part: NDArray[np.float64], whole: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0))


def scale_and_shift(old: Boxes, new: Boxes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The (N, 2) scales and (N, 2) shifts that move each of the (N, 4) boxes onto a new one."""
    scale = sizes(new) / np.maximum(sizes(old), 1e-9)
    return scale, new[:, :2] - old[:, :2] * scale
