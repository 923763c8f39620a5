"""Writing LabelMe: a JSON file beside each image. The shapes of one object share a `group_id`."""

import base64
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import (
    DECIMALS,
    ExportFormat,
    LostCounts,
    ObjectRow,
    count_lost_skeleton,
    mask_patch,
    object_rows,
    write_text,
)
from boxwood.runtime.events import track
from boxwood.structures.detections import SHAPES, BoxFlag

_FLAGS = {BoxFlag.DIFFICULT: "difficult", BoxFlag.REGION: "iscrowd"}


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write a file for each image."""
    count_lost_skeleton(data, lost)
    for sample in track(data, "Writing labels", len(data)):
        shapes = []
        for group, row in enumerate(object_rows(sample, data.skeleton), 1):
            flags = {_FLAGS[row.flag]: True} if row.flag in _FLAGS else {}
            parts = [*_parts(row, sample, data)]
            common = {"label": data.classes[row.label], "flags": flags}
            shapes += [common | p | {"group_id": group if len(parts) > 1 else None} for p in parts]
        document: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": Path(sample.name).name,
            "imageData": None,
            "imageHeight": sample.height,
            "imageWidth": sample.width,
        }
        write_text((folder / sample.name).with_suffix(".json"), json.dumps(document, indent=2))


def _parts(row: ObjectRow, sample: Sample, data: Dataset) -> Iterator[dict[str, Any]]:
    patch = mask_patch(row.outline, sample)
    if row.needs_box(patch):
        yield _shape("rectangle", row.box)
    if row.rotated:
        yield _shape("oriented_rectangle", row.corners)
    yield from (_shape("polygon", ring) for ring in row.rings)
    if patch:
        png = io.BytesIO()
        Image.fromarray(patch.pixels.astype(np.uint8)).save(png, "PNG")
        ends = np.subtract(patch.box, (0, 0, 1, 1))  # both are included
        yield _shape("mask", ends) | {"mask": base64.b64encode(png.getvalue()).decode()}
    for name, x, y, visibility in row.labelled_points(data.skeleton):
        flags = {"occluded": True} if visibility == 1 else {}
        yield _shape("point", (x, y)) | {"label": name, "flags": flags}


def _shape(kind: str, coordinates: Any) -> dict[str, Any]:
    return {"shape_type": kind, "points": np.reshape(coordinates, (-1, 2)).round(DECIMALS).tolist()}


EXPORT = ExportFormat(write, "{split}", tuple(_FLAGS), lists_classes=False, shapes=SHAPES)
