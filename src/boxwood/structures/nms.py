"""Non-maximum suppression: one box for each object."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import exact_kernel
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes, Detections

_AGREEING = 0.65  # IoU


@exact_kernel
def _claim(
    boxes: Boxes, by_score: NDArray[np.intp], starts: NDArray[np.intp], overlap: float,
    of_smaller: bool, leaders: NDArray[np.intp],
) -> None:  # fmt: skip
    for i in by_score:
        if leaders[i] >= 0:
            continue
        leaders[i] = i
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        for j in range(starts[i], len(boxes)):
            if boxes[j, 0] >= x1:
                break
            height = min(y1, boxes[j, 3]) - max(y0, boxes[j, 1])
            width = min(x1, boxes[j, 2]) - max(x0, boxes[j, 0])
            if leaders[j] < 0 and height > 0 and width > 0:
                shared = width * height
                other = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                if shared > overlap * (min(area, other) if of_smaller else area + other - shared):
                    leaders[j] = i


def nms_groups(
    boxes: Boxes, scores: NDArray[np.float64], overlap: float, *, of_smaller: bool = False
) -> NDArray[np.intp]:
    """Suppress greedily, from the best score down; of equal scores the earlier row wins.

    A box is removed when it shares more than `overlap` of the union, or of the smaller box's area,
    with a better box that was kept.

    Returns:
        (N,) for each box the row of the box that removed it, or its own row if it is kept.
    """
    # In order of their left edges, a box need only be compared with a stretch of the others.
    by_left = np.argsort(boxes[:, 0])
    place = np.empty_like(by_left)
    place[by_left] = np.arange(len(boxes))
    ordered = boxes[by_left]
    starts = np.searchsorted(np.maximum.accumulate(ordered[:, 2]), ordered[:, 0])
    claimed = np.full(len(boxes), -1, np.intp)
    _claim(ordered, place[np.argsort(-scores, kind="stable")], starts, overlap, of_smaller, claimed)
    return by_left[claimed[place]]


def nms(
    boxes: Boxes, scores: NDArray[np.float64], overlap: float, *, of_smaller: bool = False
) -> NDArray[np.intp]:
    """The rows that `nms_groups` keeps, best first."""
    kept = np.flatnonzero(
        nms_groups(boxes, scores, overlap, of_smaller=of_smaller) == np.arange(len(boxes))
    )
    return kept[np.argsort(-scores[kept], kind="stable")]


def batched_nms(
    found: Detections, overlap: float, of: str = "union", *, voting: bool = False
) -> Detections:
    """Suppress within each class.

    Args:
        of: The area that `overlap` is a share of: "union" or "smaller".
        voting: Move each kept box to the mean of the suppressed ones that nearly agree with it.
    """
    kept, boxes = [], found.boxes.copy() if voting else found.boxes
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        own, scores = found.boxes[rows], found.scores[rows]
        leader = nms_groups(own, scores, overlap, of_smaller=of == "smaller")
        kept.append(rows[leader == np.arange(len(rows))])
        if voting:
            boxes[rows] = _voted(own, scores, leader, geometry.paired_iou(own, own[leader]))
    rows = np.concatenate(kept) if kept else np.empty(0, np.intp)
    return replace(found, boxes=boxes)[rows]


@exact_kernel
def _voted(
    boxes: Boxes, scores: NDArray[np.float64], leader: NDArray[np.intp], ious: NDArray[np.float64]
) -> Boxes:
    """A vote weighs as much as it beats the weakest vote for the same leader."""
    weakest, weights = scores.copy(), np.zeros(len(boxes))
    for i in range(len(boxes)):
        if ious[i] >= _AGREEING:
            weakest[leader[i]] = min(weakest[leader[i]], scores[i])
    voted = boxes.copy()
    for i in range(len(boxes)):
        if ious[i] >= _AGREEING:
            weight = scores[i] - weakest[leader[i]] + 1e-9
            weights[leader[i]] += weight
            for k in range(4):  # a running mean
                voted[leader[i], k] += (boxes[i, k] - voted[leader[i], k]) * (
                    weight / weights[leader[i]]
                )
    return voted
