"""The objects in one image: a model's detections, and the ground truth annotations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.outlines import Outline, RunLengths

Boxes = NDArray[np.float64]  # (N, 4) x0, y0, x1, y1; pixel edges in the upright image
Rows = slice | NDArray[np.bool_] | NDArray[np.intp]

BOX_DECIMALS = 3  # of a pixel, in files
EVERY_CLASS = -1  # the label of a region that is ignored whatever the class
NO_TRACK = -1  # the track id of a box that belongs to no track


class Detection(NamedTuple):
    """One object."""

    name: str  # of its class
    score: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels
    label: int  # the index of its class
    mask: RunLengths | None = None

    def __repr__(self) -> str:
        box = tuple(round(edge, 1) for edge in self.box)
        return f"Detection(name={self.name!r}, score={self.score:.3f}, box={box})"


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Objects found in one image, one row each. Lists and other dtypes are converted."""

    boxes: Boxes  # (N, 4) x0, y0, x1, y1; pixels; width = x1 - x0
    scores: NDArray[np.float64]  # (N,) higher is more confident
    labels: NDArray[np.int64]  # (N,) class indices
    masks: tuple[RunLengths, ...] | None = None  # (N,) from an instance segmentation model

    def __post_init__(self) -> None:
        boxes = np.asarray(self.boxes, np.float64)
        object.__setattr__(self, "boxes", boxes if boxes.size else boxes.reshape(0, 4))
        object.__setattr__(self, "scores", np.asarray(self.scores, np.float64))
        object.__setattr__(self, "labels", np.asarray(self.labels, np.int64))
        n = self.scores.size
        shapes = self.boxes.shape, self.scores.shape, self.labels.shape
        if shapes != ((n, 4), (n,), (n,)):
            raise ValueError(f"boxes, scores, labels must be (N, 4), (N,), (N,); got {shapes}")
        if self.masks is not None and len(self.masks) != n:
            raise ValueError(f"{n} boxes need as many masks; got {len(self.masks)}")

    @staticmethod
    def empty() -> "Detections":
        """No detections."""
        return Detections(np.empty((0, 4)), np.empty(0), np.empty(0, np.int64))

    @staticmethod
    def join(parts: Sequence["Detections"]) -> "Detections":
        """All rows of `parts`, in order."""
        if len(parts) < 2:
            return parts[0] if parts else Detections.empty()
        has_masks = any(part.masks is not None for part in parts)
        return Detections(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            tuple(mask for part in parts for mask in part.masks or ()) if has_masks else None,
        )

    def class_name(self, label: int) -> str:
        """The name of a class. Without a list of classes, that is its index."""
        return str(label)

    @property
    def names(self) -> list[str]:
        """The class name of each row."""
        return [self.class_name(label) for label in self.labels.tolist()]

    def as_rows(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """Each row as JSON values: `class`, `score`, `box`, and a mask as COCO's `segmentation`."""
        columns = (
            self.labels.tolist(),
            self.scores.tolist(),
            self.boxes.round(BOX_DECIMALS).tolist(),
        )
        rows = [
            {"class": classes[label], "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        for row, mask in zip(rows, self.masks or (), strict=False):
            row["segmentation"] = mask.as_coco()
        return rows

    def __iter__(self) -> Iterator[Detection]:
        return (self[row] for row in range(len(self)))

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, rows: int | np.integer) -> Detection: ...

    @overload
    def __getitem__(self, rows: Rows) -> Self: ...

    def __getitem__(self, rows: int | np.integer | Rows) -> Detection | Self:
        """One row as a `Detection`; or the rows that a slice, a mask or indices select."""
        if isinstance(rows, bool):  # as from `found.names == "cat"`, which compares a list
            raise TypeError("Select rows with an array, as in found[np.isin(found.names, 'cat')].")
        if isinstance(rows, int | np.integer):
            label, box = int(self.labels[rows]), tuple(self.boxes[rows].tolist())
            mask = self.masks[rows] if self.masks else None
            return Detection(self.class_name(label), float(self.scores[rows]), box, label, mask)
        masks = self.masks and tuple(self.masks[row] for row in np.arange(len(self))[rows])
        boxes, scores, labels = self.boxes[rows], self.scores[rows], self.labels[rows]
        return replace(self, boxes=boxes, scores=scores, labels=labels, masks=masks)


class BoxFlag(IntEnum):
    """How a labelled box counts. Only `OBJECT` gives positives, and none gives negatives."""

    OBJECT = 0  # must be found
    DIFFICULT = 1  # one object that is neither a true positive nor a false negative
    REGION = 2  # a crowd or an unlabelled area: detections inside it are ignored


@dataclass(frozen=True, slots=True, eq=False)
class Annotations:
    """The ground truth annotations of one image, one row for each box."""

    boxes: Boxes  # (N, 4) x0, y0, x1, y1; pixels
    labels: NDArray[np.int64]  # (N,) class indices; EVERY_CLASS only on a REGION
    flags: NDArray[np.uint8]  # (N,) values of BoxFlag
    areas: NDArray[np.float64] | None = None  # (N,) square pixels, where the labels state them
    outlines: tuple[Outline | None, ...] | None = None  # (N,) where the labels hold any
    tracks: NDArray[np.int64] | None = None  # (N,) ids or NO_TRACK, where the labels hold any

    def __post_init__(self) -> None:
        n = self.labels.size
        shapes = self.boxes.shape, self.labels.shape, self.flags.shape
        if shapes != ((n, 4), (n,), (n,)):
            raise ValueError(f"boxes, labels, flags must be (N, 4), (N,), (N,); got {shapes}")

    @classmethod
    def of(cls, boxes: object = (), labels: object = 0, flags: object = BoxFlag.OBJECT) -> Self:
        """Build from lists or arrays; a single label or flag applies to every box."""
        edges = np.asarray(boxes, np.float64).reshape(-1, 4)
        return cls(
            edges,
            np.broadcast_to(np.asarray(labels, np.int64), len(edges)).copy(),
            np.broadcast_to(np.asarray(flags, np.uint8), len(edges)).copy(),
        )

    @property
    def is_object(self) -> NDArray[np.bool_]:
        """(N,) which rows are objects that must be found."""
        return np.equal(self.flags, BoxFlag.OBJECT)

    @property
    def track_ids(self) -> NDArray[np.int64]:
        """(N,) `tracks`, or NO_TRACK for every row where there are none."""
        return np.full(len(self), NO_TRACK, np.int64) if self.tracks is None else self.tracks

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Rows) -> Self:
        outlines = self.outlines
        if outlines is not None:
            outlines = tuple(outlines[row] for row in np.arange(len(self))[rows])
        areas = None if self.areas is None else self.areas[rows]
        tracks = None if self.tracks is None else self.tracks[rows]
        boxes, labels, flags = self.boxes[rows], self.labels[rows], self.flags[rows]
        return type(self)(boxes, labels, flags, areas, outlines, tracks)
