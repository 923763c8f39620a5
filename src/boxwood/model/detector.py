"""A trained detector, as users hold it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwood.data.fingerprints import Fingerprints, no_fingerprints
from boxwood.errors import UsageError
from boxwood.learning.calibration import logistic
from boxwood.machine.threads import ordered_map
from boxwood.media.pictures import Picture, Rgb, as_rgb
from boxwood.model.card import Card
from boxwood.model.family import Finder
from boxwood.model.tiling import find_anywhere
from boxwood.results import Detections
from boxwood.settings import DetectorSettings
from boxwood.storage import save_container


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Finds objects in pictures. Get one from `boxwood.train` or `boxwood.load`.

    One detector may be used from several threads at once.
    """

    finder: Finder
    card: Card
    threads: int = 1
    # Of the pictures that it learnt from, so that a score on any of them can say so.
    fingerprints: Fingerprints = field(default_factory=no_fingerprints)

    def __repr__(self) -> str:
        return f"Detector(method={self.method!r}, classes={self.classes})"

    @property
    def method(self) -> str:
        return self.card.method

    @property
    def settings(self) -> DetectorSettings:
        return self.finder.settings

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def thresholds(self) -> dict[str, float]:
        """The least score at which `detect` reports each class."""
        pairs = zip(self.classes, self.card.calibrations, strict=True)
        return {name: calibration.threshold for name, calibration in pairs}

    def detect(
        self, picture: Picture, *, threshold: float | None = None, bgr: bool = False
    ) -> Detections:
        """Find the objects in one picture, best first.

        Args:
            picture: A path, a Pillow picture, or an (H, W, 3) RGB array.
            threshold: The least score for every class, in place of `thresholds`; 0 keeps all.
            bgr: The array is in OpenCV's channel order.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"A threshold is a score from 0 to 1, and {threshold} is not.")
        return self.calibrated(self.raw(as_rgb(picture, bgr=bgr, white=self.card.white)), threshold)

    def detect_many(
        self, pictures: Iterable[Picture], *, threshold: float | None = None, bgr: bool = False
    ) -> Iterator[Detections]:
        """`detect` on each picture, in order, on `threads` cores. Pictures are taken as needed."""
        return ordered_map(
            lambda picture: self.detect(picture, threshold=threshold, bgr=bgr),
            pictures,
            self.threads,
        )

    def raw(self, rgb: Rgb) -> Detections:
        """Every detection, clipped to the picture, with the method's own scores."""
        return find_anywhere(self.finder, rgb)

    def calibrated(self, found: Detections, threshold: float | None) -> Detections:
        """What `detect` makes of `raw`."""
        fits = np.array([(c.slope, c.bias, c.threshold) for c in self.card.calibrations])
        slope, bias, own_threshold = fits[found.labels].T
        scores = logistic(slope * found.scores + bias)
        kept = np.flatnonzero(scores >= (own_threshold if threshold is None else threshold))
        best_first = kept[np.argsort(-scores[kept], kind="stable")]
        return replace(found, scores=scores)[best_first]

    def describe(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "method": self.method,
            "classes": list(self.classes),
            "thresholds": self.thresholds,
            "settings": msgspec.to_builtins(self.settings),
            "training": self.card.training,
            "validation": self.card.validation,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, conventionally named `*.boxwood`."""
        arrays, structure = self.finder.export()
        metadata = {"card": self.card, "settings": self.settings, "structure": structure}
        everything = {**arrays, "fingerprints": self.fingerprints}
        save_container(Path(path), everything, msgspec.to_builtins(metadata))
