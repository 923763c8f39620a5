"""The Caltech pedestrian benchmark's log-average miss rate (Dollár et al., PAMI 2012)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwood.metrics.curves import FPPI_POINTS, log_average, miss_rates
from boxwood.metrics.matching import STANDARD_IOU, Matcher
from boxwood.metrics.scores import Scores, collect_scores
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Annotations, Boxes, BoxFlag, Detections

PEDESTRIAN_ASPECT = 0.41  # width over height
HEIGHT_MARGIN = 1.25  # a detection this far outside a subset's heights can still match its people


def score_caltech(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    iou: float | None = None,
    truth_aspect: float | None = None,
    found_aspect: float | None = None,
    min_height: float = 0.0,
    max_height: float = math.inf,
) -> Scores:
    """The log-average miss rate, and the nine miss rates behind it.

    By default boxes are scored as they are, which suits any kind of object. The benchmark's
    Reasonable setting is `truth_aspect=0.41, found_aspect=0.41, min_height=50`, on truth whose
    flags say which people are evaluated.

    Args:
        truth_aspect: Width over height to give every object's box, about its centre.
        found_aspect: The same for every detection.
        min_height: The subset's minimum height in pixels. Detections under `min_height / 1.25` are
            dropped.
        max_height: The subset's height limit. Detections from `max_height * 1.25` up are dropped.
    """
    iou = STANDARD_IOU if iou is None else iou
    heights = min_height, max_height
    truths, found = apply_caltech_rules(truths, found, heights, truth_aspect, found_aspect)
    matcher = Matcher(truths, found, len(classes))
    (outcomes,) = matcher.outcomes([iou])

    objects = matcher.object_counts(matcher.is_object)
    names = ["log_average_miss_rate", *(f"miss_rate_{rate:.3g}" for rate in FPPI_POINTS)]
    table = np.full((len(names), len(classes)), np.nan)
    for label in np.flatnonzero(objects):
        rates = miss_rates(outcomes[matcher.class_rows[label]], objects[label], len(truths))
        table[:, label] = log_average(rates), *rates

    notes = []
    if truth_aspect is None and found_aspect is None:
        notes.append(
            "Boxes were scored as they are. "
            "The Caltech benchmark first reshapes pedestrians to a width of 0.41 of their height."
        )
    if iou != STANDARD_IOU:
        notes.append(f"Miss rates are at an IoU of {iou:g}, not the benchmark's {STANDARD_IOU}.")
    figures = dict(zip(names, table, strict=True))
    return collect_scores("caltech", matcher, classes, iou, outcomes, figures, notes)


def apply_caltech_rules(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    heights: tuple[float, float],
    truth_aspect: float | None = PEDESTRIAN_ASPECT,
    found_aspect: float | None = PEDESTRIAN_ASPECT,
) -> tuple[list[Annotations], list[Detections]]:
    """Standardise aspect ratios, and drop detections far outside `heights` in pixels."""
    low, high = heights[0] / HEIGHT_MARGIN, heights[1] * HEIGHT_MARGIN
    return (
        [_standardise_truth(truth, truth_aspect) for truth in truths],
        [_standardise_detections(one, found_aspect, low, high) for one in found],
    )


def _standardise_truth(truth: Annotations, aspect: float | None) -> Annotations:
    """Every box that is not an object becomes an ignore region, and keeps its shape."""
    is_object = truth.is_object
    boxes = np.where(is_object[:, None], _set_aspect(truth.boxes, aspect), truth.boxes)
    return Annotations.of(boxes, truth.labels, np.where(is_object, BoxFlag.OBJECT, BoxFlag.REGION))


def _standardise_detections(
    found: Detections, aspect: float | None, low: float, high: float
) -> Detections:
    heights = sizes(found.boxes)[:, 1]
    found = found[~((heights < low) | (heights >= high))]
    return replace(found, boxes=_set_aspect(found.boxes, aspect))


def _set_aspect(boxes: Boxes, aspect: float | None) -> Boxes:
    if aspect is None:
        return boxes
    x0, y0, x1, y1 = boxes.T
    centre, half_width = (x0 + x1) / 2, aspect * (y1 - y0) / 2
    return np.column_stack([centre - half_width, y0, centre + half_width, y1])
