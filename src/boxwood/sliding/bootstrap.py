"""Training in stages, each on the false alarms of the one before."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.features.channels import CHANNELS
from boxwood.features.pyramid import STEPS_PER_OCTAVE, fit_lambdas, nearest_octave
from boxwood.features.resampling import Bytes
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.model.family import Job
from boxwood.sliding.detector import Classifier, Search, SlidingDetector
from boxwood.sliding.mining import Scene
from boxwood.sliding.planning import plan_search
from boxwood.sliding.settings import SlidingSettings
from boxwood.sliding.views import CACHE_BYTES, Album, rounds
from boxwood.sliding.window import Window

log = logging.getLogger(__name__)

Result = TypeVar("Result")

SAMPLE_BYTES = 512 * 2**20  # of feature vectors, for all windows together
_POSITIVES = 4000
_NEGATIVES = 5000  # new in each stage
_KEPT_STAGES = 3  # stages' worth of negatives that are kept
_MOST_VIEWS = 16  # of one picture, for its positives
_FRAME = 640 * 480  # pixels: the unit in which work is budgeted
_POSITIVE_FRAMES = 1000
_NEGATIVE_FRAMES = 300  # in each stage
_PER_VIEW = 25  # hard negatives
_FALSE_ALARMS = 2.0  # a picture, that the finished detector still reports


class Learner(Protocol):
    """What differs between the methods: how a window's classifier is made."""

    def fit(
        self, positives: Sequence[Bytes], negatives: Sequence[Bytes], stages_left: int, doing: str
    ) -> Classifier:
        """Learn from batches of (n, F) feature vectors."""

    def prune(
        self, classifier: Classifier, window: Window, scenes: Sequence[Scene], false_alarms: float
    ) -> Classifier:
        """Make the classifier pass the objects in `scenes` and this many more windows a scene."""


@dataclass(frozen=True, slots=True, eq=False)
class Tour:
    """Visits to an album's pictures, spread over threads. The result does not depend on those."""

    album: Album
    search: Search
    mirror: bool
    rng: np.random.Generator
    threads: int

    def visit(
        self,
        look: Callable[[Scene, np.random.Generator], Result],
        pictures: NDArray[np.intp],
        count: int,
        doing: str,
    ) -> Iterator[Result]:
        def one(visit: tuple[int, np.random.Generator]) -> Result:
            index, rng = visit
            view = self.album.view(index, rng, mirror=self.mirror)
            return look(Scene(view, self.search, self.search.pyramid(view.rgb)), rng)

        return track(
            ordered_map(one, rounds(pictures, count, self.rng), self.threads), doing, count
        )

    def visits_for(self, frames: float, pictures: NDArray[np.intp]) -> int:
        """How many visits cover this many frames' worth of pixels, at the largest scale."""
        first_step = min(window.first_step for window in self.search.windows)
        pixels = self.album.pixels[pictures].mean() / 4.0 ** nearest_octave(first_step)
        return max(round(frames * _FRAME / max(pixels, 1)), 1)

    def scenes(self, frames: float) -> list[Scene]:
        pictures = np.arange(len(self.album.samples))
        count = min(self.visits_for(frames, pictures), 8 * len(pictures), 1000)
        return list(self.visit(lambda scene, _: scene, pictures, count, "Sampling pictures"))

    def gather(
        self,
        pick: Callable[[Scene, int, np.random.Generator], Bytes],
        pictures: NDArray[np.intp],
        count: int,
        quota: int,
        doing: str,
    ) -> list[Bytes]:
        """(n, F) for each window: what `pick` gives until it has its quota or the visits end."""
        windows = range(len(self.search.windows))
        batches: list[list[Bytes]] = [[] for _ in windows]
        have = np.zeros(len(windows), int)

        def look(scene: Scene, rng: np.random.Generator) -> dict[int, Bytes]:
            own = rng.spawn(len(windows))
            return {n: pick(scene, n, own[n]) for n in windows if have[n] < quota}

        for picked in self.visit(look, pictures, count, doing):
            for n in np.flatnonzero(have < quota).tolist():
                batches[n].append(picked[n][: quota - have[n]])
                have[n] += len(batches[n][-1])
            if have.min() >= quota:
                break
        return [np.concatenate(batches.pop(0)) for _ in windows]


def train_sliding(
    train: Dataset, val: Dataset, settings: SlidingSettings, job: Job, learner: Learner
) -> SlidingDetector:
    """Plan the windows, then alternate between learning and looking for false alarms."""
    rng = np.random.default_rng(job.seed)
    search = plan_search(train, settings)
    # Pictures of large objects are kept small, with an octave to spare for rescaled views.
    octave = max(min(window.first_step for window in search.windows) - 2, 0) // STEPS_PER_OCTAVE
    search = search.shifted(-octave * STEPS_PER_OCTAVE)
    album = Album(train.samples, octave, cache_bytes=CACHE_BYTES)
    chosen = rng.permutation(len(train))[:16]
    lambdas = fit_lambdas(album.picture(index) for index in chosen)
    search = replace(search, spec=replace(search.spec, lambdas=lambdas))
    tour = Tour(album, search, settings.mirror, rng, job.threads)

    vector_bytes = CHANNELS * sum(window.columns * window.rows for window in search.windows)
    room = min(SAMPLE_BYTES / vector_bytes / (_POSITIVES + _KEPT_STAGES * _NEGATIVES), 1)
    quota = round(room * _NEGATIVES)
    positives = _positives(tour, round(room * _POSITIVES))
    tour, positives = _without_starved(tour, positives, train)
    windows = tour.search.windows

    classifiers: list[Classifier] = []
    negatives: list[list[Bytes]] = [[] for _ in windows]
    for stage in range(settings.stages):
        title = f"Stage {stage + 1} of {settings.stages}"
        for kept, new in zip(negatives, _negatives(tour, classifiers, quota, title), strict=True):
            kept.append(new)
            while sum(map(len, kept)) > _KEPT_STAGES * quota:
                kept.pop(0)
            if not any(map(len, kept)):
                raise DataError(
                    f"{train.root}: the pictures show no background apart from their objects. "
                    "Add a folder of pictures without objects, with --negatives."
                )
        left = settings.stages - stage - 1
        if left:
            scenes, false_alarms = tour.scenes(frames=8), float(_PER_VIEW)
        else:
            held_out = Album(val.samples, octave, cache_bytes=CACHE_BYTES // 8)
            scenes, false_alarms = replace(tour, album=held_out).scenes(frames=32), _FALSE_ALARMS
        classifiers = []
        for window, own, others in zip(windows, positives, negatives, strict=True):
            doing = f"{title}: learning {train.classes[window.label]}"
            classifier = learner.fit([own], others, left, doing)
            classifiers.append(learner.prune(classifier, window, scenes, false_alarms))
    return SlidingDetector(
        tour.search.shifted(octave * STEPS_PER_OCTAVE), tuple(classifiers), settings
    )


def _positives(tour: Tour, quota: int) -> list[Bytes]:
    windows = tour.search.windows
    tour = replace(tour, search=tour.search.widened())  # to follow objects that a view shrinks
    pictures = np.flatnonzero([sample.truth.counted.any() for sample in tour.album.samples])
    count = max(
        min(tour.visits_for(_POSITIVE_FRAMES, pictures), _MOST_VIEWS * len(pictures)), len(pictures)
    )
    return tour.gather(
        lambda scene, n, rng: scene.positives(windows[n], rng),
        pictures,
        count,
        quota,
        "Collecting objects",
    )


def _without_starved(tour: Tour, positives: list[Bytes], data: Dataset) -> tuple[Tour, list[Bytes]]:
    """Drop the windows that no object fitted."""
    fed = [(w, own) for w, own in zip(tour.search.windows, positives, strict=True) if len(own)]
    cause = "the boxes are too small, or too unlike each other in shape, for a sliding window"
    if not fed:
        raise DataError(f"{data.root}: {cause}. Objects need about 6 pixels a side or more.")
    for label in {w.label for w in tour.search.windows} - {w.label for w, _ in fed}:
        log.warning("Not learnt: %s, because %s.", data.classes[label], cause)
    search = replace(tour.search, windows=tuple(window for window, _ in fed))
    return replace(tour, search=search), [own for _, own in fed]


def _negatives(tour: Tour, classifiers: list[Classifier], quota: int, title: str) -> list[Bytes]:
    """Random windows at first; once there are classifiers, their worst false alarms."""
    windows, samples = tour.search.windows, tour.album.samples
    pictures = np.flatnonzero([not (s.is_crop and len(s.truth)) for s in samples])
    if not len(pictures):
        pictures = np.arange(len(samples))
    count = max(min(tour.visits_for(_NEGATIVE_FRAMES, pictures), 32 * len(pictures)), len(pictures))

    def pick(scene: Scene, n: int, rng: np.random.Generator) -> Bytes:
        if classifiers:
            return scene.hard_negatives(windows[n], classifiers[n], _PER_VIEW)
        return scene.random_negatives(windows[n], 2 * _PER_VIEW, rng)

    return tour.gather(pick, pictures, count, quota, f"{title}: mining negatives")
