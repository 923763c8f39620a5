"""Training images as a method sees them: shrunk, cut into tiles, and kept in a bounded cache."""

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
from boxwood.structures.detections import Boxes, BoxFlag, Truth
from boxwood.structures.masks import BoxMask
from boxwood.structures.tiling import Tile, Tiling

CACHE_BYTES = 512 * 2**20  # of decoded images

_WHOLE = 0.9  # of its area: with less of it in view, an object is ignored


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """Pixels, and the labels in their coordinates."""

    rgb: Rgb
    truth: Truth
    is_crop: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]


@dataclass(frozen=True, slots=True, eq=False)
class TileSample:
    """One tile of one image; often all of it."""

    sample: Sample
    tile: Tile
    truth: Truth  # in the tile's pixels


@dataclass(frozen=True, slots=True)
class Affine:
    """Where a view lies on a canvas: a point goes to point * scale + shift."""

    scale: tuple[float, float]  # a negative one mirrors
    shift: tuple[float, float]
    canvas: tuple[int, int]

    def of(self, boxes: Boxes) -> Boxes:
        corners = boxes.reshape(-1, 2, 2) * self.scale + self.shift
        return np.sort(corners, axis=1).reshape(-1, 4)

    def labels(self, truth: Truth, whole: float) -> Truth:
        """The labels on the canvas. Objects with less than `whole` of them on it are ignored."""
        moved = self.of(truth.boxes)
        boxes = geometry.clip(moved, *self.canvas)
        shown = geometry.areas(boxes)
        is_cut = truth.is_object & (shown < whole * geometry.areas(moved))
        marks = np.where(is_cut, BoxFlag.DIFFICULT, truth.flags).astype(np.uint8)
        outlines = truth.outlines and tuple(
            one.transform(self.scale, self.shift, self.canvas) if isinstance(one, BoxMask) else None
            for one in truth.outlines
        )
        return replace(truth, boxes=boxes, flags=marks, outlines=outlines)[shown > 0]


def _stencilled(sample: Sample) -> Truth:
    truth, size = sample.truth, (sample.width, sample.height)
    rows = zip(truth.outlines or [None] * len(truth), truth.boxes, strict=True)
    try:
        stencils = tuple(outline and BoxMask.of(outline, box, size) for outline, box in rows)
    except ValueError as error:
        raise LabelError(f"{sample.path}: {error}. Export its labels again.") from error
    return replace(truth, outlines=stencils)


class TileCache:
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

        With `masks`, the outlines of the pieces' objects are stencils; without, there are none.
        """
        self._masks = masks
        self._reduction, self._longest, self._tiling = reduction, longest, tiling
        self.pieces = [piece for sample in samples for piece in self._pieces_of(sample)]
        largest = 4 * max(math.prod(self._size_of(sample)) for sample in samples)
        cache: cachetools.LRUCache[object, list[Rgb]] = cachetools.LRUCache(
            max(cache_bytes, largest), lambda halvings: sum(one.nbytes for one in halvings)
        )
        self._halvings = cachetools.cached(cache, condition=threading.Condition())(self._read)

    def view(self, piece: TileSample) -> View:
        rgb = piece.tile.cut(self._halvings(piece.sample)[piece.tile.scope.halvings])
        return View(rgb, piece.truth, piece.sample.is_crop)

    def _size_of(self, sample: Sample) -> tuple[int, int]:
        factor = max(self._reduction, max(sample.width, sample.height) / self._longest)
        return max(round(sample.width / factor), 1), max(round(sample.height / factor), 1)

    def _pieces_of(self, sample: Sample) -> Iterator[TileSample]:
        width, height = self._size_of(sample)
        shrink = np.array([width / sample.width, height / sample.height])
        whole = _stencilled(sample) if self._masks else replace(sample.truth, outlines=None)
        for tile in self._tiling.tiles(width, height):
            scale, shift = shrink / 2**tile.scope.halvings, np.negative(tile.area[:2])
            truth = Affine(tuple(scale), tuple(shift), tile.size).labels(whole, _WHOLE)
            too_small = truth.is_object & (geometry.longer_sides(truth.boxes) < tile.scope.smallest)
            marks = np.where(too_small, BoxFlag.DIFFICULT, truth.flags).astype(np.uint8)
            yield TileSample(sample, tile, replace(truth, flags=marks))

    def _read(self, sample: Sample) -> list[Rgb]:
        rgb, size = sample.read(), self._size_of(sample)
        if rgb.shape[1::-1] != size:
            rgb = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.HAMMING))
        halvings = [rgb]
        while self._tiling.splits(*size) and min(size) > 1:
            size = size[0] // 2, size[1] // 2
            even = 0, 0, 2 * size[0], 2 * size[1]
            halvings.append(np.asarray(Image.fromarray(halvings[-1]).reduce(2, even)))
        return halvings


def shuffled_epochs(
    pieces: Sequence[TileSample], rng: np.random.Generator, run: int = 8
) -> Iterator[TileSample]:
    """The pieces over and over, shuffled anew for each round.

    Up to `run` tiles of one image stay together, so that decoding it again serves them all.
    """
    numbers: dict[Sample, int] = {}
    owners: NDArray[np.intp] = np.array(
        [numbers.setdefault(p.sample, len(numbers)) for p in pieces]
    )
    while len(pieces):
        shuffled = np.lexsort((rng.random(len(pieces)), owners))
        place = np.arange(len(pieces)) - np.searchsorted(owners[shuffled], owners[shuffled])
        runs = np.split(shuffled, np.flatnonzero(place % run == 0)[1:])
        for index in rng.permutation(len(runs)):
            yield from (pieces[row] for row in runs[index])
