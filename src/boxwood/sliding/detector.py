"""Scanning one pyramid with a classifier for each window."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.pyramid import (
    STEPS_PER_OCTAVE,
    Pyramid,
    PyramidSpec,
    build_pyramid,
    nearest_octave,
)
from boxwood.features.resampling import Bytes, Ints
from boxwood.media.pictures import Rgb
from boxwood.results import Detections
from boxwood.sliding.settings import SlidingSettings
from boxwood.sliding.window import MOST_ENLARGED, Offsets, Window
from boxwood.storage import Arrays
from boxwood.suppression import suppress


class Classifier(Protocol):
    """Scores windows, and passes on the likely ones."""

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        """Find the likely windows.

        Args:
            cells: A pyramid's buffer, flat.
            runs: (R, 2) the place of a run's first window, and a bit for each lane to be tried.
            offsets: (F,) from a window's place to each of its features.

        Returns:
            The (N,) places of those windows, and their (N,) scores.
        """

    def arrays(self) -> Arrays: ...


@dataclass(frozen=True, slots=True)
class Search:
    """Which windows slide over which pyramid."""

    spec: PyramidSpec
    windows: tuple[Window, ...]

    def shifted(self, steps: int) -> Self:
        """The same search for pictures that are larger by this many pyramid steps."""
        windows = tuple(replace(w, first_step=w.first_step + steps) for w in self.windows)
        return replace(self, windows=windows)

    def widened(self) -> Self:
        """The same search, with the larger scales that its first octave gives at little cost."""
        octave = nearest_octave(min(window.first_step for window in self.windows))
        least = max(octave * STEPS_PER_OCTAVE - 3, MOST_ENLARGED)
        windows = (replace(w, first_step=max(w.first_step - 3, least)) for w in self.windows)
        return replace(self, windows=tuple(windows))

    def steps(self, window: Window, rgb: Rgb) -> range:
        return window.steps(rgb.shape[1], rgb.shape[0], self.spec.cell)

    def pyramid(self, rgb: Rgb) -> Pyramid:
        """The levels that any of the windows needs."""
        needed = [steps for window in self.windows if (steps := self.steps(window, rgb))]
        first = min((steps.start for steps in needed), default=0)
        stop = max((steps.stop for steps in needed), default=0)
        return build_pyramid(rgb, self.spec, range(first, stop))


def scan(
    classifier: Classifier, window: Window, pyramid: Pyramid, runs: Ints
) -> tuple[Ints, Floats]:
    return classifier.scan(pyramid.cells.ravel(), runs, window.offsets(pyramid))


@dataclass(frozen=True, slots=True, eq=False)
class SlidingDetector:
    search: Search
    classifiers: tuple[Classifier, ...]  # one a window
    settings: SlidingSettings

    def find(self, rgb: Rgb) -> Detections:
        pyramid = self.search.pyramid(rgb)
        parts = []
        for window, classifier in zip(self.search.windows, self.classifiers, strict=True):
            runs = window.runs(pyramid, self.search.steps(window, rgb))
            places, scores = scan(classifier, window, pyramid, runs)
            labels = np.full(len(places), window.label)
            parts.append(Detections(window.boxes(pyramid, places), scores.astype(float), labels))
        of_smaller = self.settings.overlap_of == "smaller"
        return suppress(Detections.join(parts), self.settings.overlap, of_smaller=of_smaller)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {
            f"{index}.{name}": array
            for index, classifier in enumerate(self.classifiers)
            for name, array in classifier.arrays().items()
        }
        return arrays, {"search": self.search}
