"""Putting into words why an anomaly detector rejected a part. The verdict does not depend on it.

The worst part of the heat map is compared with the model's good images. Damage adds edges, a
missing part takes edges away, and a wrong colour changes the hue more than the brightness.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.drawing import resize_heat
from boxwood.io.images import Rgb
from boxwood.results.good_examples import GoodExamples, sketch
from boxwood.results.inspection import Reason

Floats = NDArray[np.float32]

_NEIGHBOURS = 3  # the nearest good images; an edge is expected if all of them have it
_MIN_LOST_EDGES = 0.25  # of the expected edges' strength
_EDGE_NOISE = 0.02  # of the mean level, in each cell
_MIN_HUE_CHANGE = 0.03  # of a cell's shares of red, green and blue, summed
_MIN_COLOUR_AREA = 0.05  # of the image
_HUE_OVER_BRIGHTNESS = 0.5  # at least, in a wrong colour
_DARK_LEVEL = 0.3  # of the mean level; added to each channel, since black has no hue
_LARGE_AREA = 0.25  # of the image
_SAMPLED_SIDE = 128  # pixels, at least; a large image is sampled, for speed


def reason_for(rgb: Rgb, heat: Floats, threshold: float, examples: GoodExamples) -> Reason:
    """The reason for a reject, from its (rows, columns) scores."""
    if examples:
        step = max(min(rgb.shape[:2]) // _SAMPLED_SIDE, 1)
        query = sketch(Image.fromarray(rgb[::step, ::step]))
        cells = resize_heat(heat, *query.shape[:2])
        is_worst = cells >= min((threshold + cells.max()) / 2, cells.max())
        if _lacks_edges(query, examples.sketches[examples.ranked(query)[:_NEIGHBOURS]], is_worst):
            return Reason.LAYOUT
        if _has_wrong_colour(query, examples.sketches, is_worst):
            return Reason.COLOUR
    return Reason.LARGE if (heat >= threshold).mean() >= _LARGE_AREA else Reason.LOCAL


def _has_wrong_colour(query: Floats, good: Floats, is_worst: NDArray[np.bool_]) -> bool:
    hue = np.abs(_chromaticity(good) - _chromaticity(query)).sum(axis=-1).min(axis=0)
    brightness = np.abs(good.mean(axis=-1) - query.mean(axis=-1)).min(axis=0)
    is_widespread = (hue > np.maximum(brightness, _MIN_HUE_CHANGE)).mean() >= _MIN_COLOUR_AREA
    return bool(
        is_widespread and hue[is_worst].sum() > _HUE_OVER_BRIGHTNESS * brightness[is_worst].sum()
    )


def _lacks_edges(query: Floats, good: Floats, is_worst: NDArray[np.bool_]) -> bool:
    expected, found = _edges(good).min(axis=0)[is_worst], _edges(query[None])[0][is_worst]
    lost = np.maximum(expected - found, 0).sum()
    return bool(lost >= _MIN_LOST_EDGES * (expected + _EDGE_NOISE).sum())


def _chromaticity(sketches: Floats) -> Floats:
    levels = sketches + _DARK_LEVEL
    return np.asarray(levels / levels.sum(axis=-1, keepdims=True))


def _edges(sketches: Floats) -> Floats:
    """From (N, rows, columns, 3) to (N, rows, columns) gradients, in the strongest channel."""
    down, across = np.gradient(sketches, axis=(1, 2))
    return np.asarray(np.hypot(down, across).max(axis=-1))
