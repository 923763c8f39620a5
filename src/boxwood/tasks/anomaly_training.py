"""Training an anomaly detector, and setting its threshold on good images that it has not seen."""

import logging
import math
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxAnomalyDetector
from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable, map_samples
from boxwood.data.shots import group_shots, hold_out_groups
from boxwood.data.synthetic_defects import SYNTHETIC
from boxwood.errors import DataError, OutputError, TrainingError
from boxwood.io.images import Rgb
from boxwood.io.pixels import resize
from boxwood.io.source import skip_failures
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.thresholds import (
    calibrate_anomalies,
    find_outliers,
    images_needed,
    to_unit_scale,
)
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.anomaly_detector import CLASSES, AnomalyDetector, score_image
from boxwood.models.anomaly_region import TrainedRegion
from boxwood.models.anomaly_tiles import (
    anomaly_tiles,
    choose_detail,
    choose_size,
    choose_tile,
    whole_input,
)
from boxwood.models.card import ModelCard
from boxwood.models.context import History, TrainContext
from boxwood.models.exposure import Exposure, ExposureRange
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import AnomalySettings
from boxwood.runtime.text import abbreviate, plural
from boxwood.tasks.splits import Splits

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT = 500  # images
_MIN_TRAINING_IMAGES = 10
_MAX_STORE_BYTES = 4 * 2**30  # of resized training images, on disk


@dataclass(frozen=True, slots=True, eq=False)
class TrainedDetector:
    """A model, and the scores that set its threshold."""

    model: AnomalyDetector
    history: History
    scored: Dataset  # good images that were held out or cross-validated, and defective examples
    scores: NDArray[np.float64]  # (N,) on the reported scale
    suspects: tuple[str, ...]  # the names of the good images that look defective


class _InputStore(Sequence[Rgb]):
    """A network's inputs in a temporary file, so that memory does not grow with them."""

    def __init__(self, size: Letterbox) -> None:
        self._shape, self._count = (size.height, size.width, 3), 0
        self._file, self._lock = TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115

    def append(self, rgb: Rgb) -> None:
        try:
            if self._file.write(rgb.tobytes()) < rgb.nbytes:
                raise OSError(0, "it is full")
        except OSError as error:
            message = f"cannot hold the resized images ({error.strerror}). Free some space."
            raise OutputError(f"{gettempdir()}: {message}") from error
        self._count += 1

    def close(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a list."""
        return list, (), None, iter(self)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        rows = range(self._count)[row]
        if isinstance(rows, range):
            return [self[one] for one in rows]
        rgb = np.empty(self._shape, np.uint8)
        with self._lock:
            self._file.seek(rows * rgb.nbytes)
            self._file.readinto(rgb.data)
        return rgb


def train_detector(
    splits: Splits, method: Method, settings: AnomalySettings, context: TrainContext
) -> TrainedDetector:
    """Train on the good images, and calibrate on those that are held out or cross-validated."""
    width, height = map(int, np.median([(one.width, one.height) for one in splits.train], axis=0))
    region = TrainedRegion.of(splits.roi, (width, height))
    measure = partial(Exposure.of, region=region)
    good, exposures = map_readable(splits.train, measure, "Measuring", context.threads)
    exposure = ExposureRange.around(exposures)
    is_usable = np.array([exposure.fault(one) is None for one in exposures])
    if unusable := [sample.name for sample in compress(good, ~is_usable)]:
        log.warning("Left out, as blank or badly exposed: %s.", abbreviate(unusable))
    usable = set(compress(good, is_usable))
    hashes = splits.train_hashes[[sample in usable for sample in splits.train]]
    good = good.subset(compress(good, is_usable))
    val = splits.val.with_classes(name for name in splits.val.classes if name != SYNTHETIC)

    count = _count_to_hold_out(good, int(val.object_counts()[0]), settings)
    groups = group_shots(good, hashes)
    is_held = hold_out_groups(groups, count, context.seed)
    train, val = good.subset(compress(good, ~is_held)), val.subset([*compress(good, is_held), *val])
    settings = _with_scale(settings, method, width, height)
    unscaled = PlattScaling(), PlattScaling()
    card = ModelCard(
        method.name, CLASSES, unscaled, "inspect", splits.white, exposure=exposure, region=region
    )
    if settings.TAKES_WHOLE_IMAGE:
        card = replace(card, input_size=whole_input(width, height, settings.size, settings.tile))
    tiles = f", in tiles of {settings.tile} pixels" if settings.tile else ""
    held = f", holding out {is_held.sum()} for the threshold" if count else ""
    log.info("Training on %s%s%s.", plural(len(train), "good image"), tiles, held)
    fit, train_scores, suspects = _fit(train, groups[~is_held], val, card, settings, context)
    model = in_its_precision(AnomalyDetector(fit.backend, card, context.threads, hashes[~is_held]))

    is_scored = ~np.isnan(train_scores)
    scored, raw = list(compress(train, is_scored)), train_scores[is_scored]
    if val:
        val, found = map_readable(
            val,
            lambda rgb: score_image(model.backend, rgb, card).score,
            "Calibrating",
            context.threads,
        )
        scored, raw = [*scored, *val], np.append(raw, found)
    is_good = np.array([sample.label == 0 for sample in scored], bool)
    if not (is_good.any() and np.isfinite(raw).all()):
        raise TrainingError(f"{method.name} gave no scores to set a threshold on. Train it longer.")
    # Among few images, one that looks defective would set the threshold alone.
    is_outlier = is_good & np.isin([sample.name for sample in scored], suspects)
    is_outlier[is_good] |= find_outliers(raw[is_good])
    outliers = [scored[row].name for row in np.argsort(-raw) if is_outlier[row]]
    calibration = calibrate_anomalies(
        raw[is_good & ~is_outlier], raw[~is_good], settings.false_positive_rate, fit.drifted_scores
    )
    return TrainedDetector(
        replace(model, card=replace(card, calibrations=(PlattScaling(), calibration))),
        fit.history,
        good.subset(scored),
        to_unit_scale(raw, calibration),
        tuple(dict.fromkeys([*outliers, *suspects, *unusable])),
    )


def _with_scale(
    settings: AnomalySettings, method: Method, width: int, height: int
) -> AnomalySettings:
    """The settings with a `size` and a `tile` for images of this size, unless `tile` was given."""
    size = settings.size
    if settings.tile is not None:
        return settings
    if settings.TAKES_WHOLE_IMAGE:
        return replace(settings, tile=choose_detail(width, height, size))
    if size == method.defaults.size:
        size = choose_size(width, height, size, settings.LARGEST_CHOSEN_SIZE)
    return replace(settings, size=size, tile=choose_tile(width, height, size))


def in_its_precision(model: AnomalyDetector) -> AnomalyDetector:
    """A model that was trained in int8 runs on its graph, as it will from its file."""
    backend: Any = model.backend
    if not getattr(backend, "runs_in_int8", False):
        return model
    from boxwood.tasks.precision import open_graph  # loads ONNX Runtime

    graph, arrays = backend.export_graph()
    network = open_graph(model, graph, arrays, model.settings)
    return replace(model, backend=OnnxAnomalyDetector(network, model.settings))


def _count_to_hold_out(good: Dataset, in_val: int, settings: AnomalySettings) -> int:
    """How many of the good images must set the threshold, besides `in_val` validation images."""
    rate = settings.false_positive_rate
    missing = max(images_needed(rate) - in_val, 0)
    if settings.CROSS_VALIDATES:
        needed = max(missing, _MIN_TRAINING_IMAGES)
    else:
        needed = missing + _MIN_TRAINING_IMAGES
    if len(good) < needed:
        raise DataError(
            f"{good.root}: has {plural(len(good), 'good image')} to train on, and {needed} are "
            f"needed to set a threshold that rejects {100 * rate:g}% of good parts. Add images, "
            "or accept more with --set false_positive_rate=X."
        )
    if settings.CROSS_VALIDATES or not missing:
        return 0
    doubled = min(2 * missing, len(good) // 3)  # the minimum meets the rate only on average
    return max(missing, doubled, min(round(HELD_OUT_SHARE * len(good)), _MAX_HELD_OUT))


def _fit(
    train: Dataset,
    groups: NDArray[np.intp],
    val: Dataset,
    card: ModelCard,
    settings: AnomalySettings,
    context: TrainContext,
) -> tuple[AnomalyFit, NDArray[np.float64], list[str]]:
    """The fit, each image's (N,) cross-validated score or NaN, and the method's suspects."""
    size = card.input_size or Letterbox(settings.size, settings.size)
    tile = 0 if card.input_size else settings.tile

    def count_tiles(data: Dataset) -> int:
        return sum(len(anomaly_tiles(sample.width, sample.height, tile)) for sample in data)

    def inputs_of(rgb: Rgb) -> list[Rgb]:
        return [
            resize(one.cut(rgb), size.size)
            for one in anomaly_tiles(rgb.shape[1], rgb.shape[0], tile)
        ]

    step = math.ceil(count_tiles(train) * size.width * size.height * 3 / _MAX_STORE_BYTES)
    if step > 1:
        log.info("One image in %d is used, which is enough to fill 4 GiB.", step)
    used, image_rows = train.subset(train.samples[::step]), []
    row_of = {sample: row for row, sample in enumerate(train)}
    with closing(_InputStore(size)) as store:
        resized = map_samples(used, inputs_of, "Resizing", context.threads)
        for sample, inputs in skip_failures(resized):
            for rgb in inputs:
                store.append(rgb)
                image_rows.append(row_of[sample])
        input_groups = np.unique(groups[image_rows], return_inverse=True)[1].astype(np.int64)
        data = AnomalyData(store, input_groups, used.digest(), count_tiles(val), card.region)
        fit: AnomalyFit = METHODS[card.method].module.train(data, settings, context)
    scores = np.full(len(train), np.nan)
    if fit.scores is not None:
        scores[image_rows] = -np.inf
        with np.errstate(invalid="ignore"):
            np.maximum.at(scores, image_rows, fit.scores)  # NaN, if any of its tiles has no score
    return fit, scores, [train.samples[image_rows[row]].name for row in fit.suspects]
