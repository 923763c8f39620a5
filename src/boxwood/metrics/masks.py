"""Overlaps between masks, for matching detections as COCO's `segm` task does."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import LabelError
from boxwood.metrics.matching import Pool
from boxwood.structures import masks
from boxwood.structures.detections import Detections, Truth
from boxwood.structures.outlines import Polygons


def lacking_masks(truths: Sequence[Truth]) -> int:
    """How many of the objects have only a box."""
    return sum(
        outline is None
        for truth in truths
        for outline in truth[truth.is_object].outlines or [None] * truth.is_object.sum()
    )


def mask_overlaps(
    pool: Pool, truths: Sequence[Truth], found: Sequence[Detections]
) -> NDArray[np.float64]:
    """For each of the pool's detections in turn, its overlap with each true box of its group."""

    @cache
    def true_edges(image: int, row: int, size: masks.Size) -> masks.Edges:
        truth = truths[image]
        rectangle = Polygons((tuple(truth.boxes[row, [0, 1, 2, 1, 2, 3, 0, 3]]),))
        return masks.edges_of((truth.outlines and truth.outlines[row]) or rectangle, size)

    overlaps = []
    for n, (image, row) in enumerate(zip(pool.images.tolist(), pool.rows, strict=True)):
        if not (group := range(pool.starts[n], pool.stops[n])):
            continue
        mask = (found[image].masks or ())[row]
        size = mask.width, mask.height
        try:
            own = masks.edges_of(mask, size)
            others = [true_edges(image, int(pool.true_rows[j]), size) for j in group]
        except ValueError as error:
            raise LabelError(f"Image {image + 1}: {error}. Make its masks again.") from error
        for j, other in zip(group, others, strict=True):
            shared = masks.shared_area(own, other)
            whole = masks.area(own) + (0 if pool.regions[j] else masks.area(other) - shared)
            overlaps.append(shared / max(whole, 1))
    return np.array(overlaps, np.float64)
