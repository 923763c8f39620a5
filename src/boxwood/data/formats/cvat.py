"""CVAT XML: one file, of images with their shapes or of tracks through a video's frames."""

import posixpath
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import frames, shapes
from boxwood.data.formats.draft import Draft, Entry, split_in
from boxwood.data.formats.exporting import (
    ExportFormat,
    Losses,
    add,
    by_split,
    digits,
    ring_for_box,
    rows_of,
    write_xml,
)
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.parsing import attributes, number, read_xml
from boxwood.data.formats.shapes import Mask, Piece, Shape
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.names import standard_split
from boxwood.io.pixels import check_size
from boxwood.structures.detections import BoxFlag

_FRAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)

_Drawn = list[tuple[Element, dict[str, str]]]  # shapes, with the attributes of their tracks
_FLAGS = {BoxFlag.DIFFICULT: "difficult", BoxFlag.REGION: "iscrowd"}


def find(tree: Tree) -> list[Path]:
    pattern = r"<annotations[^>]*>\s*(<!--[^>]*>\s*)*<(version|meta|image|track)\b"
    return [file for file in tree.ending(".xml") if starts_like(file, pattern)]


def read(draft: Draft, files: list[Path]) -> None:
    for file in files:
        with draft.reading(file):
            root = read_xml(file)
            for label in root.iterfind("meta/*/labels/label"):
                if not label.findtext("parent") and label.findtext("type") != "tag":
                    draft.add_class(shapes.class_name(label.findtext("name")))
            if video := _source_video(draft, file, root):
                _read_video(draft, file, root, video)
                continue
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


def _labelled_frames(root: Element) -> range | None:
    """The video's frames that the task covers, if the file says."""
    start, stop = (root.findtext(f"meta//{end}_frame", "").strip() for end in ("start", "stop"))
    step = re.search(r"step\s*=\s*([1-9]\d*)", root.findtext("meta//frame_filter", ""))
    if not (start.isdecimal() and stop.isdecimal() and int(start) <= int(stop) < 2**31):
        return None
    return range(int(start), int(stop) + 1, int(step[1]) if step else 1)


def _read_video(draft: Draft, file: Path, root: Element, video: Path) -> None:
    drawn = {frame: own for (_, frame), own in _track_shapes(draft, file, root).items()}
    tags = {}
    for element in root.iterfind("image"):
        if named := _FRAME.match(attributes(element).get("name", "")):
            drawn.setdefault(int(named[1]), []).extend((e, {}) for e in element if e.tag != "tag")
            tags[int(named[1])] = _tags(element)
    wanted = _labelled_frames(root) or range(max([0, *drawn]) + 1)
    images = frames.add_video_frames(draft, file, video, wanted)
    for frame, image in images.items():
        entry = draft.entries[image]
        entry.size, entry.unit = _original_size(root), f"frame {frame}, shape"
        entry.tags = tags.get(frame, ())
        entry.splits += filter(None, [split_in(file)])
        _add_shapes(draft, image, drawn.get(frame, []))
    frames.note_absent_frames(draft, file, video, drawn.keys() - images.keys())


def _tags(image: Element) -> tuple[tuple[str, str], ...]:
    return tuple(("tag", shapes.class_name(tag.get("label"))) for tag in image.iterfind("tag"))


def _read_image(draft: Draft, file: Path, image: Element) -> None:
    stated = attributes(image)
    if not (name := stated.get("name")):
        raise ValueError("has no name. Give it its image's.")
    size = _size(stated.get("width"), stated.get("height"))
    entry_index = _add_image(draft, file, name, stated.get("subset", ""), size)
    draft.entries[entry_index].source_id = _source_id(stated.get("id"))
    draft.entries[entry_index].tags = _tags(image)
    _add_shapes(draft, entry_index, [(e, {}) for e in image if e.tag != "tag"])


def _track_shapes(draft: Draft, file: Path, root: Element) -> dict[tuple[str, int], _Drawn]:
    """The shapes of all tracks, by subset and frame."""
    drawn: dict[tuple[str, int], _Drawn] = defaultdict(list)
    for place, track in enumerate(root.iterfind("track"), 1):
        stated = attributes(track)
        inherited = {key: value for key, value in stated.items() if key in ("label", "group_id")}
        for element in track:
            with draft.reading(file, f"track {place}"):
                own = attributes(element)
                frame = round(number(own.get("frame"), "frame"))
                present = drawn[stated.get("subset", ""), frame]
                if own.get("outside", "0").lower() not in ("1", "true"):
                    present.append((element, inherited))
    return drawn


def _original_size(root: Element) -> tuple[int, int] | None:
    sizes = {_size(e.findtext("width"), e.findtext("height")) for e in root.iter("original_size")}
    return sizes.pop() if len(sizes) == 1 else None


def _frames_by_order(draft: Draft, root: Element) -> dict[int, Path]:
    """Frames that another program extracted and named: one folder, with one for each frame."""
    wanted = _labelled_frames(root) or range(0)
    folders = [own for own in by_folder(draft.images).values() if len(own) == len(wanted)]
    if len(folders) != 1:
        return {}
    return dict(zip(wanted, frames.in_natural_order(folders[0]), strict=True))


def _read_tracks(draft: Draft, file: Path, root: Element) -> None:
    drawn, size = _track_shapes(draft, file, root), _original_size(root)
    names = {frame: str(path) for frame, path in _frames_by_order(draft, root).items()}
    subsets = {subset for subset, _ in drawn}
    if len(subsets) == 1 and all(frame in names for _, frame in drawn):
        drawn = {(subset, frame): [] for subset in subsets for frame in names} | drawn
    else:
        names = {}
    images = {
        _add_image(draft, file, names.get(frame, f"frame_{frame:06d}"), subset, size): elements
        for (subset, frame), elements in sorted(drawn.items())
    }
    for entry_index, elements in images.items():
        _add_shapes(draft, entry_index, elements)
    # The whole video was labelled, so a frame that no track crosses holds no objects.
    known = {entry.path for entry in draft.entries if entry.path}
    folders = {path.parent: draft.entries[p] for p in images if (path := draft.entries[p].path)}
    wanted = _labelled_frames(root) if root.find("meta/project") is None else None
    for path in draft.images:
        named = _FRAME.fullmatch(path.stem)
        is_covered = named and (wanted is None or int(named[1]) in wanted)
        if is_covered and path not in known and path.parent in folders:
            draft.add_image(Entry(file, path.name, path, splits=[*folders[path.parent].splits]))


def _add_image(
    draft: Draft, file: Path, name: str, subset: str, size: tuple[int, int] | None
) -> int:
    inside = posixpath.join(subset, name)
    path = draft.locate(file, inside)
    split = standard_split(subset) or (subset if subset.lower() != "default" else "")
    splits = [*filter(None, [split or split_in(file)])]
    return draft.add_image(Entry(file, name, path, size, splits=splits, unit=f"{name}, shape"))


def _add_shapes(draft: Draft, entry_index: int, elements: _Drawn) -> None:
    entry = draft.entries[entry_index]
    pieces = []
    for place, (element, inherited) in enumerate(elements, 1):
        with draft.reading(entry.file, f"{entry.unit} {place}"):
            stated = inherited | attributes(element)
            name = shapes.class_name(stated.get("label"))
            flags = {attributes(e).get("name", ""): e.text for e in element.iterfind("attribute")}
            group = None if stated.get("group_id", "0") == "0" else stated["group_id"]
            for shape in _shapes(draft, entry_index, place, element.tag, stated):
                pieces.append(Piece(name, shape, place, shapes.mark_of(flags), group))
    shapes.add_pieces(draft, entry_index, pieces)


def _shapes(
    draft: Draft, entry_index: int, place: int, kind: str, stated: dict[str, str]
) -> list[Shape]:
    def values(*names: str) -> list[float]:
        return [number(stated.get(name), name) for name in names]

    degrees = number(stated.get("rotation") or "0", "rotation")
    if kind == "box":
        return [shapes.rectangle(values("xtl", "ytl", "xbr", "ybr"), degrees)]
    if kind == "ellipse":
        return [shapes.ellipse(*values("cx", "cy", "rx", "ry"), *[degrees])]
    if kind == "mask":
        left, top, width, height = map(round, values("left", "top", "width", "height"))
        runs = [round(number(run, "the run")) for run in stated.get("rle", "").split(",")]
        if min(width, height, *runs) < 0 or sum(runs) != width * height:
            raise ValueError("the runs of its mask do not fit the mask's size. Export it again.")
        check_size(width, height)
        box = left, top, left + width, top + height
        return [
            shapes.patch(box, draft.entries[entry_index].size, partial(_mask, runs, height, width))
        ]
    if kind in ("polygon", "points"):
        pairs = [pair.split(",") for pair in stated.get("points", "").split(";") if pair.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError("its points are not like x,y;x,y. Use decimal points.")
        points = [number(value, "the coordinate") for pair in pairs for value in pair]
        if kind == "polygon":
            return [shapes.polygon(points)]
        return shapes.points(draft, entry_index, place, points)
    shapes.skip(draft, entry_index, place, kind)
    return []


def _mask(runs: list[int], height: int, width: int) -> Mask:
    """Runs go along the rows, background first."""
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _size(width: str | None, height: str | None) -> tuple[int, int]:
    return round(number(width or "0", "width")), round(number(height or "0", "height"))


def _source_id(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    parts = by_split(data)
    root = Element("annotations")
    add(root, version="1.1")
    project = SubElement(SubElement(root, "meta"), "project")
    add(project, subsets="\n".join(parts))
    tasks = SubElement(project, "tasks")
    for task_id, (split, samples) in enumerate(parts.items(), 1):
        task = SubElement(tasks, "task")
        add(task, id=task_id, name=split, size=len(samples), mode="annotation", subset=split)
    labels = SubElement(project, "labels")
    marks = {mark for sample in data for mark in sample.truth.flags.tolist()}
    for name in data.classes:
        add(label := SubElement(labels, "label"), name=name, type="any")
        attributes = SubElement(label, "attributes")
        for flag in (flag for mark, flag in _FLAGS.items() if mark in marks):
            checkbox = {"input_type": "checkbox", "default_value": "false", "values": "false"}
            add(SubElement(attributes, "attribute"), name=flag, mutable="False", **checkbox)
    for split, samples in parts.items():
        for frame, sample in enumerate(samples):  # CVAT's id is the frame's number
            losses["image ids; numbered from 0"] += sample.source_id not in (None, frame)
            image = SubElement(root, "image", id=str(frame), name=Path(sample.name).name)
            image.attrib.update(subset=split, width=str(sample.width), height=str(sample.height))
            _write_shapes(image, sample, data.classes, losses)
    write_xml(folder / "annotations.xml", root)


def _write_shapes(image: Element, sample: Sample, classes: tuple[str, ...], losses: Losses) -> None:
    for label, box, mark, outline in rows_of(sample):
        common = {"label": classes[label], "occluded": "0", "z_order": "0"}
        if ring := ring_for_box(outline, box):
            pairs = zip(map(digits, ring[::2]), map(digits, ring[1::2]), strict=True)
            shape = SubElement(image, "polygon", common, points=";".join(map(",".join, pairs)))
        else:
            losses["masks, pieces, or polygons unlike their box; boxes written"] += bool(outline)
            xtl, ytl, xbr, ybr = map(digits, box)
            shape = SubElement(image, "box", common, xtl=xtl, ytl=ytl, xbr=xbr, ybr=ybr)
        if mark in _FLAGS:
            SubElement(shape, "attribute", name=_FLAGS[mark]).text = "true"


EXPORT = ExportFormat(write, "images/{split}", tuple(_FLAGS), keeps_ids=True)
