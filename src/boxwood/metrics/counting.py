"""How well detections count objects."""

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matches


def counting_errors(matches: Matches) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(classes,) the mean absolute error of an image's count, and the mean error with its sign.

    Ignored detections are left out, as the objects beneath them are.
    """
    counted = matches.hits | matches.false_alarms
    errors = -matches.objects
    np.add.at(errors, (matches.pictures[counted], matches.labels[counted]), 1)
    return np.abs(errors).mean(axis=0), errors.mean(axis=0)
