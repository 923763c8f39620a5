"""Putting into words why an anomaly detector rejected a part. The verdict does not depend on it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.drawing import resize_heat
from boxwood.io.images import Rgb
from boxwood.models.backends import AnomalyMap
from boxwood.results.good_examples import GoodExamples, sketch
from boxwood.results.inspection import Reason

_MIN_COLOUR_CHANGE = 0.05  # of a cell's shares of red, green and blue, summed
_MIN_COLOUR_AREA = 0.08  # of the image
_MIN_SHAPE_CORRELATION = 0.85
_DARK_LEVEL = 0.1  # of the mean level; added to each channel, since black has no colour
_LARGE_AREA = 0.25  # of the image
_SAMPLED_SIDE = 128  # pixels, at least; a large image is sampled, not averaged


def reason_for(
    rgb: Rgb, raw: AnomalyMap, is_hot: NDArray[np.bool_], examples: GoodExamples
) -> Reason:
    """The reason for a reject. `is_hot` marks the cells of its map that reach the threshold."""
    step = max(min(rgb.shape[:2]) // _SAMPLED_SIDE, 1)
    query = sketch(Image.fromarray(rgb[::step, ::step]))
    # Cells outside the region of interest have the map's lowest score.
    is_inspected = resize_heat(raw.cells - raw.cells.min(), *query.shape[:2]) > 0
    if examples and _is_recoloured(query, is_inspected, examples):
        return Reason.COLOUR
    if raw.evidence and raw.evidence.whole > raw.evidence.local:
        return Reason.LAYOUT
    return Reason.LARGE if is_hot.mean() >= _LARGE_AREA else Reason.LOCAL


def _is_recoloured(
    query: NDArray[np.float32], is_inspected: NDArray[np.bool_], examples: GoodExamples
) -> bool:
    """Whether much of the image has colours that no good one has there, in the same shapes."""
    change = np.abs(_chromaticity(examples.sketches) - _chromaticity(query)).sum(axis=-1)
    is_changed = (change.min(axis=0) > _MIN_COLOUR_CHANGE) & is_inspected
    if is_changed.sum() <= _MIN_COLOUR_AREA * is_inspected.sum():
        return False
    return bool(
        (_edges(examples.sketches) @ _edges(query[None])[0]).max() >= _MIN_SHAPE_CORRELATION
    )


def _chromaticity(sketches: NDArray[np.float32]) -> NDArray[np.float32]:
    levels = sketches + _DARK_LEVEL
    return np.asarray(levels / levels.sum(axis=-1, keepdims=True))


def _edges(sketches: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, D) unit vectors of the strength of each cell's edges, whatever their colours."""
    strength = np.hypot(*np.gradient(sketches, axis=(1, 2))).max(axis=-1)
    rows = strength.reshape(len(sketches), -1)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6))
