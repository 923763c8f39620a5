"""The kernel of `matching`. It is kept apart so that running a network does not import Numba."""

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import exact_kernel, step
from boxwood.structures.detections import Boxes

_NO_BOX = -1


@exact_kernel
def assign(
    boxes: Boxes,
    starts: NDArray[np.intp],
    stops: NDArray[np.intp],
    true_boxes: Boxes,
    is_required: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    thresholds: NDArray[np.float64],
    voc_rule: bool,
    precomputed: NDArray[np.float64],
    overlaps: NDArray[np.float64],
    taken: NDArray[np.bool_],
    matched: NDArray[np.int32],
) -> None:
    """Fill `matched` greedily. Detection `i` chooses among true boxes `starts[i]:stops[i]`."""
    used = 0
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        start, stop = starts[i], stops[i]
        max_iou = 0.0
        for j in range(start, stop):
            u0, v0, u1, v1 = true_boxes[j, 0], true_boxes[j, 1], true_boxes[j, 2], true_boxes[j, 3]
            width, height = min(x1, u1) - max(x0, u0), min(y1, v1) - max(y0, v0)
            overlaps[j] = 0.0
            if len(precomputed):
                overlaps[j], used = precomputed[used], used + 1
            elif width > 0 and height > 0:
                intersection = width * height
                union = area if regions[j] else area + (u1 - u0) * (v1 - v0) - intersection
                overlaps[j] = intersection / union
            max_iou = max(max_iou, overlaps[j])

        for t in range(len(thresholds)):
            min_iou = thresholds[t]
            if max_iou < min_iou:
                continue
            if voc_rule:
                j = _voc_match(overlaps, start, stop, min_iou, is_required, regions, taken[t])
            else:
                j = _coco_match(overlaps, start, stop, min_iou, is_required, regions, taken[t])
            if j != _NO_BOX:
                matched[t, i], taken[t, j] = j, True


@step
def _coco_match(
    overlaps: NDArray[np.float64],
    start: int,
    stop: int,
    min_iou: float,
    is_required: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    taken: NDArray[np.bool_],
) -> int:
    """The free box with the highest IoU. Objects come before ignored boxes; the later wins ties."""
    best_object = best_ignored = _NO_BOX
    object_overlap = ignored_overlap = min_iou
    for j in range(start, stop):
        if taken[j] and not regions[j]:
            continue
        if is_required[j]:
            if overlaps[j] >= object_overlap:
                best_object, object_overlap = j, overlaps[j]
        elif overlaps[j] >= ignored_overlap:
            best_ignored, ignored_overlap = j, overlaps[j]
    return best_ignored if best_object == _NO_BOX else best_object


@step
def _voc_match(
    overlaps: NDArray[np.float64],
    start: int,
    stop: int,
    min_iou: float,
    is_required: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    taken: NDArray[np.bool_],
) -> int:
    """The object with the highest IoU, the earlier on a tie. If it is taken, an ignore region."""
    best = region = _NO_BOX
    max_iou = 0.0
    for j in range(start, stop):
        if overlaps[j] < min_iou:
            continue
        if regions[j]:
            region = j
        elif overlaps[j] > max_iou:
            best, max_iou = j, overlaps[j]
    if best == _NO_BOX or (is_required[best] and taken[best]):
        return region
    return best
