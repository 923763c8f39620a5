"""The audit of a data set's labels: what every task is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.groups import group_related
from boxwood.data.phash import Hashes
from boxwood.data.splits import stratified_folds
from boxwood.metrics.suspects import Suspect
from boxwood.models.context import TrainContext
from boxwood.runtime.text import abbreviate, plural

MIN_IMAGES = 12  # with labels
MIN_EXAMPLES = 5  # of a class; a model cannot judge a class that it has hardly seen


@dataclass(frozen=True, slots=True)
class Audit:
    """The labels that out-of-fold predictions disagree with."""

    suspects: tuple[Suspect, ...] = ()  # the likeliest first
    images: int = 0  # how many were examined
    method: str | None = None
    notes: tuple[str, ...] = ()  # caveats; or why no image was examined


@dataclass(frozen=True, slots=True, eq=False)
class AuditRequest:
    """Readable images, and how to train on them."""

    data: Dataset
    hashes: Hashes  # the perceptual hash of each image
    method: Method
    settings: Any
    context: TrainContext

    def folds(self, count: int) -> tuple[NDArray[np.int64], list[str]]:
        """(N,) a fold for each image, which keeps related images together; and any caveat."""
        groups = group_related(self.data, self.hashes)
        folds = stratified_folds(_rarest_labels(self.data), groups, count, self.context.seed)
        if len(set(zip(groups, folds, strict=True))) == len(set(groups)):
            return folds, []
        return folds, [
            "Most images of a class come from one video or scene, which was cut into parts. "
            "A mistake that repeats all through it will not be found."
        ]


def rare_classes(data: Dataset) -> list[str]:
    """The classes that have labels, but too few to audit."""
    return [name for name, count in data.counts_by_name().items() if 0 < count < MIN_EXAMPLES]


def too_few_images(data: Dataset) -> str | None:
    """Why the data set is too small to audit, if it is."""
    labelled = sum(bool(len(sample.object_labels)) for sample in data)
    if labelled < MIN_IMAGES:
        return (
            f"An audit needs at least {MIN_IMAGES} labelled {data.noun}s to learn from, and there "
            f"{'is' if labelled == 1 else 'are'} {labelled}. Label more; 100 is a good start."
        )
    if data.object_counts().max() < MIN_EXAMPLES:
        return (
            f"An audit needs {MIN_EXAMPLES} labels of a class to learn it. Label more {data.noun}s."
        )
    return None


def coverage_notes(data: Dataset, *, left_out: int) -> list[str]:
    """What the audit of a data set left out."""
    notes = []
    if rare := rare_classes(data):
        notes.append(f"Not audited, with under {MIN_EXAMPLES} labels each: {abbreviate(rare)}.")
    if left_out:
        total = plural(len(data), "image")
        notes.append(f"There was no time to audit {left_out} of {total}. Give more --minutes.")
    return notes


def weak_model_note(score: str) -> str:
    """The caveat for an audit whose models reach this score, given in words."""
    return (
        f"The audit's models reach {score}, so they miss mistakes and suspect good labels. "
        "More --minutes or more labelled images would help."
    )


def _rarest_labels(data: Dataset) -> NDArray[np.int64]:
    """(N,) the rarest class in each image; one past the last class where it has no object."""
    counts = data.object_counts()
    rarest = [min(s.object_labels, key=counts.__getitem__, default=len(counts)) for s in data]
    return np.array(rarest, np.int64)
