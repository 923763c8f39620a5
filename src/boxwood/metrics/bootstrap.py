"""How far a score would move on other images of the same kind.

A resample is a column of weights: how often each image was drawn. Matching within an image does
not depend on the others, so it is done once, and one pass over a class scores every resample.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics import coco, voc
from boxwood.metrics.curves import FALSE_ALARM_RATES, log_average
from boxwood.metrics.matching import STANDARD_IOU, Outcome, Pool, outcomes_of
from boxwood.runtime.jit import exact_kernel
from boxwood.structures.detections import Detections, Truth

RESAMPLES = 1000

Values = NDArray[np.float64]
Outcomes = NDArray[np.uint8]
Weights = NDArray[np.uint8]  # (images, resamples)

_HIT, _FALSE_ALARM = Outcome.HIT.value, Outcome.FALSE_POSITIVE.value
_RATES = np.array(FALSE_ALARM_RATES)


def intervals(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    n_classes: int,
    protocol: str = "coco",
    iou: float | None = None,
) -> dict[str, tuple[float, float]]:
    """The 95% interval of each headline figure; none where nothing can vary."""
    if len(truths) < 2 or not any(truth.is_object.any() for truth in truths):
        return {}
    figures = resampled_scores(
        Pool(truths, found, n_classes), resample_weights(len(truths)), protocol, iou
    )
    return {name: _about(values) for name, values in figures.items()}


def resample_weights(images: int) -> Weights:
    """Always the same resamples. The first column is the images as they are."""
    rng = np.random.default_rng(0)
    weights = np.ones((images, 1 + RESAMPLES), np.uint8)
    for column in weights.T[1:]:
        column[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    return weights


def _about(values: Values) -> tuple[float, float]:
    """The 95% interval of the first value, from a value for each column of `resample_weights`.

    Resamples of rare classes score high, having lost false positives. So the percentile interval is
    moved by as much as puts the resamples' median on the score itself.
    """
    low, median, high = np.nanquantile(values[1:], (0.025, 0.5, 0.975))
    return float(max(0, values[0] + low - median)), float(min(1, values[0] + high - median))


def resampled_scores(
    pool: Pool, weights: Weights, protocol: str, iou: float | None
) -> dict[str, Values]:
    """(resamples,) each headline figure; NaN for a resample that holds no objects."""
    ious = _ious_behind(protocol, iou)
    distinct = sorted({value for values in ious.values() for value in values})
    outcomes = _outcomes(pool, protocol, distinct)
    points = voc.RECALL_POINTS.get(protocol, coco.RECALL_POINTS)
    recalls = np.linspace(0, 1, points or 0)

    sums = np.zeros((len(distinct), weights.shape[1]))
    classes = np.zeros(weights.shape[1])  # that have objects, and so enter the mean
    for label in np.flatnonzero(pool.objects(pool.is_object)):
        holders = pool.true_groups[pool.is_object & (pool.true_labels == label)] // pool.n_classes
        holders, counts = np.unique_counts(holders)
        objects = np.einsum("p,pr->r", counts.astype(np.float64), weights[holders])
        present, objects = objects > 0, np.maximum(objects, 1)
        classes += present
        rows = pool.class_rows[label]
        for total, own in zip(sums, outcomes[:, rows], strict=True):
            if protocol == "caltech":
                hits = _hits_at_rates(own, pool.images[rows], weights, _RATES)
                total += present * np.apply_along_axis(log_average, 0, 1 - hits / objects)
            else:
                total += _average_precisions(own, pool.images[rows], weights, objects, recalls)
    means = sums / np.where(classes, classes, np.nan)
    return {name: means[np.isin(distinct, values)].mean(axis=0) for name, values in ious.items()}


def _ious_behind(protocol: str, iou: float | None) -> dict[str, list[float]]:
    if protocol == "caltech":
        return {"log_average_miss_rate": [iou or STANDARD_IOU]}
    ious = {"ap50": [STANDARD_IOU]} | ({} if iou is None else {"ap_at_iou": [iou]})
    return ious | ({"ap": coco.IOUS, "ap75": [0.75]} if protocol == "coco" else {})


def _outcomes(pool: Pool, protocol: str, ious: Sequence[float]) -> Outcomes:
    """(len(ious), N) by the protocol's own rule of matching."""
    if protocol == "caltech":
        pool.regions = ~pool.is_object
    matched = pool.assign(ious, pool.is_object, nearest_only=protocol in voc.RECALL_POINTS)
    outcomes = outcomes_of(matched, pool.is_object)
    most_objects = np.unique_counts(pool.true_groups[pool.is_object]).counts.max(initial=0)
    if protocol == "coco" and most_objects <= coco.CAP:
        outcomes[:, pool.ranks() >= coco.CAP] = Outcome.IGNORED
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
    hits, alarms = np.zeros(resamples, np.int32), np.zeros(resamples, np.int32)
    for i in range(len(outcomes)):
        if outcomes[i] == _HIT or outcomes[i] == _FALSE_ALARM:
            tally, drawn = hits if outcomes[i] == _HIT else alarms, weights[images[i]]
            for r in range(resamples):
                tally[r] += drawn[r]

    # From the lowest score up, `best` is the best precision at this recall or a higher one.
    best, area = np.zeros(resamples), np.zeros(resamples)
    point = np.full(resamples, points - 1)  # the highest recall that has no precision yet
    for i in range(len(outcomes) - 1, -1, -1):
        drawn = weights[images[i]]
        if outcomes[i] == _FALSE_ALARM:
            for r in range(resamples):
                alarms[r] -= drawn[r]
        elif outcomes[i] == _HIT:
            for r in range(resamples):
                if points:
                    while recalls[point[r]] > hits[r] / objects[r]:
                        area[r] += best[r] / points
                        point[r] -= 1
                best[r] = max(best[r], hits[r] / max(hits[r] + alarms[r], 1))
                if not points:
                    area[r] += best[r] * drawn[r] / objects[r]
                hits[r] -= drawn[r]
    if points:
        for r in range(resamples):
            area[r] += best[r] * (point[r] + 1) / points
    return area


@exact_kernel
def _hits_at_rates(
    outcomes: Outcomes, images: NDArray[np.int64], weights: Weights, rates: Values
) -> Values:
    """(rates, resamples) the hits made before false positives an image pass each rate."""
    n_images, resamples = weights.shape
    hits, alarms = np.zeros((len(rates), resamples)), np.zeros(resamples)
    for i in range(len(outcomes)):
        drawn = weights[images[i]]
        if outcomes[i] == _FALSE_ALARM:
            for r in range(resamples):
                alarms[r] += drawn[r]
        elif outcomes[i] == _HIT:
            for k in range(len(rates)):
                for r in range(resamples):
                    hits[k, r] += drawn[r] * (alarms[r] / n_images <= rates[k])
    return hits
