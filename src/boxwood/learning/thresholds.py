"""An anomaly detector's threshold, and the scale from 0 to 1 on which its scores are reported."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.learning.calibration import Flags, PlattScaling, Values

Array = TypeVar("Array")

_FENCE = 3.0  # outlier fence: p90 + this * (p90 - median)
_DRIFTED_RATE = 2  # times the false positive rate, at which drifted good images may be rejected
_MIN_DEFECTIVE = 5  # examples; fewer say too little about the weakest defect


def images_needed(false_positive_rate: float) -> int:
    """The number of good images needed to set a threshold with this false positive rate."""
    return math.ceil(round(1 / false_positive_rate, 9)) - 1


def highest_likely_rate(false_positive_rate: float, images: int) -> float:
    """The 95% upper bound of the true rate, if this many good images set the threshold."""
    from scipy.special import betaincinv

    rank = false_positive_rate * (images + 1)
    return float(betaincinv(rank, images + 1 - rank, 0.95))


def find_outliers(scores: Values) -> Flags:
    """(N,) which scores lie far beyond the rest: five standard deviations, if they are normal."""
    median, high = np.quantile(scores, [0.5, 0.9], method="lower")
    return np.asarray((scores > high + _FENCE * (high - median)) & (high > median))


def calibrate_anomalies(
    good: Values,
    defective: Values,
    false_positive_rate: float,
    drifted: NDArray[np.floating] | None = None,
) -> PlattScaling:
    """Map raw scores so that the threshold becomes 0, and the median good image -1.

    Args:
        good: The scores of good images that the model has not seen, without outliers.
        defective: Those of any defective examples. If enough exceed the threshold, it rises halfway
            to the lowest of those, but not above the highest good score.
        drifted: Those of moved and relit copies of the good images, which may raise it too.
    """
    # A new score exceeds the k-th highest of n with probability k / (n + 1), (Weibull).
    threshold = float(np.quantile(good, 1 - false_positive_rate, method="weibull"))
    caught = defective[defective > threshold]
    if len(caught) >= _MIN_DEFECTIVE:
        threshold = float(min((threshold + caught.min()) / 2, good.max()))
    if drifted is not None and len(drifted):
        passing = max(1 - _DRIFTED_RATE * false_positive_rate, 0)
        threshold = max(threshold, float(np.quantile(drifted, passing, method="weibull")))
    spread = max(threshold - float(np.median(good)), 1e-3 * abs(threshold), 1e-9)
    threshold += 1e-3 * spread  # so that a good image which ties with it passes
    return PlattScaling(slope=1 / spread, bias=-threshold / spread, threshold=0.5)


def to_unit_scale(raw: Array, calibration: PlattScaling) -> Array:
    """Raw scores, as a number, an array or a tensor, on the reported scale.

    The softsign function is used, since the logistic would give every clear defect 1.00.
    """
    values: Any = raw
    centred = calibration.slope * values + calibration.bias
    scaled: Array = 0.5 + 0.5 * centred / (1 + abs(centred))
    return scaled


def from_unit_scale(scores: Values) -> Values:
    """The inverse of `to_unit_scale` with a slope of 1 and no bias."""
    signed = 2 * scores - 1
    return np.asarray(signed / np.maximum(1 - np.abs(signed), 1e-9))
