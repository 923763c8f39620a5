"""COCO: one JSON file per split."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry, Pose, enclosing, splits_in
from boxwood.data.formats.exporting import (
    single_ring,
)
from boxwood.data.formats.matching import folder_split
from boxwood.data.formats.parsing import number, read_json
from boxwood.data.formats.tree import Tree, json_fits, starts_like
from boxwood.data.names import clean_class_name, split_in_name
from boxwood.data.skeletons import distinct_names
from boxwood.errors import LabelError
from boxwood.runtime.text import plural
from boxwood.structures import masks
from boxwood.structures.detections import BoxFlag
from boxwood.structures.keypoints import MAX_KEYPOINTS, Skeleton
from boxwood.structures.outlines import Outline, Polygons, Rings, RunLengths

Id = int | str
_SNIFFED_BYTES = 1 << 16
_NOT_LABELS = re.compile(r"pred|result|detect|caption|keypoint|image_info|panoptic|stuff", re.I)
_STARTS_WITH_RING = re.compile(rb"\[\s*\[(?:[^,\]]+,){5}")


class Image(msgspec.Struct, gc=False):
    """An entry of COCO's `images` list."""

    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class Category(msgspec.Struct):
    """An entry of COCO's `categories` list."""

    id: Id
    name: str | int
    supercategory: str | int | None = None
    keypoints: Any = None  # their names
    skeleton: Any = None  # pairs of their numbers, from 1
    flip_idx: Any = None  # this and the next are not standard
    sigmas: Any = None


class _Document(msgspec.Struct):
    images: list[Image]
    categories: list[Category]
    annotations: list[msgspec.Raw] = []  # decoded one by one, so that every bad one is reported


class Mask(msgspec.Struct, gc=False):
    """A run-length encoded (RLE) mask. `size` is the height and width."""

    size: tuple[int, int]
    counts: tuple[int, ...] | str


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    attributes: Any = None  # CVAT's
    track_id: Any = None
    keypoints: list[float | list[float] | None] | None = None
    rotated_box: tuple[float, float, float, float, float] | None = None  # as Boxwood writes it


_decode_shape = msgspec.json.Decoder(
    tuple[tuple[float, ...] | float, ...] | Mask | None, strict=False
).decode


class _LazyPolygons(Polygons):
    """Polygons that are parsed on demand. As Python floats they take five times the memory."""

    __slots__ = ("_file", "_text")

    def __init__(self, file: Path, text: msgspec.Raw) -> None:
        self._file, self._text = file, text

    @property
    def rings(self) -> Rings:
        try:
            return _rings(_decode_shape(self._text))
        except msgspec.DecodeError as error:
            message = f"{self._file}: a segmentation is damaged ({error}). Export it again."
            raise LabelError(message) from error


@dataclass(frozen=True, slots=True)
class _Ids:
    """What one file's ids stand for. They are compared as text, so 7 and "7" are the same."""

    entry_by_id: dict[str, int | None]
    classes: dict[str, str]
    skeletons: dict[str, Skeleton]


def find(tree: Tree) -> list[Path]:
    """The COCO label files in a tree."""
    pattern = r'\A[^\[{]*\{[\s\S]*"(images"\s*:\s*\[|categories"\s*:\s*\[|category_id")'
    files = [file for file in tree.ending(".json") if json_fits(file, pattern, _is_coco)]
    # COCO also has captions and key points, and a model's results may lie beside the labels.
    files = _prefer(files, [f for f in files if f.name.lower().startswith("instances")])
    unscored = [f for f in files if not starts_like(f, r'"score"\s*:', _SNIFFED_BYTES)]
    return _prefer(files, unscored)


def _is_coco(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and isinstance(document.get("images"), list)
        and not document.keys().isdisjoint({"annotations", "categories"})
    )


def _prefer(files: list[Path], preferred: list[Path]) -> list[Path]:
    """The `preferred` files, and any other that holds the only labels of a split."""
    if not preferred:
        return files
    splits = {file: split_in_name(file.stem) or folder_split(file) for file in files}
    covered = {None, *(splits[file] for file in preferred)}
    others = {f for f in files if splits[f] not in covered and not _NOT_LABELS.search(f.stem)}
    return [file for file in files if file in preferred or file in others]


def read(draft: Draft, files: list[Path]) -> None:
    """Read COCO files, joining their categories by name."""
    parents: set[str] = set()
    used: set[str] = set()
    ids_by_name: dict[str, set[Id]] = {}
    for file in files:
        with draft.reading(file):
            document = read_json(file, _Document)
            entries = _add_images(draft, file, document.images)
            skeletons = _skeletons(draft, file, document.categories)
            ids = _Ids(entries, class_names(document.categories), skeletons)
            used |= _add_boxes(draft, file, document.annotations, ids)
            for category in document.categories:
                ids_by_name.setdefault(clean_class_name(str(category.name)), set()).add(category.id)
                if category.supercategory != category.name:
                    parents.add(clean_class_name(str(category.supercategory)))
    names = [name for name in ids_by_name if name in used or name not in parents]
    draft.order_classes(names)
    # Record a class's id only if it is unique. Id 0 is ignored if there is another, since
    # Roboflow's parent category has it and may share its child's name.
    for name in names:
        if len(class_ids := ids_by_name[name] - {0} or ids_by_name[name]) == 1:
            draft.add_class(name, *class_ids)


def class_names(categories: list[Category]) -> dict[str, str]:
    """Names by category id, as text."""
    names: dict[str, str] = {}
    for category in categories:
        if not (name := clean_class_name(str(category.name))):
            raise ValueError(f"category {category.id} has an empty name. Give it one.")
        if (other := names.setdefault(str(category.id), name)) != name:
            raise ValueError(f"category id {category.id} is both {other} and {name}. Renumber one.")
    return names


def _skeletons(draft: Draft, file: Path, categories: list[Category]) -> dict[str, Skeleton]:
    """By category id, as text, the skeletons of those that name their key points."""
    skeletons = {}
    for category in categories:
        if not (category.keypoints and isinstance(category.keypoints, list)):
            continue
        skeleton = Skeleton(distinct_names(category.keypoints))
        try:
            pairs = msgspec.convert(category.skeleton or [], list[tuple[int, int]], strict=False)
            first = 0 if any(0 in pair for pair in pairs) else 1
            skeleton = Skeleton(
                skeleton.names,
                tuple((start - first, end - first) for start, end in pairs),
                msgspec.convert(category.flip_idx or (), tuple[int, ...], strict=False),
                msgspec.convert(category.sigmas or (), tuple[float, ...], strict=False),
            )
        except ValueError as error:
            message = f"{error}; only the points' names are read. Correct it."
            draft.note("wrong skeleton", file, f"category {category.id}", message)
        skeletons[str(category.id)] = skeleton
    draft.skeletons += skeletons.values()
    return skeletons


def _add_images(draft: Draft, file: Path, images: list[Image]) -> dict[str, int | None]:
    # instances_train2017.json means the folder train2017.
    named = re.fullmatch(r"(?:instances|person_keypoints)_(.*)", file.stem, re.IGNORECASE)
    folder = named[1] if named else file.parent.name
    entry_by_id: dict[str, int | None] = {}
    for image in images:
        if str(image.id) in entry_by_id:
            draft.refuse(file, f"image {image.id}", "two images have this id. Renumber one.")
            continue
        entry_by_id[str(image.id)] = None
        name = f"{folder}/{image.file_name}"
        with draft.reading(file, f"image {image.id}"):
            path = draft.locate(file, name)
            size = round(image.width or 0), round(image.height or 0)
            entry = Entry(file, image.file_name, path, size, image.id, splits_in(file))
            entry.unit = "annotation"
            entry_by_id[str(image.id)] = draft.add_image(entry)
    return entry_by_id


def _add_boxes(draft: Draft, file: Path, annotations: list[msgspec.Raw], ids: _Ids) -> set[str]:
    """Returns the names of the classes that have boxes."""
    decode = msgspec.json.Decoder(_Annotation, strict=False).decode
    used = set()
    for place, raw in enumerate(annotations, 1):
        try:
            annotation = decode(raw)
            if (name := ids.classes.get(str(annotation.category_id))) is None:
                raise ValueError(f"category {annotation.category_id} is not in the categories")
            pose, fault = None, ""
            if annotation.keypoints:
                pose, fault = _pose(annotation, ids.skeletons.get(str(annotation.category_id)))
            shape = _shape(file, annotation, pose)
            if isinstance(annotation.attributes, dict):
                draft.boxes_can_rotate |= "rotation" in annotation.attributes
                shape = _apply_cvat_rules(annotation, shape)
        except ValueError as error:
            draft.refuse(file, f"annotation {place}", f"{error}. Correct it, or remove it.")
            continue
        image = ids.entry_by_id.get(str(annotation.image_id), -1)
        if image == -1:
            message = f"image {annotation.image_id} is not in the images; dropped."
            draft.note("box without picture", file, f"annotation {place}", message)
        elif image is not None:
            flag = BoxFlag.OBJECT
            if annotation.iscrowd or annotation.ignore:
                flag = BoxFlag.REGION if annotation.iscrowd else BoxFlag.DIFFICULT
            track = _track_id(annotation)
            shapes.add(draft, image, name, shape, place, flag, track, annotation.area)
            used.add(name)
            if fault:
                draft.note("wrong key point count", file, f"annotation {place}", fault)
    return used


def _pose(annotation: _Annotation, skeleton: Skeleton | None) -> tuple[Pose | None, str]:
    """An annotation's key points, and what is wrong with their number, if anything."""
    parts = (part if isinstance(part, list) else [part or 0] for part in annotation.keypoints or ())
    values = [value for part in parts for value in part]
    count, rest = divmod(len(values), 3)
    expected = len(skeleton.names) if skeleton else min(count + bool(rest), MAX_KEYPOINTS)
    pose, fault = None, ""
    if count and not rest and count <= expected:
        pose = Pose((skeleton or Skeleton.numbered(count)).names[:count], values)
    if len(values) != 3 * expected:
        effect = "the last points are taken as unlabelled" if pose else "they are left out"
        fault = (
            f"has {len(values)} keypoints values, where {plural(expected, 'point')} take "
            f"{3 * expected}; {effect}. Give x, y and visibility for each of the category's points."
        )
    return pose, fault


def _shape(file: Path, annotation: _Annotation, pose: Pose | None) -> shapes.Shape:
    outline = _outline(file, annotation)
    if pose and pose.coordinates and not (outline or all((annotation.bbox or (0,) * 4)[2:])):
        return shapes.around_points(pose)
    corners = _corners(annotation, outline)
    if not annotation.rotated_box:
        return shapes.Shape(corners, outline, None, pose)
    rotated = shapes.centred_rectangle(*annotation.rotated_box).rotated
    ring = single_ring(outline)
    # For other tools, the polygon of an object without a mask repeats its rotated box.
    is_repeat = ring and rotated and len(ring) == 8 and math.dist(ring, rotated) < 0.01
    return shapes.Shape(corners, None if is_repeat else outline, rotated, pose)


def _track_id(annotation: _Annotation) -> int:
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    return shapes.track_id(attributes.get("track_id", annotation.track_id))


def _apply_cvat_rules(annotation: _Annotation, shape: shapes.Shape) -> shapes.Shape:
    """Apply a box's rotation. Clear `iscrowd` where it only says that the shape is a mask."""
    attributes = annotation.attributes
    if "occluded" in attributes and isinstance(shape.outline, RunLengths):
        annotation.iscrowd = shapes.box_flag(attributes) == BoxFlag.REGION
    if shape.outline or shape.rotated or not attributes.get("rotation"):
        return shape
    degrees = number(str(attributes["rotation"]), "rotation")
    return shapes.rectangle(shape.corners, degrees)._replace(pose=shape.pose)


def _outline(file: Path, annotation: _Annotation) -> Outline | None:
    if annotation.bbox and _STARTS_WITH_RING.match(annotation.segmentation):
        return _LazyPolygons(file, annotation.segmentation)
    if len(annotation.segmentation) <= len("null"):
        return None
    if not (shape := _decode_shape(annotation.segmentation)):
        return None
    if isinstance(shape, Mask):
        return RunLengths(*shape.size, shape.counts)
    return Polygons(rings) if (rings := _rings(shape)) else None


def _rings(shape: tuple[tuple[float, ...] | float, ...]) -> Rings:
    if isinstance(shape[0], float):  # one ring without the list around it
        shape = (tuple(value for value in shape if isinstance(value, float)),)
    return tuple(r[: len(r) // 2 * 2] for r in shape if isinstance(r, tuple) and len(r) >= 6)


def _corners(annotation: _Annotation, outline: Outline | None) -> Sequence[float]:
    if annotation.bbox:
        if len(annotation.bbox) != 4:
            raise ValueError(f"bbox has {plural(len(annotation.bbox), 'value')}, not 4")
        left, top, width, height = annotation.bbox
        return left, top, left + width, top + height
    if isinstance(outline, Polygons):
        return enclosing([value for ring in outline.rings for value in ring])
    if isinstance(outline, RunLengths):
        return mask_box(outline)
    raise ValueError("has neither a bbox nor a segmentation")


def mask_box(mask: RunLengths) -> tuple[float, ...]:
    """The bounding box of an RLE mask. Raises ValueError if its runs do not fit its size."""
    try:
        return masks.extent(masks.edges_of(mask, (mask.width, mask.height)), mask.height)
    except (ValueError, OverflowError):
        raise ValueError("the runs of its mask do not fit the mask's size") from None
