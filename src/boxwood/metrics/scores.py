"""The result of scoring: figures for each class, and their means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.metrics.matching import Outcome, Pool

Figures = Mapping[str, float | None]  # fractions by name; None where there was nothing to find


class _Headlines:
    """The main figures as attributes; None where the protocol lacks them."""

    figures: Figures

    @property
    def ap(self) -> float | None:
        return self.figures.get("ap")

    @property
    def ap50(self) -> float | None:
        return self.figures.get("ap50")

    @property
    def ap75(self) -> float | None:
        return self.figures.get("ap75")

    @property
    def mask_ap(self) -> float | None:
        return self.figures.get("mask_ap")

    @property
    def ap_at_iou(self) -> float | None:
        return self.figures.get("ap_at_iou")

    @property
    def log_average_miss_rate(self) -> float | None:
        return self.figures.get("log_average_miss_rate")


@dataclass(frozen=True)
class ClassScores(_Headlines):
    """One class. Detections that are neither hits nor false positives were ignored."""

    objects: int
    detections: int
    hits: int
    false_alarms: int
    figures: Figures

    def as_dict(self) -> dict[str, Any]:
        return {
            "objects": self.objects,
            "detections": self.detections,
            "hits": self.hits,
            "false_alarms": self.false_alarms,
            **self.figures,
        }


@dataclass(frozen=True)
class Scores(_Headlines):
    """How well a set of images was detected, under one protocol."""

    protocol: str
    images: int
    iou: float  # the overlap behind the counts, `ap_at_iou` and the miss rates
    figures: Figures  # means over the classes that have objects
    classes: Mapping[str, ClassScores]
    notes: tuple[str, ...] = ()  # what a reader must know beside the figures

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


def tabulate(
    protocol: str,
    pool: Pool,
    classes: Sequence[str],
    *,
    images: int,
    iou: float,
    outcomes: NDArray[np.uint8],
    figures: Mapping[str, NDArray[np.float64]],
    notes: Sequence[str] = (),
) -> Scores:
    """Gather the pool's (N,) outcomes at `iou` and (classes,) figures, NaN where undefined."""
    objects = pool.objects(pool.is_object)
    rows = {}
    for label, name in enumerate(classes):
        own = outcomes[pool.class_rows[label]]
        counts = np.bincount(own, minlength=len(Outcome)).tolist()
        rows[name] = ClassScores(
            objects=int(objects[label]),
            detections=len(own),
            hits=counts[Outcome.HIT],
            false_alarms=counts[Outcome.FALSE_POSITIVE],
            figures={key: _mean(values[[label]]) for key, values in figures.items()},
        )
    means = {key: _mean(values) for key, values in figures.items()}
    return Scores(protocol, images, iou, means, rows, (*notes, *_left_out(rows)))


def _mean(values: NDArray[np.float64]) -> float | None:
    defined = values[~np.isnan(values)]
    return fmean(defined) if defined.size else None


def _left_out(rows: Mapping[str, ClassScores]) -> list[str]:
    if not any(row.objects for row in rows.values()):
        return ["These images hold no objects to find, so only false positives are counted."]
    absent = [
        f"{name} ({row.false_alarms})"
        for name, row in rows.items()
        if row.false_alarms and not row.objects
    ]
    if not absent:
        return []
    return [f"The means leave out false positives in classes with no objects: {', '.join(absent)}."]
