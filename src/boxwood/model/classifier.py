"""A trained classifier, as users hold it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.data.fingerprints import Fingerprints, no_fingerprints
from boxwood.errors import UsageError
from boxwood.learning.calibration import Values, softmax
from boxwood.machine.threads import ordered_map
from boxwood.media.pictures import Picture, as_rgb
from boxwood.model.card import Card
from boxwood.model.examples import Locator, Recogniser
from boxwood.model.trained import Model

_WARM = 0.3  # of the peak: the box holds what is this warm and touches it


@dataclass(frozen=True, slots=True, eq=False)
class Classification:
    label: int  # an index into the model's classes
    name: str
    probabilities: Values  # (classes,) as if all classes were equally common

    @property
    def probability(self) -> float:
        return float(self.probabilities[self.label])


@dataclass(frozen=True, slots=True, eq=False)
class Location:
    """Where the evidence for a class lies."""

    heat: NDArray[np.float32]  # (rows, columns) from 0 to 1, stretched over the whole picture
    peak: tuple[float, float]  # x and y, in pixels
    box: tuple[float, float, float, float]  # x0, y0, x1, y1


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    """Gives a picture one class. Get one from `boxwood.train` or `boxwood.load`.

    One classifier may be used from several threads at once.
    """

    recogniser: Recogniser
    card: Card
    threads: int = 1
    fingerprints: Fingerprints = field(default_factory=no_fingerprints)

    @property
    def learnt(self) -> Recogniser:
        return self.recogniser

    def classify(self, picture: Picture, *, bgr: bool = False) -> Classification:
        """`picture` is a path, a Pillow picture, or an RGB array; `bgr` is for OpenCV's."""
        logits = self.recogniser.logits(as_rgb(picture, bgr=bgr, white=self.card.white))
        probabilities = self.calibrated(logits)
        label = int(probabilities.argmax())
        return Classification(label, self.classes[label], probabilities)

    def classify_many(
        self, pictures: Iterable[Picture], *, bgr: bool = False
    ) -> Iterator[Classification]:
        """`classify` on each picture, in order, on `threads` cores."""
        return ordered_map(lambda picture: self.classify(picture, bgr=bgr), pictures, self.threads)

    def calibrated(self, logits: NDArray[np.floating]) -> Values:
        slopes, biases = np.array([(fit.slope, fit.bias) for fit in self.card.calibrations]).T
        return softmax(slopes * logits + biases)

    def locate(self, picture: Picture, label: int, *, bgr: bool = False) -> Location:
        """Where the picture shows a class, as far as labels of whole pictures can teach that."""
        from scipy import ndimage

        rgb = as_rgb(picture, bgr=bgr, white=self.card.white)
        heat = np.maximum(self.locator().heat(rgb, range(len(self.classes))[label]), 0)
        heat /= max(heat.max(), 1e-12)
        cell = np.divide(rgb.shape[1::-1], heat.shape[::-1])
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        patches, _ = ndimage.label(heat >= _WARM * heat.max())
        rows, columns = ndimage.find_objects(patches)[patches[y, x] - 1]
        box = np.array([(columns.start, rows.start), (columns.stop, rows.stop)]) * cell
        return Location(
            heat, tuple((cell * (x + 0.5, y + 0.5)).tolist()), tuple(box.ravel().tolist())
        )

    def locator(self) -> Locator:
        if not isinstance(self.recogniser, Locator):
            raise UsageError(f"{self.method} cannot show where an object is. gmm and cnn can.")
        return self.recogniser

    def detect(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(f"This {self.method} model classifies whole pictures. Use classify.")
