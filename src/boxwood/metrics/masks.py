"""Mask IoU, for matching detections as COCO's `segm` task does."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import LabelError
from boxwood.metrics.matching import Matcher
from boxwood.structures import masks
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.outlines import Polygons


def mask_ious(
    matcher: Matcher, truths: Sequence[Annotations], found: Sequence[Detections]
) -> NDArray[np.float64]:
    """Each detection's mask IoU with each ground-truth box of its group, as one flat array."""

    @cache
    def true_edges(image: int, row: int, size: masks.Size) -> masks.Edges:
        truth = truths[image]
        rectangle = Polygons((tuple(truth.boxes[row, [0, 1, 2, 1, 2, 3, 0, 3]]),))
        return masks.edges_of((truth.outlines and truth.outlines[row]) or rectangle, size)

    ious = []
    for n, (image, row) in enumerate(zip(matcher.images.tolist(), matcher.rows, strict=True)):
        if not (group := range(matcher.starts[n], matcher.stops[n])):
            continue
        mask = (found[image].masks or ())[row]
        size = mask.width, mask.height
        try:
            detected = masks.edges_of(mask, size)
            others = [true_edges(image, int(matcher.true_rows[j]), size) for j in group]
        except ValueError as error:
            raise LabelError(f"Image {image + 1}: {error}. Make its masks again.") from error
        for j, other in zip(group, others, strict=True):
            intersection = masks.shared_area(detected, other)
            union = masks.area(detected)  # an ignore region adds nothing to it
            if not matcher.regions[j]:
                union += masks.area(other) - intersection
            ious.append(intersection / max(union, 1))
    return np.array(ious, np.float64)
