"""Noticing that the light or the camera has changed: many recent parts move the same way."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from boxwood.models.backends import Backend
from boxwood.results import InspectionResult
from boxwood.runtime.events import SetupChanged, emit

log = logging.getLogger(__name__)

_DRIFTS_KEY = "network.good_drifts"
_RECENT = 20  # parts or frames
_TO_RAISE, _TO_CLEAR = 16, 4  # of those, beyond the same limit; the gap keeps the notice steady
_USUAL_QUANTILES = 0.02, 0.98  # of the good images
# For each measure: the margin beyond the good images, and its words for below and for above.
_MARGINS = np.array([0.03, 0.03, 0.03, 0.01, 0.01])
_WORDS = (
    ("darker", "brighter"),
    ("less red", "redder"),
    ("less blue", "bluer"),
    ("further left", "further right"),
    ("higher", "lower"),
)


class SetupMonitor:
    """Follows the `drift` of one camera's results, which only `patchcore` measures."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._limits: NDArray[np.float64] | None = None  # (2, measures) lowest and highest
        self._recent: deque[NDArray[np.bool_]] = deque(maxlen=_RECENT)
        self._is_changed = np.zeros((len(_WORDS), 2), bool)

    def follow(self, results: Iterable[InspectionResult]) -> Iterator[InspectionResult]:
        """Pass the results on, with a warning and an event at each change."""
        for result in results:
            if change := self.update(result.drift, result.source, result.frame):
                log.log(logging.WARNING if change.changes else logging.INFO, "%s", change)
                emit(change)
            yield result

    def update(
        self, drift: NDArray[np.floating] | None, source: str | None, frame: int | None
    ) -> SetupChanged | None:
        """Take the next part's drift, and return the notice if it differs from the last one."""
        if drift is None:
            return None
        if self._limits is None:
            usual = _measures(self._backend.export()[0][_DRIFTS_KEY])
            self._limits = np.quantile(usual, _USUAL_QUANTILES, axis=0) + np.outer(
                [-1, 1], _MARGINS
            )
        (low, high), (measures,) = self._limits, _measures(drift[None])
        self._recent.append(np.column_stack([measures < low, measures > high]))
        counts = np.sum(self._recent, axis=0)
        is_changed = np.where(self._is_changed, counts > _TO_CLEAR, counts >= _TO_RAISE)
        if np.array_equal(is_changed, self._is_changed):
            return None
        self._is_changed = is_changed
        changes = tuple(_WORDS[measure][side] for measure, side in np.argwhere(is_changed))
        return SetupChanged(source, frame, changes)


def _measures(drifts: NDArray[np.floating]) -> NDArray[np.float64]:
    """(N, 5) log exposure, log red and blue over green, and shifts, from `AnomalyMap.drift`s."""
    red, green, blue, x, y = drifts.astype(np.float64).T
    return np.column_stack([(red + green + blue) / 3, red - green, blue - green, x, y])
