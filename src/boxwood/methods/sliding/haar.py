"""An attentional cascade of boosted stumps on Haar-like features.

Viola and Jones, "Robust Real-Time Face Detection", IJCV 2004.
"""

import itertools
import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.features.channels import Floats
from boxwood.features.haar import HaarFeatures, grey_pyramid
from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid
from boxwood.features.resampling import Bytes, Ints
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.learning.boosting import boost, stack_trees
from boxwood.methods.sliding import training
from boxwood.methods.sliding.detector import SlidingDetector, WindowModel, load_detector, tiling_for
from boxwood.methods.sliding.haar_cascade import LEAVES, HaarCascade
from boxwood.methods.sliding.scan_plan import ScanPlan, plan_scan
from boxwood.methods.sliding.settings import HaarSettings
from boxwood.methods.sliding.window import Window
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.runtime.events import track
from boxwood.structures.detections import Detections
from boxwood.structures.nms import batched_nms, nms_groups

log = logging.getLogger(__name__)

_POOL = 4096  # random features drawn per stage
_TRIED_FEATURES = 1024  # of those, tried per stump
_MIN_STUMPS, _MAX_STUMPS = 6, 256  # per stage
_RATE = 0.7
_HELD_OUT = 5  # one positive in this many is held out, to set the stage's threshold
_MIN_NEGATIVES = 30  # with fewer false positives left, a cascade is finished
_MIN_DEVIATION = 1.0  # grey levels
_NESTED = 0.7  # a group with this share of its area inside another is suppressed


@dataclass(frozen=True, slots=True)
class GreyPlan(ScanPlan):
    """A plan whose windows see grey pixels. Of `spec`, only the padding applies."""

    @property
    def planes(self) -> int:
        return 1

    @property
    def cell(self) -> int:
        return 1

    def build_levels(self, rgb: Rgb, steps: range) -> Pyramid:
        return grey_pyramid(rgb, self.spec.pad, steps)


@dataclass(frozen=True, eq=False)
class HaarDetector(SlidingDetector):
    """Scans a grey pyramid, and groups neighbouring hits."""

    settings: HaarSettings

    def _scan(
        self, window: Window, model: WindowModel, pyramid: Pyramid, steps: range
    ) -> tuple[Ints, Floats]:
        if not self.settings.dense:
            return model.scan(window, pyramid, steps)
        sparse = window.runs(pyramid, range(steps.start, min(steps.stop, STEPS_PER_OCTAVE)))
        dense_steps = range(max(steps.start, STEPS_PER_OCTAVE), steps.stop)
        runs = np.vstack([sparse, replace(window, stride=1).runs(pyramid, dense_steps)])
        return model.classifier.scan(pyramid.cells.ravel(), runs, window.offsets(pyramid))

    def _merge(self, found: Detections) -> Detections:
        """One detection for each group, whose score grows with its hits and their margins."""
        settings, keepers = self.settings, np.arange(len(found))
        for label in np.unique(found.labels):
            rows = np.flatnonzero(found.labels == label)
            of_smaller = settings.overlap_of == "smaller"
            boxes, scores = found.boxes[rows], found.scores[rows]
            keepers[rows] = rows[nms_groups(boxes, scores, settings.overlap, of_smaller=of_smaller)]
        best, group, hits = np.unique(keepers, return_inverse=True, return_counts=True)
        weights = found.scores + 1
        totals, sums = np.bincount(group, weights), np.zeros((len(best), 4))
        np.add.at(sums, group, weights[:, None] * found.boxes)
        boxes = sums / totals[:, None] if settings.voting else found.boxes[best]
        groups = Detections(boxes, np.log(totals), found.labels[best])
        return batched_nms(groups[hits > settings.neighbours], _NESTED, "smaller")


@dataclass(slots=True, eq=False)
class _CascadeTrainer:
    """Adds stages to one window's cascade, and keeps the samples that pass them."""

    state: training.WindowState
    settings: HaarSettings
    rng: np.random.Generator
    threads: int
    stages: list[tuple[Ints, Floats, Floats]] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)

    def add_stage(self, context: TrainContext) -> None:
        """Boost until the false-positive rate is met at the detection rate."""
        state, settings, window = self.state, self.settings, self.state.window
        positives, negatives = self.rng.permutation(state.positives), np.vstack(state.negatives)
        samples = np.vstack([positives, negatives]).reshape(-1, window.rows, window.columns)
        pool = HaarFeatures.random(_POOL, window.columns, window.rows, self.rng)
        values, ranges = pool.quantised(samples)
        count, held_out = len(positives), len(positives) // _HELD_OUT
        grown = boost(
            [values[held_out:count]], [values[count:]], depth=1, rate=_RATE, rng=self.rng,
            threads=self.threads, features_per_node=_TRIED_FEATURES,
        )  # fmt: skip
        stumps, scores, threshold = [], np.zeros(len(samples), np.float32), 0.0
        for stump in itertools.islice(grown, _MAX_STUMPS):
            stumps.append(stump)
            scores += stack_trees([stump]).votes(values)[:, 0]
            threshold = self._threshold(scores[:count], held_out)
            is_met = np.mean(scores[count:] >= threshold) <= settings.false_positive_rate
            if len(stumps) >= _MIN_STUMPS and (is_met or context.is_out_of_time()):
                break
        forest = stack_trees(stumps)
        chosen = forest.features[:, 0]
        split = ranges[chosen, 0] + (forest.thresholds[:, 0] + 1.0) * ranges[chosen, 1]
        splits = np.column_stack([split, forest.leaves]).astype(np.float32)
        self.stages.append((pool.rectangles[chosen], pool.weights[chosen], splits))
        self.thresholds.append(threshold)
        state.positives = positives[scores[:count] >= threshold]
        state.negatives = [negatives[scores[count:] >= threshold]]
        state.classifier = self._cascade()

    def _threshold(self, scores: Floats, held_out: int) -> float:
        """The highest threshold that meets the detection rate, on held-out and on all positives."""
        parts = scores[: held_out or None], scores
        missed = 1 - self.settings.detection_rate
        return min(float(np.quantile(part, missed, method="lower")) for part in parts) - 1e-4

    def _cascade(self) -> HaarCascade:
        rectangles, weights, splits = map(np.concatenate, zip(*self.stages, strict=True))
        return HaarCascade(
            size=np.array([self.state.window.columns, self.state.window.rows]),
            rectangles=rectangles,
            weights=weights,
            is_tilted=np.zeros(len(splits), np.uint8),
            splits=splits,
            links=np.full(len(splits), LEAVES, np.uint8),
            ends=np.cumsum([len(stage[0]) for stage in self.stages]),
            thresholds=np.array(self.thresholds, np.float32),
            min_deviation=np.array([_MIN_DEVIATION], np.float32),
        )


def _plan_in_pixels(data: Dataset, settings: HaarSettings) -> GreyPlan:
    plan = plan_scan(data, settings, spacing=1)
    cell, (pad_x, pad_y) = plan.cell, plan.spec.pad
    windows = []
    for window in plan.windows:
        columns, rows = cell * window.columns, cell * window.rows
        box = cell * window.box[0], cell * window.box[1]
        windows.append(replace(window, columns=columns, rows=rows, box=box, stride=2))
    return GreyPlan(replace(plan.spec, pad=(cell * pad_x, cell * pad_y)), tuple(windows))


def train(
    train: Dataset, val: Dataset, settings: HaarSettings, context: TrainContext
) -> tuple[HaarDetector, History]:
    """Train `haar`: each stage learns from the false positives of those before it."""
    run = context.phase(Share.CASCADE)
    plan = _plan_in_pixels(train, settings)
    sampler, _, octave = training.make_samplers(train, val, settings, context, plan)
    sampler, states, quota = training.start_windows(sampler, train, settings, run)
    rng = np.random.default_rng([context.seed, 1])
    trainers = [_CascadeTrainer(state, settings, rng, context.threads) for state in states]
    for stage in range(settings.stages):
        title = f"Stage {stage + 1} of {settings.stages}"
        stage_context = run.phase(Share.cascade_stage(settings.stages - stage))
        windows = tuple(trainer.state.window for trainer in trainers)
        mining = replace(sampler, plan=replace(sampler.plan, windows=windows))
        unfinished = [trainer.state for trainer in trainers]
        mining_phase = stage_context.phase(Share.CASCADE_MINING)
        training.mine_negatives(mining, unfinished, quota, mining_phase, title, train)
        if stage:
            trainers = [t for t in trainers if _count(t.state.negatives) >= _MIN_NEGATIVES]
        for n, trainer in enumerate(track(trainers, f"{title}: boosting", len(trainers))):
            trainer.add_stage(stage_context.phase(1 / (len(trainers) - n)))
        if not trainers:
            break
        if run.is_out_of_time() and stage + 1 < settings.stages:
            log.warning("There was time only for %s. Give more --minutes.", title.lower())
            break
    models = tuple(WindowModel(s.classifier, s.regressor) for s in states if s.classifier)
    full = sampler.plan.shift_steps(octave * STEPS_PER_OCTAVE)
    tile = tiling_for(full, settings.tile).side
    return HaarDetector(
        full, models, replace(settings, mirror=sampler.mirror, tile=tile)
    ), History()


def _count(batches: list[Bytes]) -> int:
    return sum(map(len, batches))


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: HaarSettings,
    classes: int,
    hardware: Hardware,
) -> HaarDetector:
    """Validate and load what `SlidingDetector.export` saved."""
    loaded = load_detector(
        arrays, structure, settings, classes, None, lambda saved, _: HaarCascade(**saved), GreyPlan
    )
    for window, model in zip(loaded.plan.windows, loaded.models, strict=True):
        size = model.classifier.arrays()["size"].tolist()
        if size != [window.columns, window.rows] or window.spacing != 1:
            raise ValueError("a cascade does not fit its window")
    return HaarDetector(loaded.plan, loaded.models, settings)
