"""Choosing windows and scales from the user's boxes."""

import logging
import math
from typing import Final

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.features.pyramid import STEPS_PER_OCTAVE, PyramidSpec
from boxwood.methods.sliding.search import Search
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.window import MOST_ENLARGED, Window
from boxwood.structures import boxes as geometry

log = logging.getLogger(__name__)

FEWEST_OBJECTS = 5
_LEAST_SIDE = 24  # pixels: smaller objects are enlarged until they have this many
_LONGEST = 12.0  # the most that a window is longer than it is wide
_SMALL = 0.04  # the quantile of sizes that the search starts from
_ALIKE = 1.7  # the ratio of aspects up to which a window suits a box: an IoU of 0.62
_MISFITS = 0.15  # the share of a class's boxes that may be left without such a window
_FEWEST_OF_A_SHAPE = 20  # boxes
_CELL: Final = 4


def plan_search(data: Dataset, settings: SlidingSettings, spacing: int) -> Search:
    """Give each class windows of its usual shapes, that reach down to its small objects."""
    truths = [sample.truth[sample.truth.is_object] for sample in data]
    sizes = geometry.sizes(np.concatenate([truth.boxes for truth in truths]))
    labels = np.concatenate([truth.labels for truth in truths])
    # A crop that is all object shows no surroundings to learn from.
    bare = [
        sample.is_crop and geometry.areas(truth.boxes).max() > 0.9 * sample.width * sample.height
        for sample, truth in zip(data, truths, strict=True)
        if len(truth)
    ]
    context = 0.0 if 2 * sum(bare) > len(bare) else settings.context

    counts = np.bincount(labels, minlength=len(data.classes))
    if counts.max() < FEWEST_OBJECTS:
        raise DataError(
            f"{data.root}: no class has more than {counts.max()} boxes in the training images, "
            f"which is too few to learn from. Label at least {FEWEST_OBJECTS}; 100 do far better."
        )
    if rare := [data.classes[label] for label in np.flatnonzero(counts < FEWEST_OBJECTS)]:
        log.warning(
            "Not learnt, with fewer than %d boxes to train on: %s.", FEWEST_OBJECTS, ", ".join(rare)
        )
    windows = tuple(
        _window(label, alike, settings.window, context, spacing)
        for label in np.flatnonzero(counts >= FEWEST_OBJECTS).tolist()
        for alike in _by_shape(sizes[labels == label], settings.shapes)
    )
    margins = np.array([np.subtract((w.columns, w.rows), w.box) / 2 for w in windows])
    pad_x, pad_y = np.ceil(margins.max(axis=0)).astype(int).tolist()
    search = Search(PyramidSpec(_CELL, (pad_x, pad_y)), windows)
    return search.starting_at(settings.min_size) if settings.min_size else search


def _by_shape(sizes: NDArray[np.float64], most: int) -> list[NDArray[np.float64]]:
    """Part (N, 2) sizes, by k-medians, into as few shapes as suit nearly all of them."""
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    groups = [sizes]
    for count in range(1, most + 1):
        centres = np.quantile(aspects, (np.arange(count) + 0.5) / count)
        for _ in range(10):
            nearest = np.abs(aspects[:, None] - centres).argmin(axis=1)
            if count > 1 and np.bincount(nearest, minlength=count).min() < _FEWEST_OF_A_SHAPE:
                return groups
            centres = np.array([np.median(aspects[nearest == k]) for k in range(count)])
        groups = [sizes[nearest == k] for k in range(count)]
        if np.mean(np.abs(aspects - centres[nearest]) > math.log(_ALIKE)) < _MISFITS:
            break
    return groups


def _window(
    label: int, sizes: NDArray[np.float64], most_side: int, context: float, spacing: int
) -> Window:
    """A window for objects of these (N, 2) sizes. Its side is the root of its box's area."""
    aspect = np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 1 / _LONGEST, _LONGEST)
    small = float(np.quantile(np.sqrt(sizes.prod(axis=1)), _SMALL))
    side = min(max(small, _LEAST_SIDE), most_side)
    box = side * np.sqrt([aspect, 1 / aspect]) / _CELL
    features = np.rint((box + 2 * context * side / _CELL) / spacing)
    columns, rows = (spacing * np.maximum(features, 2)).astype(int).tolist()
    first_step = max(math.floor(STEPS_PER_OCTAVE * math.log2(small / side)), MOST_ENLARGED)
    return Window(label, columns, rows, (float(box[0]), float(box[1])), first_step, spacing=spacing)
