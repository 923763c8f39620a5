"""Training pictures as a method sees them: shrunk, cut into tiles, and kept in a bounded cache."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cachetools
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood import boxes as geometry
from boxwood.data.dataset import Sample
from boxwood.media.pictures import Rgb
from boxwood.results import Boxes, Mark, Truth
from boxwood.tiles import Tile, Tiling

CACHE_BYTES = 512 * 2**20  # of decoded pictures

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
class Piece:
    """One tile of one picture; often all of it."""

    sample: Sample
    tile: Tile
    truth: Truth  # in the tile's pixels


def within(truth: Truth, moved: Boxes, size: tuple[int, int], whole: float = _WHOLE) -> Truth:
    """The labels, `moved` into a picture of this size. Objects less than `whole` are ignored."""
    boxes = geometry.clip(moved, *size)
    shown = geometry.areas(boxes)
    is_cut = truth.counted & (shown < whole * geometry.areas(moved))
    marks = np.where(is_cut, Mark.DIFFICULT, truth.marks).astype(np.uint8)
    return replace(truth, boxes=boxes, marks=marks)[shown > 0]


class Album:
    def __init__(
        self,
        samples: Sequence[Sample],
        *,
        reduction: float = 1.0,
        longest: float = math.inf,
        tiling: Tiling = Tiling(),  # noqa: B008 - frozen
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        """Shrink pictures by `reduction`, and to `longest` pixels. `tiling` applies after that."""
        self._reduction, self._longest, self._tiling = reduction, longest, tiling
        self.pieces = [piece for sample in samples for piece in self._pieces_of(sample)]
        largest = 4 * max(math.prod(self._size_of(sample)) for sample in samples)
        cache: cachetools.LRUCache[object, list[Rgb]] = cachetools.LRUCache(
            max(cache_bytes, largest), lambda halvings: sum(one.nbytes for one in halvings)
        )
        self._halvings = cachetools.cached(cache, condition=threading.Condition())(self._read)

    def view(self, piece: Piece) -> View:
        rgb = piece.tile.cut(self._halvings(piece.sample)[piece.tile.scope.halvings])
        return View(rgb, piece.truth, piece.sample.is_crop)

    def _size_of(self, sample: Sample) -> tuple[int, int]:
        factor = max(self._reduction, max(sample.width, sample.height) / self._longest)
        return max(round(sample.width / factor), 1), max(round(sample.height / factor), 1)

    def _pieces_of(self, sample: Sample) -> Iterator[Piece]:
        width, height = self._size_of(sample)
        boxes = sample.truth.boxes * ((width / sample.width, height / sample.height) * 2)
        for tile in self._tiling.tiles(width, height):
            truth = within(sample.truth, tile.from_picture(boxes), tile.size)
            too_small = truth.counted & (geometry.longer_sides(truth.boxes) < tile.scope.smallest)
            marks = np.where(too_small, Mark.DIFFICULT, truth.marks).astype(np.uint8)
            yield Piece(sample, tile, replace(truth, marks=marks))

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


def rounds(pieces: Sequence[Piece], rng: np.random.Generator, run: int = 8) -> Iterator[Piece]:
    """The pieces over and over, shuffled anew for each round.

    Up to `run` tiles of one picture stay together, so that decoding it again serves them all.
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
