"""Curves of one class, and the figures that sum them up.

Each function takes the (N,) outcomes of that class's detections from the highest score down, and
how many objects there are to find, which is at least one.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Outcome

FALSE_ALARM_RATES = tuple(10 ** (k / 4 - 2) for k in range(9))  # an image; 0.01 to 1


def precision_recall(
    outcomes: NDArray[np.uint8], objects: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """At each hit: the best precision at that recall or a higher one, and the recall."""
    alarms = _alarms_before_hits(outcomes)
    hits = np.arange(1, len(alarms) + 1)
    precision = hits / (hits + alarms)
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


def miss_rates(outcomes: NDArray[np.uint8], objects: int, images: int) -> NDArray[np.float64]:
    """(9,) the share of objects still missed at each of FALSE_ALARM_RATES."""
    rates = _alarms_before_hits(outcomes) / images
    return 1 - np.searchsorted(rates, FALSE_ALARM_RATES, side="right") / objects


def log_average(rates: NDArray[np.float64]) -> float:
    """The geometric mean, floored as in Dollár's toolbox so that one zero does not decide it."""
    return float(np.exp(np.log(np.maximum(rates, 1e-10)).mean()))


def _alarms_before_hits(outcomes: NDArray[np.uint8]) -> NDArray[np.intp]:
    places = np.flatnonzero(outcomes[outcomes != Outcome.IGNORED.value] == Outcome.HIT.value)
    return places - np.arange(len(places))
