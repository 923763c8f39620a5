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
    boxes: Boxes, by_score: NDArray[np.intp], starts: NDArray[np.intp], overlap: float,
    of_smaller: bool, keepers: NDArray[np.intp],
) -> None:  # fmt: skip
    for i in by_score:
        if keepers[i] >= 0:
            continue
        keepers[i] = i
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        for j in range(starts[i], len(boxes)):
            if boxes[j, 0] >= x1:
                break
            height = min(y1, boxes[j, 3]) - max(y0, boxes[j, 1])
            width = min(x1, boxes[j, 2]) - max(x0, boxes[j, 0])
            if keepers[j] < 0 and height > 0 and width > 0:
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
    # In order of their left edges, a box need only be compared with one range of the others.
    by_left = np.argsort(boxes[:, 0])
    rank = np.empty_like(by_left)
    rank[by_left] = np.arange(len(boxes))
    ordered = boxes[by_left]
    starts = np.searchsorted(np.maximum.accumulate(ordered[:, 2]), ordered[:, 0])
    keepers = np.full(len(boxes), -1, np.intp)
    _greedy_nms(
        ordered, rank[np.argsort(-scores, kind="stable")], starts, overlap, of_smaller, keepers
    )
    return by_left[keepers[rank]]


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
    kept, boxes = [], found.boxes.copy() if voting else found.boxes
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        class_boxes, scores = found.boxes[rows], found.scores[rows]
        keeper = nms_groups(class_boxes, scores, overlap, of_smaller=of == "smaller")
        kept.append(rows[keeper == np.arange(len(rows))])
        if voting:
            boxes[rows] = _vote_boxes(
                class_boxes, scores, keeper, geometry.paired_iou(class_boxes, class_boxes[keeper])
            )
    rows = np.concatenate(kept) if kept else np.empty(0, np.intp)
    return replace(found, boxes=boxes)[rows]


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
