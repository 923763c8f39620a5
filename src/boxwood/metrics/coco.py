"""COCO's twelve box metrics (mAP and average recall) and mask mAP, as pycocotools computes them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.curves import class_average_precisions
from boxwood.metrics.masks import mask_ious
from boxwood.metrics.matching import STANDARD_IOU, UNMATCHED, Matcher, Outcome, outcomes_of
from boxwood.metrics.scores import Scores, collect_scores
from boxwood.runtime.text import plural
from boxwood.structures.boxes import areas
from boxwood.structures.detections import Annotations, Detections, count_lacking

IOUS = np.linspace(0.5, 0.95, 10).tolist()
RECALL_POINTS = 101
MAX_DETECTIONS = 100  # of one class in one image
# Closed ranges, in square pixels.
AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}

Outcomes = NDArray[np.uint8]  # (IoUs, N)
Mask = NDArray[np.bool_]


def score_coco(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    iou: float | None = None,
) -> Scores:
    """Compute the twelve metrics, and `ap_at_iou` if an `iou` is given."""
    matcher = Matcher(truths, found, len(classes))
    ranks, is_object, most_objects = matcher.ranks(), matcher.is_object, matcher.max_group_size()
    kept = ranks < (np.inf if most_objects > MAX_DETECTIONS else MAX_DETECTIONS)

    def ap_of(outcomes: Outcomes, is_required: Mask = is_object) -> NDArray[np.float64]:
        outcomes = np.where(kept, outcomes, np.uint8(Outcome.IGNORED))
        return class_average_precisions(matcher, outcomes, is_required, RECALL_POINTS)

    outcomes = matcher.outcomes(IOUS)
    ap = ap_of(outcomes)
    precisions = {"ap": ap.mean(axis=0), "ap50": ap[0], "ap75": ap[IOUS.index(0.75)]}
    recalls = {f"ar{n}": _recalls(matcher, outcomes, ranks < n, is_object) for n in (1, 10, 100)}
    for size, (low, high) in AREA_RANGES.items():
        in_range, is_required = _match_area_range(matcher, low, high)
        precisions[f"ap_{size}"] = ap_of(in_range, is_required).mean(axis=0)
        recalls[f"ar_{size}"] = _recalls(matcher, in_range, kept, is_required)

    notes = []
    if most_objects > MAX_DETECTIONS:
        notes.append(
            f"An image has {most_objects} objects of one class, so COCO's limit of "
            f"{MAX_DETECTIONS} detections was lifted for every metric but ar1, ar10 and ar100."
        )
    elif lost := np.count_nonzero(outcomes[0, ~kept] == Outcome.TRUE_POSITIVE):
        notes.append(
            f"COCO's limit of {MAX_DETECTIONS} detections per class and image left out "
            f"{plural(int(lost), 'true positive')}. The voc12 protocol has no limit."
        )

    if any(one.masks is not None for one in found):
        if lacking := count_lacking(truths, "masks"):
            notes.append(f"Masks are not scored: there is none for {plural(lacking, 'object')}.")
        else:
            matched = matcher.assign(IOUS, is_object, precomputed=mask_ious(matcher, truths, found))
            ap = ap_of(outcomes_of(matched, is_object))
            precisions |= {"mask_ap": ap.mean(axis=0), "mask_ap50": ap[0], "mask_ap75": ap[5]}

    if iou is not None:
        outcomes = matcher.outcomes([iou])
        (precisions["ap_at_iou"],) = ap_of(outcomes)
    iou = iou or STANDARD_IOU
    return collect_scores("coco", matcher, classes, iou, outcomes[0], precisions | recalls, notes)


def _match_area_range(matcher: Matcher, low: float, high: float) -> tuple[Outcomes, Mask]:
    """(IOUS, N) outcomes and (M,) required boxes, with areas outside this range ignored."""
    is_required = matcher.is_object & (low <= matcher.true_areas) & (matcher.true_areas <= high)
    matched = matcher.assign(IOUS, is_required)
    outcomes = outcomes_of(matched, is_required)
    area = areas(matcher.boxes)
    outcomes[(matched == UNMATCHED) & ((area < low) | (area > high))] = Outcome.IGNORED
    return outcomes, is_required


def _recalls(
    matcher: Matcher, outcomes: Outcomes, kept: Mask, is_required: Mask
) -> NDArray[np.float64]:
    """(classes,) recall of the kept detections, averaged over thresholds; NaN without objects."""
    objects = matcher.object_counts(is_required)
    hits = (outcomes == Outcome.TRUE_POSITIVE.value) & kept
    mean_hits = [np.count_nonzero(hits[:, rows]) / len(hits) for rows in matcher.class_rows]
    return np.array(mean_hits) / np.where(objects, objects, np.nan)
