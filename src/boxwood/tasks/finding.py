"""Fitting a zero-shot detector to unlabelled images: its tile size, and each name's threshold."""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.errors import PictureError, UsageError
from boxwood.io.image_sample import Reader, sample_images, spread
from boxwood.io.images import Rgb
from boxwood.io.source import ImageSource
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.name_thresholds import (
    DEFAULT_THRESHOLD,
    MIN_SCORE,
    NameThreshold,
    Verdict,
    choose_thresholds,
)
from boxwood.models.detector import Detector
from boxwood.models.own_threshold import THRESHOLD
from boxwood.models.zero_shot import UnsavedBackend, ZeroShotSettings
from boxwood.runtime.events import track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import ordered_map
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange

log = logging.getLogger(__name__)

SAMPLE_SIZE = 48  # images or frames from which thresholds are chosen
_VIEWED_IMAGES, _TILED_IMAGES = 6, 3  # tiles are tried on the best-scoring of some images
_TILES_ACROSS = 2, 4
_MIN_TILE = 480  # pixels; a smaller tile would only be enlarged
_CLEAR_SCORE = 0.2
_MIN_GAIN, _MIN_GAIN_PER_IMAGE = 1.25, 0.25  # in the sum of clear scores, for which tiles are kept
_MAX_REMEMBERED = 1024  # images and tiles


def needs_fitting(detector: Detector) -> bool:
    """Whether it finds by name, and has no thresholds from any images yet."""
    card = detector.card
    is_fitted = card.validation or "verdicts" in card.training
    return isinstance(detector.settings, ZeroShotSettings) and not is_fitted


def fit_to_source(
    detector: Detector,
    source: ImageSource,
    threshold: float | None = None,
    classes: Sequence[str] | None = None,
) -> Detector:
    """A zero-shot detector fitted to a sample of the source, for one run. Any other, as it is.

    Args:
        threshold: The user's own. Only the tile size is then chosen.
        classes: Those that the user is told about. By default all.
    """
    if not needs_fitting(detector):
        return detector
    if threshold is None and detector.source and THRESHOLD in detector.source.changes:
        threshold = min(detector.thresholds.values())
    if source.stream:
        if threshold is None:
            log.info(
                "A stream cannot be looked through first, so the threshold is %g. "
                "--threshold changes it.",
                DEFAULT_THRESHOLD,
            )
        return detector
    if threshold is not None:
        return choose_tiling(_remembering(detector), sample_images(source, _VIEWED_IMAGES))
    return _fit_for_run(detector, sample_images(source, SAMPLE_SIZE), classes)


def fit_to_dataset(detector: Detector, data: Dataset) -> Detector:
    """`fit_to_source`, for a data set's images. Its labels are not read."""
    return _fit_for_run(detector, [one.read for one in spread(data.samples, SAMPLE_SIZE)], None)


def fit_to_images(
    detector: Detector, images: Sequence[Rgb]
) -> tuple[Detector, list[NameThreshold]]:
    """The detector with the tile size and the thresholds that these images call for."""
    readers: list[Reader] = [partial(np.asarray, image) for image in images]
    fitted, chosen = _fit(_remembering(detector), readers)
    backend = _with_tile(detector, fitted.settings.tile).backend
    return replace(fitted, backend=backend), chosen


def _fit_for_run(
    detector: Detector, images: Sequence[Reader], classes: Sequence[str] | None
) -> Detector:
    fitted, chosen = _fit(_remembering(detector), images)
    pairs = zip(detector.classes, chosen, strict=True)
    reported = {name: one for name, one in pairs if classes is None or name in classes}
    present = [
        f"{name} {one.threshold:g}"
        for name, one in reported.items()
        if one.verdict is not Verdict.ABSENT
    ]
    if present:
        log.info("Thresholds from %s: %s.", plural(len(images), "image"), ", ".join(present))
    report_verdicts(list(reported), list(reported.values()))
    return fitted


def _fit(detector: Detector, images: Sequence[Reader]) -> tuple[Detector, list[NameThreshold]]:
    detector = choose_tiling(detector, images)
    found = [one.found for one in _detect(detector, images, "Choosing thresholds")]
    chosen = choose_thresholds(found, len(detector.classes))
    return with_thresholds(detector, chosen), chosen


def with_thresholds(detector: Detector, chosen: Sequence[NameThreshold]) -> Detector:
    """The detector with one of `chosen` for each class."""
    calibrations = tuple(PlattScaling(threshold=one.threshold) for one in chosen)
    verdicts = {name: str(one.verdict) for name, one in zip(detector.classes, chosen, strict=True)}
    training = detector.card.training | {"verdicts": verdicts}
    card = replace(detector.card, calibrations=calibrations, training=training)
    return replace(detector, card=card)


def report_verdicts(classes: Sequence[str], chosen: Sequence[NameThreshold]) -> None:
    """Warn of the names that were not clearly found."""
    names: dict[Verdict, list[str]] = {verdict: [] for verdict in Verdict}
    for name, one in zip(classes, chosen, strict=True):
        names[one.verdict].append(repr(name))
    if unsure := names[Verdict.UNSURE]:
        log.warning(
            "The model is unsure of %s: expect misses and false positives. Try other words, as in "
            '--find "cap=black plastic cap", or label a few images in `boxwood studio`.',
            abbreviate(unsure),
        )
    if absent := names[Verdict.ABSENT]:
        log.warning(
            "The model sees no %s. It is blind to some kinds of image, so if there are any, try "
            "other words, or label a few images in `boxwood studio`.",
            abbreviate(absent),
        )


def choose_tiling(detector: Detector, images: Sequence[Reader]) -> Detector:
    """The detector with the largest tiles, or none, after which smaller ones find little more."""
    if detector.settings.tile is not None:
        return detector
    large = [read for read in spread(images, _VIEWED_IMAGES) if _can_be_tiled(read)]
    whole = _detect(detector, large, "Trying tiles")
    tried = sorted(whole, key=lambda one: -one.found.scores.max(initial=0))[:_TILED_IMAGES]
    if not tried:
        return detector
    best, evidence = detector, _clear_scores(tried)
    for across in _TILES_ACROSS:
        side = _tile_side(max(one.longer_side for one in tried), across)
        if side < _MIN_TILE:
            break
        tiled = _with_tile(detector, side)
        gained = _clear_scores(_detect(tiled, [one.read for one in tried], "Trying tiles"))
        if gained > _MIN_GAIN * evidence + _MIN_GAIN_PER_IMAGE * len(tried):
            best, evidence = tiled, gained
        elif evidence:
            break
    if tile := best.settings.tile:
        log.info("Small objects: using tiles of %d pixels. --set tile=0 is faster.", tile)
    return best


def _tile_side(length: int, across: int) -> int:
    """The side at which so many tiles span a length. They overlap by a quarter."""
    return 128 * math.ceil(length / (0.75 * across + 0.25) / 128)


def _can_be_tiled(read: Reader) -> bool:
    try:
        return int(max(read().shape[:2])) >= 2 * _MIN_TILE
    except PictureError:
        return False


def _with_tile(detector: Detector, side: int | None) -> Detector:
    """Its source changes too, so that a cluster's workers open it alike."""
    if side == detector.settings.tile:
        return detector
    backend: Any = detector.backend
    backend = replace(backend, settings=replace(backend.settings, tile=side))
    source = detector.source
    source = source and replace(source, changes={**source.changes, "tile": side})
    return replace(detector, backend=backend, source=source)


@dataclass(frozen=True, slots=True)
class _Viewed:
    """An image of the sample, with its detections."""

    read: Reader
    longer_side: int
    found: Detections


def _detect(detector: Detector, images: Sequence[Reader], stage: str) -> list[_Viewed]:
    def view(read: Reader) -> _Viewed | None:
        try:
            rgb = read()
        except PictureError:  # the run itself reports it
            return None
        found = detector.detect(rgb, threshold=MIN_SCORE, keep_image=False)
        return _Viewed(read, max(rgb.shape[:2]), found)

    if not images:
        return []
    viewed = track(ordered_map(view, images, detector.threads), stage, len(images))
    return [one for one in viewed if one]


def _clear_scores(viewed: Sequence[_Viewed]) -> float:
    scores = np.concatenate([one.found.scores for one in viewed])
    return float(scores[scores >= _CLEAR_SCORE].sum())


@dataclass(frozen=True, slots=True, eq=False)
class _RememberingBackend(UnsavedBackend):
    """Keeps its first results by their pixels, so that a run does not repeat its sample's work."""

    predict_anew: Callable[[Rgb, SizeRange], Detections]
    settings: ZeroShotSettings
    results: dict[object, Detections] = field(default_factory=dict)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        key = rgb.shape, hashlib.sha256(np.ascontiguousarray(rgb).data).digest()
        if (found := self.results.get(key)) is None:
            found = self.predict_anew(rgb, size_range)
            if len(self.results) < _MAX_REMEMBERED:
                self.results[key] = found
        return found


def _remembering(detector: Detector) -> Detector:
    backend = _RememberingBackend(detector.backend.predict, detector.settings)
    return replace(detector, backend=backend)


def pair_classes(names: Sequence[str], data: Dataset) -> tuple[str, ...]:
    """The class of the data set that each of a zero-shot detector's names stands for.

    A name that is one of the data's classes stands for it. The others pair with the rest in order.
    """
    known = {name.casefold(): name for name in data.classes} | {name: name for name in data.classes}
    paired = {name: known.get(name, known.get(name.casefold())) for name in names}
    unpaired = [name for name, match in paired.items() if match is None]
    free = [name for name in data.classes if name not in paired.values()]
    counts = data.counts_by_name()
    if len(labelled := [name for name in free if counts[name]]) == len(unpaired):
        free = labelled  # some exports list a parent class that has no objects
    if len(unpaired) > len(free):
        raise UsageError(
            f"{data.root}: has {plural(len(data.classes), 'class')} ({abbreviate(data.classes)}), "
            f"and --find has {len(paired)} names. Give one for each class, in that order."
        )
    for name, match in zip(unpaired, free, strict=False):
        log.info("%r is scored as the class %r.", name, match)
        paired[name] = match
    return tuple(map(str, paired.values()))
