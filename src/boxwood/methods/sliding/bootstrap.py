"""Training in stages, each on the false positives of the one before."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.flip_check import may_mirror
from boxwood.data.tile_cache import CACHE_BYTES, TileCache
from boxwood.errors import DataError
from boxwood.features.pyramid import STEPS_PER_OCTAVE, Pyramid, fit_lambdas
from boxwood.features.resampling import Bytes
from boxwood.methods.sliding.detector import Classifier, SlidingDetector, Spotter, tiling_for
from boxwood.methods.sliding.mining import Scene
from boxwood.methods.sliding.planning import plan_search
from boxwood.methods.sliding.refiner import Refiner
from boxwood.methods.sliding.search import Search, Transform
from boxwood.methods.sliding.settings import SlidingSettings
from boxwood.methods.sliding.tour import Harvest, Tour
from boxwood.methods.sliding.window import Window
from boxwood.models.context import Deadline, TrainContext
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.runtime.text import abbreviate
from boxwood.runtime.threads import ordered_map
from boxwood.structures.tiling import Tiling

log = logging.getLogger(__name__)

SAMPLE_BYTES = 512 * 2**20  # of feature vectors, for all windows together
_KEPT_STAGES = 3  # stages' worth of negatives that are kept
_POSITIVE_FRAMES = 0.25  # frames' worth of pixels that are searched, at most, for each sample
_NEGATIVE_FRAMES = 0.07
_PER_VIEW = 25  # hard negatives
_FALSE_ALARMS = 2.0  # an image, that the finished detector still reports
_FEWEST_FALSE_POSITIVES = 8  # that set the rejection thresholds, however few images were sampled
_VALIDATING = 0.4  # of the time, at most, that is saved for validating the finished detector


class Learner(Protocol):
    """What differs between the methods."""

    @property
    def spacing(self) -> int:
        """Cells from one feature of a window to the next."""

    def transform(self, pyramids: Iterable[Pyramid]) -> Transform | None:
        """What the channels pass through, given some pyramids of the training images."""

    def fit(
        self, positives: Bytes, negatives: Sequence[Bytes], stages_left: int, deadline: Deadline
    ) -> Classifier:
        """Learn from (n, F) feature vectors."""

    def prune(
        self, classifier: Classifier, best: Bytes, objects: int, false_alarms: int
    ) -> Classifier:
        """Make it pass the objects among its (N, F) best detections, and this many others."""


@dataclass(slots=True, eq=False)
class _Pupil:
    """One window's examples, and what it has learnt so far."""

    window: Window
    positives: Bytes
    refiner: Refiner | None
    negatives: list[Bytes] = field(default_factory=list)  # a batch a stage
    classifier: Classifier | None = None

    def take(self, negatives: Bytes, most: int) -> None:
        self.negatives.append(negatives)
        while sum(map(len, self.negatives)) > most:
            self.negatives.pop(0)


def train_sliding(
    train: Dataset, val: Dataset, settings: SlidingSettings, context: TrainContext, learner: Learner
) -> SlidingDetector:
    """Plan the windows, then alternate between looking for false positives and learning."""
    most_saved = _VALIDATING * context.deadline.left
    tour, held_out, octave = _tours(train, val, settings, context, learner)
    search = tour.search
    vector_bytes = sum(window.feature_count(search.planes) for window in search.windows)
    quota = max(min(settings.samples, SAMPLE_BYTES // vector_bytes // (1 + _KEPT_STAGES)), 1)
    pupils = _pupils(tour, quota, train, context.deadline)
    search = replace(search, windows=tuple(pupil.window for pupil in pupils))
    backgrounds = [p for p in tour.pieces if not (p.sample.is_crop and len(p.truth))]
    tour = replace(tour, search=search, pieces=backgrounds or tour.pieces)

    def detector(classifiers: list[Classifier]) -> SlidingDetector:
        full = search.shifted(octave * STEPS_PER_OCTAVE)
        spotters = tuple(
            Spotter(one, p.refiner) for one, p in zip(classifiers, pupils, strict=True)
        )
        tile = tiling_for(full, settings.tile).side
        return SlidingDetector(full, spotters, replace(settings, mirror=tour.mirror, tile=tile))

    end, finished = context.deadline, None
    for left in reversed(range(settings.stages)):
        started, title = time.monotonic(), f"Stage {settings.stages - left} of {settings.stages}"
        deadline = end.share(1 / (1.5 ** np.arange(left + 1)).sum())  # later ones get more
        _mine(tour, pupils, quota, deadline.share(0.35), f"{title}: mining negatives")
        if not all(any(map(len, pupil.negatives)) for pupil in pupils):
            raise DataError(
                f"{train.root}: the images show no background apart from their objects. "
                "Add a folder of images without objects, with --negatives."
            )
        fitting, fitted = deadline.share(0.75), []
        for n, pupil in enumerate(pupils):
            if finished and end.passed:
                return finished
            share = fitting.share(1 / (len(pupils) - n))
            fitted.append(learner.fit(pupil.positives, pupil.negatives, left, share))
        if not left:
            break
        sampled = _best_windows(tour, 8, _PER_VIEW, fitted, deadline)
        pruned = _pruned(learner, fitted, sampled, _PER_VIEW)
        for pupil, classifier in zip(pupils, pruned, strict=True):
            pupil.classifier = classifier
        if end.left < math.inf:
            # With many classes even the shortest stage is long, so this one may be the last.
            finished = detector(_pruned(learner, fitted, sampled, _FALSE_ALARMS))
            images = calibration_images(train, val)
            needed = seconds_to_search(finished, images, context.threads)
            end = context.deadline.less(min(needed, most_saved))
            if end.left < time.monotonic() - started:
                log.warning("There was time only for %s. Give more --minutes.", title.lower())
                break
    if finished and end.passed:
        return finished
    sampled = _best_windows(replace(held_out, search=search), 32, _FALSE_ALARMS, fitted, end)
    return detector(_pruned(learner, fitted, sampled, _FALSE_ALARMS))


def _tours(
    train: Dataset, val: Dataset, settings: SlidingSettings, context: TrainContext, learner: Learner
) -> tuple[Tour, Tour, int]:
    """Tours of both sets, and how often their images are halved."""
    rng = np.random.default_rng(context.seed)
    search = plan_search(train, settings, learner.spacing)
    # Images of large objects are kept small, with an octave to spare for rescaled views.
    octave = max(search.first_step - 2, 0) // STEPS_PER_OCTAVE
    full = tiling_for(search, settings.tile)
    tiling = Tiling(full.side and max(full.side >> octave, 64), full.overlap >> octave)
    album, held_out = (
        TileCache(data.samples, reduction=2**octave, tiling=tiling, cache_bytes=cache_bytes)
        for data, cache_bytes in [(train, CACHE_BYTES), (val, CACHE_BYTES // 8)]
    )
    search = _fitted(search.shifted(-octave * STEPS_PER_OCTAVE), album, learner, rng)
    mirror = may_mirror(album, train.classes, rng) if settings.mirror is None else settings.mirror
    tour = Tour(album, album.pieces, search, mirror, rng, context.threads)
    return tour, replace(tour, album=held_out, pieces=held_out.pieces), octave


def _fitted(search: Search, album: TileCache, learner: Learner, rng: np.random.Generator) -> Search:
    """The search, with the power law and the filters that suit these images."""
    pieces = [album.pieces[index] for index in rng.permutation(len(album.pieces))[:16]]
    lambdas = fit_lambdas(album.view(piece).rgb for piece in pieces)
    plain = replace(search, spec=replace(search.spec, lambdas=lambdas))
    pyramids = (plain.pyramid(album.view(piece).rgb) for piece in pieces)
    return replace(plain, transform=learner.transform(pyramids))


def _pupils(tour: Tour, quota: int, data: Dataset, deadline: Deadline) -> list[_Pupil]:
    """Collect positives and fit the refiners. A window that no object fits is dropped."""
    windows, planes = tour.search.windows, tour.search.planes
    showing = [piece for piece in tour.pieces if piece.truth.is_object.any()]
    tour = replace(tour, search=tour.search.widened(), pieces=showing)  # views shrink objects
    count = max(tour.visits_for(_POSITIVE_FRAMES * quota, most_rounds=16), len(showing))

    def pick(scene: Scene, n: int, rng: np.random.Generator) -> Harvest:
        if windows[n].label not in scene.labels:
            return ()
        return scene.positives(windows[n]), *scene.near_misses(windows[n], rng)

    def enrol(window: Window, harvest: Harvest) -> _Pupil:
        positives, near, offsets = harvest
        refiner = Refiner.fitted(window, planes, near, offsets) if len(near) else None
        return _Pupil(window, positives, refiner)

    latest = deadline.share(0.4)
    harvests = tour.gather(pick, count, quota, deadline.share(0.2), latest, "Collecting objects")
    fed = [(w, own) for w, own in zip(windows, harvests, strict=True) if own and len(own[0])]
    cause = "the boxes are too small, or too unlike each other in shape, for a sliding window"
    if latest.passed:
        cause = "--minutes ran out before an image with such objects came up"
    if not fed:
        raise DataError(f"{data.root}: {cause}. Objects need about 6 pixels a side or more.")
    if unfed := {w.label for w in windows} - {w.label for w, _ in fed}:
        names = [data.classes[label] for label in sorted(unfed)]
        log.warning("Not learnt: %s, because %s.", abbreviate(names), cause)
    return list(ordered_map(lambda pair: enrol(*pair), fed, tour.threads))


def _mine(tour: Tour, pupils: list[_Pupil], quota: int, deadline: Deadline, doing: str) -> None:
    """Random windows at first; once there are classifiers, their worst false positives."""

    def pick(scene: Scene, n: int, rng: np.random.Generator) -> Harvest:
        window, classifier = pupils[n].window, pupils[n].classifier
        if classifier:
            return (scene.hard_negatives(window, classifier, _PER_VIEW),)
        return (scene.random_negatives(window, 2 * _PER_VIEW, rng),)

    count = max(tour.visits_for(_NEGATIVE_FRAMES * quota, most_rounds=32), len(tour.pieces))
    # Only the first stage must find negatives for every window.
    latest = None if pupils[0].classifier else deadline
    harvests = tour.gather(pick, count, quota, deadline, latest, doing)
    for pupil, (new,) in zip(pupils, harvests, strict=True):
        pupil.take(new, _KEPT_STAGES * quota)


def _best_windows(
    tour: Tour, frames: float, false_positives: float, fitted: list[Classifier], deadline: Deadline
) -> list[list[tuple[int, Bytes]]]:
    """For each sampled view and each classifier: its count of objects, and its best windows."""

    def best_in(scene: Scene) -> list[tuple[int, Bytes]]:
        rows = []
        for window, classifier in zip(tour.search.windows, fitted, strict=True):
            objects = len(scene.objects(window))
            most = round(2 * objects + 4 * false_positives)
            rows.append((objects, scene.detections(window, classifier, most)))
        return rows

    return tour.sample(best_in, frames, deadline)


def _pruned(
    learner: Learner,
    fitted: list[Classifier],
    sampled: list[list[tuple[int, Bytes]]],
    false_positives: float,
) -> list[Classifier]:
    """The classifiers, pruned to pass this many false positives in an image."""
    allowed, pruned = max(round(false_positives * len(sampled)), _FEWEST_FALSE_POSITIVES), []
    for classifier, own in zip(fitted, zip(*sampled, strict=True), strict=True):
        objects, best = zip(*own, strict=True)
        pruned.append(learner.prune(classifier, np.concatenate(best), sum(objects), allowed))
    return pruned
