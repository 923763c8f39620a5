"""Results of semantic segmentation: files of measurements, and a folder of masks to score."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.mask_files import image_stem
from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.rows import first_csv_rows, first_json_rows, with_utc, without_utc
from boxwood.errors import LabelError
from boxwood.io.files import OutputKind
from boxwood.io.mask_pixels import load_mask
from boxwood.structures.label_maps import VOID, LabelMap
from boxwood.structures.regions import region_columns

_THIN_PARTS = "its thin parts, in pixels. Null if it has none."
# The JSON Schema of each key of a JSON row, other than the file's name.
REGION_FIELDS = {
    "regions": {
        "type": "array",
        "description": "One for each of the model's classes, even if the image has none of it.",
        "items": {
            "type": "object",
            "properties": {
                "class": {"type": "string", "description": "The class's name."},
                "area_px": {"type": "integer", "description": "Its pixels."},
                "share": {"type": "number", "description": "Of the image, from 0 to 1."},
                "length_px": {"type": ["number", "null"], "description": f"Along {_THIN_PARTS}"},
                "width_px": {"type": ["number", "null"], "description": f"Across {_THIN_PARTS}"},
                "segmentation": {"type": "object", "description": "Its mask, in COCO's RLE."},
            },
        },
    },
}


def csv_header(pixel_size: float | None) -> list[str]:
    """The columns of a CSV file, which has a row for each class of each image."""
    return ["file_name", "class", *region_columns(pixel_size), "frame", "time"]


def csv_rows(record: Mapping[str, Any]) -> list[list[object]]:
    """The rows of a result's `to_dict`, without masks."""
    name = escape_cell(record["file_name"])
    position = [record.get(key) for key in with_utc(["frame", "time"], "utc" in record)]
    regions = (list(region.values()) for region in record["regions"])
    return [[name, escape_cell(label), *values, *position] for label, *values in regions]


def _is_region_results(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        return without_utc(first_csv_rows(path)[0]) in (csv_header(None), csv_header(1.0))
    rows, keys = first_json_rows(path), ["file_name", "regions", "frame", "time"]
    return bool(rows) and all(
        without_utc(row) in (keys, keys[:2]) and "share" in row["regions"][0] for row in rows
    )


REGION_RESULTS = OutputKind("a file of measured regions", _is_region_results)


def predicted_masks(folder: Path, data: Dataset) -> Callable[[Sample], LabelMap]:
    """A reader of each image's mask in a folder. Its values count the data's classes from 1."""
    masks: dict[Sample, Path] = {}
    for path in folder.rglob("*.png"):
        names = (path.relative_to(folder).with_name(stem) for stem in (path.stem, image_stem(path)))
        if sample := next(filter(None, (data.find(name.as_posix()) for name in names)), None):
            masks[sample] = path
    if missing := [sample.name for sample in data if sample not in masks]:
        raise LabelError(
            f"{folder}: has no PNG mask for {len(missing)} of the {len(data)} images, such as "
            f"{missing[0]}. Segment them all, or name the others with --split."
        )

    def read(sample: Sample) -> LabelMap:
        values, count = load_mask(masks[sample]), len(data.classes)
        if count == 1:
            values = np.where(values == VOID, 1, values)  # a binary mask
        if values.shape != (sample.height, sample.width) or values.max() > count:
            raise LabelError(
                f"{masks[sample]}: must have its image's size, {sample.width} x {sample.height}, "
                f"and values from 0 for the background to {count} for {data.classes[-1]}."
            )
        return values.astype(np.uint8)

    return read
