"""Label Studio JSON, JSON-MIN and CSV: a list of tasks, or one file per task."""

import posixpath
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import numpy as np

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry, choose_class_field, splits_in
from boxwood.data.formats.grouping import LabelledPoints, LabelledShape, add_objects, named_points
from boxwood.data.formats.parsing import read_csv, read_json
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree, first_record, json_fits, starts_like
from boxwood.errors import LabelError
from boxwood.io.images import is_image
from boxwood.io.pixels import check_size
from boxwood.structures.detections import BoxFlag

IGNORED = "ignore region"  # a class of its own, since Label Studio's shapes have no flags
_SNIFFED_BYTES = 1 << 16
_METADATA_KEYS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush")
_NOT_SHAPES = ("choices", "textarea", "rating", "taxonomy", "number", "datetime", "relation")


class _Result(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    parent_id: str | int | None = msgspec.field(default=None, name="parentID")  # of its region
    value: dict[str, Any] = {}
    from_name: str = ""  # the control that made it
    to_name: str = ""  # the image that it is on
    item_index: int | None = None  # which of a list of images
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
    """Percentages of the image."""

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
    """The Label Studio exports in a tree."""
    keys = "original_width|was_cancelled|from_name|rectanglelabels|polygonlabels|annotation_id"
    files = [f for f in tree.ending(".json") if json_fits(f, rf'"({keys})"\s*:', _is_tasks)]
    header = r"\A(?=.*\bannotation_id\b)(?=.*\bannotator\b)"
    tables = [file for file in tree.ending(".csv") if starts_like(file, header)]
    return [file for file in files if not _is_import_file(file)] or tables


def _is_tasks(document: Any) -> bool:
    task = first_record(document)
    if "data" in task:
        return isinstance(task["data"], dict)
    return isinstance(document, list) and "image_id" not in task and bool(_image_names(task))


def _is_import_file(file: Path) -> bool:
    """Whether the tasks are meant for import: they have predictions, and no annotations."""
    has_predictions, has_annotations = (
        starts_like(file, rf'"({keys})"\s*:', _SNIFFED_BYTES)
        for keys in ("predictions", "annotations|completions")
    )
    return has_predictions and not has_annotations


def read_file(draft: Draft, file: Path) -> None:
    """Read one export, or the file of one task."""
    draft.boxes_can_rotate = True
    for place, task in _tasks(file):
        with draft.reading(file, f"task {place}"):
            _read_task(draft, file, place, msgspec.convert(task, _Task, strict=False))


def _tasks(file: Path) -> list[tuple[int, dict[str, Any]]]:
    """Numbered tasks in the full form. JSON-MIN and CSV repeat a task for each annotation."""
    if file.suffix.lower() == ".csv":
        rows = read_csv(file, ["annotation_id"], key=str.strip)
        document: Any = [{key: _from_cell(cell) for key, cell in row.items()} for _, row in rows]
    else:
        document = read_json(file, list[dict[str, Any]] | dict[str, Any])
    tasks = []
    annotations: dict[str, list[Any]] = {}
    for place, record in enumerate(document if isinstance(document, list) else [document], 1):
        if "data" in record:
            tasks.append((place, record))
            continue
        key = repr((record.get("id", place), _image_names(record)))
        if key not in annotations:
            tasks.append((place, {"data": record, "annotations": annotations.setdefault(key, [])}))
        annotations[key] += _minimal_annotation(record)
    return tasks


def _from_cell(cell: str) -> Any:
    return msgspec.json.decode(cell) if cell.startswith(("[", "{")) else cell


def _minimal_annotation(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The annotation of a JSON-MIN record, if any. That format mixes data and results."""
    results = []
    skipped = _METADATA_KEYS | _image_names(record).keys()
    for field, content in record.items():
        for value in content if isinstance(content, list) else [content]:
            if field in skipped or not value:
                continue
            if isinstance(value, str):
                value = {"choices": [value]}
            if isinstance(value, dict):
                kinds = (key for key in value if key.endswith("labels") or key in _NOT_SHAPES)
                kind = next(kinds, "rectangle" if "width" in value else "")
                if kind or isinstance(content, list):
                    results.append({**value, "type": kind, "from_name": field, "value": value})
    has_shapes = any(result["type"] not in _NOT_SHAPES for result in results)
    if not (has_shapes or record.get("annotator")):
        return []
    who, updated_at = record.get("annotator"), record.get("updated_at")
    return [{"result": results, "completed_by": who, "updated_at": updated_at}]


def _read_task(draft: Draft, file: Path, number: int, task: _Task) -> None:
    if not (images := _image_names(task.data)):
        raise ValueError("names no image in its data. For a video, export its frames as images.")
    name = images.get("image") or next(iter(images.values()))
    done = [a for a in task.annotations or task.completions if not (a.was_cancelled or a.skipped)]
    if not done:
        message = f"has no finished annotation of {name}; left out."
        draft.note("unfinished task", file, f"task {number}", message)
        return
    chosen = max(reversed(done), key=lambda each: (each.ground_truth, str(each.updated_at or "")))
    if len(done) > 1:
        who = chosen.completed_by
        if isinstance(who, dict):
            who = who.get("email") or who.get("id")
        why = "marked as ground truth" if chosen.ground_truth else "the latest"
        message = f"has {len(done)} annotations; that of annotator {who} is used, being {why}."
        draft.note("several annotators", file, f"task {number}", message)
    by_image = _by_image(images, chosen.result) or {name: []}
    for name, results in by_image.items():
        sizes = ((round(r.original_width or 0), round(r.original_height or 0)) for r in results)
        size = next(filter(all, sizes), None)
        entry = Entry(file, posixpath.basename(name), draft.locate(file, name), size)
        entry.splits += splits_in(file)
        entry.unit, entry.fractions = f"task {number}, result", size is None
        _add_results(draft, draft.add_image(entry), results)


def _by_image(images: dict[str, str], results: list[_Result]) -> dict[str, list[_Result]]:
    """Results by the image that they are on. A task may show several."""
    results = [result for result in results if result.type != "relation"]
    has_one_target = len({result.to_name for result in results}) == 1
    default = images.get("image") if has_one_target else None
    if len(set(images.values())) == 1:
        default = next(iter(images.values()))
    grouped = defaultdict(list)
    for result in results:
        listed = [name for key, name in images.items() if key.endswith(f"[{result.item_index}]")]
        name = images.get(result.to_name) or (listed[0] if len(listed) == 1 else default)
        if name is None:
            raise ValueError(
                f"does not say which of {', '.join(images)} a result is on. Export it as JSON, "
                "with each Image tag named like its data field."
            )
        grouped[name].append(result)
    return grouped


def _add_results(draft: Draft, image: int, results: list[_Result]) -> None:
    entry = draft.entries[image]
    # With a separate Labels or per-region Choices tag, a shape and its class share an id.
    shape_ids = {r.id for r in results if r.id and r.type.removesuffix("labels") in _SHAPES}
    by_region = defaultdict(list)
    for result in results:
        if result.id in shape_ids:
            by_region[result.id].append(result)
        else:
            entry.tags += tuple((result.from_name, name) for name in _choices(result))
    parents = {result.parent_id for result in results} - {None}
    labelled: list[LabelledShape | LabelledPoints] = []
    for place, result in enumerate(results, 1):
        with draft.reading(entry.file, f"{entry.unit} {place}"):
            if (kind := result.type.removesuffix("labels")) in _SHAPES:
                label = _region_class(draft, by_region.get(result.id or "") or [result], result)
                value = msgspec.convert(result.value, _Value, strict=False)
                shape = _shape(kind, value, entry.size)
                group = result.id if result.id in parents else result.parent_id
                if kind == "keypoint":
                    pose = named_points(label, shape.corners[:2])
                    labelled.append(LabelledPoints(label, pose, place, group=group))
                elif label == IGNORED:
                    labelled.append(
                        LabelledShape(None, Shape(shape.corners), place, BoxFlag.REGION)
                    )
                else:
                    labelled.append(LabelledShape(label, shape, place, group=group))
            elif not result.type:
                raise ValueError("has no type, or no class. Export it again as JSON.")
            elif kind and kind not in _NOT_SHAPES:
                shapes.skip(draft, image, place, kind)
    add_objects(draft, image, labelled)


def _choices(result: _Result) -> list[str]:
    """The chosen values. For a taxonomy, the last element of each path."""
    chosen = result.value.get("choices") or result.value.get("taxonomy") or []
    chosen = chosen if isinstance(chosen, list) else [chosen]
    return [str(name[-1] if isinstance(name, list) else name) for name in chosen if name]


def _region_class(draft: Draft, region: list[_Result], shape: _Result) -> str:
    """A shape's label, else the choice made for its region."""
    choices = {result.from_name: names for result in region if (names := _choices(result))}
    labels = (r.value.get(r.type) for r in (shape, *region) if r.type.endswith("labels"))
    given = next(filter(None, labels), None)
    if choices and (not given or draft.options.class_field in choices):
        given = choices[choose_class_field(draft, choices)]
    given = given or ["object"]
    return shapes.class_name(given[0] if isinstance(given, list) else given)


def _image_names(data: dict[str, Any]) -> dict[str, str]:
    """By data field, the path within a URL, an upload's address or a local file's `?d=`."""
    references: dict[str, Any] = {}
    for key, content in data.items():
        if isinstance(content, list):
            references |= {f"{key}[{n}]": reference for n, reference in enumerate(content)}
        else:
            references[key] = content
    names = {}
    for key, reference in references.items():
        if isinstance(reference, str) and reference:
            with suppress(ValueError):  # free text that is no address
                address = urlsplit(reference.replace("\\", "/"))
                name = parse_qs(address.query).get("d", [unquote(address.path)])[0]
                if key == "image" or is_image(Path(name)):
                    names[key] = name
    return names


def _shape(kind: str, value: _Value, size: tuple[int, int] | None) -> Shape:
    if size is None and (value.rotation or kind in ("keypoint", "brush")):
        raise ValueError("needs original_width and original_height. Export it again.")
    scale_x, scale_y = (side / 100 for side in size or (1, 1))

    def pixels(x: float | None, y: float | None) -> tuple[float, float]:
        if x is None or y is None:
            raise ValueError(f"its {kind} lacks a coordinate. Correct it, or remove it.")
        return x * scale_x, y * scale_y

    if kind == "polygon":
        return shapes.polygon([side for point in value.points for side in pixels(*point)])
    if kind == "brush" and size:
        draw = partial(_decode_brush, bytes(value.rle), *size)
        return Shape(shapes.extent(draw()), shapes.LazyMask(size[1], size[0], draw))
    x, y = pixels(value.x, value.y)
    if kind == "keypoint":
        return Shape((x, y, x, y))
    if kind == "ellipse":
        return shapes.ellipse(x, y, *pixels(value.radius_x, value.radius_y), value.rotation)
    width, height = pixels(value.width, value.height)
    return shapes.rectangle((x, y, x + width, y + height), value.rotation, (x, y))


def _decode_brush(packed: bytes, width: int, height: int) -> Mask:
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
        raise LabelError("its brush mask is not of the image's size. Export it again.")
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
