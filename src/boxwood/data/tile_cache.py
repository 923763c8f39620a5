"""Training images, downscaled and cut into tiles, in an LRU cache of bounded size."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cachetools
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.dataset import Sample
from boxwood.errors import LabelError
from boxwood.io.images import Rgb
from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations
from boxwood.structures.masks import BoxMask, Outlines
from boxwood.structures.tiling import Tile, Tiling, halve

CACHE_BYTES = 512 * 2**20  # of decoded images
_TILES_PER_RUN = 8  # the most tiles of one image that are sampled in a row

_MIN_VISIBILITY = 0.9  # an object with a smaller share of its area in a tile is ignored there


@dataclass(frozen=True, slots=True, eq=False)
class AnnotatedImage:
    """An image, and its annotations in the same pixels."""

    rgb: Rgb
    truth: Annotations
    is_crop: bool = False  # the image is one cropped object, or cropped background

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.rgb.shape[1], self.rgb.shape[0]


@dataclass(frozen=True, slots=True, eq=False)
class TileSample:
    """One tile of one image. Without tiling, it is the whole image."""

    sample: Sample
    tile: Tile
    truth: Annotations  # in the tile's pixels


class TileCache:
    """The tiles of some images, whose pixels are decoded when they are first read."""

    def __init__(
        self,
        samples: Sequence[Sample],
        *,
        reduction: float = 1.0,
        longest: float = math.inf,
        tiling: Tiling = Tiling(),  # noqa: B008 - frozen
        cache_bytes: int = CACHE_BYTES,
        masks: bool = False,
    ) -> None:
        """Shrink images by `reduction`, and to `longest` pixels. `tiling` applies after that.

        With `masks`, outlines become `BoxMask`s; without, they are dropped.
        """
        self._masks = masks
        self._reduction, self._longest, self._tiling = reduction, longest, tiling
        self.tiles = [tile for sample in samples for tile in self._tiles_of(sample)]
        largest = 4 * max(math.prod(self._size_of(sample)) for sample in samples)
        self._cache_bytes = max(cache_bytes, largest)
        self._open_cache()

    def __getstate__(self) -> dict[str, object]:
        """A pickled copy holds no pixels."""
        return vars(self) | {"_pyramid": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._open_cache()

    def _open_cache(self) -> None:
        cache: cachetools.LRUCache[object, list[Rgb]] = cachetools.LRUCache(
            self._cache_bytes, lambda pyramid: sum(level.nbytes for level in pyramid)
        )
        self._pyramid = cachetools.cached(cache, condition=threading.Condition())(self._decode)

    def read(self, item: TileSample) -> AnnotatedImage:
        """A tile's pixels and annotations."""
        rgb = item.tile.cut(self._pyramid(item.sample)[item.tile.size_range.halvings])
        return AnnotatedImage(rgb, item.truth, item.sample.is_crop)

    def _size_of(self, sample: Sample) -> tuple[int, int]:
        factor = max(self._reduction, max(sample.width, sample.height) / self._longest)
        return max(round(sample.width / factor), 1), max(round(sample.height / factor), 1)

    def _tiles_of(self, sample: Sample) -> Iterator[TileSample]:
        width, height = self._size_of(sample)
        shrink = np.array([width / sample.width, height / sample.height])
        whole = replace(
            sample.truth, outlines=_box_masks(sample, shrink[0]) if self._masks else None
        )
        for tile in self._tiling.tiles(width, height):
            scale, shift = shrink / 2**tile.size_range.halvings, np.negative(tile.area[:2])
            truth = whole.crop(Affine(tuple(scale), tuple(shift), tile.size), _MIN_VISIBILITY)
            too_small = geometry.longer_sides(truth.boxes) < tile.size_range.smallest
            yield TileSample(sample, tile, truth.mark_difficult(too_small))

    def _decode(self, sample: Sample) -> list[Rgb]:
        rgb, size = sample.read(), self._size_of(sample)
        if rgb.shape[1::-1] != size:
            rgb = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.HAMMING))
        pyramid = [rgb]
        while self._tiling.splits(*size) and min(size) > 1:
            size = size[0] // 2, size[1] // 2
            pyramid.append(halve(pyramid[-1]))
        return pyramid


def _box_masks(sample: Sample, scale: float) -> Outlines:
    truth, size = sample.truth, (sample.width, sample.height)
    rows = zip(truth.outlines or [None] * len(truth), truth.boxes, strict=True)
    try:
        return tuple(outline and BoxMask.of(outline, box, size, scale) for outline, box in rows)
    except ValueError as error:
        raise LabelError(f"{sample.path}: {error}. Export its labels again.") from error


def useful_tiles(cache: TileCache, rng: np.random.Generator) -> list[TileSample]:
    """The tiles with objects, and at most half as many without."""
    positive = [tile for tile in cache.tiles if tile.truth.is_object.any()]
    negative = [tile for tile in cache.tiles if not tile.truth.is_object.any()]
    rows = rng.permutation(len(negative))[: math.ceil(len(positive) / 2)]
    return positive + [negative[row] for row in rows]


def shuffled_epochs(items: Sequence[TileSample], rng: np.random.Generator) -> Iterator[TileSample]:
    """Yield the tiles without end, in a new order each epoch.

    Up to `_TILES_PER_RUN` tiles of one image stay together, so that one decoding serves them all.
    """
    numbers: dict[Sample, int] = {}
    images: NDArray[np.intp] = np.array(
        [numbers.setdefault(item.sample, len(numbers)) for item in items]
    )
    while len(items):
        shuffled = np.lexsort((rng.random(len(items)), images))
        rank = np.arange(len(items)) - np.searchsorted(images[shuffled], images[shuffled])
        runs = np.split(shuffled, np.flatnonzero(rank % _TILES_PER_RUN == 0)[1:])
        for index in rng.permutation(len(runs)):
            yield from (items[row] for row in runs[index])
