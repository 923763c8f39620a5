"""Scores of a classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FEW_IMAGES = 20  # with fewer than these in some class, a score is shown with its interval
_Z = 1.959964  # for 95% intervals


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion. Unlike a bootstrap's, it is wide for 3 of 3."""
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * (right * (count - right) / count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return 0.0 if right == 0 else centre - margin, 1.0 if right == count else centre + margin


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """A confusion matrix, and the metrics that follow from it."""

    names: tuple[str, ...]
    confusion: NDArray[np.int64]  # (classes, classes) a row for each true class
    notes: tuple[str, ...] = ()
    unsure: int | None = None  # images unlike the training images; None if that was not tested

    @classmethod
    def of(
        cls, labels: NDArray[np.integer], predicted: NDArray[np.integer], names: tuple[str, ...]
    ) -> Self:
        """Score (N,) predicted labels against (N,) true ones. Both index `names`."""
        cells = np.bincount(labels * len(names) + predicted, minlength=len(names) ** 2)
        return cls(names, cells.reshape(len(names), -1))

    @property
    def images(self) -> int:
        """The number of images that were scored."""
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        """The fraction of images that were classified correctly."""
        return float(self.confusion.trace() / self.images)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.mean([row["recall"] for row in self.classes.values() if row["images"]]))

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% interval of `accuracy`."""
        return wilson_interval(int(self.confusion.trace()), self.images)

    @property
    def balanced_accuracy_interval(self) -> tuple[float, float]:
        """The 95% interval, from the recalls' margins added in quadrature (Newcombe's method)."""
        rows = [row for row in self.classes.values() if row["images"]]
        margins = np.array([np.subtract(row["recall_interval"], row["recall"]) for row in rows])
        below, above = (np.linalg.norm(margins, axis=0) / len(rows)).tolist()
        return max(self.balanced_accuracy - below, 0), min(self.balanced_accuracy + above, 1)

    @property
    def small_classes(self) -> list[str]:
        """The classes with so few images that the scores are shown with their intervals."""
        return [name for name, row in self.classes.items() if 0 < row["images"] < FEW_IMAGES]

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        """By class name: its images, how many were right, its recall and its errors."""
        rows = {}
        for label, name in enumerate(self.names):
            images, right = int(self.confusion[label].sum()), int(self.confusion[label, label])
            rows[name] = {
                "images": images,
                "right": right,
                "recall": right / images if images else None,
                "recall_interval": list(wilson_interval(right, images)) if images else None,
                "false_positives": int(self.confusion[:, label].sum()) - right,
                "false_negatives": images - right,
            }
        return rows

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "protocol": "classification",
            "images": self.images,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "accuracy_interval": list(self.accuracy_interval),
            "balanced_accuracy_interval": list(self.balanced_accuracy_interval),
            "small_classes": self.small_classes,
            "unsure": self.unsure,
            "classes": self.classes,
            "notes": list(self.notes),
        }
