"""Scores of a multi-label classifier, as scikit-learn defines them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.classification import FEW_IMAGES, wilson_interval

Flags = NDArray[np.bool_]
Values = NDArray[np.float64]


def average_precision(truth: Flags, scores: NDArray[Any], weights: NDArray[Any]) -> Values:
    """One class's AP without interpolation, as (resamples,); NaN where it has no positive.

    Args:
        truth: (N,) which images have the class.
        scores: (N,) higher is likelier. Equal scores share one precision.
        weights: (N, resamples) how often each image counts.
    """
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    counts = weights[order].astype(np.float64)
    hits = np.cumsum(counts * truth[order, None], axis=0)[ends]
    precision = hits / np.maximum(np.cumsum(counts, axis=0)[ends], 1)
    area = (np.diff(hits, axis=0, prepend=0) * precision).sum(axis=0)
    return np.asarray(area / np.where(hits[-1] > 0, hits[-1], np.nan))


def mean_average_precision(truth: Flags, scores: NDArray[Any]) -> float:
    """The mean AP of those columns of (N, classes) labels and scores that have a positive."""
    return float(_resampled_map(truth, scores, np.ones((len(truth), 1)))[0])


def _resampled_map(truth: Flags, scores: NDArray[Any], weights: NDArray[Any]) -> Values:
    columns = zip(truth.T, scores.T, strict=True)
    return _class_mean(np.array([average_precision(*column, weights) for column in columns]))


def _class_mean(values: Values) -> Values:
    """The mean over the classes of (classes, resamples), without NaN; 0 where all are NaN."""
    return np.asarray(np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1))


@dataclass(frozen=True, eq=False)
class MultiLabelScores:
    """Each image's labels and answers, and the metrics that follow from them."""

    names: tuple[str, ...]
    truth: Flags  # (N, classes)
    probabilities: Values  # (N, classes)
    predicted: Flags  # (N, classes) at the thresholds
    notes: tuple[str, ...] = ()
    unsure: int | None = None  # images unlike the training images; None if that was not tested

    @property
    def images(self) -> int:
        """The number of images that were scored."""
        return len(self.truth)

    @property
    def map(self) -> float:
        """The mean AP of the classes that have images."""
        return mean_average_precision(self.truth, self.probabilities)

    @property
    def f1(self) -> float:
        """The mean F1 of the classes that have images, at their thresholds."""
        return float(self._resampled_f1(np.ones((self.images, 1)))[0])

    @property
    def exact_match(self) -> float:
        """The fraction of images that got all their classes, and no other."""
        return float((self.truth == self.predicted).all(axis=1).mean())

    @property
    def chance_map(self) -> float:
        """The mAP of a model that gives every image the same probabilities."""
        return mean_average_precision(self.truth, np.zeros(self.truth.shape))

    @property
    def small_classes(self) -> list[str]:
        """The classes with so few images that their scores are rough."""
        return [name for name, row in self.classes.items() if 0 < row["images"] < FEW_IMAGES]

    @cached_property
    def classes(self) -> dict[str, dict[str, Any]]:
        """By class name: its images, AP, precision, recall and errors. None is undefined."""
        rows, once = {}, np.ones((self.images, 1))
        for label, name in enumerate(self.names):
            truth, predicted = self.truth[:, label], self.predicted[:, label]
            images, given, right = (int(one.sum()) for one in (truth, predicted, truth & predicted))
            (ap,) = average_precision(truth, self.probabilities[:, label], once).tolist()
            rows[name] = {
                "images": images,
                "ap": ap if images else None,
                "precision": right / given if given else None,
                "recall": right / images if images else None,
                "recall_interval": list(wilson_interval(right, images)) if images else None,
                "false_positives": given - right,
                "false_negatives": images - right,
            }
        return rows

    def resampled(self, weights: NDArray[Any]) -> dict[str, Values]:
        """`map` and `f1` as (resamples,) arrays, from (images, resamples) weights."""
        return {
            "map": _resampled_map(self.truth, self.probabilities, weights),
            "f1": self._resampled_f1(weights),
        }

    def _resampled_f1(self, weights: NDArray[Any]) -> Values:
        counts = weights.astype(np.float64)
        images, given = self.truth.T @ counts, self.predicted.T @ counts
        right = (self.truth & self.predicted).T @ counts
        return _class_mean(2 * right / np.where(images > 0, images + given, np.nan))

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "protocol": "multi-label",
            "images": self.images,
            "map": self.map,
            "f1": self.f1,
            "exact_match": self.exact_match,
            "chance_map": self.chance_map,
            "small_classes": self.small_classes,
            "unsure": self.unsure,
            "classes": self.classes,
            "notes": list(self.notes),
        }
