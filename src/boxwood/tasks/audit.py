"""The audit of a data set's labels: what every task is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.groups import group_related
from boxwood.data.phash import Hashes
from boxwood.data.splits import stratified_folds
from boxwood.learning.calibration import NEAR_ZERO
from boxwood.learning.linear import Flags, Floats, logistic_regression
from boxwood.metrics.suspects import Suspect
from boxwood.models.context import TrainContext
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.boxes import iou, sizes
from boxwood.structures.detections import Annotations, Detections

MIN_IMAGES = 12  # with labels
MIN_EXAMPLES = 5  # of a class; a model cannot judge a class that it has hardly seen

_CLASS_FOLDS = 5
_SAME_OBJECT_IOU = 0.5
_DETECTOR_POWER, _CROP_POWER = 0.4, 1.0  # of their class probabilities; set on planted mistakes
_SCORE_FLOOR = 0.02  # added to a detection's score before its logarithm is taken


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
        folds = stratified_folds(rarest_labels(self.data), groups, count, self.context.seed)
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


def label_probabilities(
    data: Dataset, found: Sequence[Detections], crops: Sequence[Floats] | None = None
) -> list[NDArray[np.float64]]:
    """For each image, (labels, classes) the class of each box, predicted without its own label.

    A cross-validated logistic regression learns which classes the detector confuses, and which
    occur together. With many classes, the detector's own confusions would outrank the mistakes.
    A row is zero where there are not two classes to learn from.

    Args:
        crops: For each image, (labels, D) features of its boxes. They get a regression of their
            own, since a detector that has seen the labels would leave them no weight in one.
    """
    truths, num_classes = [sample.truth for sample in data], len(data.classes)
    if not truths:
        return []
    labels = np.concatenate([truth.labels for truth in truths])
    is_object = np.concatenate([truth.is_object for truth in truths])
    surroundings = np.vstack([_surroundings(truth, num_classes) for truth in truths])

    def predict(evidence: Sequence[NDArray[np.floating]]) -> NDArray[np.float64]:
        features = np.hstack([np.vstack(evidence), surroundings])
        return cross_validated_probabilities(features, labels, is_object, num_classes)

    pairs = zip(truths, found, strict=True)
    probabilities = predict([_class_scores(truth, one, num_classes) for truth, one in pairs])
    if crops is not None:
        product = probabilities**_DETECTOR_POWER * predict(crops) ** _CROP_POWER
        probabilities = product / np.maximum(product.sum(axis=1, keepdims=True), NEAR_ZERO)
    return np.split(probabilities, np.cumsum([len(truth) for truth in truths])[:-1])


def cross_validated_probabilities(
    features: NDArray[np.floating], labels: NDArray[np.int64], is_known: Flags, num_classes: int
) -> NDArray[np.float64]:
    """(N, classes) for (N, F) features, each by a logistic regression on other known rows."""
    probabilities = np.zeros((len(labels), num_classes))
    folds = np.argsort(np.argsort(labels, kind="stable")) % _CLASS_FOLDS  # even in each class
    for fold in np.unique(folds):
        is_tested = folds == fold
        is_trained = is_known & ~is_tested
        if len(known := np.unique(labels[is_trained])) > 1:
            centred = features - features[is_trained].mean(axis=0)
            model = logistic_regression(1, max_iter=1000)
            model.fit(centred[is_trained], labels[is_trained])
            probabilities[np.ix_(is_tested, known)] = model.predict_proba(centred[is_tested])
    return probabilities


def _class_scores(truth: Annotations, found: Detections, num_classes: int) -> NDArray[np.float64]:
    """(labels, classes) the log of each class's best score at each label."""
    overlaps = np.minimum(iou(found.boxes, truth.boxes) / _SAME_OBJECT_IOU, 1)
    best = np.zeros((num_classes, len(truth)))
    np.maximum.at(best, found.labels, found.scores[:, None] * overlaps**2)
    return np.log(best.T + _SCORE_FLOOR)


def _surroundings(truth: Annotations, num_classes: int) -> NDArray[np.float64]:
    """(labels, classes + 2) logs: the image's other labels of each class, and the box's size."""
    own = (truth.labels[:, None] == np.arange(num_classes)) & truth.is_object[:, None]
    return np.log(np.hstack([own.sum(axis=0) - own, sizes(truth.boxes)]) + 1)


def rarest_labels(data: Dataset) -> NDArray[np.int64]:
    """(N,) the rarest class in each image; one past the last class where it has no object."""
    counts = data.object_counts()
    rarest = [min(s.object_labels, key=counts.__getitem__, default=len(counts)) for s in data]
    return np.array(rarest, np.int64)
