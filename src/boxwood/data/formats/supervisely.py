"""Supervisely: `ann/NAME.json` for each `img/NAME`. Points are inclusive pixel indices."""

import base64
import io
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry, enclosing
from boxwood.data.formats.parsing import read_json
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree, json_fits
from boxwood.runtime.events import track

_MAX_MASK_BYTES = 1 << 28
_KIND_BY_LENGTH = {2: "point", 4: "rectangle"}  # by the number of coordinates


class _Points(msgspec.Struct):
    exterior: list[tuple[float, float]] = []


class _Bitmap(msgspec.Struct):
    origin: tuple[int, int]
    data: str  # a PNG, compressed with zlib, in base 64


class _Tag(msgspec.Struct):
    name: str
    value: str | int | float | None = None


class _Object(msgspec.Struct, rename="camel"):
    class_title: str
    geometry_type: str = ""  # old exports leave it to meta.json
    points: _Points | None = None
    bitmap: _Bitmap | None = None
    tags: list[_Tag | str] = []


class _Size(msgspec.Struct):
    width: int
    height: int


class _Document(msgspec.Struct):
    size: _Size
    objects: list[Any]  # converted one by one, so that every bad one is reported
    tags: list[_Tag | str] = []


def find(tree: Tree) -> list[Path]:
    """The Supervisely annotation files in a tree."""
    return tree.folders_like(".json", _is_annotation, exclude=("meta.json", "key_id_map.json"))


def _is_annotation(file: Path) -> bool:
    def fits(document: Any) -> bool:
        keys = document.keys() if isinstance(document, dict) else set()
        return {"size", "objects"} <= keys and "frames" not in keys  # those are a video's

    return json_fits(file, r'"(objects|classTitle)"\s*:', fits)


def read(draft: Draft, files: list[Path]) -> None:
    """Read Supervisely annotation files, one per image."""
    draft.label_files += [file for file in draft.tree.files if file.name == "meta.json"]
    for file in track(files, "Reading labels", len(files)):
        with draft.reading(file):
            document = read_json(file, _Document)
            path = draft.locate(file, str(file.parent.parent / "img" / file.stem))
            size = document.size.width, document.size.height
            entry = Entry(file, file.stem, path, size, unit="object")
            entry.tags = tuple(map(_field_and_class, document.tags))
            image = draft.add_image(entry)
            for place, fields in enumerate(document.objects, 1):
                with draft.reading(file, f"object {place}"):
                    _add_object(draft, image, place, msgspec.convert(fields, _Object, strict=False))


def _field_and_class(tag: _Tag | str) -> tuple[str, str]:
    if isinstance(tag, str):
        return "tag", tag
    return ("tag", tag.name) if tag.value is None else (tag.name, str(tag.value))


def _add_object(draft: Draft, image: int, place: int, drawn: _Object) -> None:
    name = shapes.class_name(drawn.class_title)
    flag = shapes.box_flag({value: True for _, value in map(_field_and_class, drawn.tags)})
    for shape in _shapes(draft, image, place, drawn):
        shapes.add(draft, image, name, shape, place, flag)


def _shapes(draft: Draft, image: int, place: int, drawn: _Object) -> list[Shape]:
    entry = draft.entries[image]
    if drawn.bitmap:
        draw = partial(_decode_mask, drawn.bitmap.data, entry.file)
        (left, top), (height, width) = drawn.bitmap.origin, draw().shape
        return [shapes.patch((left, top, left + width, top + height), entry.size, draw)]
    points = [value for point in (drawn.points or _Points()).exterior for value in point]
    kind = drawn.geometry_type or _KIND_BY_LENGTH.get(len(points), "polygon")
    if kind == "point":
        return shapes.points(draft, image, place, points)
    if kind not in ("rectangle", "polygon"):
        shapes.skip(draft, image, place, kind)
        return []
    outline = shapes.polygon([value + 0.5 for value in points]).outline  # through pixel centres
    x0, y0, x1, y1 = enclosing(points)
    return [Shape((x0, y0, x1 + 1, y1 + 1), outline)]


def _decode_mask(data: str, file: Path) -> Mask:
    png = base64.b64decode(data)
    if not png.startswith(b"\x89PNG"):
        try:
            png = zlib.decompressobj().decompress(png, _MAX_MASK_BYTES)
        except zlib.error as error:
            raise ValueError(f"its bitmap is damaged ({error}). Export it again.") from error
    return shapes.png_values(io.BytesIO(png), file) > 0
