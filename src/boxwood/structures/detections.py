"""The objects in one image: a model's detections, and the ground truth annotations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.structures import boxes as geometry
from boxwood.structures import keypoints as points
from boxwood.structures import rotated
from boxwood.structures.affine import Affine, Size
from boxwood.structures.blending import PROTOTYPES, blend
from boxwood.structures.boxes import Boxes as Boxes
from boxwood.structures.fields import DECIMALS, AreaField, Field, ObjectTable, Rows
from boxwood.structures.keypoints import KeypointField, Keypoints, Skeleton, is_labelled
from boxwood.structures.masks import MaskField, OutlineField, Outlines
from boxwood.structures.outlines import RunLengths
from boxwood.structures.rotated import LabelledRotatedBoxField, RotatedBoxes, RotatedBoxField

EVERY_CLASS = -1  # the label of a region that is ignored whatever the class
NO_TRACK = -1  # the track id of a box that belongs to no track
_REQUIRED_FIELDS = 3  # of `Detections`: boxes, scores and labels

# What an object may have beside its box, by the name of the field and of the network's output.
Shape = Literal["masks", "rotated_boxes", "keypoints"]
SHAPE_NOUNS: dict[Shape, str] = {
    "masks": "masks",
    "rotated_boxes": "rotated boxes",
    "keypoints": "key points",
}
SHAPES = tuple(SHAPE_NOUNS)


class Detection(NamedTuple):
    """One object."""

    name: str  # of its class
    score: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels
    label: int  # the index of its class
    mask: RunLengths | None = None
    # Centre x, centre y, width, height, and degrees clockwise. The width is the longer side.
    rotated_box: tuple[float, float, float, float, float] | None = None
    keypoints: Keypoints | None = None  # (K, 3) x, y, score
    skeleton: Skeleton | None = None  # names the key points

    def keypoint(self, name: str) -> tuple[float, float, float]:
        """The x, y and score of the key point of this name."""
        if self.keypoints is None:
            raise UsageError("This object has no key points. Train on labels that have some.")
        skeleton = self.skeleton or Skeleton.numbered(len(self.keypoints))
        x, y, score = self.keypoints[skeleton.index(name)].tolist()
        return x, y, score

    def __repr__(self) -> str:
        box = tuple(round(edge, 1) for edge in self.box)
        return f"Detection(name={self.name!r}, score={self.score:.3f}, box={box})"


@dataclass(frozen=True, slots=True, eq=False)
class Detections(ObjectTable):
    """Objects found in one image, one row each. Lists and other dtypes are converted."""

    scores: Annotated[NDArray[np.float64], Field("score")]  # (N,) higher is more confident
    labels: Annotated[NDArray[np.int64], Field("class")]  # (N,) class indices
    masks: Annotated[tuple[RunLengths, ...] | None, MaskField("segmentation")] = None
    rotated_boxes: Annotated[RotatedBoxes | None, RotatedBoxField("rotated_box")] = field(
        default=None, kw_only=True
    )
    keypoints: Annotated[Keypoints | None, KeypointField("keypoints")] = field(
        default=None, kw_only=True
    )
    skeleton: Skeleton | None = field(default=None, kw_only=True)  # names the key points

    def __post_init__(self) -> None:
        boxes = np.asarray(self.boxes, np.float64)
        object.__setattr__(self, "boxes", boxes if boxes.size else boxes.reshape(0, 4))
        object.__setattr__(self, "scores", np.asarray(self.scores, np.float64))
        object.__setattr__(self, "labels", np.asarray(self.labels, np.int64))
        n = self.scores.size
        shapes = self.boxes.shape, self.scores.shape, self.labels.shape
        if shapes != ((n, 4), (n,), (n,)):
            raise ValueError(f"boxes, scores, labels must be (N, 4), (N,), (N,); got {shapes}")
        for name in _OPTIONAL_FIELDS:
            if (values := getattr(self, name)) is not None and len(values) != n:
                raise ValueError(f"{n} boxes need as many {name}; got {len(values)}")

    @staticmethod
    def empty() -> "Detections":
        """No detections."""
        return Detections(np.empty((0, 4)), np.empty(0), np.empty(0, np.int64))

    @staticmethod
    def join(parts: Sequence["Detections"], size: Size | None = None) -> "Detections":
        """All rows of `parts`, in order. See `ObjectTable.concatenate`."""
        if len(parts) < 2:
            return parts[0] if parts else Detections.empty()
        return Detections.concatenate(parts, size)

    @staticmethod
    def from_network(outputs: Mapping[str, NDArray[Any]], size: Size) -> "Detections":
        """Build from a network's outputs, named as the fields are, for an input of this size."""
        boxes, schema = outputs["boxes"].astype(np.float64), Detections.schema()
        rows, columns = dict(outputs), dict[str, Any]()
        if PROTOTYPES in rows:
            columns["masks"] = blend(rows.pop(PROTOTYPES)[0], rows.pop("masks"), boxes, size)
        columns |= {name: schema[name].from_network(rows[name], boxes, size) for name in rows}
        return Detections(**columns)

    @property
    def has_optional_fields(self) -> bool:
        """Whether it has more than boxes, scores and labels."""
        return any(getattr(self, name) is not None for name in _OPTIONAL_FIELDS)

    def boxes_only(self) -> "Detections":
        """The boxes, scores and labels, without any optional field."""
        return Detections(self.boxes, self.scores, self.labels)

    def class_name(self, label: int) -> str:
        """The name of a class. Without a list of classes, that is its index."""
        return str(label)

    @property
    def names(self) -> list[str]:
        """The class name of each row."""
        return [self.class_name(label) for label in self.labels.tolist()]

    def as_rows(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """Each row as JSON values: `class`, `score`, `box`, and each other field under its key."""
        labels, boxes = self.labels.tolist(), self.boxes.round(DECIMALS).tolist()
        rows = [
            {"class": classes[label], "score": score, "box": box}
            for label, score, box in zip(labels, self.scores.tolist(), boxes, strict=True)
        ]
        for _, column, values in self.fields()[_REQUIRED_FIELDS:]:
            for row, value in zip(rows, column.to_json(values), strict=True):
                row[column.key] = value
        return rows

    def shape_columns(self) -> dict[str, NDArray[Any]]:
        """(N,) values for each column that a table has beside those of the boxes."""
        columns: dict[str, NDArray[Any]] = {}
        if self.rotated_boxes is not None:
            columns |= zip(rotated.COLUMNS, self.rotated_boxes.round(DECIMALS).T, strict=True)
        if self.keypoints is not None:
            columns |= points.to_columns(self.keypoints, self.skeleton)
        return columns

    def covering_boxes(self) -> Boxes:
        """(N, 4) the boxes, grown to hold each object's rotated box and key points as well."""
        parts = [self.boxes.reshape(-1, 2, 2)]
        if self.rotated_boxes is not None:
            parts.append(rotated.corners(self.rotated_boxes))
        if self.keypoints is not None:
            has_place = is_labelled(self.keypoints)[..., None]
            parts.append(np.where(has_place, self.keypoints[..., :2], np.nan))
        outline = np.hstack(parts)
        return np.hstack([np.nanmin(outline, axis=1), np.nanmax(outline, axis=1)])

    def __iter__(self) -> Iterator[Detection]:
        return (self[row] for row in range(len(self)))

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
            sides = None if self.rotated_boxes is None else self.rotated_boxes[rows].tolist()
            keypoints = None if self.keypoints is None else self.keypoints[rows]
            name, score = self.class_name(label), float(self.scores[rows])
            shapes = mask, sides and tuple(sides), keypoints
            return Detection(name, score, box, label, *shapes, self.skeleton)
        return self.select(rows)


_OPTIONAL_FIELDS = list(Detections.schema())[_REQUIRED_FIELDS:]


class BoxFlag(IntEnum):
    """How a labelled box counts. Only `OBJECT` gives positives, and none gives negatives."""

    OBJECT = 0  # must be found
    DIFFICULT = 1  # one object that is neither a true positive nor a false negative
    REGION = 2  # a crowd or an unlabelled area: detections inside it are ignored


@dataclass(frozen=True, slots=True, eq=False)
class Annotations(ObjectTable):
    """The ground truth annotations of one image, one row for each box."""

    labels: Annotated[NDArray[np.int64], Field("class")]  # (N,) EVERY_CLASS only on a REGION
    flags: Annotated[NDArray[np.uint8], Field("flag")]  # (N,) values of BoxFlag
    # These are None unless the labels state them.
    areas: Annotated[NDArray[np.float64] | None, AreaField("area")] = None
    outlines: Annotated[Outlines | None, OutlineField("segmentation")] = None
    tracks: Annotated[NDArray[np.int64] | None, Field("track", NO_TRACK)] = None
    rotated_boxes: Annotated[RotatedBoxes | None, LabelledRotatedBoxField("rotated_box")] = None
    keypoints: Annotated[Keypoints | None, KeypointField("keypoints")] = None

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

    def has_shape(self, shape: Shape) -> NDArray[np.bool_]:
        """(N,) which rows have a mask, a rotated box, or at least one key point."""
        if shape == "masks" and self.outlines:
            return np.array([outline is not None for outline in self.outlines])
        if shape == "rotated_boxes" and self.rotated_boxes is not None:
            return np.asarray(np.isfinite(self.rotated_boxes[:, 0]))
        if shape == "keypoints" and self.keypoints is not None:
            return np.asarray(is_labelled(self.keypoints).any(axis=1))
        return np.zeros(len(self), bool)

    @property
    def track_ids(self) -> NDArray[np.int64]:
        """(N,) `tracks`, or NO_TRACK for every row where there are none."""
        return np.full(len(self), NO_TRACK, np.int64) if self.tracks is None else self.tracks

    def __getitem__(self, rows: Rows) -> Self:
        return self.select(rows)

    def mark_difficult(self, rows: NDArray[np.bool_]) -> Self:
        """A copy in which the objects among these (N,) rows are difficult."""
        flags = np.where(rows & self.is_object, np.uint8(BoxFlag.DIFFICULT), self.flags)
        return replace(self, flags=flags)

    def crop(self, affine: Affine, min_visibility: float) -> Self:
        """Transform, and clip to the canvas. Objects that are less visible become difficult."""
        moved = self.transform(affine)
        boxes = geometry.clip(moved.boxes, *affine.canvas)
        visible = geometry.areas(boxes)
        is_cut = visible < min_visibility * geometry.areas(moved.boxes)
        return replace(moved.mark_difficult(is_cut), boxes=boxes)[visible > 0]


def count_lacking(truths: Iterable[Annotations], shape: Shape) -> int:
    """The number of objects that have a box but not this shape."""
    return sum(int((truth.is_object & ~truth.has_shape(shape)).sum()) for truth in truths)
