"""LabelMe: one JSON file per image."""

import base64
import io
import math
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from boxwood.data.formats import shapes
from boxwood.data.formats.annotations import wrong_mask_size
from boxwood.data.formats.draft import Draft, Entry, enclosing
from boxwood.data.formats.grouping import LabelledPoints, LabelledShape, add_objects, named_points
from boxwood.data.formats.parsing import read_json
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree, json_fits
from boxwood.structures.detections import BoxFlag

IGNORED, _BACKGROUND = "__ignore__", "_background_"  # LabelMe's two reserved labels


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
    entry.tags = tuple(("flags", name) for name in set_flags if name != IGNORED)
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
    labelled: list[LabelledShape | LabelledPoints] = []
    for place, fields in enumerate(written, 1):
        with draft.reading(draft.entries[image].file, f"shape {place}"):
            drawn = msgspec.convert(fields, _Shape, strict=False)
            name = shapes.class_name(drawn.label)
            flags = drawn.flags or {}
            flag = shapes.box_flag({"difficult": drawn.difficult, **flags})
            kind = (drawn.shape_type or "polygon").strip().lower()
            points = [value for point in drawn.points for value in point]
            if name == _BACKGROUND:
                continue
            if kind in ("point", "points"):
                # X-AnyLabeling marks a hidden point as difficult.
                is_occluded = flags.get("occluded") is True or drawn.difficult
                pose = named_points(name, points, 1 if is_occluded else 2)
                labelled.append(LabelledPoints(name, pose, place, flag, drawn.group_id))
            elif not (shape := _shape(draft, image, place, kind, drawn)):
                shapes.skip(draft, image, place, kind)
            elif name == IGNORED:
                draft.add_box(image, None, shape.corners, place, BoxFlag.REGION)
            else:
                labelled.append(LabelledShape(name, shape, place, flag, drawn.group_id))
    add_objects(draft, image, labelled)


def _shape(draft: Draft, image: int, place: int, kind: str, drawn: _Shape) -> Shape | None:
    points = [value for point in drawn.points for value in point]
    if len(drawn.points) < 2:
        raise ValueError(f"its {kind} has fewer than 2 points. Correct it, or remove it.")
    if kind == "rectangle":
        return Shape(enclosing(points))
    if kind == "polygon":
        return shapes.polygon(points)
    if kind in ("oriented_rectangle", "rotation"):  # the second is X-AnyLabeling's
        return shapes.rotated_box(points)
    if kind == "circle":
        radius = math.dist(*drawn.points[:2])
        return shapes.ellipse(*drawn.points[0], radius, radius)
    if kind != "mask":
        return None
    x0, y0, x1, y1 = map(int, enclosing(points))  # both ends are included
    box, entry = (x0, y0, x1 + 1, y1 + 1), draft.entries[image]
    png = base64.b64decode(drawn.mask or "")
    if not png:
        return Shape(box)
    size = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])  # in the PNG's header
    expected = x1 + 1 - x0, y1 + 1 - y0
    # A box that was moved by a fraction of a pixel may differ by one.
    if png.startswith(b"\x89PNG") and math.dist(size, expected) >= 2:
        message = wrong_mask_size(size, expected, "box")
        draft.note("wrong mask size", entry.file, f"shape {place}", message)
        return Shape(box)
    return shapes.patch(box, entry.size, partial(_decode_mask, png, entry.file))


def _decode_mask(png: bytes, file: Path) -> Mask:
    return shapes.png_values(io.BytesIO(png), file) > 0
