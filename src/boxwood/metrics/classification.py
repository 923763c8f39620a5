"""Scores of a classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """A confusion matrix, and the metrics that follow from it."""

    names: tuple[str, ...]
    confusion: NDArray[np.int64]  # (classes, classes) a row for each true class
    notes: tuple[str, ...] = ()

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
    def classes(self) -> dict[str, dict[str, Any]]:
        """By class name: its images, how many were right, its recall and its errors."""
        rows = {}
        for label, name in enumerate(self.names):
            images, right = int(self.confusion[label].sum()), int(self.confusion[label, label])
            rows[name] = {
                "images": images,
                "right": right,
                "recall": right / images if images else None,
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
            "classes": self.classes,
            "notes": list(self.notes),
        }
