"""Scanning one pyramid with a classifier for each window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import msgspec
import numpy as np

from boxwood.features.channels import Floats
from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid, PyramidSpec, nearest_octave
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.methods.sliding.box_regression import BoxRegressor
from boxwood.methods.sliding.crosstalk import coarse_runs, neighbour_runs
from boxwood.methods.sliding.scan_plan import ScanPlan, Transform
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.window import Offsets, Window
from boxwood.structures.detections import Detections
from boxwood.structures.nms import batched_nms
from boxwood.structures.tiling import SizeRange, Tiling

_TILE = 2048  # pixels of the first octave; its pyramid of ten planes takes about 40 MB


class WindowClassifier(Protocol):
    """Scores sliding windows, and rejects the unlikely ones."""

    def scan(self, cells: Bytes, runs: Ints, offsets: Offsets) -> tuple[Ints, Floats]:
        """Score windows, and return those that pass.

        Args:
            cells: A pyramid's buffer, flat.
            runs: (R, 2) the position of a run's first window, and a mask of the lanes to score.
            offsets: (F,) the offset of each feature from a window's position.

        Returns:
            The (N,) positions of those windows, and their (N,) scores.
        """

    def arrays(self) -> Arrays:
        """The arrays to save."""


def scan(
    classifier: WindowClassifier, window: Window, pyramid: Pyramid, runs: Ints
) -> tuple[Ints, Floats]:
    """The (N,) positions and (N,) scores of the windows in `runs` that the classifier passes."""
    return classifier.scan(pyramid.cells.ravel(), runs, window.offsets(pyramid))


def tiling_for(plan: ScanPlan, side: int | None) -> Tiling:
    """A tiling with this tile side in pixels. None chooses one that bounds the pyramid's memory."""
    if side is None:
        side = round(_TILE * 2.0 ** nearest_octave(plan.first_step))
    # The overlap is wide enough that larger objects fill a window in the halved image.
    longest = plan.cell * max(max(window.box) for window in plan.windows)
    return Tiling(side, min(max(side // 8, round(3.4 * longest)), side // 2))


@dataclass(frozen=True, slots=True, eq=False)
class WindowModel:
    """The classifier and box regressor of one window."""

    classifier: WindowClassifier
    regressor: BoxRegressor | None = None
    exciter: WindowClassifier | None = None  # coarse pass: only its hits' neighbours are scored

    def scan(self, window: Window, pyramid: Pyramid, steps: range) -> tuple[Ints, Floats]:
        """The (N,) positions and (N,) scores of the windows that pass, on the levels at `steps`."""
        if self.exciter and window.stride == 1:
            seeds, _ = scan(self.exciter, window, pyramid, coarse_runs(window, pyramid, steps))
            runs = neighbour_runs(window, pyramid, steps, seeds)
        else:
            runs = window.runs(pyramid, steps)
        return scan(self.classifier, window, pyramid, runs)


@dataclass(frozen=True, eq=False)
class SlidingDetector:
    """The backend of all sliding-window methods."""

    plan: ScanPlan  # as trained, before `min_size`
    models: tuple[WindowModel, ...]  # one per window
    settings: SlidingSettings

    @cached_property
    def tiling(self) -> Tiling:
        """How large images are cut into tiles."""
        return tiling_for(self._active_plan, self.settings.tile)

    @cached_property
    def _active_plan(self) -> ScanPlan:
        smallest = self.settings.min_size
        return self.plan.with_min_size(smallest) if smallest else self.plan

    def _plan_for(self, rgb: Rgb) -> ScanPlan:
        limit, megapixels = self.settings.skip_octave_above, rgb.shape[0] * rgb.shape[1] / 1e6
        if limit and megapixels > limit and not self.settings.min_size:
            return self.plan.shift_steps(STEPS_PER_OCTAVE)
        return self._active_plan

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """Detect objects in `size_range` in an (H, W, 3) image. Gives raw scores, after NMS."""
        plan, settings = self._plan_for(rgb), self.settings
        if settings.max_size:
            largest = settings.max_size / 2**size_range.halvings
            size_range = replace(size_range, largest=min(size_range.largest, largest))
        pyramid = plan.pyramid(rgb, size_range)
        parts = []
        for window, model in zip(plan.windows, self.models, strict=True):
            steps = plan.steps(window, rgb, size_range)
            positions, scores = self._scan(window, model, pyramid, steps)
            if len(positions):
                boxes = window.boxes(pyramid, positions)
                if model.regressor:
                    boxes = model.regressor.refine(boxes, pyramid, positions)
                labels = np.full(len(positions), window.label)
                parts.append(Detections(boxes, scores.astype(float), labels))
        return self._merge(Detections.join(parts))

    def _scan(
        self, window: Window, model: WindowModel, pyramid: Pyramid, steps: range
    ) -> tuple[Ints, Floats]:
        return model.scan(window, pyramid, steps)

    def _merge(self, found: Detections) -> Detections:
        settings = self.settings
        return batched_nms(found, settings.overlap, settings.overlap_of, voting=settings.voting)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and metadata to save."""
        plan = self.plan
        arrays = add_prefix("transform", plan.transform.arrays() if plan.transform else {})
        for n, model in enumerate(self.models):
            arrays |= add_prefix(f"{n}.classifier", model.classifier.arrays())
            if model.regressor:
                arrays |= add_prefix(f"{n}.refiner", model.regressor.arrays())
        stride = plan.cell // plan.spec.cell
        return arrays, {"spec": plan.spec, "windows": plan.windows, "stride": stride}


def load_detector(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: SlidingSettings,
    classes: int,
    transform: Transform | None,
    load_classifier: Callable[[Arrays, int], WindowClassifier],
    plan_type: type[ScanPlan] = ScanPlan,
) -> SlidingDetector:
    """Load what `SlidingDetector.export` saved. `load_classifier` also gets the feature count."""
    plain = msgspec.to_builtins(structure)
    windows = msgspec.convert(plain["windows"], tuple[Window, ...])
    plan = plan_type(msgspec.convert(plain["spec"], PyramidSpec), windows, transform)
    if max(window.label for window in windows) >= classes:
        raise ValueError("a window has a class that does not exist")
    models = []
    for n, window in enumerate(windows):
        regressor = None
        if saved := strip_prefix(arrays, f"{n}.refiner"):
            regressor = BoxRegressor(**saved)
            regressor.check(window, plan.planes)
        saved = strip_prefix(arrays, f"{n}.classifier")
        classifier = load_classifier(saved, window.feature_count(plan.planes))
        models.append(WindowModel(classifier, regressor))
    return SlidingDetector(plan, tuple(models), settings)
