"""Scanning one pyramid with a classifier for each window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import msgspec
import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.pyramid import Pyramid, PyramidSpec, nearest_octave
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.methods.sliding.refiner import Refiner
from boxwood.methods.sliding.search import Search, Transform
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.window import Offsets, Window
from boxwood.structures.detections import Detections
from boxwood.structures.nms import batched_nms
from boxwood.structures.tiling import SizeRange, Tiling

_TILE = 2048  # pixels of the first octave; its pyramid of ten planes takes about 40 MB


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


def scan(
    classifier: Classifier, window: Window, pyramid: Pyramid, runs: Ints
) -> tuple[Ints, Floats]:
    return classifier.scan(pyramid.cells.ravel(), runs, window.offsets(pyramid))


def tiling_for(search: Search, side: int | None) -> Tiling:
    """Tiles of this side or, for None, of one that bounds the pyramid's memory."""
    if side is None:
        side = round(_TILE * 2.0 ** nearest_octave(search.first_step))
    # Wide enough that the halved image's objects still fill a window without enlarging.
    longest = search.cell * max(max(window.box) for window in search.windows)
    return Tiling(side, min(max(side // 8, round(3.4 * longest)), side // 2))


@dataclass(frozen=True, slots=True, eq=False)
class Spotter:
    """What is learnt for one window."""

    classifier: Classifier
    refiner: Refiner | None = None


@dataclass(frozen=True, eq=False)
class SlidingDetector:
    search: Search  # as trained, before `min_size`
    spotters: tuple[Spotter, ...]  # one a window
    settings: SlidingSettings

    @cached_property
    def tiling(self) -> Tiling:
        return tiling_for(self._bounded, self.settings.tile)

    @cached_property
    def _bounded(self) -> Search:
        smallest = self.settings.min_size
        return self.search.starting_at(smallest) if smallest else self.search

    def predict(self, rgb: Rgb, scope: SizeRange) -> Detections:
        search, settings = self._bounded, self.settings
        if settings.max_size:
            scope = replace(
                scope, largest=min(scope.largest, settings.max_size / 2**scope.halvings)
            )
        pyramid = search.pyramid(rgb, scope)
        parts = []
        for window, spotter in zip(search.windows, self.spotters, strict=True):
            runs = window.runs(pyramid, search.steps(window, rgb, scope))
            places, scores = scan(spotter.classifier, window, pyramid, runs)
            if len(places):
                boxes = window.boxes(pyramid, places)
                if spotter.refiner:
                    boxes = spotter.refiner.refined(boxes, pyramid, places)
                parts.append(
                    Detections(boxes, scores.astype(float), np.full(len(places), window.label))
                )
        found = Detections.join(parts)
        return batched_nms(found, settings.overlap, settings.overlap_of, voting=settings.voting)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        search = self.search
        arrays = add_prefix("transform", search.transform.arrays() if search.transform else {})
        for n, spotter in enumerate(self.spotters):
            arrays |= add_prefix(f"{n}.classifier", spotter.classifier.arrays())
            arrays |= add_prefix(
                f"{n}.refiner", spotter.refiner.arrays() if spotter.refiner else {}
            )
        stride = search.cell // search.spec.cell
        return arrays, {"spec": search.spec, "windows": search.windows, "stride": stride}


def restored(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: SlidingSettings,
    classes: int,
    transform: Transform | None,
    classifier_of: Callable[[Arrays, int], Classifier],
) -> SlidingDetector:
    """Undo `SlidingDetector.export`. `classifier_of` is given a window's count of features."""
    plain = msgspec.to_builtins(structure)
    windows = msgspec.convert(plain["windows"], tuple[Window, ...])
    search = Search(msgspec.convert(plain["spec"], PyramidSpec), windows, transform)
    if max(window.label for window in windows) >= classes:
        raise ValueError("a window has a class that does not exist")
    spotters = []
    for n, window in enumerate(windows):
        own = strip_prefix(arrays, f"{n}.refiner")
        if refiner := Refiner(**own) if own else None:
            refiner.check(window, search.planes)
        features = window.feature_count(search.planes)
        spotters.append(
            Spotter(classifier_of(strip_prefix(arrays, f"{n}.classifier"), features), refiner)
        )
    return SlidingDetector(search, tuple(spotters), settings)
