"""Writing objects' masks as PNG files, by class and by instance, as Pascal VOC has them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import ExportFormat, LostCounts, by_split, write_text
from boxwood.data.label_maps import has_class_masks, read_label_map
from boxwood.errors import DataError
from boxwood.io.label_images import palette_image
from boxwood.runtime.events import track
from boxwood.structures import masks
from boxwood.structures.label_maps import MAX_CLASSES, VOID


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `class_names.txt`, and each split's `SegmentationClass/` and `SegmentationObject/`."""
    if "masks" not in data.shape_counts():
        raise DataError(f"{data.root}: has no masks or polygons to draw. Choose another format.")
    write_text(folder / "class_names.txt", "\n".join(["_background_", *data.classes, ""]))
    # Masks of classes stay so, with their void pixels.
    only_classes = has_class_masks(data) and len(data.classes) <= MAX_CLASSES
    for split, samples in by_split(data).items():
        for sample in track(samples, "Writing masks", len(samples)):
            for kind, image in _mask_images(sample, lost, only_classes=only_classes).items():
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                image.save(folder / split / kind / f"{Path(sample.name).stem}.png")


def _mask_images(sample: Sample, lost: LostCounts, *, only_classes: bool) -> dict[str, Image.Image]:
    if only_classes:
        return {"SegmentationClass": palette_image(read_label_map(sample))}
    instances = _draw_instances(sample, lost)
    classes = np.append(0, sample.truth.labels + 1)[instances]
    return {"SegmentationClass": _as_image(classes), "SegmentationObject": _as_image(instances)}


def _draw_instances(sample: Sample, lost: LostCounts) -> NDArray[np.intp]:
    """(height, width) each pixel's object, counted from 1. Smaller objects lie on top."""
    truth, size = sample.truth, (sample.width, sample.height)
    outlines = truth.outlines or (None,) * len(truth)
    lost["objects without a mask; left out"] += sum(outline is None for outline in outlines)
    edges = {row: masks.edges_of(one, size) for row, one in enumerate(outlines) if one}
    instances = np.zeros(size[::-1], np.intp)
    for row in sorted(edges, key=lambda row: -masks.area(edges[row])):
        if len(edges[row]):
            x0, y0, x1, y1 = box = masks.extent(edges[row], sample.height)
            instances[y0:y1, x0:x1][masks.window(edges[row], sample.height, box)] = row + 1
    areas = np.bincount(instances.ravel(), minlength=len(truth) + 1)[1:]
    covered = sum(int(areas[row]) < masks.area(one) for row, one in edges.items())
    lost["masks that overlap; the smaller object gets the pixels"] += covered
    return instances


def _as_image(values: NDArray[np.intp]) -> Image.Image:
    """With a palette, so that the numbers can be seen; in 16 bits if they are too large for it."""
    if values.max() < VOID:
        return palette_image(values.astype(np.uint8))
    return Image.fromarray(values.astype(np.uint16))


EXPORT = ExportFormat(write, "{split}/images", shapes=("masks",))
