"""Picking the windows to learn from in one view.

Features are copied straight from the pyramid, so training sees the same approximated levels,
borders and rounding as detection.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwood import boxes as geometry
from boxwood.features.channels import Floats
from boxwood.features.pyramid import Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.results import EVERY_CLASS, Boxes
from boxwood.sliding.detector import Classifier, Search, scan
from boxwood.sliding.views import View
from boxwood.sliding.window import Window
from boxwood.suppression import survivors

_OBJECT_FROM = 0.5  # IoU
_BACKGROUND_BELOW = 0.45  # IoU
_SAME_SPOT = 0.5  # IoU
_INSIDE_REGION = 0.25  # of a window's area


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    """A view and its pyramid."""

    view: View
    search: Search
    pyramid: Pyramid

    def objects(self, window: Window) -> Boxes:
        truth = self.view.truth
        return truth[truth.counted & (truth.labels == window.label)].boxes

    def runs(self, window: Window) -> Ints:
        return window.runs(self.pyramid, self.search.steps(window, self.view.rgb))

    def boxes(self, window: Window, places: Ints) -> Boxes:
        height, width = self.view.rgb.shape[:2]
        return geometry.clip(window.boxes(self.pyramid, places), width, height)

    def positives(self, window: Window, rng: np.random.Generator) -> Bytes:
        """(N, F) a window on each object that fits one."""
        objects = self.objects(window)
        places, placed = window.places_near(self.pyramid, objects)
        if not placed.any():
            return window.features(self.pyramid, places[:0])
        fits = geometry.paired_iou(self.boxes(window, places), objects) >= _OBJECT_FROM
        return window.features(self.pyramid, places[fits])

    def random_negatives(self, window: Window, most: int, rng: np.random.Generator) -> Bytes:
        """(N, F) windows anywhere but on objects."""
        runs = self.runs(window)
        runs = runs[rng.integers(len(runs), size=2 * most)] if len(runs) else runs
        lanes = rng.integers(np.bitwise_count(runs[:, 1])) * window.stride
        places = np.unique(runs[:, 0] + lanes)
        places = rng.permutation(places[self._is_background(window, places)])
        return window.features(self.pyramid, places[:most])

    def hard_negatives(self, window: Window, classifier: Classifier, most: int) -> Bytes:
        """(N, F) the classifier's worst false alarms."""
        places, scores = scan(classifier, window, self.pyramid, self.runs(window))
        top = _top(scores, 200 * most)
        top = top[self._is_background(window, places[top])]
        return window.features(self.pyramid, self.peaks(window, places[top], scores[top], most))

    def peaks(self, window: Window, places: Ints, scores: Floats, most: int) -> Ints:
        """The best of `places`, each for a different spot."""
        top = _top(scores, 100 * most)
        boxes = window.boxes(self.pyramid, places[top])
        return places[top[survivors(boxes, scores[top].astype(float), _SAME_SPOT)[:most]]]

    def _is_background(self, window: Window, places: Ints) -> NDArray[np.bool_]:
        truth = self.view.truth
        truth = truth[(truth.labels == window.label) | (truth.labels == EVERY_CLASS)]
        if self.view.is_crop and len(truth):  # whatever else is in such a crop is unlabelled
            return np.zeros(len(places), bool)
        boxes = self.boxes(window, places)
        on_object = geometry.iou(boxes, truth.boxes) >= _BACKGROUND_BELOW
        ignored = geometry.share_inside(boxes, truth.boxes[~truth.counted]) >= _INSIDE_REGION
        return np.asarray(~np.hstack([on_object, ignored]).any(axis=1))


def _top(scores: Floats, most: int) -> NDArray[np.intp]:
    """The rows of the `most` highest scores, in no order."""
    if len(scores) <= most:
        return np.arange(len(scores))
    return np.argpartition(scores, -most)[-most:]
