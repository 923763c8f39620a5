"""Writing CVAT XML 1.1: tracks for one tracked sequence, and otherwise images with shapes."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import (
    ExportFormat,
    LostCounts,
    add_texts,
    box_rows,
    by_split,
    format_number,
    ring_for_box,
    write_xml,
)
from boxwood.data.formats.frames import split_sequences
from boxwood.structures import masks
from boxwood.structures.detections import NO_TRACK, BoxFlag
from boxwood.structures.outlines import Outline, RunLengths

_FLAGS = {BoxFlag.DIFFICULT: "difficult", BoxFlag.REGION: "iscrowd"}


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `annotations.xml`."""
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
    if len(sequences) != 1 or max(sequences[0]) != len(data) - 1:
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
        for track, shape in _shapes(sample, data.classes, lost):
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
            for track, shape in _shapes(sample, data.classes, lost):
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


def _shapes(
    sample: Sample, classes: tuple[str, ...], lost: LostCounts
) -> Iterator[tuple[int, Element]]:
    """Each shape's track id and element. A mask follows its box, in a group of the two."""
    for group, (label, box, flag, outline, track) in enumerate(box_rows(sample), 1):
        mask = _mask_attributes(outline, sample)
        common = {"label": classes[label], "occluded": "0", "z_order": "0"}
        if mask:
            common["group_id"] = str(group)
        if ring := ring_for_box(outline, box):
            pairs = zip(map(format_number, ring[::2]), map(format_number, ring[1::2]), strict=True)
            shape = Element("polygon", common, points=";".join(map(",".join, pairs)))
        else:
            lost["split or ill-fitting outlines; only boxes written"] += bool(outline and not mask)
            xtl, ytl, xbr, ybr = map(format_number, box)
            shape = Element("box", common, xtl=xtl, ytl=ytl, xbr=xbr, ybr=ybr)
        if flag in _FLAGS:
            SubElement(shape, "attribute", name=_FLAGS[flag]).text = "true"
        yield track, shape
        if mask:
            yield track, Element("mask", common | mask)


def _mask_attributes(outline: Outline | None, sample: Sample) -> dict[str, str]:
    """A mask's bounding box, and its runs along that box's rows. Empty if there is no such mask."""
    if not isinstance(outline, RunLengths):
        return {}
    try:
        edges = masks.edges_of(outline, (sample.width, sample.height))
    except ValueError:  # it was made for an image of another size
        return {}
    x0, y0, x1, y1 = box = masks.extent(edges, sample.height)
    pixels = masks.window(edges, sample.height, box).ravel()
    runs = masks.counts_of(np.flatnonzero(np.diff(pixels, prepend=False)), (x1 - x0, y1 - y0))
    place = {"left": str(x0), "top": str(y0), "width": str(x1 - x0), "height": str(y1 - y0)}
    return {"rle": ", ".join(map(str, runs)), **place} if len(edges) else {}


EXPORT = ExportFormat(write, "images/{split}", tuple(_FLAGS), keeps_ids=True, keeps_tracks=True)
