"""A trained detector, as users hold it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from boxwood.data.fingerprints import Fingerprints, no_fingerprints
from boxwood.errors import UsageError
from boxwood.learning.calibration import logistic
from boxwood.machine.threads import ordered_map
from boxwood.media.pictures import Picture, Rgb, as_rgb
from boxwood.model.card import Card
from boxwood.model.family import Finder
from boxwood.model.tiling import find_anywhere
from boxwood.model.trained import Model
from boxwood.results import Detections


@dataclass(frozen=True, eq=False, repr=False)
class Detector(Model):
    """Finds objects in pictures. Get one from `boxwood.train` or `boxwood.load`.

    One detector may be used from several threads at once.
    """

    finder: Finder
    card: Card
    threads: int = 1
    fingerprints: Fingerprints = field(default_factory=no_fingerprints)

    @property
    def learnt(self) -> Finder:
        return self.finder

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
        return find_anywhere(self.finder, rgb, lambda found: self.calibrated(found, None))

    def calibrated(self, found: Detections, threshold: float | None) -> Detections:
        """What `detect` makes of `raw`."""
        fits = np.array([(c.slope, c.bias, c.threshold) for c in self.card.calibrations])
        slope, bias, own_threshold = fits[found.labels].T
        scores = logistic(slope * found.scores + bias)
        kept = np.flatnonzero(scores >= (own_threshold if threshold is None else threshold))
        best_first = kept[np.argsort(-scores[kept], kind="stable")]
        return replace(found, scores=scores)[best_first]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"thresholds": self.thresholds}

    def classify(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(f"This {self.method} model is a detector, which finds boxes. Use detect.")
