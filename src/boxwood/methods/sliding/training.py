"""Training a sliding-window detector by bootstrapping: stages of hard-negative mining."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.flip_check import may_mirror
from boxwood.data.tile_cache import CACHE_BYTES, TileCache
from boxwood.errors import DataError
from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid, fit_lambdas
from boxwood.features.resampling import Bytes
from boxwood.methods.sliding.box_regression import BoxRegressor
from boxwood.methods.sliding.detector import (
    SlidingDetector,
    WindowClassifier,
    WindowModel,
    tiling_for,
)
from boxwood.methods.sliding.sampling import PyramidView, Samples, WindowSampler
from boxwood.methods.sliding.scan_plan import ScanPlan, Transform, plan_scan
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.window import Window
from boxwood.models.context import TrainContext
from boxwood.models.time_budget import Share
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.runtime.text import abbreviate
from boxwood.runtime.threads import ordered_map
from boxwood.structures.tiling import Tiling

log = logging.getLogger(__name__)

BestWindows = list[list[tuple[int, Bytes]]]  # by view and window: object count, (N, F) features

SAMPLE_BYTES = 512 * 2**20  # of feature vectors, for all windows together
_KEPT_STAGES = 3  # stages' worth of negatives that are kept
_POSITIVE_FRAMES = 0.25  # VGA frames' worth of pixels to scan per sample, at most
_NEGATIVE_FRAMES = 0.07
_NEGATIVES_PER_VIEW = 25
_FALSE_POSITIVES_PER_IMAGE = 2.0  # that the finished detector still passes
_MIN_FALSE_POSITIVES = 8  # to set rejection thresholds, however few images were sampled


class PrunableClassifier(WindowClassifier, Protocol):
    """A classifier whose rejection thresholds are set after it is fitted."""

    def prune(self, best: Bytes, objects: int, false_positives: int) -> Self:
        """Set rejection thresholds that keep this many of the (N, F) best detections."""


class Learner(Protocol):
    """The parts of training that differ between boosting and the SVM."""

    @property
    def spacing(self) -> int:
        """Cells from one feature of a window to the next."""

    def transform(self, pyramids: Iterable[Pyramid]) -> Transform | None:
        """Fit the filters that are applied to the channels, on some training pyramids."""

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, context: TrainContext
    ) -> PrunableClassifier:
        """Learn from (n, F) feature vectors."""


@dataclass(slots=True, eq=False)
class WindowState:
    """One window's training samples, and its models so far."""

    window: Window
    positives: Bytes
    regressor: BoxRegressor | None
    negatives: list[Bytes] = field(default_factory=list)  # one batch per stage
    classifier: WindowClassifier | None = None


def train_sliding(
    train: Dataset, val: Dataset, settings: SlidingSettings, context: TrainContext, learner: Learner
) -> SlidingDetector:
    """Plan the windows, then alternate between mining negatives and fitting classifiers."""
    max_reserve = Share.SLIDING_RESERVE * context.seconds_left()
    plan = plan_scan(train, settings, learner.spacing)
    sampler, held_out, octave = make_samplers(train, val, settings, context, plan, learner)
    sampler, states, quota = start_windows(sampler, train, settings, context)
    plan = sampler.plan

    def finish(fitted: list[PrunableClassifier], sampled: BestWindows) -> SlidingDetector:
        pruned = _prune(fitted, sampled, _FALSE_POSITIVES_PER_IMAGE)
        models = tuple(map(WindowModel, pruned, [state.regressor for state in states]))
        full = plan.shift_steps(octave * STEPS_PER_OCTAVE)
        tile = tiling_for(full, settings.tile).side
        return SlidingDetector(full, models, replace(settings, mirror=sampler.mirror, tile=tile))

    run, finished = context, None
    for left in reversed(range(settings.stages)):
        started, title = time.monotonic(), f"Stage {settings.stages - left} of {settings.stages}"
        stage = run.phase(Share.bootstrap_stage(left + 1))
        mine_negatives(sampler, states, quota, stage.phase(Share.STAGE_MINING), title, train)
        fitting, fitted = stage.phase(Share.STAGE_FITTING), []
        for n, state in enumerate(states):
            if finished and run.is_out_of_time():
                return finished
            window = fitting.phase(1 / (len(states) - n))
            fitted.append(learner.fit(state.positives, state.negatives, left, window))
        if not left:
            break
        sampled = _best_windows(sampler, 8, _NEGATIVES_PER_VIEW, fitted, stage)
        pruned = _prune(fitted, sampled, _NEGATIVES_PER_VIEW)
        for state, classifier in zip(states, pruned, strict=True):
            state.classifier = classifier
        if context.has_time_limit:
            # With many classes even the shortest stage is long, so this one may be the last.
            finished = finish(fitted, sampled)
            images = calibration_images(train, val)
            needed = seconds_to_search(finished, images, context.threads)
            run = context.reserving(min(needed, max_reserve))
            if run.seconds_left() < time.monotonic() - started:
                log.warning("There was time only for %s. Give more --minutes.", title.lower())
                break
    if finished and run.is_out_of_time():
        return finished
    held_out = replace(held_out, plan=plan)
    sampled = _best_windows(held_out, 32, _FALSE_POSITIVES_PER_IMAGE, fitted, run)
    return finish(fitted, sampled)


def make_samplers(
    train: Dataset,
    val: Dataset,
    settings: SlidingSettings,
    context: TrainContext,
    plan: ScanPlan,
    learner: Learner | None = None,
) -> tuple[WindowSampler, WindowSampler, int]:
    """The training and validation samplers, and how many times their images are halved.

    With a `learner`, the pyramid's power law and filters are fitted on a few tiles.
    """
    rng = np.random.default_rng(context.seed)
    # Images of large objects are kept small, with an octave to spare for rescaled views.
    octave = max(plan.first_step - 2, 0) // STEPS_PER_OCTAVE
    full = tiling_for(plan, settings.tile)
    tiling = Tiling(full.side and max(full.side >> octave, 64), full.overlap >> octave)
    make_cache = partial(TileCache, reduction=2**octave, tiling=tiling)
    cache = make_cache(train.samples, cache_bytes=CACHE_BYTES)
    held_out = make_cache(val.samples, cache_bytes=CACHE_BYTES // 8)
    plan = plan.shift_steps(-octave * STEPS_PER_OCTAVE)
    if learner:
        tiles = [cache.tiles[index] for index in rng.permutation(len(cache.tiles))[:16]]
        lambdas = fit_lambdas(cache.read(tile).rgb for tile in tiles)
        plain = replace(plan, spec=replace(plan.spec, lambdas=lambdas))
        transform = learner.transform(plain.pyramid(cache.read(tile).rgb) for tile in tiles)
        plan = replace(plain, transform=transform)
    mirror = may_mirror(cache, train.classes, rng) if settings.mirror is None else settings.mirror
    sampler = WindowSampler(cache, cache.tiles, plan, mirror, rng, context.threads)
    return sampler, replace(sampler, cache=held_out, tiles=held_out.tiles), octave


def start_windows(
    sampler: WindowSampler, train: Dataset, settings: SlidingSettings, context: TrainContext
) -> tuple[WindowSampler, list[WindowState], int]:
    """The sampler of negatives, each window's state with positives, and the quota per stage."""
    plan = sampler.plan
    vector_bytes = sum(window.feature_count(plan.planes) for window in plan.windows)
    quota = max(min(settings.samples, SAMPLE_BYTES // vector_bytes // (1 + _KEPT_STAGES)), 1)
    states = _collect_positives(sampler, quota, settings.box_penalty, train, context)
    plan = replace(plan, windows=tuple(state.window for state in states))
    backgrounds = [t for t in sampler.tiles if not (t.sample.is_crop and len(t.truth))]
    return replace(sampler, plan=plan, tiles=backgrounds or sampler.tiles), states, quota


def _collect_positives(
    sampler: WindowSampler, quota: int, penalty: float, data: Dataset, context: TrainContext
) -> list[WindowState]:
    """Collect positives and fit the box regressors. A window that no object fits is dropped."""
    windows, planes = sampler.plan.windows, sampler.plan.planes
    with_objects = [tile for tile in sampler.tiles if tile.truth.is_object.any()]
    # Augmentation shrinks some objects, so larger scales are scanned too.
    sampler = replace(sampler, plan=sampler.plan.with_larger_scales(), tiles=with_objects)
    count = max(sampler.view_count(_POSITIVE_FRAMES * quota, max_epochs=16), len(with_objects))

    def extract(view: PyramidView, n: int, rng: np.random.Generator) -> Samples:
        if windows[n].label not in view.labels:
            return ()
        return view.positives(windows[n]), *view.jittered_positives(windows[n], rng)

    def fit_regressor(window: Window, samples: Samples) -> WindowState:
        positives, features, deltas = samples
        regressor = None
        if len(deltas):
            regressor = BoxRegressor.fit(window, planes, features, deltas, penalty)
        return WindowState(window, positives, regressor)

    usual = context.phase(Share.POSITIVES)
    extended = context.phase(Share.FIRST_POSITIVES)
    collected = sampler.collect(extract, count, quota, usual, extended, "Collecting objects")
    found = [(w, got) for w, got in zip(windows, collected, strict=True) if got and len(got[0])]
    cause = "the boxes are too small, or too unlike each other in shape, for a sliding window"
    if extended.is_out_of_time():
        cause = "--minutes ran out before an image with such objects was read"
    if not found:
        raise DataError(f"{data.root}: {cause}. Objects need about 6 pixels a side or more.")
    if missing := {w.label for w in windows} - {w.label for w, _ in found}:
        names = [data.classes[label] for label in sorted(missing)]
        log.warning("Not learnt: %s, because %s.", abbreviate(names), cause)
    return list(ordered_map(lambda pair: fit_regressor(*pair), found, sampler.threads))


def mine_negatives(
    sampler: WindowSampler,
    states: list[WindowState],
    quota: int,
    context: TrainContext,
    title: str,
    train: Dataset,
) -> None:
    """Add random negatives in the first stage, and hard negatives after it."""

    def extract(view: PyramidView, n: int, rng: np.random.Generator) -> Samples:
        window, classifier = states[n].window, states[n].classifier
        if classifier:
            return (view.hard_negatives(window, classifier, _NEGATIVES_PER_VIEW),)
        return (view.random_negatives(window, 2 * _NEGATIVES_PER_VIEW, rng),)

    count = max(sampler.view_count(_NEGATIVE_FRAMES * quota, max_epochs=32), len(sampler.tiles))
    # Only the first stage must find negatives for every window.
    extended = None if states[0].classifier else context
    stage = f"{title}: mining negatives"
    collected = sampler.collect(extract, count, quota, context, extended, stage)
    for state, (new,) in zip(states, collected, strict=True):
        state.negatives.append(new)
        while sum(map(len, state.negatives)) > _KEPT_STAGES * quota:
            state.negatives.pop(0)
    if not all(state.classifier or any(map(len, state.negatives)) for state in states):
        raise DataError(
            f"{train.root}: the images show no background apart from their objects. "
            "Add a folder of images without objects, with --negatives."
        )


def _best_windows(
    sampler: WindowSampler,
    frames: float,
    false_positives: float,
    fitted: list[PrunableClassifier],
    context: TrainContext,
) -> BestWindows:
    """For each sampled view and each window: the number of objects, and the top detections."""

    def best_windows(view: PyramidView, _: np.random.Generator) -> list[tuple[int, Bytes]]:
        rows = []
        for window, classifier in zip(sampler.plan.windows, fitted, strict=True):
            objects = len(view.objects(window))
            limit = round(2 * objects + 4 * false_positives)
            rows.append((objects, view.detections(window, classifier, limit)))
        return rows

    count, sampled = min(sampler.view_count(frames, max_epochs=8), 1000), []
    for rows in sampler.map_views(best_windows, count, "Sampling images"):
        sampled.append(rows)
        if context.is_out_of_time():
            break
    return sampled


def _prune(
    fitted: list[PrunableClassifier], sampled: BestWindows, false_positives: float
) -> list[PrunableClassifier]:
    """Prune the classifiers to pass this many false positives per image."""
    allowed = max(round(false_positives * len(sampled)), _MIN_FALSE_POSITIVES)
    pruned = []
    for classifier, results in zip(fitted, zip(*sampled, strict=True), strict=True):
        objects, best = zip(*results, strict=True)
        pruned.append(classifier.prune(np.concatenate(best), sum(objects), allowed))
    return pruned
