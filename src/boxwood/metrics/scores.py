"""Detection scores: the metrics of each class, and their means."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Matcher, Outcome

Figures = Mapping[str, float | None]  # fractions by name; None where there are no objects

SHAPE_APS = "mask_ap", "rotated_ap", "keypoint_ap"


class _MainMetrics:
    """The main metrics as attributes; None where the protocol lacks them."""

    figures: Figures

    @property
    def ap(self) -> float | None:
        """COCO AP, averaged over IoU 0.5 to 0.95. Over all classes, this is mAP."""
        return self.figures.get("ap")

    @property
    def ap50(self) -> float | None:
        """AP at IoU 0.5."""
        return self.figures.get("ap50")

    @property
    def ap75(self) -> float | None:
        """AP at IoU 0.75."""
        return self.figures.get("ap75")

    @property
    def mask_ap(self) -> float | None:
        """COCO AP by mask IoU."""
        return self.figures.get("mask_ap")

    @property
    def rotated_ap(self) -> float | None:
        """COCO AP by the IoU of rotated boxes."""
        return self.figures.get("rotated_ap")

    @property
    def keypoint_ap(self) -> float | None:
        """COCO AP by object keypoint similarity (OKS)."""
        return self.figures.get("keypoint_ap")

    @property
    def ap_at_iou(self) -> float | None:
        """AP at the `iou` that was asked for."""
        return self.figures.get("ap_at_iou")

    @property
    def log_average_miss_rate(self) -> float | None:
        """The Caltech metric. Lower is better."""
        return self.figures.get("log_average_miss_rate")


@dataclass(frozen=True)
class ClassScores(_MainMetrics):
    """One class's scores. Detections that are neither true nor false positives were ignored."""

    objects: int
    detections: int
    hits: int  # true positives
    false_alarms: int  # false positives
    figures: Figures

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        values = asdict(self)
        figures = values.pop("figures")
        return {**values, **figures}


@dataclass(frozen=True)
class Scores(_MainMetrics):
    """The scores of a set of detections under one protocol."""

    protocol: str
    images: int
    iou: float  # the IoU threshold of the counts, `ap_at_iou` and the miss rates
    figures: Figures  # means over the classes that have objects
    classes: Mapping[str, ClassScores]
    notes: tuple[str, ...] = ()  # caveats to show with the metrics

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "protocol": self.protocol,
            "images": self.images,
            "iou": self.iou,
            **self.figures,
            "classes": {name: row.as_dict() for name, row in self.classes.items()},
            "notes": list(self.notes),
        }


def collect_scores(
    protocol: str,
    matcher: Matcher,
    classes: Sequence[str],
    iou: float,
    outcomes: NDArray[np.uint8],
    figures: Mapping[str, NDArray[np.float64]],
    notes: Sequence[str] = (),
) -> Scores:
    """Build `Scores` from (N,) outcomes at `iou` and (classes,) metrics, NaN where undefined."""
    objects = matcher.object_counts(matcher.is_object)
    rows = {}
    for label, name in enumerate(classes):
        counts = np.bincount(outcomes[matcher.class_rows[label]], minlength=len(Outcome)).tolist()
        rows[name] = ClassScores(
            objects=int(objects[label]),
            detections=sum(counts),
            hits=counts[Outcome.TRUE_POSITIVE],
            false_alarms=counts[Outcome.FALSE_POSITIVE],
            figures={key: _mean(values[[label]]) for key, values in figures.items()},
        )
    means = {key: _mean(values) for key, values in figures.items()}
    return Scores(
        protocol, matcher.n_images, iou, means, rows, (*notes, *_absent_class_notes(rows))
    )


def _mean(values: NDArray[np.float64]) -> float | None:
    defined = values[~np.isnan(values)]
    return fmean(defined) if defined.size else None


def _absent_class_notes(rows: Mapping[str, ClassScores]) -> list[str]:
    if not any(row.objects for row in rows.values()):
        return ["These images have no objects, so only false positives are counted."]
    absent = [
        f"{name} ({row.false_alarms})"
        for name, row in rows.items()
        if row.false_alarms and not row.objects
    ]
    if not absent:
        return []
    return [f"The means leave out false positives in classes with no objects: {', '.join(absent)}."]
