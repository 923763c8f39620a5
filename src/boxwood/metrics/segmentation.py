"""Scores of semantic segmentation: each class's IoU over all pixels of a split, and their mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.label_maps import BACKGROUND, VOID, LabelMap, count_values


class PixelCounts(NamedTuple):
    """Pixels by class, the background first. Void pixels are in none of the counts."""

    labelled: NDArray[np.int64]
    predicted: NDArray[np.int64]
    shared: NDArray[np.int64]  # both labelled and predicted as the class

    @classmethod
    def of(cls, truth: LabelMap, predicted: LabelMap, num_classes: int) -> Self:
        """The counts of one image."""
        void = np.uint8(VOID)
        scored = np.where(truth == void, void, predicted)
        maps = truth, scored, np.where(truth == predicted, truth, void)
        return cls(*(count_values(labels)[: num_classes + 1] for labels in maps))

    @property
    def ious(self) -> NDArray[np.float64]:
        """Each class's IoU; NaN for one that is neither labelled nor predicted."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self.shared / (self.labelled + self.predicted - self.shared))


@dataclass(frozen=True, slots=True, eq=False)
class SegmentationScores:
    """The scores of label maps against labels. The background counts as a class."""

    counts: PixelCounts  # of all images together
    names: tuple[str, ...]  # the background first
    images: int
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, counts: Sequence[PixelCounts], classes: Sequence[str], notes: Sequence[str] = ()
    ) -> Self:
        """From the counts of each image."""
        total = PixelCounts(*np.sum(counts, axis=0))
        return cls(total, (BACKGROUND, *classes), len(counts), tuple(notes))

    @property
    def miou(self) -> float:
        """The mean IoU of the classes that are labelled or predicted anywhere."""
        ious = self.counts.ious
        return float(np.nansum(ious) / max(np.isfinite(ious).sum(), 1))

    @property
    def pixel_accuracy(self) -> float:
        """The share of labelled pixels that are right."""
        return int(self.counts.shared.sum()) / max(int(self.counts.labelled.sum()), 1)

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        """By class name: its labelled pixels and its scores. An undefined score is None."""
        rows = zip(self.names, *(one.tolist() for one in self.counts), strict=True)
        return {
            name: {
                "pixels": labelled,
                "iou": _ratio(shared, labelled + predicted - shared),
                "dice": _ratio(2 * shared, labelled + predicted),
                "precision": _ratio(shared, predicted),
                "recall": _ratio(shared, labelled),
            }
            for name, labelled, predicted, shared in rows
        }

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "protocol": "segmentation",
            "images": self.images,
            "miou": self.miou,
            "pixel_accuracy": self.pixel_accuracy,
            "classes": self.classes,
            "notes": list(self.notes),
        }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def resampled_miou(counts: Sequence[PixelCounts], weights: NDArray[Any]) -> NDArray[np.float64]:
    """(resamples,) the mean IoU, from (images, resamples) weights."""
    totals = PixelCounts(*np.einsum("ikc,ir->krc", np.array(counts, float), weights))
    return np.asarray(np.nanmean(totals.ious, axis=1))
