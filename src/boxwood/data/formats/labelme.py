"""LabelMe: one JSON file per image."""

import base64
import io
import math
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry, enclosing
from boxwood.data.formats.parsing import read_json
from boxwood.data.formats.shapes import LabelledShape, Mask, Shape
from boxwood.data.formats.tree import Tree, json_fits
from boxwood.structures.detections import BoxFlag

_IGNORED, _BACKGROUND = "__ignore__", "_background_"  # LabelMe's two reserved labels


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = None
    mask: str | None = None  # a PNG of the box, in base 64


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[Any]  # converted one by one, so that every bad one is reported
    flags: dict[str, Any] | None = None  # of the whole image
    image_path: str | None = None
    image_data: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def find(tree: Tree) -> list[Path]:
    """The LabelMe files in a tree."""
    pattern = r'"(shapes|imageData)"\s*:'
    return tree.folders_like(".json", lambda file: json_fits(file, pattern, _is_labelme))


def _is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_file(draft: Draft, file: Path) -> None:
    """Read the labels of one image, and the image itself if it is only embedded."""
    fields = read_json(file, Any)
    if not (isinstance(fields, dict) and fields.keys() & {"shapes", "imagePath"}):
        draft.note("other file", file, "", "is not a LabelMe file; skipped.")
        return
    document = msgspec.convert(fields, _Document, strict=False)
    entry = _entry(draft, file, document)
    set_flags = [name for name, value in (document.flags or {}).items() if value is True]
    entry.tags = tuple(("flags", name) for name in set_flags if name != _IGNORED)
    if entry.path is None and document.image_data:
        entry.path = draft.scratch / f"{len(draft.entries)}{Path(entry.name).suffix[:6]}"
        entry.is_embedded = True
        entry.path.write_bytes(base64.b64decode(document.image_data))
    _add_shapes(draft, draft.add_image(entry), document.shapes)


def _entry(draft: Draft, file: Path, document: _Document) -> Entry:
    declared = document.image_path or ""
    path = draft.locate(file, str(file.with_suffix("")), *filter(None, [declared]))
    size = round(document.image_width or 0), round(document.image_height or 0)
    name = file.relative_to(draft.tree.root).with_suffix("").as_posix()
    return Entry(
        file, name + (PureWindowsPath(declared).suffix or ".png"), path, size, unit="shape"
    )


def _add_shapes(draft: Draft, image: int, written: list[Any]) -> None:
    labelled = []
    for place, fields in enumerate(written, 1):
        with draft.reading(draft.entries[image].file, f"shape {place}"):
            drawn = msgspec.convert(fields, _Shape, strict=False)
            name = shapes.class_name(drawn.label)
            flag = shapes.box_flag({"difficult": drawn.difficult, **(drawn.flags or {})})
            for shape in _shapes(draft, image, place, drawn):
                if name == _IGNORED:
                    draft.add_box(image, None, shape.corners, place, BoxFlag.REGION)
                elif name != _BACKGROUND:
                    labelled.append(LabelledShape(name, shape, place, flag, drawn.group_id))
    shapes.add_shapes(draft, image, labelled)


def _shapes(draft: Draft, image: int, place: int, drawn: _Shape) -> list[Shape]:
    kind = (drawn.shape_type or "polygon").strip().lower()
    points = [value for point in drawn.points for value in point]
    if kind in ("point", "points"):
        return shapes.points(draft, image, place, points)
    if len(drawn.points) < 2:
        raise ValueError(f"its {kind} has fewer than 2 points. Correct it, or remove it.")
    if kind == "rectangle":
        return [Shape(enclosing(points))]
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        return [shapes.polygon(points)]
    if kind == "circle":
        radius = math.dist(*drawn.points[:2])
        return [shapes.ellipse(*drawn.points[0], radius, radius)]
    if kind == "mask":
        x0, y0, x1, y1 = map(int, enclosing(points))  # both ends are included
        entry = draft.entries[image]
        draw = partial(_decode_mask, base64.b64decode(drawn.mask or ""), entry.file)
        return [shapes.patch((x0, y0, x1 + 1, y1 + 1), entry.size if drawn.mask else None, draw)]
    shapes.skip(draft, image, place, kind)
    return []


def _decode_mask(png: bytes, file: Path) -> Mask:
    return shapes.png_values(io.BytesIO(png), file) > 0
