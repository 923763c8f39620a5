"""The training data of a classifier, and the result of fitting one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.learning.calibration import PlattScaling, Values, calibrate
from boxwood.learning.layers import Kind
from boxwood.learning.selection import (
    EVERY_ROW,
    FeatureTable,
    Floats,
    Head,
    HyperparameterTrial,
    Labels,
    balanced_weights,
    calibrate_classes,
    round_robin,
    selection_score,
)
from boxwood.metrics.multi_label import mean_average_precision
from boxwood.models.backends import ClassifierBackend
from boxwood.models.context import History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.models.timing import seconds_per_image
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

Descriptors = TypeVar("Descriptors")
Rows = slice | NDArray[np.bool_ | np.intp]

CACHE_BYTES = 768 * 2**20  # of local descriptors
MAX_TABLE_BYTES = 2**30  # of all images' feature vectors


class FitResult(NamedTuple):
    """A trained classifier, with the out-of-fold logits that calibrate it."""

    backend: ClassifierBackend
    logits: Floats  # (N, classes) each from a fit that did not see its image; NaN where none did
    history: History
    note: str | None = None  # a caveat about scores computed from those logits


@dataclass(frozen=True, slots=True, eq=False)
class ClassifierData:
    """Training images, with their class indices and cross-validation folds."""

    HEAD: ClassVar[Kind] = "softmax"  # the linear classifier that suits its `targets`
    METRIC: ClassVar[str] = "balanced accuracy"

    data: Dataset
    labels: Labels  # (N,)
    folds: Labels  # (N,) from 0; every class is still there when any one fold is taken away
    validation_count: int = 0  # images that are classified after training, within its time
    needs_every_logit: bool = False  # out-of-fold logits for all images matter more than the model

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.data.classes)

    @property
    def targets(self) -> NDArray[Any]:
        """What is to be predicted for each image: here its (N,) label."""
        return self.labels

    def class_counts(self, rows: Rows) -> NDArray[np.intp]:
        """(classes,) how many of these images have each class."""
        return np.bincount(self.labels[rows], minlength=self.classes)

    def sampling_probabilities(self, rows: Rows) -> Values:
        """How often to draw each of these images, so that every class is drawn equally often."""
        labels = self.labels[rows]
        return balanced_weights(labels) / len(labels)

    def metric(self, logits: NDArray[Any], rows: Rows) -> float:
        """The `METRIC` of these images' (rows, classes) logits or probabilities, as they are."""
        labels = self.labels[rows]
        return float(np.average(logits.argmax(axis=1) == labels, weights=balanced_weights(labels)))

    def score(self, logits: Floats, rows: Rows = EVERY_ROW) -> tuple[float, ...]:
        """The `METRIC` of some rows of (N, classes) out-of-fold logits, and what breaks ties."""
        return selection_score(logits[rows], self.labels[rows])

    def calibrate(self, logits: Floats, rows: Rows) -> tuple[PlattScaling, ...]:
        """Each class's calibration, from these images' (rows, classes) out-of-fold logits."""
        return calibrate_classes(logits, self.labels[rows])

    def train_in_time(
        self,
        describe: Callable[[Rgb], object],
        train: Callable[[Self, TrainContext], FitResult],
        context: TrainContext,
    ) -> FitResult:
        """Call `train` on as many images as there is time to `describe`: two or more per class."""
        if not context.has_time_limit:
            return train(self, context)
        seconds = seconds_per_image(describe, self.data.samples, context.threads)
        context = context.reserving(seconds * self.validation_count)
        count = max(int(Share.FEATURES * context.seconds_left() / seconds), 2 * self.classes)
        if count >= len(self.labels):
            return train(self, context)
        message = "There is time to train on only %d of the %d images. Give more --minutes."
        log.warning(message, count, len(self.labels))
        # A class's first two images come from different folds, so that each can be held out.
        groups = self.labels * (self.folds.max() + 1) + self.folds
        by_fold = round_robin(groups, np.arange(len(self.labels)))
        rows = np.sort(round_robin(self.labels, by_fold)[:count])
        data = self.data.subset(self.data.samples[row] for row in rows)
        result = train(
            replace(self, data=data, labels=self.labels[rows], folds=self.folds[rows]), context
        )
        logits = np.full((len(self.labels), self.classes), np.nan, np.float32)
        logits[rows] = result.logits
        history = replace(result.history, chosen={**result.history.chosen, "images": count})
        return result._replace(logits=logits, history=history)

    def feature_vectors(
        self, describe: Callable[[Rgb], Floats], context: TrainContext
    ) -> Iterator[Floats]:
        """Yield the (F,) vector of each image, in order."""
        return self.encode_all({}, describe, lambda vector: vector, context)

    def cache_descriptors(
        self,
        describe: Callable[[Rgb], Descriptors],
        size_of: Callable[[Descriptors], int],
        context: TrainContext,
    ) -> dict[int, Descriptors]:
        """Describe images, balanced over classes, until the cache is full. Keys are indices."""
        shuffled = np.random.default_rng(context.seed).permutation(len(self.labels))
        rows = round_robin(self.labels, shuffled).tolist()
        cache, bytes_left = {}, CACHE_BYTES
        samples = self.data.samples
        results = ordered_map(lambda row: describe(samples[row].read()), rows, context.threads)
        with closing(results):
            for row, found in zip(rows, track(results, "Describing", len(rows)), strict=True):
                cache[row] = found
                bytes_left -= size_of(found)
                if bytes_left < 0 and len(cache) >= self.classes:
                    break
        return cache

    def encode_all(
        self,
        cache: dict[int, Descriptors],
        describe: Callable[[Rgb], Descriptors],
        encode: Callable[[Descriptors], Floats],
        context: TrainContext,
    ) -> Iterator[Floats]:
        """Yield each image's encoded (F,) vector. Entries of `cache` are used and removed."""

        def vector(row: int) -> Floats:
            if row in cache:
                return encode(cache.pop(row))
            return encode(describe(self.data.samples[row].read()))

        count = len(self.labels)
        return track(ordered_map(vector, range(count), context.threads), "Features", count)

    def feature_table(self, vectors: Iterator[Floats]) -> FeatureTable:
        """Stack one (F,) vector per image, refusing a table over the memory limit."""
        first, count = next(vectors), len(self.labels)
        if first.nbytes * count > MAX_TABLE_BYTES:
            raise DataError(
                f"{self.data.root}: {count} images with {len(first)} features each exceed "
                f"{MAX_TABLE_BYTES >> 30} GiB. Use fewer features, fewer images or --method cnn."
            )
        return FeatureTable(np.array([first, *vectors]), self.labels, self.folds, self.classes)

    def best_trial(self, trials: Iterable[HyperparameterTrial[Head]]) -> HyperparameterTrial[Head]:
        """The trial with the best cross-validated score."""
        tried = list(track(trials, "Cross-validating", None))
        return max(tried, key=lambda trial: self.score(trial.logits))


class MultiLabelData(ClassifierData):
    """Images with any number of classes. Their `labels` are strata: the rarest class of each."""

    HEAD: ClassVar[Kind] = "sigmoid"
    METRIC: ClassVar[str] = "mAP"

    @cached_property
    def targets(self) -> NDArray[np.bool_]:
        """(N, classes) which classes each image has."""
        return self.data.presence()

    def class_counts(self, rows: Rows) -> NDArray[np.intp]:
        return np.asarray(self.targets[rows].sum(axis=0))

    def sampling_probabilities(self, rows: Rows) -> Values:
        """Repeat factors (Gupta et al., LVIS, 2019): by the root of its rarest class's rarity."""
        targets = self.targets[rows]
        weights = np.where(targets, targets.sum(axis=0), len(targets)).min(axis=1) ** -0.5
        return np.asarray(weights / weights.sum())

    def metric(self, logits: NDArray[Any], rows: Rows) -> float:
        return mean_average_precision(self.targets[rows], logits)

    def score(self, logits: Floats, rows: Rows = EVERY_ROW) -> tuple[float, ...]:
        scored = np.arange(len(logits))[rows][~np.isnan(logits[rows, 0])]
        margins = np.where(self.targets[scored], logits[scored], -logits[scored])
        log_likelihood = -float(np.logaddexp(0, -margins).mean())
        return round(self.metric(logits[scored], scored), 6), log_likelihood

    def calibrate(self, logits: Floats, rows: Rows) -> tuple[PlattScaling, ...]:
        columns = zip(logits.T.astype(np.float64), self.targets[rows].T, strict=True)
        return tuple(calibrate(scores, hits, int(hits.sum())) for scores, hits in columns)
