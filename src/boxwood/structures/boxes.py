"""Geometry of boxes. Every box is x0, y0, x1, y1 in pixel edges, so width = x1 - x0."""

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.detections import Boxes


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
    """(N,) what is meant by an object's size."""
    return np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])


def encode_deltas(targets: Boxes, boxes: Boxes) -> NDArray[np.float64]:
    """(N, 4) each centre's shift in units of the box's size, then the logs of the size ratios."""
    size = sizes(boxes)
    return np.hstack([(centres(targets) - centres(boxes)) / size, np.log(sizes(targets) / size)])


def decode_deltas(offsets: NDArray[np.floating], boxes: Boxes) -> Boxes:
    """Undo `encode_deltas`."""
    size = sizes(boxes)
    return from_centres(centres(boxes) + offsets[:, :2] * size, size * np.exp(offsets[:, 2:]))


def intersections(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N, M) shared area of every pair."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    width, height = np.moveaxis(np.maximum(bottom_right - top_left, 0.0), 2, 0)
    return np.asarray(width * height)


def iou(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N, M) intersection over union of every pair; 0 where both boxes are empty."""
    shared = intersections(first, second)
    union = areas(first)[:, None] + areas(second) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def ioa(boxes: Boxes, regions: Boxes) -> NDArray[np.float64]:
    """(N, M) the share of each box's own area that lies in each region."""
    shared = intersections(boxes, regions)
    own = areas(boxes)[:, None]
    return np.divide(shared, own, out=np.zeros_like(shared), where=own > 0)


def paired_iou(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """(N,) intersection over union of the boxes in the same row."""
    top_left = np.maximum(first[:, :2], second[:, :2])
    shared = np.maximum(np.minimum(first[:, 2:], second[:, 2:]) - top_left, 0.0).prod(axis=1)
    union = areas(first) + areas(second) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(union), where=union > 0))
