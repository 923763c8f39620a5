"""Pascal VOC: `Annotations/`, `JPEGImages/` and `ImageSets/Main/`."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.export.target import (
    Losses,
    Target,
    add,
    digits,
    one_ring,
    rows_of,
    write_text,
    write_xml,
)
from boxwood.runtime.events import track
from boxwood.structures.detections import BoxFlag


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    for sample in track(data, "Writing labels", len(data)):
        file = folder / "Annotations" / f"{Path(sample.name).stem}.xml"
        write_xml(file, _annotation(sample, data.classes, losses))
    for split, samples in data.splits.items():
        stems = "".join(f"{Path(sample.name).stem}\n" for sample in samples)
        write_text(folder / "ImageSets" / "Main" / f"{split}.txt", stems)


def _annotation(sample: Sample, classes: tuple[str, ...], losses: Losses) -> Element:
    root = Element("annotation")
    add(root, folder=TARGET.images, filename=Path(sample.name).name)
    add(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for label, (x0, y0, x1, y1), mark, outline in rows_of(sample):
        # Pixels count from 1, and both ends are included.
        xmin, ymin, xmax, ymax = map(digits, (x0 + 1, y0 + 1, x1, y1))
        if float(xmin) > float(xmax) or float(ymin) > float(ymax) or (xmin, ymin) == (xmax, ymax):
            losses["boxes of one pixel, or thinner than one; left out"] += 1
            continue
        element = SubElement(root, "object")
        difficult = int(mark != BoxFlag.OBJECT)
        add(element, name=classes[label], pose="Unspecified", truncated=0, difficult=difficult)
        add(SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        if ring := one_ring(outline):
            points = {f"{'xy'[n % 2]}{n // 2 + 1}": digits(value) for n, value in enumerate(ring)}
            add(SubElement(element, "polygon"), **points)
        elif outline:
            losses["masks, or outlines in several pieces; only their boxes written"] += 1
    return root


TARGET = Target(write, "JPEGImages", (BoxFlag.DIFFICULT,), lists_classes=False, lists_splits=True)
