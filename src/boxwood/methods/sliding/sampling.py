"""Sampling positives and negatives for training from augmented views of the images.

A small data set soon has no hard negatives left, so each view gets a random flip, scale and
colour jitter. Features are copied straight from the pyramid, so training sees the same
approximated levels, borders and rounding as detection.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.data.tile_cache import AnnotatedImage, TileCache, TileSample, shuffled_epochs
from boxwood.data.transforms import random_resize_flip, reflect_pad
from boxwood.features.channels import Floats
from boxwood.features.pyramid import Pyramid, nearest_octave
from boxwood.features.resampling import Bytes, Ints
from boxwood.methods.sliding.box_regression import regression_features
from boxwood.methods.sliding.detector import WindowClassifier, scan
from boxwood.methods.sliding.scan_plan import ScanPlan
from boxwood.methods.sliding.window import Window
from boxwood.models.context import TrainContext
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import EVERY_CLASS, Boxes
from boxwood.structures.nms import nms

Result = TypeVar("Result")
Samples = tuple[NDArray[Any], ...]  # arrays with one row per sample

_POSITIVE_IOU = 0.5
_NEGATIVE_IOU = 0.45
_NMS_IOU = 0.5
_IGNORE_IOA = 0.25  # of a window's area
_JITTER = 0.1  # the standard deviation of box deltas for regression samples
_TOTAL_CANDIDATES, _MIN_CANDIDATES = 200_000, 1000  # per view: for all windows, and for each
_VGA_PIXELS = 640 * 480  # the unit in which work is budgeted
_CROP_MARGIN = 8  # pixels
_SCALE, _ASPECT = 0.45, 0.05  # the ranges of the random scale and aspect, as powers of two
_MIN_VIEWS = 32  # even past the time limit, while a window has no sample


@dataclass(frozen=True, eq=False)
class PyramidView:
    """One augmented view of a training image, with its pyramid."""

    image: AnnotatedImage
    plan: ScanPlan
    pyramid: Pyramid

    @cached_property
    def labels(self) -> set[int]:
        """The classes of the objects in the view."""
        return set(self.image.truth.labels[self.image.truth.is_object].tolist())

    def objects(self, window: Window) -> Boxes:
        """(N, 4) the boxes of the window's class that are closest to it in aspect ratio."""
        if window.label not in self.labels:
            return np.empty((0, 4))
        truth = self.image.truth
        boxes = truth.boxes[truth.is_object & (truth.labels == window.label)]
        class_windows = [other for other in self.plan.windows if other.label == window.label]
        if len(class_windows) == 1:
            return np.asarray(boxes)
        width, height = geometry.sizes(boxes).T
        inverse_aspects = [other.box[1] / other.box[0] for other in class_windows]
        mismatch = np.abs(np.log(np.outer(width / height, inverse_aspects)))
        is_this_window = np.array([other.box == window.box for other in class_windows])
        return np.asarray(boxes[is_this_window[mismatch.argmin(axis=1)]])

    def runs(self, window: Window) -> Ints:
        """(R, 2) all positions of the window, as `Window.runs` gives them."""
        return window.runs(self.pyramid, self.plan.steps(window, self.image.rgb))

    def positives(self, window: Window) -> Bytes:
        """(N, F) the features of the best window on each object that has one."""
        objects = self.objects(window)
        return window.features(self.pyramid, self._match(window, objects, objects)[0])

    def jittered_positives(self, window: Window, rng: np.random.Generator) -> tuple[Bytes, Boxes]:
        """The (N, F) regression features and (N, 4) deltas of windows near the objects."""
        objects = self.objects(window).repeat(2, axis=0)
        noise = rng.normal(0, _JITTER, (len(objects), 3))[:, [0, 1, 2, 2]]
        jittered = geometry.decode_deltas(noise, objects)
        positions, objects = self._match(window, jittered, objects)
        deltas = geometry.encode_deltas(objects, window.boxes(self.pyramid, positions))
        return regression_features(window, self.pyramid, positions), deltas

    def random_negatives(self, window: Window, limit: int, rng: np.random.Generator) -> Bytes:
        """(N, F) windows anywhere but on objects."""
        runs = self.runs(window)
        runs = runs[rng.integers(len(runs), size=2 * limit)] if len(runs) else runs
        lanes = rng.integers(np.bitwise_count(runs[:, 1])) * window.stride
        positions = np.unique(runs[:, 0] + lanes)
        positions = rng.permutation(positions[self._is_background(window, positions)])
        return window.features(self.pyramid, positions[:limit])

    def hard_negatives(self, window: Window, classifier: WindowClassifier, limit: int) -> Bytes:
        """(N, F) the classifier's worst false positives, badly placed windows among them."""
        positions, scores = scan(classifier, window, self.pyramid, self.runs(window))
        top = _top(scores, self._candidate_limit(200 * limit))
        top = top[self._is_background(window, positions[top])]
        kept = self._suppress(window, positions[top], scores[top], limit)
        return window.features(self.pyramid, kept)

    def detections(self, window: Window, classifier: WindowClassifier, limit: int) -> Bytes:
        """(N, F) the classifier's best windows, true or false."""
        found = scan(classifier, window, self.pyramid, self.runs(window))
        return window.features(self.pyramid, self._suppress(window, *found, limit))

    def _candidate_limit(self, wanted: int) -> int:
        """How many of a window's top positions to examine: fewer where there are many classes."""
        return min(wanted, max(_TOTAL_CANDIDATES // len(self.plan.windows), _MIN_CANDIDATES))

    def _boxes(self, window: Window, positions: Ints) -> Boxes:
        return geometry.clip(window.boxes(self.pyramid, positions), *self.image.size)

    def _match(self, window: Window, targets: Boxes, objects: Boxes) -> tuple[Ints, Boxes]:
        """The positions nearest to `targets` whose windows overlap `objects`, and those objects."""
        positions = window.nearest_positions(self.pyramid, targets)
        objects = objects[: len(positions)]
        fits = geometry.paired_iou(self._boxes(window, positions), objects) >= _POSITIVE_IOU
        return positions[fits], objects[fits]

    def _suppress(self, window: Window, positions: Ints, scores: Floats, limit: int) -> Ints:
        """The best `limit` positions after NMS."""
        top = _top(scores, self._candidate_limit(100 * limit))
        boxes = window.boxes(self.pyramid, positions[top])
        return positions[top[nms(boxes, scores[top].astype(float), _NMS_IOU)[:limit]]]

    def _is_background(self, window: Window, positions: Ints) -> NDArray[np.bool_]:
        truth = self.image.truth
        is_relevant = (truth.labels == window.label) | (truth.labels == EVERY_CLASS)
        if self.image.is_crop and is_relevant.any():  # the rest of such a crop is unlabelled
            return np.zeros(len(positions), bool)
        boxes = self._boxes(window, positions)
        on_object = geometry.iou(boxes, truth.boxes[is_relevant]) >= _NEGATIVE_IOU
        ignored = geometry.ioa(boxes, truth.boxes[is_relevant & ~truth.is_object]) >= _IGNORE_IOA
        return np.asarray(~(on_object.any(axis=1) | ignored.any(axis=1)))


def _top(scores: Floats, limit: int) -> NDArray[np.intp]:
    """The rows of the `limit` highest scores, in no order."""
    if len(scores) <= limit:
        return np.arange(len(scores))
    return np.argpartition(scores, -limit)[-limit:]


@dataclass(frozen=True, slots=True, eq=False)
class WindowSampler:
    """Draws views of the tiles in parallel. The result does not depend on the number of threads."""

    cache: TileCache
    tiles: Sequence[TileSample]
    plan: ScanPlan
    mirror: bool
    rng: np.random.Generator
    threads: int

    def view_count(self, frames: float, max_epochs: int) -> int:
        """The number of views with as many pixels, at the largest scale, as `frames` VGA frames."""
        pixels = np.mean([math.prod(sample.tile.size) for sample in self.tiles])
        pixels /= 4.0 ** nearest_octave(self.plan.first_step)
        return min(math.ceil(frames * _VGA_PIXELS / pixels), max_epochs * len(self.tiles))

    def collect(
        self,
        extract: Callable[[PyramidView, int, np.random.Generator], Samples],
        count: int,
        quota: int,
        context: TrainContext,
        extended: TrainContext | None,
        stage: str,
    ) -> list[Samples]:
        """For each window, collect up to `quota` samples from `count` views, while time allows.

        `extract` takes a view and a window's index, and may return an empty tuple. While some
        window has no sample, collecting goes on for the time of `extended`, and for a few views
        at least.
        """
        windows = range(len(self.plan.windows))
        batches: list[list[Samples]] = [[] for _ in windows]
        counts = np.zeros(len(windows), int)

        def extract_all(view: PyramidView, rng: np.random.Generator) -> dict[int, Samples]:
            rngs = rng.spawn(len(windows))
            return {n: extract(view, n, rngs[n]) for n in windows if counts[n] < quota}

        for views, extracted in enumerate(self.map_views(extract_all, count, stage)):
            for n in np.flatnonzero(counts < quota).tolist():
                if extracted[n]:
                    batches[n].append(tuple(part[: quota - counts[n]] for part in extracted[n]))
                    counts[n] += len(batches[n][-1][0])
            may_wait = extended and (views < _MIN_VIEWS or not extended.is_out_of_time())
            is_waiting = may_wait and not counts.all()
            if counts.min() >= quota or (context.is_out_of_time() and not is_waiting):
                break
        return [tuple(map(np.concatenate, zip(*batches.pop(0), strict=True))) for _ in windows]

    def map_views(
        self, function: Callable[[PyramidView, np.random.Generator], Result], count: int, stage: str
    ) -> Iterator[Result]:
        """Yield `function` of `count` augmented views, in shuffled epochs over the tiles."""
        [order] = self.rng.spawn(1)
        seed = int(order.integers(2**62))

        def run(job: tuple[int, TileSample]) -> Result:
            rng = np.random.default_rng([seed, job[0]])
            view = self._augment(job[1], rng)
            return function(PyramidView(view, self.plan, self.plan.pyramid(view.rgb)), rng)

        jobs = enumerate(itertools.islice(shuffled_epochs(self.tiles, order), count))
        return track(ordered_map(run, jobs, self.threads), stage, count)

    def _augment(self, tile: TileSample, rng: np.random.Generator) -> AnnotatedImage:
        view = self.cache.read(tile)
        if min(view.size) < 8:
            return view
        if view.is_crop:  # otherwise the zero padding would reveal the crop's edges
            view = reflect_pad(view, _CROP_MARGIN)
        scale, aspect = rng.uniform(-1, 1, 2) * (_SCALE, _ASPECT)
        width, height = np.rint(view.size * 2 ** np.array([scale + aspect, scale - aspect]))
        return random_resize_flip(view, (int(width), int(height)), rng, mirror=self.mirror)
