"""Writing Label Studio's tasks, and the labelling interface that goes with them."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import (
    ExportFormat,
    LostCounts,
    ObjectRow,
    count_lost_skeleton,
    mask_patch,
    object_rows,
    write_text,
    write_xml,
)
from boxwood.data.formats.label_studio import IGNORED
from boxwood.data.formats.shapes import Mask
from boxwood.structures.detections import SHAPES, BoxFlag
from boxwood.structures.keypoints import OCCLUDED

# The tag and the name of the control that draws each kind of region.
_CONTROLS = {
    "rectanglelabels": ("RectangleLabels", "label"),
    "polygonlabels": ("PolygonLabels", "polygon"),
    "brushlabels": ("BrushLabels", "brush"),
    "keypointlabels": ("KeyPointLabels", "keypoint"),
}
_LENGTH_BITS = (3, 4, 8, 16)  # the sizes of a run's length in a brush mask
_POINT_WIDTH = 0.5  # percent of the image


def write(data: Dataset, folder: Path, lost: LostCounts, teacher: str | None = None) -> None:
    """Write `label-studio.json` and `label-studio.xml`. The folder is the root of local storage.

    The labels of a `teacher` are written as its predictions, and others as annotations.
    """
    count_lost_skeleton(data, lost)
    tasks, kinds = [], {"rectanglelabels"}
    for sample in data:
        results = [*_results(sample, data)]
        kinds.update(result["type"] for result in results)
        task: dict[str, Any] = {"data": {"image": f"/data/local-files/?d={quote(sample.name)}"}}
        if teacher is None:
            task["annotations"] = [{"result": results, "was_cancelled": False}]
        else:
            task["predictions"] = [{"model_version": teacher, "result": results}]
        tasks.append(task)
        is_region = sample.truth.flags == BoxFlag.REGION
        lost["the classes of ignore regions; ignored for every class"] += int(is_region.sum())
        if (keypoints := sample.truth.keypoints) is not None:
            occluded = int((keypoints[..., 2] == OCCLUDED).sum())
            lost["occluded key points; written as visible"] += occluded
    write_text(folder / "label-studio.json", json.dumps(tasks))
    write_xml(folder / "label-studio.xml", _interface(data, kinds))


def _interface(data: Dataset, kinds: set[str]) -> Element:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    for kind, (tag, control) in _CONTROLS.items():
        if kind not in kinds:
            continue
        labels = SubElement(view, tag, name=control, toName="image")
        if kind == "keypointlabels" and data.skeleton:
            for index, name in enumerate(data.skeleton.names):
                SubElement(labels, "Label", value=name, model_index=str(index))
        else:
            labels.extend(Element("Label", value=name) for name in data.classes)
    SubElement(view[1], "Label", value=IGNORED, background="gray")
    return view


def _results(sample: Sample, data: Dataset) -> Iterator[dict[str, Any]]:
    """An object's first region is the parent of its others."""
    for number, row in enumerate(object_rows(sample, data.skeleton)):
        name, drawn = data.classes[row.label], row.with_visible_rotation()
        if row.flag == BoxFlag.REGION:
            name, drawn = IGNORED, ObjectRow(row.label, row.box, row.flag)
        for part, (kind, value) in enumerate(_regions(drawn, sample, data)):
            ids = {"id": f"box{number}"}
            if part:
                ids = {"id": f"box{number}-{part}", "parentID": f"box{number}"}
            yield {
                **ids,
                "type": kind,
                "from_name": _CONTROLS[kind][1],
                "to_name": "image",
                "original_width": sample.width,
                "original_height": sample.height,
                "value": {kind: [name]} | value,
            }


def _regions(row: ObjectRow, sample: Sample, data: Dataset) -> Iterator[tuple[str, dict[str, Any]]]:
    """The kind and value of each region of an object. Lengths are percentages of the image."""
    scale_x, scale_y = 100 / sample.width, 100 / sample.height

    def rectangle(x: float, y: float, width: float, height: float) -> dict[str, float]:
        sides = {"width": width * scale_x, "height": height * scale_y}
        return {"x": x * scale_x, "y": y * scale_y, **sides, "rotation": 0}

    patch = mask_patch(row.outline, sample)
    if row.needs_box(patch):
        x0, y0, x1, y1 = row.box
        value = rectangle(x0, y0, x1 - x0, y1 - y0)
        yield "rectanglelabels", {key: min(percent, 100) for key, percent in value.items()}
    if row.rotated:  # about its first corner
        (x, y, *_), (*_, width, height, degrees) = row.corners, row.rotated
        yield "rectanglelabels", rectangle(x, y, width, height) | {"rotation": degrees % 360}
    for ring in row.rings:
        points = np.reshape(ring, (-1, 2)) * (scale_x, scale_y)
        yield "polygonlabels", {"points": points.tolist(), "closed": True}
    if patch:
        yield "brushlabels", {"format": "rle", "rle": _encode_brush(np.asarray(row.outline))}
    for name, x, y, _ in row.labelled_points(data.skeleton):
        point = {"x": x * scale_x, "y": y * scale_y, "width": _POINT_WIDTH}
        yield "keypointlabels", {**point, "keypointlabels": [name]}


def _encode_brush(mask: Mask) -> list[int]:
    """The bytes of a stream of bits: a header, then runs of equal RGBA samples along the rows."""
    pixels = mask.ravel()
    bits = [f"{4 * pixels.size:032b}{8 - 1:05b}", *(f"{size - 1:04b}" for size in _LENGTH_BITS)]
    longest = 1 << _LENGTH_BITS[-1]
    changes = (np.flatnonzero(np.diff(pixels)) + 1).tolist()
    for start, stop in pairwise([0, *changes, pixels.size]):
        for remaining in range(4 * (stop - start), 0, -longest):
            length = min(remaining, longest)
            index, size = next((n, s) for n, s in enumerate(_LENGTH_BITS) if length <= 1 << s)
            bits.append(f"1{index:02b}{length - 1:0{size}b}{255 if pixels[start] else 0:08b}")
    stream = "".join(bits)
    stream += "0" * (-len(stream) % 8)
    return [*int(stream, 2).to_bytes(len(stream) // 8)]


EXPORT = ExportFormat(
    write, "images/{split}", (BoxFlag.REGION,), lists_classes=False, shapes=SHAPES
)
