"""Pascal VOC, also with the rotated boxes of roLabelImg: one XML file per image."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import mask_images, shapes
from boxwood.data.formats.annotations import wrong_mask_size
from boxwood.data.formats.draft import Draft, Entry, enclosing
from boxwood.data.formats.exporting import (
    ExportFormat,
    LostCounts,
    add_texts,
    format_number,
    object_rows,
    write_text,
    write_xml,
)
from boxwood.data.formats.parsing import declared_size, number, read_xml
from boxwood.data.formats.tracing import single_polygon
from boxwood.data.formats.tree import Tree
from boxwood.data.text import read_lines
from boxwood.io.mask_pixels import load_mask
from boxwood.runtime.events import track
from boxwood.structures import rotated
from boxwood.structures.boxes import iou
from boxwood.structures.detections import NO_TRACK, BoxFlag
from boxwood.structures.outlines import Polygons

_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}
_ROTATED_TAGS = ("cx", "cy", "w", "h", "angle")
_SAME_OBJECT_IOU = 0.5  # between a mask and a box of the XML


def find(tree: Tree) -> list[Path]:
    """The VOC XML files in a tree."""
    return tree.folders_like(".xml", r"<(\w+:)?annotation[\s>]")


def read(draft: Draft, files: list[Path]) -> None:
    """Read VOC XML files, with any masks and lists of splits beside them."""
    draft.boxes_can_rotate = True
    for file in track(files, "Reading labels", len(files)):
        with draft.reading(file):
            _read_file(draft, file)
    _add_masks(draft)
    if len(files) > 1 or draft.requested.is_dir():
        add_image_sets(draft)


def _add_masks(draft: Draft) -> None:
    """CVAT leaves polygons and masks out of the XML, and draws them in SegmentationClass."""
    if not draft.tree.ending("labelmap.txt"):
        return
    folders = ("segmentationclass", "segmentationobject")
    files = [path for path in draft.tree.images if path.parent.name.lower() in folders]
    if not files:
        return
    legend = mask_images.legend_of(draft, files)
    images = {entry.file.stem: image for image, entry in enumerate(draft.entries)}
    owners, written = np.array(draft.keys)[::4], np.array(draft.corners).reshape(-1, 4)
    for mask, instances in mask_images.pair_masks(files):
        if (image := images.get(mask.stem)) is None:
            continue
        with draft.reading(mask):
            values = load_mask(mask)
            size, declared = (values.shape[1], values.shape[0]), draft.entries[image].size
            if declared and all(declared) and size != declared:
                draft.note("wrong mask size", mask, "", wrong_mask_size(size, declared))
                continue
            boxes = written[owners == image]
            found = mask_images.mask_objects(draft, mask, instances, legend, values)
            for place, (name, shape) in enumerate(found, len(boxes) + 1):
                if not (iou(np.array([shape.corners], float), boxes) > _SAME_OBJECT_IOU).any():
                    draft.add_box(image, name, shape.corners, place, outline=shape.outline)


def add_image_sets(draft: Draft) -> None:
    """Add the splits that the lists in `ImageSets` or `ImageSets/Main` define."""
    for file in draft.tree.ending(".txt"):
        folders = [part.lower() for part in file.relative_to(draft.tree.root).parts[:-1]]
        # Lists such as cat_train.txt flag every image for one class; they are not splits.
        if folders in (["imagesets", "main"], ["imagesets"]):
            with draft.reading(file):
                lines = read_lines(file)
                if not ("_" in file.stem and all(_is_flagged(line) for _, line in lines)):
                    draft.add_split(file.stem, file, lines)


def edges(draft: Draft, corners: list[float]) -> list[float]:
    """From pixels counted from 1, both ends included, to edge coordinates."""
    x0, y0, x1, y1 = corners
    if draft.options.voc_pixels == "as-written" or (x0, y0) == (x1, y1):
        return corners  # a single point is a stray click, not an object of one pixel
    x0, x1 = (_lower_edge(x0), x1) if x0 <= x1 else (x0, _lower_edge(x1))
    y0, y1 = (_lower_edge(y0), y1) if y0 <= y1 else (y0, _lower_edge(y1))
    return [x0, y0, x1, y1]


def _lower_edge(minimum: float) -> float:
    return 0 if 0 <= minimum < 1 else minimum - 1  # many tools write 0 for the first pixel


def _is_flagged(line: str) -> bool:
    return line.split()[-1] in ("-1", "0", "1")


def _read_file(draft: Draft, file: Path) -> None:
    root = read_xml(file)
    if root.tag != "annotation":
        draft.note("other file", file, "", f"holds <{root.tag}>, not a VOC <annotation>; skipped.")
        return
    declared = _text(root, "filename")
    path = draft.locate(file, str(file.with_suffix("")), *filter(None, [declared]))
    size = declared_size(_text(root, "size/width"), _text(root, "size/height"))
    name = file.stem + (Path(declared).suffix or ".jpg")
    image = draft.add_image(Entry(file, name, path, size, unit="object"))
    for place, element in enumerate(root.findall("object"), 1):
        with draft.reading(file, f"object {place}"):
            _read_object(draft, image, element, place)


def _read_object(draft: Draft, image: int, element: Element, place: int) -> None:
    if not (name := _text(element, "name")):
        raise ValueError("has no <name>. Give it its class.")
    difficult_text = _text(element, "difficult").lower().removesuffix(".0")
    if difficult_text not in _FLAGS:
        raise ValueError(f"difficult is '{difficult_text}'. Write 0 or 1.")
    flag = BoxFlag.DIFFICULT if _FLAGS[difficult_text] else BoxFlag.OBJECT
    polygon, boxes = element.find("polygon"), element.findall("bndbox")
    points = () if polygon is None else _points(polygon)
    outline = Polygons((points,)) if len(points) >= 6 and len(boxes) < 2 else None
    track_id = shapes.track_id(_attribute(element, "track_id") or _text(element, "trackid"))
    degrees = number(_attribute(element, "rotation") or "0", "rotation")  # clockwise
    found = []
    for box in boxes:
        corners = [number(box.findtext(tag), tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        found.append(shapes.rectangle(edges(draft, corners), degrees))
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's; radians, clockwise
        x, y, width, height, angle = (number(turned.findtext(tag), tag) for tag in _ROTATED_TAGS)
        shape = shapes.centred_rectangle(x, y, width, height, math.degrees(angle))
        found = [shape._replace(corners=found[0].corners) if found else shape]
    if not found:
        if outline is None:
            raise ValueError("has neither <bndbox> nor <polygon>. Give it a box, or remove it.")
        found = [shapes.Shape(edges(draft, [*enclosing(points)]))]
    for shape in found:
        shapes.add(draft, image, name, shape._replace(outline=outline), place, flag, track_id)


def _attribute(element: Element, name: str) -> str:
    """The value of one of the attributes that CVAT adds to an object; empty if it is absent."""
    for attribute in element.iterfind("attributes/*"):
        if _text(attribute, "name") == name:
            return _text(attribute, "value")
    return ""


def _points(polygon: Element) -> tuple[float, ...]:
    """A polygon's points, written either as <x1>, <y1>, <x2>... or as <pt><x>, <y></pt>..."""
    xs, ys = (
        [number(e.text, e.tag) for e in polygon.iter() if e.tag.rstrip("0123456789") == axis]
        for axis in "xy"
    )
    if len(xs) != len(ys):
        raise ValueError(f"its polygon has {len(xs)} x and {len(ys)} y values. Correct it.")
    return tuple(value for point in zip(xs, ys, strict=True) for value in point)


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `Annotations/` and the lists of splits in `ImageSets/Main/`."""
    is_rotated = "rotated_boxes" in data.shape_counts()
    for sample in track(data, "Writing labels", len(data)):
        file = folder / "Annotations" / f"{Path(sample.name).stem}.xml"
        write_xml(file, _annotation(sample, data.classes, is_rotated, lost))
    for split, samples in data.splits.items():
        stems = "".join(f"{Path(sample.name).stem}\n" for sample in samples)
        write_text(folder / "ImageSets" / "Main" / f"{split}.txt", stems)


def _annotation(
    sample: Sample, classes: tuple[str, ...], is_rotated: bool, lost: LostCounts
) -> Element:
    root = Element("annotation")
    add_texts(root, folder=EXPORT.images, filename=Path(sample.name).name)
    add_texts(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    truth = sample.truth
    rectangles = rotated.or_upright(truth.rotated_boxes, truth.boxes).tolist() if is_rotated else []
    for index, row in enumerate(object_rows(sample)):
        label, (x0, y0, x1, y1), flag, outline, track_id, *_ = row
        # Pixels count from 1, and both ends are included.
        xmin, ymin, xmax, ymax = map(format_number, (x0 + 1, y0 + 1, x1, y1))
        if float(xmin) > float(xmax) or float(ymin) > float(ymax) or (xmin, ymin) == (xmax, ymax):
            lost["boxes of one pixel, or thinner than one; left out"] += 1
            continue
        element = SubElement(root, "object")
        name, difficult = classes[label], int(flag != BoxFlag.OBJECT)
        add_texts(element, name=name, pose="Unspecified", truncated=0, difficult=difficult)
        add_texts(SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        if is_rotated:  # roLabelImg reads the element that `type` names, and other tools `bndbox`
            add_texts(element, type="robndbox")
            *place, degrees = rectangles[index]
            values = map(format_number, [*place, math.radians(degrees % 180)])
            texts = dict(zip(_ROTATED_TAGS, values, strict=True))
            add_texts(SubElement(element, "robndbox"), **texts)
        if track_id != NO_TRACK:
            attribute = SubElement(SubElement(element, "attributes"), "attribute")
            add_texts(attribute, name="track_id", value=track_id)
        if outline and len(ring := single_polygon(outline, (sample.width, sample.height))):
            polygon = SubElement(element, "polygon")
            for n, (x, y) in enumerate(ring.tolist(), 1):
                add_texts(polygon, **{f"x{n}": format_number(x), f"y{n}": format_number(y)})
    return root


EXPORT = ExportFormat(
    write,
    "JPEGImages",
    (BoxFlag.DIFFICULT,),
    shapes=("masks", "rotated_boxes"),
    keeps_tracks=True,
    lists_classes=False,
    lists_splits=True,
)
