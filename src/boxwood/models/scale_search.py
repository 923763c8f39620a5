"""Running a network on an image that is much larger than its training images.

Such an image shows either the usual scene in more pixels, or more of the scene with objects of the
usual size in pixels. The first is best shrunk to the network's input, and the second needs tiles.
The whole image is searched first. Unless that gives objects of the trained size, a few tiles are
probed at finer scales, and the image is tiled only if they show objects that were missed.
Every image is decided on its own, so results do not depend on the order of images.

A scale is the number of input pixels per image pixel, and an octave is a factor of two.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Protocol, Self, runtime_checkable

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.io.images import Rgb
from boxwood.models.backends import DetectorBackend
from boxwood.models.letterbox import Letterbox
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.tiling import ANY_SIZE, Tile, tile_grid

# From raw detections to those that pass their thresholds, with calibrated scores.
Calibrate = Callable[[Detections], Detections]

_TOLERANCE = 0.45  # octaves by which objects may be too small; training rescales about as much
_MAX_PROBES = 4
# At a wrong scale a network gives many weak false positives, so only these probabilities count.
_LIKELY, _CERTAIN = 0.7, 0.9
_SAME_OBJECT_IOA = 0.7  # a box that lies this far inside another is the same object
_SEAM_MARGIN = 4  # pixels of the input: a box this near to a seam is cut by it
_MAX_OVERLAP = 0.6  # of a tile's side

_Positive = Annotated[float, Meta(ge=1e-4, le=1e5)]


@dataclass(frozen=True, slots=True)
class TrainedScale:
    """How large a network saw its training images and their objects."""

    scale: _Positive  # of the larger training images
    sizes: tuple[_Positive, ...]  # each class's median longer side, in the input's pixels
    largest: _Positive  # the longer side of a large object, in the input's pixels

    @classmethod
    def of(cls, data: Dataset, letterbox: Letterbox) -> Self:
        """Measure a training set as the network's letterbox resizes it."""
        scales = [letterbox.scale_for(sample.width, sample.height) for sample in data]
        truths = [sample.truth[sample.truth.is_object] for sample in data]
        labels = np.concatenate([truth.labels for truth in truths])
        sides = np.concatenate([geometry.longer_sides(truth.boxes) for truth in truths])
        sides = np.maximum(sides * np.repeat(scales, [len(truth) for truth in truths]), 1)
        by_class = [sides[labels == label] for label in range(len(data.classes))]
        sizes = tuple(float(np.median(own if len(own) else sides)) for own in by_class)
        return cls(
            float(np.quantile(scales, 0.1)), sizes, max(float(np.quantile(sides, 0.98)), *sizes)
        )

    def check(self, classes: int) -> None:
        """Raise a `ValueError` unless there is one size for each of so many classes."""
        if len(self.sizes) != classes:
            raise ValueError("each class must have one trained size")

    def best_scale_for(self, found: Detections) -> float:
        """The scale at which these objects would have their trained size."""
        sides = np.maximum(geometry.longer_sides(found.boxes), 1)
        return float(np.median(np.take(self.sizes, found.labels) / sides))


@runtime_checkable
class FixedInput(DetectorBackend, Protocol):
    """A backend that letterboxes every image into one input size."""

    @property
    def letterbox(self) -> Letterbox:
        """The resizing and padding that fit an image into the input."""

    @property
    def trained_scale(self) -> TrainedScale | None:
        """None for a model file that does not record it."""


def predict_at_best_scale(backend: FixedInput, rgb: Rgb, calibrate: Calibrate) -> Detections:
    """Raw detections from the whole image or, where its objects are too small for that, tiles."""
    whole, trained = backend.predict(rgb, ANY_SIZE), backend.trained_scale
    if trained is None:
        return whole
    whole_scale = backend.letterbox.scale_for(rgb.shape[1], rgb.shape[0])
    finer_levels = math.ceil(math.log2(trained.scale / whole_scale) - _TOLERANCE)
    if finer_levels <= 0:
        return whole
    scales = [trained.scale / 2**level for level in range(finer_levels)]
    search = _ScaleSearch(backend, trained, rgb, calibrate)

    seen, likely = search.confident(whole, _CERTAIN), search.confident(whole, _LIKELY)
    has_trained_size = (
        len(likely) > 0 and math.log2(trained.best_scale_for(likely) / whole_scale) < _TOLERANCE
    )
    if has_trained_size and len(seen) > 1:
        return whole
    missed = search.probe(scales, likely, 1 if has_trained_size else _MAX_PROBES)
    if not len(missed):
        return whole

    def nearest_scale(found: Detections) -> float:
        wanted = trained.best_scale_for(found)
        return min([*scales, whole_scale], key=lambda scale: abs(math.log(scale / wanted)))

    # A probe holds few objects, so the scale is estimated again from all that the tiles hold.
    scale = max(nearest_scale(Detections.join([seen, missed])), scales[-1])
    tiled = search.predict_tiles(scale, whole)
    seen = search.confident(tiled, _CERTAIN)
    if len(seen) and (better := nearest_scale(seen)) != scale:
        return whole if better == whole_scale else search.predict_tiles(better, whole)
    return tiled


@dataclass(frozen=True, slots=True, eq=False)
class _ScaleSearch:
    backend: FixedInput
    trained: TrainedScale
    rgb: Rgb
    calibrate: Calibrate

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]

    def confident(self, raw: Detections, probability: float) -> Detections:
        """The calibrated detections that pass their thresholds and have this probability."""
        found = self.calibrate(raw)
        return found[found.scores >= probability]

    def probe(self, scales: list[float], seen: Detections, count: int) -> Detections:
        """Confident detections that `seen` lacks, from one of up to `count` tiles."""
        for tile in itertools.islice(self._probe_tiles(scales), count):
            found = self.confident(self._predict_tile(tile), _CERTAIN)
            is_new = (geometry.ioa(found.boxes, seen.boxes) <= _SAME_OBJECT_IOA).all(axis=1)
            if is_new.any():
                return found[np.asarray(is_new)]
        return seen[:0]

    def predict_tiles(self, scale: float, whole: Detections) -> Detections:
        """Raw detections of the tiles, and those of the `whole` image too large for one."""
        overlap = self._overlap(scale)
        too_large = geometry.longer_sides(whole.boxes) > 2 * self.trained.largest / scale
        complete, cut = [whole[too_large]], []
        for tile in self._tiles(scale, overlap):
            found = self._predict_tile(tile)
            gaps = self._gaps_to_seams(found.boxes, tile)
            # A box in the overlap that is nearer to this tile's edge belongs to the next tile.
            depths = gaps + np.tile(geometry.sizes(found.boxes), 2) / 2
            is_own = (depths / np.tile(overlap, 2)).min(axis=1) >= 0.4
            is_cut = gaps.min(axis=1) < _SEAM_MARGIN / scale
            complete.append(found[is_own & ~is_cut])
            cut.append(found[is_own & is_cut])
        kept, parts = Detections.join(complete), Detections.join(cut)
        objects = self.calibrate(kept)
        inside = geometry.ioa(parts.boxes, objects.boxes) > _SAME_OBJECT_IOA
        is_duplicate = (inside & (parts.labels[:, None] == objects.labels)).any(axis=1)
        settings = self.backend.settings
        return batched_nms(
            Detections.join([kept, parts[~is_duplicate]]), settings.overlap, settings.overlap_of
        )

    def _predict_tile(self, tile: Tile) -> Detections:
        """Raw detections of one tile, in the image's pixels."""
        found = self.backend.predict(tile.cut(self.rgb), ANY_SIZE)
        return found.transform(tile.to_image(self.size))

    def _gaps_to_seams(self, boxes: Boxes, tile: Tile) -> Boxes:
        """(N, 4) from each side of a box to the tile's; infinite where the image ends there."""
        is_seam = np.not_equal(tile.area, (0, 0, *self.size))
        return np.where(is_seam, (boxes - tile.area) * (1, 1, -1, -1), np.inf)

    def _overlap(self, scale: float) -> NDArray[np.float64]:
        """(2,) the overlap in x and y, in the image's pixels, which holds a large object."""
        limit = _MAX_OVERLAP * np.array(self.backend.letterbox.size)
        return np.asarray(np.minimum(1.25 * self.trained.largest, limit) / scale)

    def _tiles(self, scale: float, overlap: NDArray[np.float64]) -> list[Tile]:
        """Tiles that fill the network's input at this scale."""
        sides = [math.ceil(side / scale) for side in self.backend.letterbox.size]
        return tile_grid(self.size, sides, np.maximum(sides - overlap, 1).tolist())

    def _probe_tiles(self, scales: list[float]) -> Iterator[Tile]:
        """A tile of each scale in turn, those with the most contrast first."""
        grids = [self._tiles(scale, np.zeros(2)) for scale in scales]
        ranked = [sorted(tiles, key=self._contrast, reverse=True) for tiles in grids]
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*ranked)))

    def _contrast(self, tile: Tile) -> float:
        x0, y0, x1, y1 = tile.area
        step = max(max(x1 - x0, y1 - y0) // 32, 1)
        return float(self.rgb[y0:y1:step, x0:x1:step].std(axis=(0, 1)).sum())
