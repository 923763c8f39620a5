"""Per-object fields, and the table that `Detections` and `Annotations` are.

A table declares a field as `name: Annotated[type, SomeField("key")]`. The values stay plain arrays
or tuples with one row for each object, and the `Field` alone knows how to work on them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, get_type_hints

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.affine import Affine, Size
from boxwood.structures.boxes import Boxes, areas

Rows = slice | NDArray[np.bool_] | NDArray[np.intp]

DECIMALS = 3  # of a pixel, in files


@dataclass(frozen=True)
class Field:
    """An array that geometry leaves alone, such as scores. Other fields override what differs."""

    key: str  # of one object's value in JSON. Fields with the same key hold the same data.
    missing: float = np.nan  # the value of an object that has none

    def select(self, values: Any, rows: Rows) -> Any:
        """Some of the rows."""
        return values[rows]

    def join(self, parts: Sequence[Any]) -> Any:
        """All rows of the parts, in order."""
        return np.concatenate(parts)

    def fill(self, boxes: Boxes, size: Size | None) -> Any:
        """Values for objects that have only their boxes, in an image of this size."""
        return np.full(len(boxes), self.missing)

    def transform(self, values: Any, affine: Affine) -> Any:
        """The values on the transform's canvas."""
        return values

    def follow_boxes(self, values: Any, old: Boxes, new: Boxes) -> Any:
        """The values after each object has been moved and stretched from one box to another."""
        return values

    def from_network(self, output: NDArray[Any], boxes: Boxes, size: Size) -> Any:
        """The values in a network's output of the field's name, for an input of this size."""
        return output

    def to_json(self, values: Any) -> list[Any]:
        """A JSON value for each object."""
        return list(values.tolist())

    def from_json(self, values: list[Any]) -> Any:
        """The inverse of `to_json`."""
        return np.array(values)


class BoxField(Field):
    """(N, 4) x0, y0, x1, y1."""

    def transform(self, values: Boxes, affine: Affine) -> Boxes:
        return affine.apply_to_boxes(values)

    def follow_boxes(self, values: Boxes, old: Boxes, new: Boxes) -> Boxes:
        return new


class AreaField(Field):
    """(N,) square pixels."""

    def fill(self, boxes: Boxes, size: Size | None) -> NDArray[np.float64]:
        return areas(boxes)

    def transform(self, values: NDArray[np.float64], affine: Affine) -> NDArray[np.float64]:
        return values * abs(affine.scale[0] * affine.scale[1])


@dataclass(frozen=True, slots=True, eq=False)
class ObjectTable:
    """The objects of one image, one row each. An optional field that it lacks is None."""

    boxes: Annotated[Boxes, BoxField("box")]  # (N, 4) x0, y0, x1, y1; pixels; width = x1 - x0

    def __len__(self) -> int:
        return len(self.boxes)

    @classmethod
    @functools.cache
    def schema(cls) -> Mapping[str, Field]:
        """The fields that the class declares, by attribute name."""
        hints = get_type_hints(cls, include_extras=True).items()
        return {name: one.__metadata__[0] for name, one in hints if hasattr(one, "__metadata__")}

    def fields(self) -> list[tuple[str, Field, Any]]:
        """The name, field and values of each field that it has."""
        return [
            (name, field, values)
            for name, field in self.schema().items()
            if (values := getattr(self, name)) is not None
        ]

    def values_of(self, name: str) -> Any:
        """A field's values, filled in as for objects that have only boxes if it lacks the field."""
        values = getattr(self, name)
        return self.schema()[name].fill(self.boxes, None) if values is None else values

    @classmethod
    def from_table(cls, table: "ObjectTable", **changes: Any) -> Self:
        """Build from another kind of table, with every field whose key both kinds declare."""
        by_key = {field.key: values for _, field, values in table.fields()}
        shared = {name: by_key[f.key] for name, f in cls.schema().items() if f.key in by_key}
        return cls(**shared | changes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self], size: Size | None = None) -> Self:
        """All rows of `parts`, in order. A field that only some have is filled in for the others.

        Masks can be filled in only with the image's `size`.
        """
        columns = {}
        for name, field in cls.schema().items():
            values = [getattr(part, name) for part in parts]
            absent = [n for n, one in enumerate(values) if one is None]
            if len(absent) < len(parts):
                for n in absent:
                    values[n] = field.fill(parts[n].boxes, size)
                columns[name] = field.join(values)
        return cls(**columns)

    def select(self, rows: Rows) -> Self:
        """The rows that a slice, a boolean array or indices select."""
        # The tracker selects in every frame, so this skips the constructor's checks.
        selected, fields = object.__new__(type(self)), self.schema()
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if value is not None and name in fields:
                value = fields[name].select(value, rows)
            object.__setattr__(selected, name, value)
        if selected.boxes.ndim != 2:
            raise ValueError("rows must be a slice, or a one-dimensional array")
        return selected

    def transform(self, affine: Affine) -> Self:
        """The objects on the transform's canvas, unclipped."""
        moved = {name: field.transform(values, affine) for name, field, values in self.fields()}
        return replace(self, **moved)

    def move_to(self, boxes: Boxes) -> Self:
        """Each object, with all its fields, moved and stretched onto its row of (N, 4) `boxes`."""
        moved = {name: f.follow_boxes(v, self.boxes, boxes) for name, f, v in self.fields()}
        return replace(self, **moved)

    def to_json(self) -> dict[str, list[Any]]:
        """Each field as a list of JSON values, by name."""
        return {name: field.to_json(values) for name, field, values in self.fields()}

    @classmethod
    def from_json(cls, columns: Mapping[str, list[Any]]) -> Self:
        """The inverse of `to_json`."""
        return cls(**{name: cls.schema()[name].from_json(one) for name, one in columns.items()})


def plain_rows(columns: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
    """The rows of (N,) columns as plain values, with None for NaN."""
    values = ([None if math.isnan(one) else one for one in c.tolist()] for c in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
