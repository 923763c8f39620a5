"""Colour spaces, and corrections for the colour of the light.

Gevers and Smeulders, "Color-based object recognition", 1999; van de Sande, Gevers and Snoek,
"Evaluating Color Descriptors for Object and Scene Recognition", 2010.
"""

from typing import Literal

import numpy as np

from boxwood.features.channels import Floats
from boxwood.io.images import Rgb

Space = Literal["grey", "rgb", "opponent", "normalised-rgb", "hue", "c1c2c3", "l1l2l3"]
Correction = Literal["none", "grey-world", "white-patch"]

_TINY = np.float32(1e-6)


def corrected(rgb: Rgb, correction: Correction) -> Floats:
    """(3, H, W) from 0 to about 1, with the mean colour made grey or the brightest made white."""
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) / np.float32(255)
    if correction == "grey-world":
        planes *= 0.5 / (planes.mean(axis=(1, 2), keepdims=True) + _TINY)
    elif correction == "white-patch":  # a few burnt-out pixels must not decide
        planes /= np.quantile(planes, 0.99, axis=(1, 2), keepdims=True) + _TINY
    return planes


def in_space(planes: Floats, space: Space) -> Floats:
    """(P, H, W) from (3, H, W) RGB. Hue is its cosine and sine, so that it has no seam."""
    r, g, b = planes
    match space:
        case "rgb":
            return planes
        case "grey":
            parts = [0.299 * r + 0.587 * g + 0.114 * b]
        case "opponent":
            parts = [(r - g) / 2**0.5, (r + g - 2 * b) / 6**0.5, (r + g + b) / 3**0.5]
        case "normalised-rgb":
            parts = [*planes / (r + g + b + _TINY)]
        case "hue":
            x, y = 2 * r - g - b, 3**0.5 * (g - b)
            parts = [*np.array([x, y]) / (np.hypot(x, y) + _TINY)]
        case "c1c2c3":
            parts = [
                np.arctan2(planes[n], np.maximum(planes[n - 1], planes[n - 2])) for n in range(3)
            ]
        case "l1l2l3":
            squares = np.square([r - g, r - b, g - b])
            parts = [*squares / (squares.sum(axis=0) + _TINY)]
    return np.array(parts, np.float32)
