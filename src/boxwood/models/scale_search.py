"""Running a network on an image that is much larger than its training images.

Such an image shows either the usual scene in more pixels, or more of the scene with objects of the
usual size in pixels. The first is best shrunk to the network's input, and the second needs tiles.
The whole image is searched first. Unless that gives objects of the trained size, a few tiles are
probed at finer scales, and the image is tiled only if they show objects that were missed.
Every image is decided on its own, so results do not depend on the order of images.
In a video only the reference frames are probed, and any frame that is unlike its reference.

A scale is the number of input pixels per image pixel, and an octave is a factor of two.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated, NamedTuple, Protocol, Self, TypeGuard, runtime_checkable

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import PictureError
from boxwood.io.lazy_image import LazyImage, ReferenceFrame
from boxwood.models.backends import DetectorBackend
from boxwood.models.letterbox import Letterbox
from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine, Size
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
_SCENE_CHANGE = 0.2  # the share of a frame's pixels that have other colours after a cut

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

    def scales_above(self, whole_scale: float) -> list[float]:
        """The scales at which to look for objects that are too small at this one, finest first."""
        levels = math.ceil(math.log2(self.scale / whole_scale) - _TOLERANCE)
        return [self.scale / 2**level for level in range(levels)]

    def best_scale_for(self, found: Detections) -> float:
        """The scale at which these objects would have their trained size."""
        sides = np.maximum(geometry.longer_sides(found.boxes), 1)
        return float(median((np.take(self.sizes, found.labels) / sides).tolist()))


@runtime_checkable
class FixedInput(DetectorBackend, Protocol):
    """A backend that letterboxes every image into one input size."""

    @property
    def letterbox(self) -> Letterbox:
        """The resizing and padding that fit an image into the input."""

    @property
    def trained_scale(self) -> TrainedScale | None:
        """None for a model file that does not record it."""


def has_fixed_input(backend: DetectorBackend) -> TypeGuard[FixedInput]:
    """As `isinstance`, which for a protocol takes a tenth of a millisecond on Python 3.11."""
    return hasattr(backend, "trained_scale")


def predict_whole(backend: FixedInput, image: LazyImage) -> Detections:
    """Raw detections of one pass over the image, which is decoded no larger than that needs."""
    size = _whole_size(backend, image)
    found = backend.predict(image.resized(size), ANY_SIZE)
    return found if size == image.size else found.transform(Affine.resize(size, image.size))


def _whole_size(backend: FixedInput, image: LazyImage) -> Size:
    return min(backend.letterbox.fitted_size(*image.size), image.size)


def predict_at_best_scale(
    backend: FixedInput, image: LazyImage, calibrate: Calibrate
) -> Detections:
    """Raw detections from the whole image or, where its objects are too small for that, tiles."""
    trained = backend.trained_scale
    if trained is None or not trained.scales_above(backend.letterbox.scale_for(*image.size)):
        return predict_whole(backend, image)
    search = _ScaleSearch(backend, trained, image, calibrate)
    return search.follow_references() if image.references else search.predict_alone()


class _Outcome(NamedTuple):
    """What the search of one image gave, and how to tell whether another frame is like it."""

    tile_scale: float | None  # None where the whole image was best
    size: Size
    colours: NDArray[np.float64]  # a histogram that sums to 1
    has_small_objects: bool


class _ScaleSearch:
    """One image, of which the whole has been searched."""

    def __init__(
        self, backend: FixedInput, trained: TrainedScale, image: LazyImage, calibrate: Calibrate
    ) -> None:
        self.backend, self.trained, self.image, self.calibrate = backend, trained, image, calibrate
        self.size, self.whole_scale = image.size, backend.letterbox.scale_for(*image.size)
        self.whole = predict_whole(backend, image)
        self.likely = self.confident(self.whole, _LIKELY)
        self.seen = self.likely[self.likely.scores >= _CERTAIN]
        wanted = trained.best_scale_for(self.likely) if len(self.likely) else self.whole_scale
        self.has_small_objects = math.log2(wanted / self.whole_scale) >= _TOLERANCE
        self.has_trained_size = len(self.likely) > 0 and not self.has_small_objects
        self.is_settled = self.has_trained_size and len(self.seen) > 1  # so it needs no probe
        self._tiled: dict[float, Detections] = {}  # by scale

    def run(self) -> _Outcome:
        """Search the image as a reference for other frames."""
        return _Outcome(
            self._choose_tile_scale(), self.size, self._colours(), self.has_small_objects
        )

    def predict_alone(self) -> Detections:
        """The raw detections at the scale that this image itself needs."""
        scale = self._choose_tile_scale()
        return self.predict_tiles(scale) if scale else self.whole

    def follow_references(self) -> Detections:
        """A frame's raw detections, at the scale that its reference frames needed.

        Either of the two is enough for tiles, since probes can miss the few objects of a frame.
        """
        latest, *earlier = self.image.references
        if self.image.is_reference:
            latest.cached(self.calibrate, self.run)  # spares `_outcome_of` a second whole pass
        if self.is_settled:
            return self.whole
        colours, outcome = self._colours(), self._outcome_of(latest)
        if not outcome or not self._shows_scene_of(outcome, colours):
            return self.predict_alone()
        for one in outcome, *map(self._outcome_of, earlier):
            if one and one.tile_scale and self._shows_scene_of(one, colours):
                return self.predict_tiles(one.tile_scale)
        is_new = self.has_small_objects and not outcome.has_small_objects
        return self.predict_alone() if is_new else self.whole

    def _outcome_of(self, reference: ReferenceFrame) -> _Outcome | None:
        """None if it cannot be read, as may happen in a folder of frames."""

        def search() -> _Outcome:
            image = replace(reference.open(), references=(reference,))  # as the frame itself has
            return _ScaleSearch(self.backend, self.trained, image, self.calibrate).run()

        try:
            return reference.cached(self.calibrate, search)  # each detector has its own key
        except PictureError:
            return None

    def _shows_scene_of(self, outcome: _Outcome, colours: NDArray[np.float64]) -> bool:
        changed = np.abs(colours - outcome.colours).sum() / 2
        return outcome.size == self.size and bool(changed < _SCENE_CHANGE)

    def _colours(self) -> NDArray[np.float64]:
        """(64,) a colour histogram, which a cut changes and a moving camera hardly does."""
        rgb = self.image.resized(_whole_size(self.backend, self.image))
        step = max(max(rgb.shape) // 64, 1)
        bins = (rgb[::step, ::step].reshape(-1, 3) >> 6) @ (16, 4, 1)
        return np.bincount(bins, minlength=64) / len(bins)

    def _choose_tile_scale(self) -> float | None:
        """Probe finer scales. None unless they show objects that the whole image misses."""
        if self.is_settled:
            return None
        scales = self.trained.scales_above(self.whole_scale)
        missed = self.probe(scales, self.likely, 1 if self.has_trained_size else _MAX_PROBES)
        if not len(missed):
            return None

        def nearest_scale(found: Detections) -> float:
            wanted = self.trained.best_scale_for(found)
            return min([*scales, self.whole_scale], key=lambda one: abs(math.log(one / wanted)))

        # A probe holds few objects, so the scale is estimated again from all that the tiles hold.
        scale = max(nearest_scale(Detections.join([self.seen, missed])), scales[-1])
        if len(seen := self.confident(self.predict_tiles(scale), _CERTAIN)):
            scale = nearest_scale(seen)
        return None if scale == self.whole_scale else scale

    def confident(self, raw: Detections, probability: float) -> Detections:
        """The calibrated detections that pass their thresholds and have this probability."""
        found = self.calibrate(raw)
        return found[found.scores >= probability]

    def probe(self, scales: list[float], seen: Detections, count: int) -> Detections:
        """Confident detections that `seen` lacks, from one of up to `count` tiles."""
        for tile, scale in itertools.islice(self._probe_tiles(scales), count):
            found = self.confident(self._predict_tile(tile, scale), _CERTAIN)
            is_new = (geometry.ioa(found.boxes, seen.boxes) <= _SAME_OBJECT_IOA).all(axis=1)
            if is_new.any():
                return found[np.asarray(is_new)]
        return seen[:0]

    def predict_tiles(self, scale: float) -> Detections:
        """Raw detections of the tiles, and those of the whole image too large for one."""
        if scale not in self._tiled:
            self._tiled[scale] = self._merge_tiles(scale)
        return self._tiled[scale]

    def _merge_tiles(self, scale: float) -> Detections:
        whole, overlap = self.whole, self._overlap(scale)
        too_large = geometry.longer_sides(whole.boxes) > 2 * self.trained.largest / scale
        complete, cut = [whole[too_large]], []
        for tile in self._tiles(scale, overlap):
            found = self._predict_tile(tile, scale)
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

    def _predict_tile(self, tile: Tile, scale: float) -> Detections:
        """Raw detections of one tile, in the image's pixels."""
        size = max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)
        # Scaling a video's whole frame is quicker than resizing two tiles. For a JPEG it is not.
        scaled = self.image.read_small(size) if self.image.references else None
        if scaled is None:
            found = self.backend.predict(tile.cut(self.image.read()), ANY_SIZE)
            return found.transform(tile.to_image(self.size))
        factors = np.divide(size, self.size)
        x, y = np.rint(tile.area[:2] * factors).astype(int).tolist()
        width, height = self.backend.letterbox.size
        found = self.backend.predict(scaled[y : y + height, x : x + width].copy(), ANY_SIZE)
        return found.transform(Affine(tuple(1 / factors), tuple((x, y) / factors), self.size))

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

    def _probe_tiles(self, scales: list[float]) -> Iterator[tuple[Tile, float]]:
        """A tile of each scale in turn, with its scale; those with the most contrast first."""
        ranked = []
        for scale in scales:
            tiles = sorted(self._tiles(scale, np.zeros(2)), key=self._contrast, reverse=True)
            ranked.append([(tile, scale) for tile in tiles])
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*ranked)))

    def _contrast(self, tile: Tile) -> float:
        x0, y0, x1, y1 = tile.area
        step = max(max(x1 - x0, y1 - y0) // 32, 1)
        samples = self.image.read()[y0:y1:step, x0:x1:step]
        channels = np.ascontiguousarray(samples.transpose(2, 0, 1), np.float32).reshape(3, -1)
        return float(channels.std(axis=1).sum())
