"""The VGG Image Annotator (VIA) 1 and 2: a JSON export, a project file or a CSV export."""

import math
from pathlib import Path
from typing import Any

import msgspec

from boxwood.data.formats import shapes
from boxwood.data.formats.columns import column_key
from boxwood.data.formats.draft import Draft, Entry, choose_class_field, splits_in
from boxwood.data.formats.parsing import read_csv, read_json
from boxwood.data.formats.shapes import Shape
from boxwood.data.formats.tree import Tree, json_fits, starts_like

_PROJECT_KEY = "_via_img_metadata"
_NOT_CLASSES = ("difficult", "ignore", "iscrowd", "occluded", "truncated", "image_quality")


class _Geometry(msgspec.Struct):
    name: str
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    cx: float = math.nan
    cy: float = math.nan
    r: float = math.nan
    rx: float = math.nan
    ry: float = math.nan
    theta: float = 0  # radians
    all_points_x: list[float] = []
    all_points_y: list[float] = []


class _Region(msgspec.Struct):
    shape_attributes: _Geometry
    region_attributes: dict[str, Any] = {}


class _Image(msgspec.Struct):
    filename: str
    regions: list[_Region] | dict[str, _Region] = []  # VIA 1 numbers them
    file_attributes: dict[str, Any] = {}


def find(tree: Tree) -> list[Path]:
    """The VIA files in a tree. JSON is preferred to CSV."""
    pattern = r'"(_via_settings|regions|shape_attributes)"\s*:'
    documents = [file for file in tree.ending(".json") if json_fits(file, pattern, _is_via)]
    tables = [f for f in tree.ending(".csv") if starts_like(f, r"\bregion_shape_attributes\b")]
    return documents or tables


def _is_via(document: Any) -> bool:
    records = [record for record in _as_list(document) if isinstance(record, dict)]
    return any({"filename", "regions"} <= record.keys() for record in records)


def _as_list(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get(_PROJECT_KEY, document)
    if isinstance(document, dict):
        return [*document.values()]
    return document if isinstance(document, list) else []


def read_file(draft: Draft, file: Path) -> None:
    """Read one JSON export, project file or CSV export."""
    records = _from_csv(file) if file.suffix.lower() == ".csv" else _as_list(read_json(file, Any))
    _add_images(draft, file, msgspec.convert(records, list[_Image], strict=False))


def _from_csv(file: Path) -> list[Any]:
    """The rows, one for each region, in the structure of the JSON export."""
    images: dict[str, Any] = {}
    columns = "fileattributes", "regionshapeattributes", "regionattributes"
    for _, row in read_csv(file, ("filename", *columns), column_key):
        tags, shape, attributes = (msgspec.json.decode(row[column] or "{}") for column in columns)
        name = row["filename"]
        image = images.setdefault(name, {"filename": name, "regions": [], "file_attributes": tags})
        if shape:
            image["regions"].append({"shape_attributes": shape, "region_attributes": attributes})
    return [*images.values()]


def _add_images(draft: Draft, file: Path, images: list[_Image]) -> None:
    regions = [_as_list(image.regions) for image in images]
    fields = {key for group in regions for r in group for key, _ in _values(r.region_attributes)}
    field = choose_class_field(draft, fields) if fields else None

    for declared, group in zip(images, regions, strict=True):
        name = declared.filename
        entry = Entry(file, name, draft.locate(file, name), splits=splits_in(file))
        entry.unit, entry.tags = f"{name}, region", _values(declared.file_attributes)
        if not group and any(regions):  # VIA lists every image that was loaded, seen or not
            draft.leave_out(entry.path or file, f"has no regions in {file.name}")
            continue
        image = draft.add_image(entry)
        for place, region in enumerate(group, 1):
            with draft.reading(file, f"{entry.unit} {place}"):
                _add_region(draft, image, place, region, field)


def _values(attributes: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """Attribute and value, for those filled in. A group of checkboxes may give several."""
    pairs = []
    for key, value in attributes.items():
        chosen = [name for name in value if value[name]] if isinstance(value, dict) else [value]
        if key.lower() not in _NOT_CLASSES:
            pairs += [(key, str(name).strip()) for name in chosen if name not in (None, "")]
    return tuple(pairs)


def _add_region(draft: Draft, image: int, place: int, region: _Region, field: str | None) -> None:
    names = [name for key, name in _values(region.region_attributes) if key == field]
    if field and len(names) != 1:
        raise ValueError(f"has {len(names)} values of '{field}', its class. Give it one.")
    name, flag = names[0] if field else "object", shapes.box_flag(region.region_attributes)
    for shape in _shapes(draft, image, place, region.shape_attributes):
        if not all(map(math.isfinite, shape.corners)):
            raise ValueError("lacks a coordinate. Correct it, or remove it.")
        shapes.add(draft, image, name, shape, place, flag)


def _shapes(draft: Draft, image: int, place: int, drawn: _Geometry) -> list[Shape]:
    kind = drawn.name.strip().lower()
    if kind == "rect":
        return [Shape((drawn.x, drawn.y, drawn.x + drawn.width, drawn.y + drawn.height))]
    if kind == "circle":
        return [shapes.ellipse(drawn.cx, drawn.cy, drawn.r, drawn.r)]
    if kind == "ellipse":
        return [shapes.ellipse(drawn.cx, drawn.cy, drawn.rx, drawn.ry, math.degrees(drawn.theta))]
    if kind == "polygon":
        points = zip(drawn.all_points_x, drawn.all_points_y, strict=True)
        return [shapes.polygon([value for point in points for value in point])]
    if kind == "point":
        return shapes.points(draft, image, place, (drawn.cx, drawn.cy))
    shapes.skip(draft, image, place, kind)
    return []
