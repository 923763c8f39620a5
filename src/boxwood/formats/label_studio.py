"""Label Studio JSON and JSON-MIN: a list of tasks, or one file a task."""

import posixpath
import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import numpy as np

from boxwood.errors import LabelError
from boxwood.formats import shapes
from boxwood.formats.draft import Draft, Entry, split_in
from boxwood.formats.parsing import read_json
from boxwood.formats.shapes import Mask, Shape
from boxwood.formats.tree import Tree, starts_like
from boxwood.media.pictures import is_picture
from boxwood.media.pixels import check_size
from boxwood.results import Mark

IGNORED = "ignore region"  # the class that marks one, since a shape here has no flags
_SNIFFED_BYTES = 1 << 16
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush")
_REMARKS = ("choices", "textarea", "rating", "taxonomy", "number", "datetime", "relation")


class _Result(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    skipped: bool = False
    ground_truth: bool = False
    completed_by: Any = None
    updated_at: Any = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []  # their name in old exports


class _Value(msgspec.Struct):
    """Percentages of the picture."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rle: list[int] = []


def find(tree: Tree) -> list[Path]:
    pattern = r'"(original_width|was_cancelled|from_name|rectanglelabels|polygonlabels)"\s*:'
    files = [file for file in tree.ending(".json") if starts_like(file, pattern, _SNIFFED_BYTES)]
    return [file for file in files if not _is_to_import(file)]


def _is_to_import(file: Path) -> bool:
    """Tasks on their way into Label Studio have predictions, and no place for annotations yet."""
    has_predictions, has_annotations = (
        starts_like(file, rf'"({keys})"\s*:', _SNIFFED_BYTES)
        for keys in ("predictions", "annotations|completions")
    )
    return has_predictions and not has_annotations


def read(draft: Draft, files: list[Path]) -> None:
    for file in files:
        with draft.reading(file):
            document = read_json(file, list[dict[str, Any]] | dict[str, Any])
            for place, task in enumerate(document if isinstance(document, list) else [document], 1):
                with draft.reading(file, f"task {place}"):
                    full = task if "data" in task else _from_minimal(task)
                    _read_task(draft, file, place, msgspec.convert(full, _Task, strict=False))


def _from_minimal(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has the data and lists of bare values side by side."""
    lists = [field for field in task.values() if isinstance(field, list)]
    values = [value for field in lists for value in field if isinstance(value, dict)]
    results = [
        {
            **value,
            "type": next((key for key in value if key.endswith("labels")), ""),
            "value": value,
        }
        for value in values
    ]
    return {
        "data": task,
        "annotations": [{"result": results}] if results or task.get("annotator") else [],
    }


def _read_task(draft: Draft, file: Path, number: int, task: _Task) -> None:
    name = _picture_name(task.data)
    done = [a for a in task.annotations or task.completions if not (a.was_cancelled or a.skipped)]
    if not done:
        message = f"has no finished annotation of {name}; left out."
        draft.note("unfinished task", file, f"task {number}", message)
        return
    chosen = max(reversed(done), key=lambda each: (each.ground_truth, str(each.updated_at or "")))
    if len(done) > 1:
        who = chosen.completed_by
        who = who.get("email") or who.get("id") if isinstance(who, dict) else who
        why = "marked as ground truth" if chosen.ground_truth else "the latest"
        message = f"has {len(done)} annotations; that of annotator {who} is used, being {why}."
        draft.note("several annotators", file, f"task {number}", message)
    sizes = ((round(r.original_width or 0), round(r.original_height or 0)) for r in chosen.result)
    size = next(filter(all, sizes), None)
    path = draft.locate(file, name, _UPLOAD_PREFIX.sub("", name))
    splits = [*filter(None, [split_in(file)])]
    unit = f"task {number}, result"
    entry = Entry(file, posixpath.basename(name), path, size, None, splits, unit, size is None)
    picture = draft.add_picture(entry)
    # With a separate <Labels> tag, a shape and its class are two results with one id.
    names = {r.id: r.value.get("labels") for r in chosen.result if r.type == "labels" and r.id}
    for place, result in enumerate(chosen.result, 1):
        with draft.reading(file, f"{unit} {place}"):
            if (kind := result.type.removesuffix("labels")) in _SHAPES:
                given = (
                    result.value.get(f"{kind}labels") or names.get(result.id or "") or ["object"]
                )
                label = shapes.class_name(given[0] if isinstance(given, list) else given)
                value = msgspec.convert(result.value, _Value, strict=False)
                for corners, outline in _shapes(draft, picture, place, kind, value):
                    if label == IGNORED:
                        draft.add_box(picture, None, corners, place, Mark.REGION)
                    else:
                        draft.add_box(picture, label, corners, place, outline=outline)
            elif not result.type:
                raise ValueError("has no type, or no class. Export it again as JSON.")
            elif kind and kind not in _REMARKS:
                shapes.skip(draft, picture, place, kind)


def _picture_name(data: dict[str, Any]) -> str:
    """The path within a URL, an upload's address or a local file's `?d=`."""
    names = {}
    for key, reference in data.items():
        if isinstance(reference, str):
            address = urlsplit(reference.replace("\\", "/"))
            names[key] = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    found = [name for name in names.values() if is_picture(Path(name))]
    if name := names.get("image") or next(iter(found), None):
        return name
    raise ValueError("names no picture in its data. For a video, export its frames as pictures.")


def _shapes(draft: Draft, picture: int, place: int, kind: str, value: _Value) -> list[Shape]:
    size = draft.entries[picture].size
    if size is None and (value.rotation or kind in ("keypoint", "brush")):
        raise ValueError("needs original_width and original_height. Export it again.")
    across, down = (side / 100 for side in size or (1, 1))

    def pixels(x: float | None, y: float | None) -> tuple[float, float]:
        if x is None or y is None:
            raise ValueError(f"its {kind} lacks a coordinate. Correct it, or remove it.")
        return x * across, y * down

    if kind == "polygon":
        return [shapes.polygon([side for point in value.points for side in pixels(*point)])]
    if kind == "brush" and size:
        draw = partial(_brushed, bytes(value.rle), *size)
        return [Shape(shapes.extent(draw()), shapes.LazyMask(size[1], size[0], draw))]
    x, y = pixels(value.x, value.y)
    if kind == "keypoint":
        return shapes.points(draft, picture, place, (x, y))
    if kind == "ellipse":
        return [shapes.ellipse(x, y, *pixels(value.radius_x, value.radius_y), value.rotation)]
    width, height = pixels(value.width, value.height)
    return [shapes.rectangle((x, y, x + width, y + height), value.rotation, (x, y))]


def _brushed(packed: bytes, width: int, height: int) -> Mask:
    """A stream of bits holds runs of RGBA samples; the mask is where alpha is set."""
    check_size(width, height)
    bits = f"{int.from_bytes(packed):0{8 * len(packed)}b}"
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise LabelError("its brush mask is cut short. Export it again.")
        return int(bits[position - count : position], 2)

    if take(32) != 4 * width * height:
        raise LabelError("its brush mask is not of the picture's size. Export it again.")
    word = take(5) + 1
    widths = [take(4) + 1 for _ in range(4)]
    mask = np.zeros(width * height, bool)
    start = 0
    while start < 4 * mask.size:
        is_repeat = take(1)
        length = take(widths[take(2)]) + 1
        for run in [length] if is_repeat else [1] * length:
            mask[start // 4 : (start + run) // 4] = take(word) > 0
            start += run
    return mask.reshape(height, width)
