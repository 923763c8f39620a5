"""What a studio project holds: images, their boxes, and where each label came from."""

import math
from enum import StrEnum
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from boxwood.errors import UsageError
from boxwood.runtime.text import plural
from boxwood.structures import outlines
from boxwood.structures.affine import Affine, Size
from boxwood.structures.detections import BoxFlag
from boxwood.structures.masks import transform_outline

MAX_BOXES = 50_000  # in one image

Corners = tuple[float, float, float, float]  # x0, y0, x1, y1; pixel edges in the upright image
RotatedBox = tuple[float, float, float, float, float]  # see `structures.rotated`
Keypoint = tuple[float, float, Annotated[float, Meta(ge=0, le=1)]]  # see `structures.keypoints`
NonNegativeInt = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # fits an int64
LabelsVersion = tuple[int, int]  # the number of finished images, and of the changes to them


class ImageState(StrEnum):
    """How far an image's labelling has come. Only the last two are ground truth."""

    TODO = "todo"  # no person has touched it, so whatever it has is a proposal
    STARTED = "started"
    DONE = "done"
    IMPORTED = "imported"

    @property
    def is_labelled(self) -> bool:
        """Whether its labels may be trained on."""
        return self in (ImageState.DONE, ImageState.IMPORTED)


class Origin(StrEnum):
    """Who made a box."""

    DRAWN = "drawn"
    ACCEPTED = "accepted"  # a model proposed it, and a person kept it
    PROPOSED = "proposed"  # a model proposed it, and no person has confirmed it
    IMPORTED = "imported"


class BoxKind(StrEnum):
    """`BoxFlag` by name."""

    OBJECT = "object"
    DIFFICULT = "difficult"
    REGION = "region"

    @property
    def flag(self) -> BoxFlag:
        """The flag of the same name."""
        return BoxFlag[self.name]


class Outline(Struct, frozen=True):
    """An object's polygons or run-length mask, and the box that it had when they were made."""

    box: Corners
    polygons: outlines.Rings = ()
    runs: tuple[NonNegativeInt, ...] | None = None  # as in COCO: down the columns, background first

    @classmethod
    def of(cls, shape: outlines.Outline, box: Corners) -> Self:
        """The record of a data set's outline."""
        if isinstance(shape, outlines.Polygons):
            return cls(box, tuple(tuple(map(float, ring)) for ring in shape.rings))
        return cls(box, runs=tuple(shape.runs.tolist()))

    def shape(self, size: Size) -> outlines.Outline:
        """The outline as a data set holds it, in an image of this width and height."""
        if self.runs is None:
            return outlines.Polygons(self.polygons)
        return outlines.RunLengths(size[1], size[0], self.runs)

    def fit(self, box: Corners, size: Size) -> Self:
        """The outline, moved and stretched as its box was."""
        if box == self.box:
            return self
        affine = Affine.between(np.array(self.box), np.array(box), size)
        return self.of(transform_outline(self.shape(size), affine), box)


class Box(Struct, frozen=True):
    """One object or ignore region.

    Whoever moves its box moves its rotated box and key points too. Its outline follows when saved.
    """

    box: Corners
    class_id: NonNegativeInt | None  # None on a region that is ignored whatever the class
    kind: BoxKind = BoxKind.OBJECT
    origin: Origin = Origin.DRAWN
    score: float | None = None  # of the model that proposed it
    outline: Outline | None = None
    track: NonNegativeInt | None = None
    area: float | None = None  # square pixels, where imported labels state it
    rotated_box: RotatedBox | None = None
    keypoints: tuple[Keypoint, ...] | None = None  # one for each name of the project's skeleton

    def checked(self, size: Size, keypoint_count: int = 0) -> Self:
        """This box clipped to an image of this width and height, with its outline fitted to it."""
        width, height = size
        x0, y0, x1, y1 = map(float, self.box)
        corners = max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))
        if not _has_area(corners):
            raise UsageError(
                f"The box {list(self.box)} has no area inside the image, which is {width} x "
                f"{height}. Give x0, y0, x1, y1 in pixels."
            )
        if self.class_id is None and self.kind is not BoxKind.REGION:
            raise UsageError("A box needs a class. Only an ignore region may have none.")
        if self.rotated_box and min(self.rotated_box[2:4]) < 0:
            raise UsageError(
                f"The rotated box {list(self.rotated_box)} has a negative side. Give centre x, "
                "centre y, width, height and degrees."
            )
        if self.keypoints and len(self.keypoints) != keypoint_count:
            raise UsageError(
                f"The box {list(self.box)} has {plural(len(self.keypoints), 'key point')}, and "
                f"this project's objects have {keypoint_count}."
            )
        if self.outline is None:
            area = self.area if self.origin is Origin.IMPORTED else None  # or it may be resized
            return replace(self, box=corners, area=area)
        try:
            if not _has_area(self.outline.box) or any(len(r) % 2 for r in self.outline.polygons):
                raise ValueError("it needs a box with an area, and x, y pairs")
            outline = self.outline.fit(corners, size)
        except (OverflowError, ValueError) as error:
            raise UsageError(f"The outline of {list(self.box)} is not valid: {error}.") from error
        area = self.area if outline is self.outline else None
        return replace(self, box=corners, outline=outline, area=area)


def _has_area(corners: Corners) -> bool:
    x0, y0, x1, y1 = corners
    return all(map(math.isfinite, corners)) and x0 < x1 and y0 < y1


class ImageRecord(Struct, frozen=True):
    """An image and its labels."""

    id: int
    name: str  # unique in its project, with forward slashes
    state: ImageState = ImageState.TODO
    revision: int = 0  # grows with each edit, and not with proposals
    width: int | None = None  # None until the image is first opened
    height: int | None = None
    problem: str | None = None  # why it cannot be shown or trained on
    model_labelled: bool = False  # imported from a model's labels, and not finished by a person
    splits: tuple[str, ...] = ()
    class_id: int | None = None  # of the whole image; a proposal while the state is TODO
    score: float | None = None  # of that proposal
    boxes: tuple[Box, ...] = ()
    finished_for: int = 0  # if it is labelled, that is for the classes whose `since` is no greater
    file_size: int | None = None  # bytes, of the file that the labels are for
    checksum: int | None = None  # its CRC-32; None until the image is first opened
    author: str | None = None  # of the last edit

    @property
    def labels(self) -> tuple[Box, ...]:
        """Its boxes without the proposals."""
        return tuple(box for box in self.boxes if box.origin is not Origin.PROPOSED)


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    """All the labels that an image is to have."""

    revision: NonNegativeInt  # the one that was edited
    boxes: Annotated[tuple[Box, ...], Meta(max_length=MAX_BOXES)] = ()
    class_id: NonNegativeInt | None = None
    done: bool | None = None  # None leaves a labelled image labelled, and any other unfinished
    untouched: bool = False  # every edit was undone, so the image takes proposals again
    finished_for: NonNegativeInt | None = None  # by default, `done` finishes it for every class
    # A page numbers its edits, so that one that is sent again, by any tab, is saved only once.
    author: Annotated[str, Meta(max_length=64)] | None = None
    sequence: NonNegativeInt = 0

    def next_state(self, state: ImageState) -> ImageState:
        """The state of an image after this edit."""
        if self.done:
            return ImageState.DONE
        if self.untouched and all(box.origin is Origin.PROPOSED for box in self.boxes):
            return ImageState.TODO
        return state if self.done is None and state.is_labelled else ImageState.STARTED


class ClassRecord(Struct, frozen=True):
    """A class. Its id stays the same when it is renamed, and is never used again."""

    id: int
    name: str
    count: int  # of its objects or images, among the labelled images
    total: int  # of its labels of every kind, on unfinished images too; no proposals
    since: int  # see `ImageRecord.finished_for`. It is the id of a class that a person added
    unchecked: int  # the labelled images that are not finished for it
