"""COCO's twelve box metrics and the mAP of each shape, as pycocotools computes them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.curves import class_average_precisions
from boxwood.metrics.masks import mask_ious
from boxwood.metrics.matching import STANDARD_IOU, UNMATCHED, Matcher, Outcome, outcomes_of
from boxwood.metrics.scores import Scores, collect_scores
from boxwood.metrics.shapes import by_group, keypoint_similarity, rotated_iou
from boxwood.runtime.text import plural
from boxwood.structures.boxes import areas
from boxwood.structures.detections import SHAPE_NOUNS, Annotations, Detections, count_lacking
from boxwood.structures.keypoints import Skeleton

IOUS = np.linspace(0.5, 0.95, 10).tolist()
RECALL_POINTS = 101
MAX_DETECTIONS = 100  # of one class in one image
_MAX_POSES = 20  # the same, for key points
# Closed ranges, in square pixels.
AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}

Outcomes = NDArray[np.uint8]  # (IoUs, N)
Mask = NDArray[np.bool_]


class _ShapeMatch(NamedTuple):
    similarities: NDArray[np.float64]  # see `precomputed` of `Matcher.assign`
    is_required: Mask
    limit: int = MAX_DETECTIONS


def score_coco(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    iou: float | None = None,
    skeleton: Skeleton | None = None,
) -> Scores:
    """Compute the twelve metrics, and `ap_at_iou` if an `iou` is given."""
    matcher = Matcher(truths, found, len(classes))
    ranks, is_object, most_objects = matcher.ranks(), matcher.is_object, matcher.max_group_size()
    kept = ranks < (np.inf if most_objects > MAX_DETECTIONS else MAX_DETECTIONS)

    def ap_of(
        outcomes: Outcomes, is_required: Mask = is_object, is_counted: Mask = kept
    ) -> NDArray[np.float64]:
        outcomes = np.where(is_counted, outcomes, np.uint8(Outcome.IGNORED))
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

    for name, match in _match_shapes(matcher, truths, found, skeleton, notes).items():
        is_counted = kept if most_objects > match.limit else ranks < match.limit
        matched = matcher.assign(IOUS, match.is_required, precomputed=match.similarities)
        ap = ap_of(outcomes_of(matched, match.is_required), match.is_required, is_counted)
        precisions |= {name: ap.mean(axis=0), f"{name}50": ap[0], f"{name}75": ap[5]}

    if iou is not None:
        outcomes = matcher.outcomes([iou])
        (precisions["ap_at_iou"],) = ap_of(outcomes)
    iou = iou or STANDARD_IOU
    return collect_scores("coco", matcher, classes, iou, outcomes[0], precisions | recalls, notes)


def _match_shapes(
    matcher: Matcher,
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    skeleton: Skeleton | None,
    notes: list[str],
) -> dict[str, _ShapeMatch]:
    """By the name of its AP, how to match each shape that both sides have. Adds to `notes`."""
    matches, objects = {}, int(matcher.is_object.sum())
    for shape, noun in SHAPE_NOUNS.items():
        if all(getattr(one, shape) is None for one in found):
            continue
        lacking = count_lacking(truths, shape)
        if lacking and (shape == "masks" or lacking == objects):
            cause = f"there is none for {plural(lacking, 'object')}"
            notes.append(f"{noun.capitalize()} are not scored: {cause}.")
        elif shape == "masks":
            matches["mask_ap"] = _ShapeMatch(mask_ious(matcher, truths, found), matcher.is_object)
        elif shape == "rotated_boxes":
            ious = by_group(rotated_iou, matcher, truths, found)
            matches["rotated_ap"] = _ShapeMatch(ious, matcher.is_object)
        else:
            oks = partial(keypoint_similarity, sigmas=skeleton.sigmas if skeleton else ())
            places = zip(matcher.true_groups // matcher.n_classes, matcher.true_rows, strict=True)
            by_image = [truth.has_shape(shape) for truth in truths]
            has_points = np.array([by_image[image][row] for image, row in places], bool)
            matches["keypoint_ap"] = _ShapeMatch(
                by_group(oks, matcher, truths, found), matcher.is_object & has_points, _MAX_POSES
            )
    return matches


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
