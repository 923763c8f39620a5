"""Bootstrap confidence intervals for scores, and for the difference between two scores.

A resample is a column of weights: how often each image was drawn. Matching within an image does
not depend on the others, so it is done once, and one pass over a class scores every resample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics import coco, voc
from boxwood.metrics.curves import FPPI_POINTS, log_average
from boxwood.metrics.matching import STANDARD_IOU, Matcher, Outcome
from boxwood.runtime.jit import exact_kernel
from boxwood.structures.detections import Annotations, Detections

RESAMPLES = 1000

Values = NDArray[np.float64]
Outcomes = NDArray[np.uint8]
Weights = NDArray[np.uint8]  # (images, resamples)

_TRUE_POSITIVE, _FALSE_POSITIVE = Outcome.TRUE_POSITIVE.value, Outcome.FALSE_POSITIVE.value
_FPPI_POINTS = np.array(FPPI_POINTS)


def intervals(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    n_classes: int,
    protocol: str = "coco",
    iou: float | None = None,
) -> dict[str, tuple[float, float]]:
    """The 95% interval of each main metric. One image, or no objects, give no intervals."""
    if len(truths) < 2 or not any(truth.is_object.any() for truth in truths):
        return {}
    figures = resampled_scores(
        Matcher(truths, found, n_classes), resample_weights(len(truths)), protocol, iou
    )
    return {name: _interval(values) for name, values in figures.items()}


def resample_weights(images: int) -> Weights:
    """(images, 1 + RESAMPLES) weights from a fixed seed. The first column is the original set."""
    rng = np.random.default_rng(0)
    weights = np.ones((images, 1 + RESAMPLES), np.uint8)
    for column in weights.T[1:]:
        column[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    return weights


def _interval(values: Values) -> tuple[float, float]:
    """The 95% interval of the first value, from a value for each column of `resample_weights`.

    Resampling biases the AP of rare classes upwards. So the percentile interval is shifted until
    the resamples' median equals the score.
    """
    low, median, high = np.nanquantile(values[1:], (0.025, 0.5, 0.975))
    return float(max(0, values[0] + low - median)), float(min(1, values[0] + high - median))


def resampled_scores(
    matcher: Matcher, weights: Weights, protocol: str, iou: float | None
) -> dict[str, Values]:
    """Each main metric as a (resamples,) array; NaN for a resample without objects."""
    ious = _metric_ious(protocol, iou)
    distinct = sorted({value for values in ious.values() for value in values})
    outcomes = _outcomes(matcher, protocol, distinct)
    points = voc.RECALL_POINTS.get(protocol, coco.RECALL_POINTS)
    recalls = np.linspace(0, 1, points or 0)

    sums = np.zeros((len(distinct), weights.shape[1]))
    classes = np.zeros(weights.shape[1])  # those with objects, which enter the mean
    for label in np.flatnonzero(matcher.object_counts(matcher.is_object)):
        groups = matcher.true_groups[matcher.is_object & (matcher.true_labels == label)]
        images, counts = np.unique_counts(groups // matcher.n_classes)
        objects = np.einsum("p,pr->r", counts.astype(np.float64), weights[images])
        present, objects = objects > 0, np.maximum(objects, 1)
        classes += present
        rows = matcher.class_rows[label]
        row_images = matcher.images[rows]
        for total, at_iou in zip(sums, outcomes[:, rows], strict=True):
            if protocol == "caltech":
                hits = _hits_at_rates(at_iou, row_images, weights, _FPPI_POINTS)
                total += present * np.apply_along_axis(log_average, 0, 1 - hits / objects)
            else:
                total += _average_precisions(at_iou, row_images, weights, objects, recalls)
    means = sums / np.where(classes, classes, np.nan)
    return {name: means[np.isin(distinct, values)].mean(axis=0) for name, values in ious.items()}


def _metric_ious(protocol: str, iou: float | None) -> dict[str, list[float]]:
    if protocol == "caltech":
        return {"log_average_miss_rate": [iou or STANDARD_IOU]}
    ious = {"ap50": [STANDARD_IOU]}
    if iou is not None:
        ious["ap_at_iou"] = [iou]
    if protocol == "coco":
        ious |= {"ap": coco.IOUS, "ap75": [0.75]}
    return ious


def _outcomes(matcher: Matcher, protocol: str, ious: Sequence[float]) -> Outcomes:
    """(len(ious), N) by the protocol's own matching rule."""
    if protocol == "caltech":
        matcher.regions = ~matcher.is_object
    outcomes = matcher.outcomes(ious, voc_rule=protocol in voc.RECALL_POINTS)
    if protocol == "coco" and matcher.max_group_size() <= coco.MAX_DETECTIONS:
        outcomes[:, matcher.ranks() >= coco.MAX_DETECTIONS] = Outcome.IGNORED
    return outcomes


@exact_kernel
def _average_precisions(
    outcomes: Outcomes,
    images: NDArray[np.int64],
    weights: Weights,
    objects: Values,
    recalls: Values,
) -> Values:
    """(resamples,) mean precision at these even recalls, or with none the area under the curve."""
    resamples, points = weights.shape[1], len(recalls)
    hits, false_positives = np.zeros(resamples, np.int32), np.zeros(resamples, np.int32)
    for i in range(len(outcomes)):
        if outcomes[i] == _TRUE_POSITIVE or outcomes[i] == _FALSE_POSITIVE:
            counts = hits if outcomes[i] == _TRUE_POSITIVE else false_positives
            multiplicity = weights[images[i]]
            for r in range(resamples):
                counts[r] += multiplicity[r]

    # From the lowest score up, `best` is the best precision at this recall or a higher one.
    best, area = np.zeros(resamples), np.zeros(resamples)
    point = np.full(resamples, points - 1)  # the highest recall that has no precision yet
    for i in range(len(outcomes) - 1, -1, -1):
        multiplicity = weights[images[i]]
        if outcomes[i] == _FALSE_POSITIVE:
            for r in range(resamples):
                false_positives[r] -= multiplicity[r]
        elif outcomes[i] == _TRUE_POSITIVE:
            for r in range(resamples):
                if points:
                    while recalls[point[r]] > hits[r] / objects[r]:
                        area[r] += best[r] / points
                        point[r] -= 1
                best[r] = max(best[r], hits[r] / max(hits[r] + false_positives[r], 1))
                if not points:
                    area[r] += best[r] * multiplicity[r] / objects[r]
                hits[r] -= multiplicity[r]
    if points:
        for r in range(resamples):
            area[r] += best[r] * (point[r] + 1) / points
    return area


@exact_kernel
def _hits_at_rates(
    outcomes: Outcomes, images: NDArray[np.int64], weights: Weights, rates: Values
) -> Values:
    """(rates, resamples) the true positives before each rate of false positives per image."""
    n_images, resamples = weights.shape
    hits, false_positives = np.zeros((len(rates), resamples)), np.zeros(resamples)
    for i in range(len(outcomes)):
        multiplicity = weights[images[i]]
        if outcomes[i] == _FALSE_POSITIVE:
            for r in range(resamples):
                false_positives[r] += multiplicity[r]
        elif outcomes[i] == _TRUE_POSITIVE:
            for k in range(len(rates)):
                for r in range(resamples):
                    hits[k, r] += multiplicity[r] * (false_positives[r] / n_images <= rates[k])
    return hits


@dataclass(frozen=True, slots=True)
class Gap:
    """The difference between two scores, with its 95% interval from a paired bootstrap.

    Both scores use the same images, so the interval is narrower than that of either score.
    """

    difference: float
    low: float
    high: float

    @classmethod
    def between(cls, first: Values, second: Values) -> Self:
        """Each is (resamples,): a score for every column of the same `resample_weights`."""
        differences = first - second
        bounds = np.nanquantile(differences[1:], (0.025, 0.975)).round(9)  # so that 0 is exact
        return cls(float(differences[0]), *bounds.tolist())

    @property
    def is_tie(self) -> bool:
        """Whether the interval includes 0."""
        return self.low <= 0 <= self.high


def resampled_accuracies(
    labels: NDArray[np.int64], predicted: NDArray[np.int64], weights: Weights
) -> dict[str, Values]:
    """Both accuracies as (resamples,) arrays. A class that was not drawn is left out."""
    masks = [labels == label for label in np.unique(labels)]
    totals = np.array([weights[mask].sum(axis=0) for mask in masks])
    correct = np.array([weights[mask & (predicted == labels)].sum(axis=0) for mask in masks])
    recalls = correct / np.maximum(totals, 1)
    return {
        "balanced_accuracy": recalls.sum(axis=0) / (totals > 0).sum(axis=0),
        "accuracy": correct.sum(axis=0) / totals.sum(axis=0),
    }
