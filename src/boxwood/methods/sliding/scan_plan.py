"""The scan plan: which windows slide over which pyramid levels, chosen from the labelled boxes."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.features.channels import CHANNELS
from boxwood.features.filters import FilterBank
from boxwood.features.hog import BlockNormaliser
from boxwood.features.pyramid import (
    STEPS_PER_OCTAVE,
    Pyramid,
    PyramidSpec,
    build_pyramid,
    nearest_octave,
)
from boxwood.io.images import Rgb
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.window import MIN_STEP, Window
from boxwood.runtime.text import plural
from boxwood.structures import boxes as geometry
from boxwood.structures.tiling import ANY_SIZE, SizeRange

log = logging.getLogger(__name__)

Transform = FilterBank | BlockNormaliser  # turns a pyramid's ten channels into other planes

_MIN_OBJECTS = 5
_MIN_SIDE = 24  # pixels: smaller objects are enlarged until they have this many
_MAX_ASPECT = 12.0
_SMALL_QUANTILE = 0.04  # of object sizes, at which the scan starts
_MAX_ASPECT_MISMATCH = 1.7  # between a box and its window: an IoU of 0.62
_MAX_UNMATCHED = 0.15  # the share of a class's boxes that may be left without such a window
_MIN_CLUSTER_SIZE = 20  # boxes
_SLACK = 0.5  # pyramid steps: a size is rounded to the nearest level
_CELL: Final = 4


@dataclass(frozen=True, slots=True)
class ScanPlan:
    """The pyramid's parameters, its filters, and the windows that scan it."""

    spec: PyramidSpec
    windows: tuple[Window, ...]
    transform: Transform | None = None

    @property
    def planes(self) -> int:
        """The number of feature planes that the windows see."""
        return self.transform.planes if self.transform else CHANNELS

    @property
    def cell(self) -> int:
        """The side of the windows' cells, in pixels."""
        return self.spec.cell * (self.transform.stride if self.transform else 1)

    @property
    def first_step(self) -> int:
        """The pyramid step of the largest scale that any window scans."""
        return min(window.first_step for window in self.windows)

    def shift_steps(self, steps: int) -> Self:
        """The same plan for images that are larger by this many pyramid steps."""
        windows = tuple(replace(w, first_step=w.first_step + steps) for w in self.windows)
        return replace(self, windows=windows)

    def with_larger_scales(self) -> Self:
        """The same plan, plus up to three larger scales that need no further octave."""
        lowest = max(nearest_octave(self.first_step) * STEPS_PER_OCTAVE - 3, MIN_STEP)
        windows = (replace(w, first_step=max(w.first_step - 3, lowest)) for w in self.windows)
        return replace(self, windows=tuple(windows))

    def with_min_size(self, size: float) -> Self:
        """The same plan for objects whose longer side is this many pixels or more."""
        windows = (replace(w, first_step=self._step_from(w, size)) for w in self.windows)
        return replace(self, windows=tuple(windows))

    def steps(self, window: Window, rgb: Rgb, size_range: SizeRange = ANY_SIZE) -> range:
        """The pyramid steps at which a window scans this image."""
        first = window.first_step - STEPS_PER_OCTAVE * size_range.halvings
        last = window.last_step(rgb.shape[1], rgb.shape[0], self.cell)
        if size_range.smallest:
            first = max(first, self._step_from(window, size_range.smallest))
        if size_range.largest < math.inf:
            last = min(last, math.floor(window.step_for(size_range.largest, self.cell) + _SLACK))
        return range(first, last + 1)

    def pyramid(self, rgb: Rgb, size_range: SizeRange = ANY_SIZE) -> Pyramid:
        """Build the levels that any of the windows needs."""
        ranges = [self.steps(window, rgb, size_range) for window in self.windows]
        first = min((steps.start for steps in ranges if steps), default=0)
        stop = max((steps.stop for steps in ranges if steps), default=0)
        return self.build_levels(rgb, range(first, stop))

    def build_levels(self, rgb: Rgb, steps: range) -> Pyramid:
        """The planes that the windows see, at `steps`."""
        pyramid = build_pyramid(rgb, self.spec, steps)
        return self.transform(pyramid) if self.transform else pyramid

    def _step_from(self, window: Window, size: float) -> int:
        return max(math.ceil(window.step_for(size, self.cell) - _SLACK), MIN_STEP)


def plan_scan(data: Dataset, settings: SlidingSettings, spacing: int) -> ScanPlan:
    """Give each class windows of its usual aspect ratios, and scales for its small objects."""
    truths = [sample.truth[sample.truth.is_object] for sample in data]
    sizes = geometry.sizes(np.concatenate([truth.boxes for truth in truths]))
    labels = np.concatenate([truth.labels for truth in truths])
    # A tight crop shows no context to learn from.
    is_tight_crop = [
        sample.is_crop and geometry.areas(truth.boxes).max() > 0.9 * sample.width * sample.height
        for sample, truth in zip(data, truths, strict=True)
        if len(truth)
    ]
    context = 0.0 if 2 * sum(is_tight_crop) > len(is_tight_crop) else settings.context

    counts = np.bincount(labels, minlength=len(data.classes))
    if counts.max() < _MIN_OBJECTS:
        raise DataError(
            f"{data.root}: no class has more than {plural(int(counts.max()), 'box')} in the "
            f"training images, which is too few. Label at least {_MIN_OBJECTS}; 100 do far better."
        )
    if rare := [data.classes[label] for label in np.flatnonzero(counts < _MIN_OBJECTS)]:
        names = ", ".join(rare)
        log.warning("Not learnt, with fewer than %d boxes to train on: %s.", _MIN_OBJECTS, names)
    windows = tuple(
        _plan_window(label, cluster, settings.window, context, spacing)
        for label in np.flatnonzero(counts >= _MIN_OBJECTS).tolist()
        for cluster in _cluster_aspects(sizes[labels == label], settings.shapes)
    )
    margins = np.array([np.subtract((w.columns, w.rows), w.box) / 2 for w in windows])
    pad_x, pad_y = np.ceil(margins.max(axis=0)).astype(int).tolist()
    plan = ScanPlan(PyramidSpec(_CELL, (pad_x, pad_y)), windows)
    return plan.with_min_size(settings.min_size) if settings.min_size else plan


def _cluster_aspects(sizes: NDArray[np.float64], max_clusters: int) -> list[NDArray[np.float64]]:
    """Cluster (N, 2) sizes by aspect ratio, with k-medians and as few clusters as suffice."""
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    groups = [sizes]
    for count in range(1, max_clusters + 1):
        centres = np.quantile(aspects, (np.arange(count) + 0.5) / count)
        for _ in range(10):
            nearest = np.abs(aspects[:, None] - centres).argmin(axis=1)
            if count > 1 and np.bincount(nearest, minlength=count).min() < _MIN_CLUSTER_SIZE:
                return groups
            centres = np.array([np.median(aspects[nearest == k]) for k in range(count)])
        groups = [sizes[nearest == k] for k in range(count)]
        is_unmatched = np.abs(aspects - centres[nearest]) > math.log(_MAX_ASPECT_MISMATCH)
        if is_unmatched.mean() < _MAX_UNMATCHED:
            break
    return groups


def _plan_window(
    label: int, sizes: NDArray[np.float64], max_side: int, context: float, spacing: int
) -> Window:
    """A window for objects of these (N, 2) sizes. Its size is the square root of its box's area."""
    aspect = np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 1 / _MAX_ASPECT, _MAX_ASPECT)
    small = float(np.quantile(np.sqrt(sizes.prod(axis=1)), _SMALL_QUANTILE))
    side = min(max(small, _MIN_SIDE), max_side)
    box = side * np.sqrt([aspect, 1 / aspect]) / _CELL
    features = np.rint((box + 2 * context * side / _CELL) / spacing)
    columns, rows = (spacing * np.maximum(features, 2)).astype(int).tolist()
    first_step = max(math.floor(STEPS_PER_OCTAVE * math.log2(small / side)), MIN_STEP)
    return Window(label, columns, rows, (float(box[0]), float(box[1])), first_step, spacing=spacing)
