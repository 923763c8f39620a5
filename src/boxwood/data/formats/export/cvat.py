"""CVAT for images 1.1, as a project exports it: `annotations.xml` and `images/<split>/`."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.export.target import (
    Losses,
    Target,
    add,
    by_split,
    digits,
    ring_for_box,
    rows_of,
    write_xml,
)
from boxwood.structures.detections import BoxFlag

_FLAGS = {BoxFlag.DIFFICULT: "difficult", BoxFlag.REGION: "iscrowd"}


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    parts = by_split(data)
    root = Element("annotations")
    add(root, version="1.1")
    project = SubElement(SubElement(root, "meta"), "project")
    add(project, subsets="\n".join(parts))
    tasks = SubElement(project, "tasks")
    for number, (split, samples) in enumerate(parts.items(), 1):
        task = SubElement(tasks, "task")
        add(task, id=number, name=split, size=len(samples), mode="annotation", subset=split)
    labels = SubElement(project, "labels")
    marks = {mark for sample in data for mark in sample.truth.flags.tolist()}
    for name in data.classes:
        add(label := SubElement(labels, "label"), name=name, type="any")
        attributes = SubElement(label, "attributes")
        for flag in (flag for mark, flag in _FLAGS.items() if mark in marks):
            checkbox = {"input_type": "checkbox", "default_value": "false", "values": "false"}
            add(SubElement(attributes, "attribute"), name=flag, mutable="False", **checkbox)
    for split, samples in parts.items():
        for number, sample in enumerate(samples):  # CVAT's id is the frame's number
            losses["image ids; numbered from 0"] += sample.source_id not in (None, number)
            image = SubElement(root, "image", id=str(number), name=Path(sample.name).name)
            image.attrib.update(subset=split, width=str(sample.width), height=str(sample.height))
            _add_shapes(image, sample, data.classes, losses)
    write_xml(folder / "annotations.xml", root)


def _add_shapes(image: Element, sample: Sample, classes: tuple[str, ...], losses: Losses) -> None:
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


TARGET = Target(write, "images/{split}", tuple(_FLAGS), keeps_ids=True)
