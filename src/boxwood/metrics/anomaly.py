"""Scores of an anomaly detector: AUROC of images and of pixels, and errors at its threshold."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_PIXEL_BINS = 2**16


def auroc_of_counts(good: NDArray[Any], defective: NDArray[Any]) -> NDArray[np.float64]:
    """The AUROC from (levels, ...) counts by ascending score. NaN if either class is empty."""
    good, defective = good.astype(np.float64), defective.astype(np.float64)
    wins = (defective * (good.cumsum(axis=0) - good / 2)).sum(axis=0)  # a tie counts half
    with np.errstate(invalid="ignore"):
        return np.asarray(wins / (good.sum(axis=0) * defective.sum(axis=0)))


def resampled_auroc(
    scores: NDArray[np.float64], is_defective: NDArray[np.bool_], weights: NDArray[Any]
) -> NDArray[np.float64]:
    """(resamples,) the AUROC of (N,) scores under each column of (N, resamples) weights."""
    levels, level_of = np.unique(scores, return_inverse=True)
    counts = np.zeros((2, len(levels), weights.shape[1]), np.float32)
    np.add.at(counts, (is_defective.astype(np.intp), level_of), weights)
    return auroc_of_counts(*counts)


def auroc(scores: NDArray[np.float64], is_defective: NDArray[np.bool_]) -> float | None:
    """The chance that a defective image scores above a good one; None without both."""
    return _defined(resampled_auroc(scores, is_defective, np.ones((len(scores), 1)))[0])


def operating_points(
    scores: NDArray[np.float64], is_defective: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """(K, 3) threshold, good images rejected and defective images rejected, at each score.

    The thresholds fall, and an image is rejected if its score reaches one.
    """
    levels, level_of = np.unique(-scores, return_inverse=True)
    counts = [
        np.bincount(level_of[side], minlength=len(levels)).cumsum()
        for side in (~is_defective, is_defective)
    ]
    return np.column_stack([-levels, *counts])


class PixelCounts:
    """Histograms of the scores of good and of defective pixels, for each class of image."""

    def __init__(self) -> None:
        self._counts: dict[int, NDArray[np.int64]] = defaultdict(_empty_histograms)

    def add(self, label: int, heat: NDArray[np.float32], mask: NDArray[np.bool_]) -> None:
        """Count an image's (H, W) scores from 0 to 1. `mask` marks the defective pixels."""
        bins = (heat * _PIXEL_BINS).astype(np.int32).clip(0, _PIXEL_BINS - 1)
        bins[mask] += _PIXEL_BINS
        self._counts[label] += np.bincount(bins.ravel(), minlength=2 * _PIXEL_BINS).reshape(2, -1)

    def auroc(self, label: int | None = None) -> float | None:
        """The pixel AUROC of all images, or of the good ones and those of one kind of defect."""
        chosen = [counts for one, counts in self._counts.items() if label in (None, one) or not one]
        return _defined(auroc_of_counts(*sum(chosen, _empty_histograms())))


@dataclass(frozen=True, eq=False)
class AnomalyScores:
    """How well defective images are told from good ones. What cannot be measured is None."""

    images: int
    good: int  # images
    false_positives: int
    auroc: float | None
    pixel_auroc: float | None
    recall: float | None
    kinds: dict[str, dict[str, Any]]  # by kind of defect: images, found, recall and both AUROCs
    notes: tuple[str, ...] = ()
    suspects: tuple[str, ...] = ()  # training images that look defective, the likeliest first

    @classmethod
    def of(
        cls,
        labels: NDArray[np.int64],
        scores: NDArray[np.float64],
        is_rejected: NDArray[np.bool_],
        pixels: PixelCounts,
        names: tuple[str, ...],
    ) -> Self:
        """Score (N,) images. `labels` index `names`, of which the first is the good class."""
        is_good, kinds = labels == 0, {}
        for label in np.unique(labels[~is_good]).tolist():
            own = labels == label
            kinds[names[label]] = {
                "images": int(own.sum()),
                "found": int(is_rejected[own].sum()),
                "recall": float(is_rejected[own].mean()),
                "auroc": auroc(scores[own | is_good], own[own | is_good]),
                "pixel_auroc": pixels.auroc(label),
            }
        recall = float(is_rejected[~is_good].mean()) if kinds else None
        counts = len(labels), int(is_good.sum()), int(is_rejected[is_good].sum())
        return cls(*counts, auroc(scores, ~is_good), pixels.auroc(), recall, kinds)

    @property
    def false_positive_rate(self) -> float | None:
        """The share of the good images that were not passed as good."""
        return self.false_positives / self.good if self.good else None

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "protocol": "anomaly",
            "images": self.images,
            "auroc": self.auroc,
            "pixel_auroc": self.pixel_auroc,
            "false_positive_rate": self.false_positive_rate,
            "recall": self.recall,
            "good": self.good,
            "false_positives": self.false_positives,
            "kinds": self.kinds,
            "suspects": list(self.suspects),
            "notes": list(self.notes),
        }


def _empty_histograms() -> NDArray[np.int64]:
    return np.zeros((2, _PIXEL_BINS), np.int64)


def _defined(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
