"""CVAT XML: one file that holds images with their shapes, or tracks through a video."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from html import unescape
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from boxwood.data.formats import frames, shapes
from boxwood.data.formats.draft import Draft, Entry, Pose, splits_in
from boxwood.data.formats.grouping import LabelledPoints, LabelledShape, add_objects, named_points
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.parsing import attributes, declared_size, number, read_xml
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.names import standard_split
from boxwood.data.skeletons import distinct_names
from boxwood.io.pixels import check_size
from boxwood.structures.detections import BoxFlag
from boxwood.structures.keypoints import Skeleton

_FRAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)
_SVG_ATTRIBUTE = re.compile(r'data-([\w-]{1,20})="([^"]*)"')
_NODE_KEYS = {"node-id", "label-name"}

_ShapeElements = list[tuple[Element, dict[str, str]]]  # shapes, with the attributes of their tracks


def find(tree: Tree) -> list[Path]:
    """The CVAT XML files in a tree."""
    pattern = r"<annotations[^>]*>\s*(<!--[^>]*>\s*)*<(version|meta|image|track)\b"
    return [file for file in tree.ending(".xml") if starts_like(file, pattern)]


def read_file(draft: Draft, file: Path) -> None:
    """Read one export of a task or a project."""
    root = read_xml(file)
    draft.boxes_can_rotate = True
    labels = root.findall("meta/*/labels/label")
    skeleton_names = set()
    for label in labels:
        if not label.findtext("parent") and label.findtext("type") != "tag":
            draft.add_class(name := shapes.class_name(label.findtext("name")))
            if label.findtext("type") == "skeleton":
                skeleton_names.add(name)
                draft.skeletons += _skeletons(label, labels)
    _read_annotations(draft, file, root)
    if skeleton_names:  # one that only gives other classes their points is no class itself
        used = set(draft.keys[1::4])
        kept = [n for n, label in draft.classes.items() if label in used or n not in skeleton_names]
        draft.order_classes(kept)


def _skeletons(label: Element, labels: list[Element]) -> list[Skeleton]:
    """A label's skeleton, if it has points: they are its sublabels, and its edges are in SVG."""
    parent, svg = label.findtext("name"), label.findtext("svg", "")
    names = distinct_names(e.findtext("name", "") for e in labels if e.findtext("parent") == parent)
    elements = [dict(_SVG_ATTRIBUTE.findall(element)) for element in svg.split("<")]
    nodes = {str(number): name for number, name in enumerate(names, 1)}
    nodes |= {e["node-id"]: unescape(e["label-name"]) for e in elements if e.keys() >= _NODE_KEYS}
    index = {node: names.index(name) for node, name in nodes.items() if name in names}
    ends = [(element.get("node-from", ""), element.get("node-to", "")) for element in elements]
    edges = tuple((index[start], index[end]) for start, end in ends if {start, end} <= index.keys())
    return [Skeleton(names, edges)] if names else []


def _read_annotations(draft: Draft, file: Path, root: Element) -> None:
    if video := _source_video(draft, file, root):
        _read_video(draft, file, root, video)
        return
    for place, image in enumerate(root.iterfind("image"), 1):
        with draft.reading(file, f"image {place}"):
            _read_image(draft, file, image)
    if root.find("track") is not None:
        _read_tracks(draft, file, root)


def _source_video(draft: Draft, file: Path, root: Element) -> Path | None:
    """The video that was labelled, if the export of one task came without its frames."""
    names = [attributes(image).get("name", "") for image in root.iterfind("image")]
    if len(root.findall("meta/project/tasks/task")) > 1 or not all(map(_FRAME.match, names)):
        return None
    if any(_FRAME.fullmatch(path.stem) for path in draft.images):
        return None
    return frames.find_video(draft, file.parent, root.findtext("meta//source") or file.name)


def labelled_frames(root: Element) -> range | None:
    """The video's frames that the task covers, if the file says."""
    start, stop = (root.findtext(f"meta//{end}_frame", "").strip() for end in ("start", "stop"))
    step = re.search(r"step\s*=\s*([1-9]\d*)", root.findtext("meta//frame_filter", ""))
    if not (start.isdecimal() and stop.isdecimal() and int(start) <= int(stop) < 2**31):
        return None
    return range(int(start), int(stop) + 1, int(step[1]) if step else 1)


def _read_video(draft: Draft, file: Path, root: Element, video: Path) -> None:
    by_frame = {frame: found for (_, frame), found in _track_shapes(draft, file, root).items()}
    tags = {}
    for element in root.iterfind("image"):
        if named := _FRAME.match(attributes(element).get("name", "")):
            by_frame.setdefault(int(named[1]), []).extend(_image_shapes(element))
            tags[int(named[1])] = _tags(element)
    covered = labelled_frames(root) or range(max([0, *by_frame]) + 1)
    images = frames.add_video_frames(draft, file, video, covered)
    for frame, image in images.items():
        entry = draft.entries[image]
        entry.size, entry.unit = _original_size(root), f"frame {frame}, shape"
        entry.tags = tags.get(frame, ())
        entry.splits += splits_in(file)
        _add_shapes(draft, image, by_frame.get(frame, []))
    frames.note_absent_frames(draft, file, video, by_frame.keys() - images.keys())


def _tags(image: Element) -> tuple[tuple[str, str], ...]:
    return tuple(("tag", shapes.class_name(tag.get("label"))) for tag in image.iterfind("tag"))


def _read_image(draft: Draft, file: Path, image: Element) -> None:
    declared = attributes(image)
    if not (name := declared.get("name")):
        raise ValueError("has no name. Add the file name of its image.")
    size = declared_size(declared.get("width"), declared.get("height"))
    entry_index = _add_image(draft, file, name, declared.get("subset", ""), size)
    draft.entries[entry_index].source_id = _source_id(declared.get("id"))
    draft.entries[entry_index].tags = _tags(image)
    _add_shapes(draft, entry_index, _image_shapes(image))


def _image_shapes(image: Element) -> _ShapeElements:
    return [(element, {}) for element in image if element.tag != "tag"]


def _track_shapes(draft: Draft, file: Path, root: Element) -> dict[tuple[str, int], _ShapeElements]:
    """The shapes of all tracks, by subset and frame."""
    by_frame: dict[tuple[str, int], _ShapeElements] = defaultdict(list)
    for place, track in enumerate(root.iterfind("track"), 1):
        declared = attributes(track)
        inherited = {key: value for key, value in declared.items() if key in ("label", "group_id")}
        inherited["track_id"] = str(_track_id(track, place))
        for element in track:
            with draft.reading(file, f"track {place}"):
                fields = attributes(element)
                frame = round(number(fields.get("frame"), "frame"))
                present = by_frame[declared.get("subset", ""), frame]
                if not _is_outside(fields):
                    present.append((element, inherited))
    return by_frame


def _track_id(track: Element, place: int) -> int:
    return shapes.track_id(attributes(track).get("id", place - 1))


def _is_outside(declared: dict[str, str]) -> bool:
    return declared.get("outside", "0").lower() in ("1", "true")


def _custom_attributes(element: Element) -> dict[str, str | None]:
    return {attributes(e).get("name", ""): e.text for e in element.iterfind("attribute")}


def track_boxes(track: Element, place: int) -> Iterator[tuple[int, int, Sequence[float], BoxFlag]]:
    """The frame, id, corners and flag of each box of a file's track number `place`, from 1."""
    for element in track:
        declared = attributes(element)
        if not _is_outside(declared) and (shape := _shape(element.tag, declared, None)):
            frame = round(number(declared.get("frame"), "frame"))
            flag = shapes.box_flag(_custom_attributes(element))
            yield frame, _track_id(track, place), shape.corners, flag


def _original_size(root: Element) -> tuple[int, int] | None:
    elements = root.iter("original_size")
    sizes = {declared_size(e.findtext("width"), e.findtext("height")) for e in elements}
    return sizes.pop() if len(sizes) == 1 else None


def _frames_by_order(draft: Draft, root: Element) -> dict[int, Path]:
    """Frames that another program extracted, if exactly one folder has an image for each."""
    covered = labelled_frames(root) or range(0)
    folders = [paths for paths in by_folder(draft.images).values() if len(paths) == len(covered)]
    if len(folders) != 1:
        return {}
    return dict(zip(covered, frames.in_natural_order(folders[0]), strict=True))


def _read_tracks(draft: Draft, file: Path, root: Element) -> None:
    by_frame, size = _track_shapes(draft, file, root), _original_size(root)
    names = {frame: str(path) for frame, path in _frames_by_order(draft, root).items()}
    subsets = {subset for subset, _ in by_frame}
    if len(subsets) == 1 and all(frame in names for _, frame in by_frame):
        by_frame = {(subset, frame): [] for subset in subsets for frame in names} | by_frame
    else:
        names = {}
    images = {
        _add_image(draft, file, names.get(frame, f"frame_{frame:06d}"), subset, size): elements
        for (subset, frame), elements in sorted(by_frame.items())
    }
    for entry_index, elements in images.items():
        _add_shapes(draft, entry_index, elements)
    # The whole video was labelled, so a frame that no track crosses holds no objects.
    known = {entry.path for entry in draft.entries if entry.path}
    folders = {path.parent: draft.entries[p] for p in images if (path := draft.entries[p].path)}
    covered = labelled_frames(root) if root.find("meta/project") is None else None
    for path in draft.images:
        named = _FRAME.fullmatch(path.stem)
        is_covered = named and (covered is None or int(named[1]) in covered)
        if is_covered and path not in known and path.parent in folders:
            draft.add_image(Entry(file, path.name, path, splits=[*folders[path.parent].splits]))


def _add_image(
    draft: Draft, file: Path, name: str, subset: str, size: tuple[int, int] | None
) -> int:
    inside = posixpath.join(subset, name)
    path = draft.locate(file, inside)
    split = standard_split(subset) or (subset if subset.lower() != "default" else "")
    splits = [split] if split else splits_in(file)
    return draft.add_image(Entry(file, name, path, size, splits=splits, unit=f"{name}, shape"))


def _add_shapes(draft: Draft, entry_index: int, elements: _ShapeElements) -> None:
    entry = draft.entries[entry_index]
    labelled: list[LabelledShape | LabelledPoints] = []
    for place, (element, inherited) in enumerate(elements, 1):
        with draft.reading(entry.file, f"{entry.unit} {place}"):
            declared = inherited | attributes(element)
            name = shapes.class_name(declared.get("label"))
            custom = _custom_attributes(element)
            track = shapes.track_id(declared.get("track_id", custom.get("track_id")))
            group = None if declared.get("group_id", "0") == "0" else declared["group_id"]
            common = place, shapes.box_flag(custom), group, track
            if element.tag == "skeleton":
                labelled.append(LabelledPoints(name, _pose(element), *common, is_skeleton=True))
            elif element.tag == "points":
                pose = named_points(name, _points(declared), _visibility(declared))
                labelled.append(LabelledPoints(name, pose, *common))
            elif shape := _shape(element.tag, declared, entry.size):
                labelled.append(LabelledShape(name, shape, *common))
            else:
                shapes.skip(draft, entry_index, place, element.tag)
    add_objects(draft, entry_index, labelled)


def _pose(skeleton: Element) -> Pose:
    nodes = [attributes(node) for node in skeleton.iterfind("points")]
    values: list[float] = []
    for node in nodes:
        point = _points(node)[:2]
        values += (*point, _visibility(node)) if point else (0, 0, 0)
    return Pose(distinct_names(node.get("label", "") for node in nodes), values)


def _visibility(declared: dict[str, str]) -> int:
    if _is_outside(declared):
        return 0
    return 1 if declared.get("occluded", "0").lower() in ("1", "true") else 2


def _shape(kind: str, declared: dict[str, str], size: tuple[int, int] | None) -> Shape | None:
    """A shape in an image of this width and height, or None for a kind that has no area."""

    def values(*names: str) -> list[float]:
        return [number(declared.get(name), name) for name in names]

    degrees = number(declared.get("rotation") or "0", "rotation")
    if kind == "box":
        return shapes.rectangle(values("xtl", "ytl", "xbr", "ybr"), degrees)
    if kind == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return shapes.ellipse(x, y, radius_x, radius_y, degrees)
    if kind == "mask":
        left, top, width, height = map(round, values("left", "top", "width", "height"))
        runs = [round(number(run, "the run")) for run in declared.get("rle", "").split(",")]
        if min(width, height, *runs) < 0 or sum(runs) != width * height:
            raise ValueError("the runs of its mask do not fit the mask's size. Export it again.")
        check_size(width, height)
        box = left, top, left + width, top + height
        return shapes.patch(box, size, partial(_decode_mask, runs, height, width))
    return shapes.polygon(_points(declared)) if kind == "polygon" else None


def _points(declared: dict[str, str]) -> list[float]:
    pairs = [pair.split(",") for pair in declared.get("points", "").split(";") if pair.strip()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("its points are not like x,y;x,y. Use decimal points.")
    return [number(value, "the coordinate") for pair in pairs for value in pair]


def _decode_mask(runs: list[int], height: int, width: int) -> Mask:
    """Runs go along the rows, background first."""
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _source_id(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text
