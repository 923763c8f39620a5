"""Mask IoU, for matching detections as COCO's `segm` task does."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import LabelError
from boxwood.metrics.matching import Matcher
from boxwood.structures import masks
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.outlines import Polygons


class _Masks(NamedTuple):
    """The ground truth of one class in one image."""

    edges: list[masks.Edges]
    extents: NDArray[np.int64]  # (M, 4), so that only masks that may overlap are compared
    areas: NDArray[np.int64]


def mask_ious(
    matcher: Matcher, truths: Sequence[Annotations], found: Sequence[Detections]
) -> NDArray[np.float64]:
    """Each detection's mask IoU with each ground-truth box of its group, as one flat array."""

    @cache
    def true_masks(image: int, start: int, stop: int, size: masks.Size) -> _Masks:
        truth, edges = truths[image], []
        for row in matcher.true_rows[start:stop].tolist():
            rectangle = Polygons((tuple(truth.boxes[row, [0, 1, 2, 1, 2, 3, 0, 3]]),))
            edges.append(
                masks.edges_of((truth.outlines and truth.outlines[row]) or rectangle, size)
            )
        extents = np.array([masks.extent(one, size[1]) for one in edges])
        return _Masks(edges, extents, np.array([masks.area(one) for one in edges]))

    ious = [np.empty(0)]
    columns = matcher.images, matcher.rows, matcher.starts, matcher.stops
    for image, row, start, stop in zip(*(column.tolist() for column in columns), strict=True):
        if start == stop:
            continue
        mask = (found[image].masks or ())[row]
        size = mask.width, mask.height
        try:
            detected, group = masks.edges_of(mask, size), true_masks(image, start, stop, size)
        except ValueError as error:
            raise LabelError(f"Image {image + 1}: {error}. Make its masks again.") from error
        x0, y0, x1, y1 = masks.extent(detected, mask.height)
        is_near = (group.extents[:, :2] < (x1, y1)) & (group.extents[:, 2:] > (x0, y0))
        shared = np.zeros(stop - start)
        for other in np.flatnonzero(is_near.all(axis=1)).tolist():
            shared[other] = masks.shared_area(detected, group.edges[other])
        # An ignore region adds nothing to the union.
        union = masks.area(detected) + (group.areas - shared) * ~matcher.regions[start:stop]
        ious.append(shared / np.maximum(union, 1))
    return np.concatenate(ious)
