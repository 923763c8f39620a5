"""Choosing a network's input size, and whether to tile, from the user's boxes."""

import logging
import math

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.tile_cache import TileCache
from boxwood.models.letterbox import SIZE_DIVISOR, Letterbox
from boxwood.nn.anchors import Sizes, side_range
from boxwood.nn.settings import LEAST_PROPOSALS
from boxwood.structures import boxes as geometry

log = logging.getLogger(__name__)

_SMALL = 0.1  # the quantile of object sizes that the input is chosen for
_WANTED, _TOO_SMALL = 22, 10  # pixels a side of such an object in the input
_LEAST_SIZE, _MOST_SIZE, _TILE_SIZE = 256, 640, 512
_LEAST_CROP, _CHEAP_CROP, _COSTLY_CROP = 224, 320, 384


def choose_frame(data: Dataset, size: int | None, tile: int | None) -> tuple[Letterbox, int]:
    """The input, and the side of a tile in the images' own pixels or 0. Given ones are kept."""
    images = np.array([(s.width, s.height) for s in data if s.truth.is_object.any()])
    usual = float(np.median(images.max(axis=1)))
    unit = Letterbox(1, 1)
    small = _small_side(object_sizes(data, unit, 0))  # as a share of its image's longer side
    if tile is None and small * (size or _MOST_SIZE) < _TOO_SMALL and usual > 1.5 * _MOST_SIZE:
        size = size or _TILE_SIZE
        tile = round(size * max(small * usual / _WANTED, 1))
        log.info("The objects are small, so images are cut into tiles of %d pixels.", tile)
    if tile:
        size = size or _rounded(min(tile * _WANTED / (small * usual), 2 * tile, _MOST_SIZE))
        return Letterbox(size, size), tile
    wanted = max(min(_WANTED / small, 2 * usual), min(_LEAST_SIZE, usual))
    size = size or _rounded(min(wanted, _MOST_SIZE))
    width, height = np.quantile(images / images.max(axis=1, keepdims=True), 0.9, axis=0)
    return Letterbox(
        *(_rounded(size * side / max(width, height), 0.2) for side in (width, height))
    ), 0


def object_sizes(data: Dataset, frame: Letterbox, tile: int, count: int = 3000) -> Sizes:
    """(about count, 2) sizes of objects in the input, with as many for each class."""
    sizes, labels = [], []
    for sample in data:
        truth = sample.truth[sample.truth.is_object]
        scale = max(frame.size) / tile if tile else frame.scale_for(sample.width, sample.height)
        sizes.append(np.minimum(geometry.sizes(truth.boxes) * scale, max(frame.size)))
        labels.append(truth.labels)
    every, owners = np.concatenate(sizes), np.concatenate(labels)
    present, counts = np.unique(owners, return_counts=True)
    shares = np.minimum(counts, 30)  # a class of a few objects must not decide alone
    rng = np.random.default_rng(0)
    return np.concatenate(
        [
            rng.choice(every[owners == label], math.ceil(count * share / shares.sum()))
            for label, share in zip(present, shares, strict=True)
        ]
    )


def choose_crop(frame: Letterbox, sizes: Sizes) -> tuple[int, int]:
    """The part of the input that a step sees. Around small objects, the rest would be waste."""
    longest = float(np.quantile(sizes.max(axis=1), 0.98))
    side = _rounded(max(2 * side_range(sizes)[1], 1.5 * longest, _LEAST_CROP))
    if min(side, frame.width) * min(side, frame.height) > _COSTLY_CROP**2:
        side = _rounded(max(longest, _CHEAP_CROP), 0)  # more steps teach more than surroundings do
    return min(side, frame.width), min(side, frame.height)


def choose_proposals(album: TileCache) -> int:
    """Several for each object of the fullest image."""
    return min(
        max(LEAST_PROPOSALS, 5 * max(int(p.truth.is_object.sum()) for p in album.pieces)),
        10_000,
    )


def _small_side(sizes: Sizes) -> float:
    return float(np.quantile(np.sqrt(sizes.prod(axis=1)), _SMALL))


def _rounded(pixels: float, slack: float = 0.5) -> int:
    return max(math.ceil(pixels / SIZE_DIVISOR - slack), 2) * SIZE_DIVISOR
