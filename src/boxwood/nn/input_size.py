"""Choosing a network's input size, its training crop and whether to tile, from the user's boxes."""

import logging
import math
from collections import defaultdict

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.tile_cache import TileCache
from boxwood.models.letterbox import SIZE_DIVISOR, Letterbox, network_tiling
from boxwood.nn.anchors import Sizes, scale_range
from boxwood.structures import boxes as geometry
from boxwood.structures.masks import object_areas

log = logging.getLogger(__name__)

_SMALL_QUANTILE = 0.1  # of object sizes: the input is chosen for such an object
_TARGET_SIDE, _MIN_SIDE = 22, 10  # its side in the input, in pixels
_MIN_THICKNESS = 7  # pixels of the input, for a mask: nearly two cells of its prototypes
_MEASURED_IMAGES = 200
MIN_SIZE, _MAX_SIZE, _TILE_SIZE = 256, 640, 512
_CHEAP_CROP, _COSTLY_CROP = 320, 384


def choose_input(
    data: Dataset,
    size: int | None,
    tile: int | None,
    *,
    masks: bool = False,
    min_size: int = MIN_SIZE,
) -> tuple[Letterbox, int]:
    """The input, and the side of a tile in the images' own pixels or 0. Given ones are kept."""
    images = np.array([(s.width, s.height) for s in data if s.truth.is_object.any()])
    image_side = float(np.median(images.max(axis=1)))
    relative_sizes = object_sizes(data, Letterbox(1, 1), 0)  # of the image's longer side
    small = float(np.quantile(np.sqrt(relative_sizes.prod(axis=1)), _SMALL_QUANTILE))
    if tile is None and small * (size or _MAX_SIZE) < _MIN_SIDE and image_side > 1.5 * _MAX_SIZE:
        size = size or _TILE_SIZE
        tile = round(size * max(small * image_side / _TARGET_SIDE, 1))
        log.info("The objects are small, so images are cut into tiles of %d pixels.", tile)
    if tile:
        ideal = tile * _TARGET_SIDE / (small * image_side)
        size = size or _round_size(min(ideal, 2 * tile, _MAX_SIZE))
        return Letterbox(size, size), tile
    ideal = max(min(_TARGET_SIDE / small, 2 * image_side), min(min_size, image_side))
    if masks and not size:
        ideal = max(ideal, min(_MIN_THICKNESS / _relative_thickness(data), 2 * image_side))
    size = size or _round_size(min(ideal, _MAX_SIZE))
    shape = np.quantile(images / images.max(axis=1, keepdims=True), 0.9, axis=0)
    width, height = (_round_size(size * side / shape.max(), 0.2) for side in shape)
    return Letterbox(width, height), 0


def _relative_thickness(data: Dataset) -> float:
    """The median thickness of the thinnest class's masks, as a share of the image's longer side."""
    by_class = defaultdict(list)
    for sample in data.samples[:: math.ceil(len(data) / _MEASURED_IMAGES)]:
        truth = sample.truth[sample.truth.is_object & sample.truth.has_shape("masks")]
        lengths = np.hypot(*geometry.sizes(truth.boxes).T)
        thicknesses = np.maximum(object_areas(truth.boxes, truth.outlines) / lengths, 1)
        for label, thickness in zip(truth.labels, thicknesses, strict=True):
            by_class[label].append(thickness / max(sample.width, sample.height))
    return min((float(np.median(values)) for values in by_class.values()), default=1.0)


def letterbox_tiles(data: Dataset, letterbox: Letterbox, tile: int | None) -> TileCache:
    """The images at a size that suits this input or, with a `tile`, their tiles at its scale."""
    side = max(letterbox.size)
    if tile:
        return TileCache(data.samples, reduction=tile / side, tiling=network_tiling(side))
    return TileCache(data.samples, longest=2 * side)


def object_sizes(data: Dataset, letterbox: Letterbox, tile: int, count: int = 3000) -> Sizes:
    """(about count, 2) a sample of object sizes in the input, balanced over the classes."""
    sizes, labels, longest = [], [], max(letterbox.size)
    for sample in data:
        truth = sample.truth[sample.truth.is_object]
        scale = longest / tile if tile else letterbox.scale_for(sample.width, sample.height)
        sizes.append(np.minimum(geometry.sizes(truth.boxes) * scale, longest))
        labels.append(truth.labels)
    all_sizes, all_labels = np.concatenate(sizes), np.concatenate(labels)
    present, counts = np.unique(all_labels, return_counts=True)
    weights = np.minimum(counts, 30)  # a class of a few objects must not decide alone
    rng = np.random.default_rng(0)
    return np.concatenate(
        [
            rng.choice(all_sizes[all_labels == label], math.ceil(count * weight / weights.sum()))
            for label, weight in zip(present, weights, strict=True)
        ]
    )


def choose_crop(letterbox: Letterbox, sizes: Sizes, min_side: int) -> tuple[int, int]:
    """The width and height of a training crop. Small objects need less than the whole input."""
    longest = float(np.quantile(sizes.max(axis=1), 0.98))
    side = _round_size(max(2 * scale_range(sizes)[1], 1.5 * longest, min_side))
    if min(side, letterbox.width) * min(side, letterbox.height) > _COSTLY_CROP**2:
        side = _round_size(max(longest, _CHEAP_CROP), 0)  # more steps help more than context does
    return min(side, letterbox.width), min(side, letterbox.height)


def _round_size(pixels: float, slack: float = 0.5) -> int:
    return max(math.ceil(pixels / SIZE_DIVISOR - slack), 2) * SIZE_DIVISOR
