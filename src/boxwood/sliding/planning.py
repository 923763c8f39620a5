"""Choosing windows and scales from the user's boxes."""

import logging
import math
from typing import Final

import numpy as np
from numpy.typing import NDArray

from boxwood import boxes as geometry
from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.features.pyramid import STEPS_PER_OCTAVE, PyramidSpec
from boxwood.sliding.detector import Search
from boxwood.sliding.settings import SlidingSettings
from boxwood.sliding.window import MOST_ENLARGED, Window

log = logging.getLogger(__name__)

FEWEST_OBJECTS = 5
_LEAST_SIDE = 24  # pixels: smaller objects are enlarged until they have this many
_LONGEST = 12.0  # the most that a window is longer than it is wide
_SMALL = 0.04  # the quantile of sizes that the search starts from
_CELL: Final = 4


def plan_search(data: Dataset, settings: SlidingSettings) -> Search:
    """Give each class a window of its usual shape, that reaches down to its small objects."""
    truths = [sample.truth[sample.truth.counted] for sample in data]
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
            f"{data.root}: no class has more than {counts.max()} boxes in the training pictures, "
            f"which is too few to learn from. Label at least {FEWEST_OBJECTS}; 100 do far better."
        )
    if rare := [data.classes[label] for label in np.flatnonzero(counts < FEWEST_OBJECTS)]:
        log.warning(
            "Not learnt, with fewer than %d boxes to train on: %s.", FEWEST_OBJECTS, ", ".join(rare)
        )
    windows = tuple(
        _window(int(label), sizes[labels == label], settings.window, context)
        for label in np.flatnonzero(counts >= FEWEST_OBJECTS)
    )
    margins = np.array([np.subtract((w.columns, w.rows), w.box) / 2 for w in windows])
    pad_x, pad_y = np.ceil(margins.max(axis=0)).astype(int).tolist()
    return Search(PyramidSpec(_CELL, (pad_x, pad_y)), windows)


def _window(label: int, sizes: NDArray[np.float64], most_side: int, context: float) -> Window:
    """A window for objects of these (N, 2) sizes. Its side is the root of its box's area."""
    aspect = np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 1 / _LONGEST, _LONGEST)
    small = float(np.quantile(np.sqrt(sizes.prod(axis=1)), _SMALL))
    side = min(max(small, _LEAST_SIDE), most_side)
    box = side * np.sqrt([aspect, 1 / aspect]) / _CELL
    columns, rows = np.maximum(np.rint(box + 2 * context * side / _CELL), 2).astype(int).tolist()
    first_step = max(math.floor(STEPS_PER_OCTAVE * math.log2(small / side)), MOST_ENLARGED)
    return Window(label, columns, rows, (float(box[0]), float(box[1])), first_step)
