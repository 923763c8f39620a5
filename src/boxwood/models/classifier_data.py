"""What a method of classifying is given for training, and what it gives back."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.learning.selection import (
    Candidate,
    FeatureTable,
    Floats,
    Head,
    Labels,
    selection_score,
)
from boxwood.models.backends import ClassifierBackend
from boxwood.models.context import History, TrainContext
from boxwood.models.timing import seconds_per_image
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

Seen = TypeVar("Seen")

CACHE_BYTES = 768 * 2**20  # of local descriptors
MOST_BYTES = 2**30  # of all images' feature vectors
_DESCRIBING = 0.65  # of the time, at most, for computing features


class FitResult(NamedTuple):
    backend: ClassifierBackend
    logits: Floats  # (N, classes) each from a fit that did not see its image; NaN where none did
    history: History
    note: str | None = None  # what a reader must know of a score on those logits


@dataclass(frozen=True, slots=True, eq=False)
class ClassifierData:
    data: Dataset
    labels: Labels  # (N,)
    folds: Labels  # (N,) from 0; every class is still there when any one fold is taken away
    validation_count: int = 0  # images that are classified after training, within its time

    @property
    def classes(self) -> int:
        return len(self.data.classes)

    def within_deadline(
        self,
        describe: Callable[[Rgb], object],
        train: Callable[[Self, TrainContext], FitResult],
        context: TrainContext,
    ) -> FitResult:
        """`train` on as many of the images as there is time to `describe`: two a class or more."""
        if context.deadline.left == math.inf:
            return train(self, context)
        seconds = seconds_per_image(describe, self.data.samples, context.threads)
        context = replace(context, deadline=context.deadline.less(seconds * self.validation_count))
        count = max(int(_DESCRIBING * context.deadline.left / seconds), 2 * self.classes)
        if count >= len(self.labels):
            return train(self, context)
        log.warning(
            "There is time to learn from only %d of the %d images. Give more --minutes.",
            count,
            len(self.labels),
        )
        # A class's first two images come from different folds, so that each can be held out.
        by_fold = _in_turn(
            self.labels * (self.folds.max() + 1) + self.folds, np.arange(len(self.labels))
        )
        rows = np.sort(_in_turn(self.labels, by_fold)[:count])
        data = self.data.subset(self.data.samples[row] for row in rows)
        learnt = train(type(self)(data, self.labels[rows], self.folds[rows]), context)
        logits = np.full((len(self.labels), self.classes), np.nan, np.float32)
        logits[rows] = learnt.logits
        history = replace(learnt.history, chosen={**learnt.history.chosen, "images": count})
        return learnt._replace(logits=logits, history=history)

    def feature_vectors(
        self, look: Callable[[Rgb], Floats], context: TrainContext
    ) -> Iterator[Floats]:
        return self.each_after({}, look, lambda vector: vector, context)

    def first(
        self, look: Callable[[Rgb], Seen], bytes_of: Callable[[Seen], int], context: TrainContext
    ) -> dict[int, Seen]:
        """By row, what `look` makes of as many images as the cache holds, the classes in turn."""
        shuffled = np.random.default_rng(context.seed).permutation(len(self.labels))
        rows = _in_turn(self.labels, shuffled).tolist()
        seen, room = {}, CACHE_BYTES
        looks = ordered_map(lambda row: look(self.data.samples[row].read()), rows, context.threads)
        with closing(looks):
            for row, one in zip(rows, track(looks, "Describing", len(rows)), strict=True):
                seen[row], room = one, room - bytes_of(one)
                if room < 0 and len(seen) >= self.classes:
                    break
        return seen

    def each_after(
        self,
        seen: dict[int, Seen],
        look: Callable[[Rgb], Seen],
        then: Callable[[Seen], Floats],
        context: TrainContext,
    ) -> Iterator[Floats]:
        """Each image's vector. What is `seen` already is used up, and not looked at again."""

        def vector(row: int) -> Floats:
            return then(seen.pop(row) if row in seen else look(self.data.samples[row].read()))

        count = len(self.labels)
        return track(ordered_map(vector, range(count), context.threads), "Features", count)

    def feature_table(self, vectors: Iterator[Floats]) -> FeatureTable:
        head, count = next(vectors), len(self.labels)
        if head.nbytes * count > MOST_BYTES:
            raise DataError(
                f"{self.data.root}: {count} images with {len(head)} features each pass the limit "
                f"of {MOST_BYTES >> 30} GiB. Use fewer features, fewer images or --method cnn."
            )
        return FeatureTable(np.array([head, *vectors]), self.labels, self.folds, self.classes)

    def best_candidate(self, candidates: Iterable[Candidate[Head]]) -> Candidate[Head]:
        tried = list(track(candidates, "Cross-validating", None))
        return max(tried, key=lambda candidate: selection_score(candidate.logits, self.labels))


def _in_turn(groups: Labels, rows: Labels) -> Labels:
    """`rows`, ordered so that the first of each group comes before the second of any, and so on."""
    by_group = rows[np.argsort(groups[rows], kind="stable")]
    ordered = groups[by_group]
    turns = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return by_group[np.argsort(turns, kind="stable")]
