"""Writing CVAT XML 1.1: tracks for one tracked sequence, and otherwise images with shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import (
    ExportFormat,
    LostCounts,
    ObjectRow,
    add_texts,
    by_split,
    count_lost_skeleton,
    format_number,
    mask_patch,
    object_rows,
    write_xml,
)
from boxwood.data.formats.frames import split_sequences
from boxwood.structures import masks
from boxwood.structures.detections import NO_TRACK, SHAPES, BoxFlag
from boxwood.structures.keypoints import Skeleton

_FLAGS = {BoxFlag.DIFFICULT: "difficult", BoxFlag.REGION: "iscrowd"}


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `annotations.xml`."""
    count_lost_skeleton(data, lost, keeps_edges=True)
    root = Element("annotations")
    add_texts(root, version="1.1")
    if frames := _tracked_frames(data):
        _write_video(root, data, frames, lost)
    else:
        _write_images(root, data, lost)
    write_xml(folder / "annotations.xml", root)


def _tracked_frames(data: Dataset) -> list[Sample]:
    """The frames in order, if they are one whole video that CVAT's tracks can express; else []."""
    sequences = list(split_sequences(data).values()) if data.has_tracks else []
    if data.skeleton or len(sequences) != 1 or max(sequences[0]) != len(data) - 1:
        return []
    if len({(sample.width, sample.height) for sample in data}) > 1:
        return []
    labels: dict[int, int] = {}
    for sample in data:
        ids = sample.truth.track_ids.tolist()
        if sample.truth.outlines or NO_TRACK in ids or len(set(ids)) < len(ids):
            return []
        pairs = zip(ids, sample.truth.labels.tolist(), strict=True)
        if any(labels.setdefault(track, label) != label for track, label in pairs):
            return []
    return list(sequences[0].values())


def _write_video(root: Element, data: Dataset, frames: list[Sample], lost: LostCounts) -> None:
    """CVAT for video, as a task exports it."""
    task = SubElement(SubElement(root, "meta"), "task")
    last = len(frames) - 1
    add_texts(task, size=len(frames), mode="interpolation", start_frame=0, stop_frame=last)
    add_texts(SubElement(task, "original_size"), width=frames[0].width, height=frames[0].height)
    _write_labels(task, data, are_tracks=True)
    lost["image ids; left out"] += sum(sample.source_id is not None for sample in frames)
    tracks: dict[int, dict[int, Element]] = defaultdict(dict)
    for frame, sample in enumerate(frames):
        for track, shape in _shapes(sample, data):
            shape.attrib.update(frame=str(frame), keyframe="1", outside="0")
            tracks[track][frame] = shape
    for track, by_frame in sorted(tracks.items()):
        element = SubElement(root, "track", id=str(track))
        for frame, shape in by_frame.items():
            element.set("label", shape.attrib.pop("label"))
            element.append(shape)
            if frame < last and frame + 1 not in by_frame:  # or CVAT would carry the box on
                element.append(deepcopy(shape))
                element[-1].attrib.update(frame=str(frame + 1), outside="1")


def _write_images(root: Element, data: Dataset, lost: LostCounts) -> None:
    """CVAT for images, as a project exports it."""
    parts = by_split(data)
    project = SubElement(SubElement(root, "meta"), "project")
    add_texts(project, subsets="\n".join(parts))
    tasks = SubElement(project, "tasks")
    for task_id, (split, samples) in enumerate(parts.items(), 1):
        task = SubElement(tasks, "task")
        add_texts(task, id=task_id, name=split, size=len(samples), mode="annotation", subset=split)
    _write_labels(project, data, are_tracks=False)
    for split, samples in parts.items():
        for frame, sample in enumerate(samples):  # CVAT's id is the frame's number
            lost["image ids; numbered from 0"] += sample.source_id not in (None, frame)
            image = SubElement(root, "image", id=str(frame), name=Path(sample.name).name)
            image.attrib.update(subset=split, width=str(sample.width), height=str(sample.height))
            for track, shape in _shapes(sample, data):
                if track != NO_TRACK:
                    SubElement(shape, "attribute", name="track_id").text = str(track)
                image.append(shape)


def _write_labels(parent: Element, data: Dataset, *, are_tracks: bool) -> None:
    flags = {flag for sample in data for flag in sample.truth.flags.tolist()}
    checkbox = {"input_type": "checkbox", "default_value": "false", "values": "false"}
    declared = {name: checkbox for flag, name in _FLAGS.items() if flag in flags}
    if data.has_tracks and not are_tracks:
        declared["track_id"] = {"input_type": "text", "default_value": "", "values": ""}
    labels = SubElement(parent, "labels")
    for name in data.classes:
        label = SubElement(labels, "label")
        add_texts(label, name=name, type="any")
        attributes = SubElement(label, "attributes")
        for title, fields in declared.items():
            add_texts(SubElement(attributes, "attribute"), name=title, mutable=are_tracks, **fields)
    if data.skeleton:
        _write_skeleton_label(labels, _skeleton_label(data), data.skeleton)


def _write_skeleton_label(labels: Element, name: str, skeleton: Skeleton) -> None:
    """CVAT draws a skeleton's nodes in SVG of 100 by 100 units. Here they stand in a circle."""
    turns = np.linspace(0, 2 * np.pi, len(skeleton.names), endpoint=False)
    xs, ys = ([f"{50 + 40 * value:.2f}" for value in axis(turns)] for axis in (np.sin, np.cos))
    drawing = []
    for start, end in skeleton.edges:
        ids = {"data-type": "edge", "data-node-from": str(start + 1), "data-node-to": str(end + 1)}
        drawing.append(Element("line", ids, x1=xs[start], y1=ys[start], x2=xs[end], y2=ys[end]))
    for index, point in enumerate(skeleton.names):
        ids = dict.fromkeys(["data-element-id", "data-node-id"], str(index + 1))
        ids |= {"data-type": "element node", "data-label-name": point}
        drawing.append(Element("circle", ids, r="0.75", cx=xs[index], cy=ys[index]))
    svg = "\n".join(tostring(one, "unicode", short_empty_elements=False) for one in drawing)
    add_texts(SubElement(labels, "label"), name=name, type="skeleton", attributes="", svg=svg)
    for point in skeleton.names:
        label = SubElement(labels, "label")
        add_texts(label, name=point, type="points", attributes="", parent=name)


def _skeleton_label(data: Dataset) -> str:
    """A label of CVAT has either skeletons or other shapes, so skeletons need their own."""
    name = "skeleton"
    while name in data.classes:
        name += "_"
    return name


def _shapes(sample: Sample, data: Dataset) -> Iterator[tuple[int, Element]]:
    """Each shape's track id and element. The shapes of one object are a group."""
    for group, row in enumerate(object_rows(sample, data.skeleton), 1):
        parts = [*_parts(row.with_visible_rotation(), sample)]
        for part in parts:
            part.attrib.update(label=data.classes[row.label], occluded="0")
            if row.flag in _FLAGS:
                SubElement(part, "attribute", name=_FLAGS[row.flag]).text = "true"
        if data.skeleton and row.labelled_points(data.skeleton):
            parts.append(_skeleton(row, data.skeleton, _skeleton_label(data)))
        for part in parts:
            part.set("z_order", "0")
            if len(parts) > 1:
                part.set("group_id", str(group))
            yield (NO_TRACK if part.tag == "skeleton" else row.track), part


def _parts(row: ObjectRow, sample: Sample) -> Iterator[Element]:
    patch = mask_patch(row.outline, sample)
    if patch or row.needs_box(None):
        yield _box(row.box)
    if row.rotated:
        x, y, width, height, degrees = row.rotated
        box = _box([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        box.set("rotation", format_number(degrees % 360))
        yield box
    for ring in row.rings:
        yield Element("polygon", points=_format_points(ring))
    if patch:  # its runs go along the rows of its own box
        x0, y0, x1, y1 = patch.box
        changes = np.flatnonzero(np.diff(patch.pixels.ravel(), prepend=False))
        runs = ", ".join(map(str, masks.counts_of(changes, (x1 - x0, y1 - y0))))
        place = {"left": str(x0), "top": str(y0), "width": str(x1 - x0), "height": str(y1 - y0)}
        yield Element("mask", {"rle": runs, **place})


def _box(corners: Sequence[float]) -> Element:
    xtl, ytl, xbr, ybr = map(format_number, corners)
    return Element("box", xtl=xtl, ytl=ytl, xbr=xbr, ybr=ybr)


def _skeleton(row: ObjectRow, skeleton: Skeleton, label: str) -> Element:
    element = Element("skeleton", label=label)
    points = {name: point for name, *point in row.labelled_points(skeleton)}
    for name in skeleton.names:
        x, y, visibility = points.get(name, (*row.box[:2], 0))
        state = {"outside": str(int(visibility == 0)), "occluded": str(int(visibility == 1))}
        SubElement(element, "points", {"label": name, **state}, points=_format_points((x, y)))
    return element


def _format_points(values: Sequence[float]) -> str:
    pairs = zip(map(format_number, values[::2]), map(format_number, values[1::2]), strict=True)
    return ";".join(map(",".join, pairs))


EXPORT = ExportFormat(
    write, "images/{split}", tuple(_FLAGS), SHAPES, keeps_ids=True, keeps_tracks=True
)
