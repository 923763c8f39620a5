"""Create ML: a JSON list of images, with each box's centre and size in pixels."""

from pathlib import Path
from typing import Any

import msgspec

from boxwood.data.formats.draft import Draft, Entry, splits_in
from boxwood.data.formats.parsing import read_json
from boxwood.data.formats.shapes import class_name
from boxwood.data.formats.tree import Tree, first_record, json_fits


class _Coordinates(msgspec.Struct):
    x: float
    y: float
    width: float
    height: float


class _Object(msgspec.Struct):
    label: str | int
    coordinates: _Coordinates


class _Image(msgspec.Struct):
    """Apple documents one pair of keys; labelImg and Roboflow write the other."""

    imagefilename: str = ""
    annotation: list[Any] | None = None
    image: str = ""
    annotations: list[Any] | None = None


def find(tree: Tree) -> list[Path]:
    """The Create ML label files in a tree."""
    pattern = r'\A\s*\[\s*\{[\s\S]*("coordinates"\s*:\s*\{|"imagefilename"|"verified")'
    return [file for file in tree.ending(".json") if json_fits(file, pattern, _is_create_ml)]


def _is_create_ml(document: Any) -> bool:
    return not first_record(document).keys().isdisjoint({"image", "imagefilename"})


def read_file(draft: Draft, file: Path) -> None:
    """Read one JSON list of images."""
    for place, fields in enumerate(read_json(file, list[Any]), 1):
        with draft.reading(file, f"image {place}"):
            _read_image(draft, file, msgspec.convert(fields, _Image))


def _read_image(draft: Draft, file: Path, declared: _Image) -> None:
    name = declared.imagefilename or declared.image
    objects = declared.annotations if declared.annotation is None else declared.annotation
    if not name or objects is None:
        raise ValueError("needs the keys image and annotations. Correct it, or remove it.")
    splits = splits_in(file) if file.stem != Path(name).stem else []
    entry = Entry(file, name, draft.locate(file, name), splits=splits, unit=f"{name}, object")
    image = draft.add_image(entry)
    for place, fields in enumerate(objects, 1):
        with draft.reading(file, f"{entry.unit} {place}"):
            found = msgspec.convert(fields, _Object, strict=False)
            x, y, width, height = msgspec.structs.astuple(found.coordinates)
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            draft.add_box(image, class_name(found.label), corners, place)
