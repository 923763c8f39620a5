"""Scores of a classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    names: tuple[str, ...]
    confusion: NDArray[np.int64]  # (classes, classes) a row for each true class
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, labels: NDArray[np.integer], answers: NDArray[np.integer], names: tuple[str, ...]
    ) -> Self:
        cells = np.bincount(labels * len(names) + answers, minlength=len(names) ** 2)
        return cls(names, cells.reshape(len(names), -1))

    @property
    def images(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.images)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.mean([row["recall"] for row in self.classes.values() if row["images"]]))

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        table = self.confusion
        columns = (
            self.names,
            table.sum(1).tolist(),
            table.diagonal().tolist(),
            table.sum(0).tolist(),
        )
        return {
            name: {
                "images": images,
                "right": right,
                "recall": right / images if images else None,
                "false_positives": given - right,
                "false_negatives": images - right,
            }
            for name, images, right, given in zip(*columns, strict=True)
        }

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
