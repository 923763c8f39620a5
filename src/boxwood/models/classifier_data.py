"""The training data of a classifier, and the result of fitting one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.learning.selection import (
    FeatureTable,
    Floats,
    Head,
    HyperparameterTrial,
    Labels,
    round_robin,
    selection_score,
)
from boxwood.models.backends import ClassifierBackend
from boxwood.models.context import History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.models.timing import seconds_per_image
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

Descriptors = TypeVar("Descriptors")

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

    data: Dataset
    labels: Labels  # (N,)
    folds: Labels  # (N,) from 0; every class is still there when any one fold is taken away
    validation_count: int = 0  # images that are classified after training, within its time
    needs_every_logit: bool = False  # out-of-fold logits for all images matter more than the model

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.data.classes)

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
        return max(tried, key=lambda trial: selection_score(trial.logits, self.labels))
