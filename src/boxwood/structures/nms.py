"""Non-maximum suppression (NMS), with optional box voting."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import exact_kernel
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes, Detections

_VOTING_IOU = 0.65  # a suppressed box votes if it has at least this IoU with the kept one


@exact_kernel
def _greedy_nms(
    boxes: Boxes, by_score: NDArray[np.intp], by_left: NDArray[np.intp], overlap: float,
    of_smaller: bool, keepers: NDArray[np.intp],
) -> None:  # fmt: skip
    # In order of their left edges, a box need only be compared with one range of the others.
    reach, farthest = np.empty(len(boxes)), -np.inf
    for n, j in enumerate(by_left):
        reach[n] = farthest = max(farthest, boxes[j, 2])
        keepers[j] = -1
    for i in by_score:
        if keepers[i] >= 0:
            continue
        keepers[i] = i
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        start, stop = 0, len(boxes)
        while start < stop:  # np.searchsorted takes far longer to compile
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if reach[middle] < x0 else (start, middle)
        for j in by_left[start:]:
            if boxes[j, 0] >= x1:
                break
            if keepers[j] >= 0:
                continue
            height = min(y1, boxes[j, 3]) - max(y0, boxes[j, 1])
            width = min(x1, boxes[j, 2]) - max(x0, boxes[j, 0])
            if height > 0 and width > 0:
                intersection = width * height
                other_area = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                union = area + other_area - intersection
                if intersection > overlap * (min(area, other_area) if of_smaller else union):
                    keepers[j] = i


def nms_groups(
    boxes: Boxes, scores: NDArray[np.float64], overlap: float, *, of_smaller: bool = False
) -> NDArray[np.intp]:
    """Greedy NMS, from the best score down; of equal scores the earlier row wins.

    A box is removed when it shares more than `overlap` of the union, or of the smaller box's area,
    with a better box that was kept.

    Returns:
        (N,) for each box the row of the box that removed it, or its own row if it is kept.
    """
    by_score, by_left = (-scores).argsort(kind="stable"), boxes[:, 0].argsort()
    keepers = np.empty(len(boxes), np.intp)
    _greedy_nms(np.ascontiguousarray(boxes), by_score, by_left, overlap, of_smaller, keepers)
    return keepers


def nms(
    boxes: Boxes, scores: NDArray[np.float64], overlap: float, *, of_smaller: bool = False
) -> NDArray[np.intp]:
    """The indices of the (N, 4) boxes that `nms_groups` keeps, best first."""
    kept = np.unique(nms_groups(boxes, scores, overlap, of_smaller=of_smaller))
    return kept[np.argsort(-scores[kept], kind="stable")]


def batched_nms(
    found: Detections, overlap: float, of: str = "union", *, voting: bool = False
) -> Detections:
    """NMS within each class.

    Args:
        of: The area that `overlap` is a fraction of: "union" or "smaller".
        voting: Move each kept box to the weighted mean of the similar boxes that it suppressed.
    """
    labels = sorted(set(found.labels.tolist()))
    if len(labels) > 1:
        classes = (found[found.labels == label] for label in labels)
        return Detections.join([batched_nms(one, overlap, of, voting=voting) for one in classes])
    boxes, scores = found.boxes, found.scores
    keeper = nms_groups(boxes, scores, overlap, of_smaller=of == "smaller")
    if voting:
        ious = geometry.paired_iou(boxes, boxes[keeper])
        found = replace(found, boxes=_vote_boxes(boxes, scores, keeper, ious))
    return found.select(keeper == np.arange(len(keeper)))


@exact_kernel
def _vote_boxes(
    boxes: Boxes, scores: NDArray[np.float64], keeper: NDArray[np.intp], ious: NDArray[np.float64]
) -> Boxes:
    """Box voting. A box's weight is its score's margin over the lowest score in its group."""
    weakest, weights = scores.copy(), np.zeros(len(boxes))
    for i in range(len(boxes)):
        if ious[i] >= _VOTING_IOU:
            weakest[keeper[i]] = min(weakest[keeper[i]], scores[i])
    voted = boxes.copy()
    for i in range(len(boxes)):
        if ious[i] >= _VOTING_IOU:
            weight = scores[i] - weakest[keeper[i]] + 1e-9
            weights[keeper[i]] += weight
            step = weight / weights[keeper[i]]  # of a running mean
            for k in range(4):
                voted[keeper[i], k] += (boxes[i, k] - voted[keeper[i], k]) * step
    return voted
