"""Precision-recall and miss-rate curves, and the metrics that summarise them.

`outcomes` are the (N,) outcomes of one class's detections, from the highest score down. `objects`
is the number of its ground-truth objects, at least one.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matcher, Outcome

FPPI_POINTS = tuple(10 ** (k / 4 - 2) for k in range(9))  # false positives per image, 0.01 to 1


def precision_recall(
    outcomes: NDArray[np.uint8], objects: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two (true positives,) arrays: the interpolated precision, and the recall."""
    false_positives = _false_positives_before_each_hit(outcomes)
    hits = np.arange(1, len(false_positives) + 1)
    precision = hits / (hits + false_positives)
    return np.maximum.accumulate(precision[::-1])[::-1], hits / objects


def average_precision(outcomes: NDArray[np.uint8], objects: int, points: int | None) -> float:
    """Mean precision at `points` even recalls from 0 to 1, or with None the area under the curve.

    Precision is zero beyond the recall reached.
    """
    precision, recall = precision_recall(outcomes, objects)
    if points is None:
        return float(precision.sum() / objects)
    reached = np.searchsorted(recall, np.linspace(0, 1, points))
    return float(np.append(precision, 0.0)[reached].mean())


def class_average_precisions(
    matcher: Matcher,
    outcomes: NDArray[np.uint8],
    is_required: NDArray[np.bool_],
    points: int | None,
) -> NDArray[np.float64]:
    """(IoUs, classes) AP from the matcher's (IoUs, N) outcomes; NaN for a class without objects."""
    objects = matcher.object_counts(is_required)
    table = np.full((len(outcomes), len(objects)), np.nan)
    for label in np.flatnonzero(objects):
        of_class = outcomes[:, matcher.class_rows[label]]
        table[:, label] = [average_precision(row, objects[label], points) for row in of_class]
    return table


def miss_rates(outcomes: NDArray[np.uint8], objects: int, images: int) -> NDArray[np.float64]:
    """(9,) the miss rate at each of FPPI_POINTS."""
    rates = _false_positives_before_each_hit(outcomes) / images
    return 1 - np.searchsorted(rates, FPPI_POINTS, side="right") / objects


def log_average(rates: NDArray[np.float64]) -> float:
    """The geometric mean, floored as in Dollár's toolbox so that one zero does not decide it."""
    return float(np.exp(np.log(np.maximum(rates, 1e-10)).mean()))


def _false_positives_before_each_hit(outcomes: NDArray[np.uint8]) -> NDArray[np.intp]:
    places = np.flatnonzero(
        outcomes[outcomes != Outcome.IGNORED.value] == Outcome.TRUE_POSITIVE.value
    )
    return places - np.arange(len(places))
