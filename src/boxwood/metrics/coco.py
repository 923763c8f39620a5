"""COCO's twelve figures, as pycocotools computes them for boxes; and its AP for masks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.curves import average_precision
from boxwood.metrics.masks import lacking_masks, mask_overlaps
from boxwood.metrics.matching import STANDARD_IOU, UNMATCHED, Outcome, Pool, outcomes_of
from boxwood.metrics.scores import Scores, tabulate
from boxwood.structures.boxes import areas
from boxwood.structures.detections import Detections, Truth

IOUS = np.linspace(0.5, 0.95, 10).tolist()
RECALL_POINTS = 101
CAP = 100  # detections of one class in one image
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # closed ranges


def score_coco(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    iou: float | None = None,
) -> Scores:
    """The twelve figures, and `ap_at_iou` if an `iou` is given."""
    pool = Pool(truths, found, len(classes))
    ranks = pool.ranks()
    most_objects = np.unique_counts(pool.true_groups[pool.is_object]).counts.max(initial=0)
    kept = ranks < (np.inf if most_objects > CAP else CAP)

    outcomes = outcomes_of(pool.assign(IOUS, pool.is_object), pool.is_object)
    ap = _precisions(pool, outcomes, kept, pool.is_object)
    precisions = {"ap": ap.mean(axis=0), "ap50": ap[0], "ap75": ap[IOUS.index(0.75)]}
    recalls = {f"ar{n}": _recall(pool, outcomes, ranks < n, pool.is_object) for n in (1, 10, CAP)}
    for size, (low, high) in SIZES.items():
        sized, counted = _match_size(pool, low, high)
        precisions[f"ap_{size}"] = _precisions(pool, sized, kept, counted).mean(axis=0)
        recalls[f"ar_{size}"] = _recall(pool, sized, kept, counted)

    notes = []
    if most_objects > CAP:
        notes.append(
            f"An image holds {most_objects} objects of one class, so COCO's cap of {CAP} "
            f"detections was lifted for every figure but ar1, ar10 and ar{CAP}."
        )
    elif lost := np.count_nonzero(outcomes[0, ~kept] == Outcome.HIT):
        notes.append(
            f"COCO's cap of {CAP} detections of a class in an image left out {lost} of the hits. "
            "The voc12 protocol has no cap."
        )

    if any(one.masks is not None for one in found):
        if lacking := lacking_masks(truths):
            notes.append(f"Masks are not scored, since {lacking} labelled objects have none.")
        else:
            matched = pool.assign(IOUS, pool.is_object, given=mask_overlaps(pool, truths, found))
            ap = _precisions(pool, outcomes_of(matched, pool.is_object), kept, pool.is_object)
            precisions |= {"mask_ap": ap.mean(axis=0), "mask_ap50": ap[0], "mask_ap75": ap[5]}

    if iou is not None:
        outcomes = outcomes_of(pool.assign([iou], pool.is_object), pool.is_object)
        (precisions["ap_at_iou"],) = _precisions(pool, outcomes, kept, pool.is_object)
    return tabulate(
        "coco",
        pool,
        classes,
        images=len(truths),
        iou=iou or STANDARD_IOU,
        outcomes=outcomes[0],
        figures=precisions | recalls,
        notes=notes,
    )


def _match_size(pool: Pool, low: float, high: float) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """(IOUS, N) outcomes and (M,) counted boxes, with areas outside this range ignored."""
    counted = pool.is_object & (low <= pool.true_areas) & (pool.true_areas <= high)
    matched = pool.assign(IOUS, counted)
    outcomes = outcomes_of(matched, counted)
    area = areas(pool.boxes)
    outcomes[(matched == UNMATCHED) & ((area < low) | (area > high))] = Outcome.IGNORED
    return outcomes, counted


def _precisions(
    pool: Pool, outcomes: NDArray[np.uint8], kept: NDArray[np.bool_], counted: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """(thresholds, classes) average precision of the kept detections; NaN without objects."""
    objects = pool.objects(counted)
    outcomes = np.where(kept, outcomes, np.uint8(Outcome.IGNORED))
    table = np.full((len(outcomes), len(objects)), np.nan)
    for label in np.flatnonzero(objects):
        own = outcomes[:, pool.class_rows[label]]
        table[:, label] = [average_precision(row, objects[label], RECALL_POINTS) for row in own]
    return table


def _recall(
    pool: Pool, outcomes: NDArray[np.uint8], kept: NDArray[np.bool_], counted: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """(classes,) recall of the kept detections, averaged over thresholds; NaN without objects."""
    objects = pool.objects(counted)
    hits = (outcomes == Outcome.HIT.value) & kept
    mean_hits = [np.count_nonzero(hits[:, rows]) / len(hits) for rows in pool.class_rows]
    return np.array(mean_hits) / np.where(objects, objects, np.nan)
