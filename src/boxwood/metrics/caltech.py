"""The Caltech pedestrian benchmark's log-average miss rate (Dollár et al., PAMI 2012)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwood.metrics.curves import FALSE_ALARM_RATES, log_average, miss_rates
from boxwood.metrics.matching import STANDARD_IOU, Pool, outcomes_of
from boxwood.metrics.scores import Scores, tabulate
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import Boxes, BoxFlag, Detections, Truth

PEDESTRIAN_ASPECT = 0.41  # width over height
HEIGHT_MARGIN = 1.25  # a detection this much off the subset's heights may still be on its people


def score_caltech(
    truths: Sequence[Truth],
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
    marks already say which people count.

    Args:
        truth_aspect: Width over height to give every counted box, about its centre.
        found_aspect: The same for every detection.
        min_height: The subset's least height in pixels. Detections under it / 1.25 are dropped.
        max_height: The subset's height limit. Detections from it * 1.25 up are dropped.
    """
    iou = STANDARD_IOU if iou is None else iou
    heights = min_height, max_height
    pool = Pool(
        *apply_caltech_rules(truths, found, heights, truth_aspect, found_aspect), len(classes)
    )
    (outcomes,) = outcomes_of(pool.assign([iou], pool.is_object), pool.is_object)

    objects = pool.objects(pool.is_object)
    names = ["log_average_miss_rate", *(f"miss_rate_{rate:.3g}" for rate in FALSE_ALARM_RATES)]
    table = np.full((len(names), len(classes)), np.nan)
    for label in np.flatnonzero(objects):
        rates = miss_rates(outcomes[pool.class_rows[label]], objects[label], len(truths))
        table[:, label] = log_average(rates), *rates

    notes = []
    if truth_aspect is None and found_aspect is None:
        notes.append(
            "Boxes were scored as they are. "
            "The Caltech benchmark first reshapes pedestrians to a width of 0.41 of their height."
        )
    if iou != STANDARD_IOU:
        notes.append(f"Miss rates are at an IoU of {iou:g}, not the benchmark's {STANDARD_IOU}.")
    return tabulate(
        "caltech",
        pool,
        classes,
        images=len(truths),
        iou=iou,
        outcomes=outcomes,
        figures=dict(zip(names, table, strict=True)),
        notes=notes,
    )


def apply_caltech_rules(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    heights: tuple[float, float],
    truth_aspect: float | None = PEDESTRIAN_ASPECT,
    found_aspect: float | None = PEDESTRIAN_ASPECT,
) -> tuple[list[Truth], list[Detections]]:
    """Both as the benchmark sees them, less the detections far outside `heights` in pixels."""
    low, high = heights[0] / HEIGHT_MARGIN, heights[1] * HEIGHT_MARGIN
    return (
        [_reshaped_truth(truth, truth_aspect) for truth in truths],
        [_reshaped_found(one, found_aspect, low, high) for one in found],
    )


def _reshaped_truth(truth: Truth, aspect: float | None) -> Truth:
    """Whatever does not count becomes a region, and keeps its shape."""
    counted = truth.is_object
    boxes = np.where(counted[:, None], _reshape(truth.boxes, aspect), truth.boxes)
    return Truth.of(boxes, truth.labels, np.where(counted, BoxFlag.OBJECT, BoxFlag.REGION))


def _reshaped_found(found: Detections, aspect: float | None, low: float, high: float) -> Detections:
    heights = sizes(found.boxes)[:, 1]
    found = found[~((heights < low) | (heights >= high))]
    return replace(found, boxes=_reshape(found.boxes, aspect))


def _reshape(boxes: Boxes, aspect: float | None) -> Boxes:
    if aspect is None:
        return boxes
    x0, y0, x1, y1 = boxes.T
    centre, half_width = (x0 + x1) / 2, aspect * (y1 - y0) / 2
    return np.column_stack([centre - half_width, y0, centre + half_width, y1])
