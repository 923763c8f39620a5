"""Rotated IoU and object keypoint similarity (OKS), for matching detections by those shapes."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matcher
from boxwood.structures import boxes as geometry
from boxwood.structures import rotated
from boxwood.structures.detections import Annotations, BoxFlag, Detections
from boxwood.structures.keypoints import is_labelled

# Of COCO's 17 points of a person, from the nose to the ankles.
_COCO_SIGMAS = (
    np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
)
_AREA_OF_BOX = 0.53  # the share that an object is taken to fill, where the labels state no area

Similarity = Callable[[Detections, Annotations], NDArray[np.float64]]  # (N, M)


def rotated_iou(found: Detections, truth: Annotations) -> NDArray[np.float64]:
    """(N, M) IoU; with an ignore region, the share of the detection that lies in it."""
    detected = rotated.or_upright(found.rotated_boxes, found.boxes)
    labelled = rotated.or_upright(truth.rotated_boxes, truth.boxes)
    shared = rotated.intersections(detected, labelled)
    added = (rotated.areas(labelled) - shared) * (truth.flags != BoxFlag.REGION)
    return np.asarray(shared / np.maximum(rotated.areas(detected)[:, None] + added, 1e-12))


def keypoint_similarity(
    found: Detections, truth: Annotations, sigmas: Sequence[float] = ()
) -> NDArray[np.float64]:
    """(N, M) OKS. Without `sigmas`, 17 points have COCO's, and any other K points have 1 / K."""
    assert found.keypoints is not None
    count = found.keypoints.shape[1]
    spread = np.array(sigmas or (_COCO_SIGMAS if count == len(_COCO_SIGMAS) else 1 / count))
    labelled = np.zeros((len(truth), count, 3))
    if truth.keypoints is not None:
        labelled[:, : truth.keypoints.shape[1]] = truth.keypoints[:, :count]
    # As in COCO, an object without points is matched by any points in three times its box.
    has_points, size = is_labelled(labelled).any(axis=1), geometry.sizes(truth.boxes)
    low = np.where(
        has_points[:, None, None], labelled[..., :2], (truth.boxes[:, :2] - size)[:, None]
    )
    high = np.where(has_points[:, None, None], low, (truth.boxes[:, 2:] + size)[:, None])
    counted = is_labelled(labelled) | ~has_points[:, None]
    areas = _AREA_OF_BOX * geometry.areas(truth.boxes) if truth.areas is None else truth.areas
    variances = 2 * (2 * spread) ** 2 * (areas[:, None] + np.spacing(1))
    similarities = np.empty((len(found), len(truth)))
    for row, points in enumerate(found.keypoints[..., :2]):
        squares = np.square(points - points.clip(low, high)).sum(axis=2)
        similarities[row] = (np.exp(-squares / variances) * counted).sum(axis=1)
    return np.asarray(similarities / counted.sum(axis=1))


def by_group(
    similarity: Similarity,
    matcher: Matcher,
    truths: Sequence[Annotations],
    found: Sequence[Detections],
) -> NDArray[np.float64]:
    """Each detection's similarity to each ground-truth box of its group, as one flat array."""
    pairs = zip(found, truths, strict=True)
    tables = [similarity(one, truth) if len(one) else np.empty(0) for one, truth in pairs]
    rows = zip(matcher.images, matcher.rows, matcher.starts, matcher.stops, strict=True)
    parts = [tables[image][row, matcher.true_rows[start:stop]] for image, row, start, stop in rows]
    return np.concatenate([np.empty(0), *parts])
