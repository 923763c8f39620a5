"""Picking the windows to learn from in one view.

Features are copied straight from the pyramid, so training sees the same approximated levels,
borders and rounding as detection.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boxwood.data.tile_cache import View
from boxwood.features.channels import Floats
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.methods.sliding.detector import Classifier, scan
from boxwood.methods.sliding.refiner import features_to_refine
from boxwood.methods.sliding.search import Search
from boxwood.methods.sliding.window import Window
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import EVERY_CLASS, Boxes
from boxwood.structures.nms import nms

_OBJECT_FROM = 0.5  # IoU
_BACKGROUND_BELOW = 0.45  # IoU
_SAME_SPOT = 0.5  # IoU
_INSIDE_REGION = 0.25  # of a window's area
_NEAR = 0.1  # the spread of near misses, in the units of `boxes.offsets_to`
_ALL_CANDIDATES, _FEWEST_CANDIDATES = 200_000, 1000  # places in a view: of all windows, and of one


@dataclass(frozen=True, eq=False)
class Scene:
    """A view and its pyramid."""

    view: View
    search: Search
    pyramid: Pyramid

    @cached_property
    def labels(self) -> set[int]:
        """The classes that it shows."""
        return set(self.view.truth.labels[self.view.truth.is_object].tolist())

    def objects(self, window: Window) -> Boxes:
        """(N, 4) those of its class that no other window's shape suits better."""
        if window.label not in self.labels:
            return np.empty((0, 4))
        truth = self.view.truth
        boxes = truth.boxes[truth.is_object & (truth.labels == window.label)]
        rivals = [other for other in self.search.windows if other.label == window.label]
        if len(rivals) == 1:
            return np.asarray(boxes)
        width, height = geometry.sizes(boxes).T
        unlike = np.abs(np.log(np.outer(width / height, [w.box[1] / w.box[0] for w in rivals])))
        is_own = np.array([other.box == window.box for other in rivals])
        return np.asarray(boxes[is_own[unlike.argmin(axis=1)]])

    def runs(self, window: Window) -> Ints:
        return window.runs(self.pyramid, self.search.steps(window, self.view.rgb))

    def positives(self, window: Window) -> Bytes:
        """(N, F) a window on each object that fits one."""
        objects = self.objects(window)
        return window.features(self.pyramid, self._fitting(window, objects, objects)[0])

    def near_misses(self, window: Window, rng: np.random.Generator) -> tuple[Bytes, Boxes]:
        """Windows a little off the objects: what a refiner reads, and the (N, 4) offsets."""
        objects = self.objects(window).repeat(2, axis=0)
        shaken = geometry.decode_deltas(
            rng.normal(0, _NEAR, (len(objects), 3))[:, [0, 1, 2, 2]], objects
        )
        places, objects = self._fitting(window, shaken, objects)
        offsets = geometry.encode_deltas(objects, window.boxes(self.pyramid, places))
        return features_to_refine(window, self.pyramid, places), offsets

    def random_negatives(self, window: Window, most: int, rng: np.random.Generator) -> Bytes:
        """(N, F) windows anywhere but on objects."""
        runs = self.runs(window)
        runs = runs[rng.integers(len(runs), size=2 * most)] if len(runs) else runs
        lanes = rng.integers(np.bitwise_count(runs[:, 1])) * window.stride
        places = np.unique(runs[:, 0] + lanes)
        places = rng.permutation(places[self._is_background(window, places)])
        return window.features(self.pyramid, places[:most])

    def hard_negatives(self, window: Window, classifier: Classifier, most: int) -> Bytes:
        """(N, F) the classifier's worst false positives, badly placed windows among them."""
        places, scores = scan(classifier, window, self.pyramid, self.runs(window))
        top = _top(scores, self._candidates(200 * most))
        top = top[self._is_background(window, places[top])]
        return window.features(self.pyramid, self._peaks(window, places[top], scores[top], most))

    def detections(self, window: Window, classifier: Classifier, most: int) -> Bytes:
        """(N, F) the classifier's best windows, true or false."""
        found = scan(classifier, window, self.pyramid, self.runs(window))
        return window.features(self.pyramid, self._peaks(window, *found, most))

    def _candidates(self, wanted: int) -> int:
        """How many of one window's best places to examine: fewer where there are many classes."""
        return min(wanted, max(_ALL_CANDIDATES // len(self.search.windows), _FEWEST_CANDIDATES))

    def _boxes(self, window: Window, places: Ints) -> Boxes:
        return geometry.clip(window.boxes(self.pyramid, places), *self.view.size)

    def _fitting(self, window: Window, aims: Boxes, objects: Boxes) -> tuple[Ints, Boxes]:
        """The places nearest to `aims` at which the window covers its object, and those objects."""
        places = window.places_near(self.pyramid, aims)
        objects = objects[: len(places)]
        fits = geometry.paired_iou(self._boxes(window, places), objects) >= _OBJECT_FROM
        return places[fits], objects[fits]

    def _peaks(self, window: Window, places: Ints, scores: Floats, most: int) -> Ints:
        """The best of `places`, each for a different spot."""
        top = _top(scores, self._candidates(100 * most))
        boxes = window.boxes(self.pyramid, places[top])
        return places[top[nms(boxes, scores[top].astype(float), _SAME_SPOT)[:most]]]

    def _is_background(self, window: Window, places: Ints) -> NDArray[np.bool_]:
        truth = self.view.truth
        own = (truth.labels == window.label) | (truth.labels == EVERY_CLASS)
        if self.view.is_crop and own.any():  # whatever else is in such a crop is unlabelled
            return np.zeros(len(places), bool)
        boxes = self._boxes(window, places)
        on_object = geometry.iou(boxes, truth.boxes[own]) >= _BACKGROUND_BELOW
        ignored = geometry.ioa(boxes, truth.boxes[own & ~truth.is_object]) >= _INSIDE_REGION
        return np.asarray(~(on_object.any(axis=1) | ignored.any(axis=1)))


def _top(scores: Floats, most: int) -> NDArray[np.intp]:
    """The rows of the `most` highest scores, in no order."""
    if len(scores) <= most:
        return np.arange(len(scores))
    return np.argpartition(scores, -most)[-most:]
