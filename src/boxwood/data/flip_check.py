"""Checking whether horizontal flips are a safe augmentation. For arrows and digits they are not."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.tile_cache import TileCache, shuffled_epochs

log = logging.getLogger(__name__)

_MAX_IMAGES = 48
_THUMBNAIL = 16, 16
_MIN_OBJECTS = 8  # with fewer objects, a class could face one way by chance
_MAX_OBJECTS = 200
_MIN_AGREEMENT = 0.9


def may_mirror(cache: TileCache, classes: Sequence[str], rng: np.random.Generator) -> bool:
    """False if the objects of some class nearly all face the same way."""
    with_objects = [item for item in cache.tiles if item.truth.is_object.any()]
    thumbnails: dict[int, list[NDArray[np.uint8]]] = defaultdict(list)
    for item in itertools.islice(
        shuffled_epochs(with_objects, rng), min(len(with_objects), _MAX_IMAGES)
    ):
        image, truth = Image.fromarray(cache.read(item).rgb), item.truth[item.truth.is_object]
        for box, label in zip(truth.boxes.tolist(), truth.labels.tolist(), strict=True):
            if len(thumbnails[label]) < _MAX_OBJECTS:
                crop = image.resize(_THUMBNAIL, Image.Resampling.BILINEAR, tuple(box))
                thumbnails[label].append(np.asarray(crop))
    oriented = [
        classes[label] for label, crops in thumbnails.items() if faces_one_way(np.array(crops))
    ]
    if oriented:
        log.info("Horizontal flips are off, since every %s faces the same way.", oriented[0])
    return not oriented


def faces_one_way(thumbnails: NDArray[np.uint8]) -> bool:
    """Whether (N, H, W, 3) thumbnails share a consistent left-right asymmetry."""
    if len(thumbnails) < _MIN_OBJECTS:
        return False
    grey = thumbnails.mean(axis=3)
    edges = np.hypot(*np.gradient(grey, axis=(1, 2)))  # edges ignore the contrast's polarity
    asymmetry = (edges - edges[..., ::-1]).reshape(len(edges), -1)
    asymmetry /= np.linalg.norm(edges, axis=(1, 2))[:, None] + 1e-6
    others = (asymmetry.sum(axis=0) - asymmetry) / (len(asymmetry) - 1)
    # The 0.02 ignores the slight asymmetry that a half-pixel bias of the boxes gives all objects.
    return bool(np.mean((asymmetry * others).sum(axis=1) > 0.02) >= _MIN_AGREEMENT)
