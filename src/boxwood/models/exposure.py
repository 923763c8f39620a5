"""Telling a blank or badly exposed frame from one that can be inspected."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from boxwood.io.images import Rgb
from boxwood.models.anomaly_region import TrainedRegion

_SIDE = 64  # pixels; shrinking to it averages the sensor's noise away
_FLAT = 0.1  # grey levels of contrast, under which any image is blank
_BRIGHTNESS_MARGIN = 0.6  # of the distance to black, or to white
_CONTRAST_MARGIN = 0.4


class Exposure(NamedTuple):
    """The mean and the standard deviation of an image's grey levels, from 0 to 255."""

    brightness: float
    contrast: float

    @classmethod
    def of(cls, rgb: Rgb, region: TrainedRegion | None = None) -> "Exposure":
        """Measure an image, or the part of it that is inspected."""
        grey = Image.fromarray(rgb).convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
        levels = np.asarray(grey)[region.mask((_SIDE, _SIDE)) if region else ...]
        return cls(float(levels.mean()), float(levels.std()))


@dataclass(frozen=True, slots=True)
class ExposureRange:
    """The exposures that a model accepts: those of its training images, with a wide margin."""

    darkest: float = 0.0
    brightest: float = 255.0
    least_contrast: float = _FLAT

    @classmethod
    def around(cls, exposures: list[Exposure]) -> Self:
        """The range for these training images. A few bad frames among them do not widen it."""
        measured = [one for one in exposures if one.contrast >= _FLAT] or exposures
        dark, flat = np.quantile(measured, 0.02, axis=0, method="higher").tolist()
        bright, _ = np.quantile(measured, 0.98, axis=0, method="lower").tolist()
        brightest = 255 - _BRIGHTNESS_MARGIN * (255 - bright)
        return cls(_BRIGHTNESS_MARGIN * dark, brightest, max(_CONTRAST_MARGIN * flat, _FLAT))

    def fault(self, exposure: Exposure) -> str | None:
        """Why such an image cannot be inspected, or None if it can."""
        if exposure.contrast < _FLAT:
            return "blank"
        if exposure.brightness < self.darkest:
            return "too dark"
        if exposure.brightness > self.brightest:
            return "too bright"
        return "blank" if exposure.contrast < self.least_contrast else None
