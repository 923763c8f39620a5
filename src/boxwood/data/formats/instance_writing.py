"""Writing objects' masks as PNG files, by class and by instance, as Pascal VOC has them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import ExportFormat, LostCounts, by_split, write_text
from boxwood.errors import DataError
from boxwood.io.drawing import class_colour
from boxwood.runtime.events import track
from boxwood.structures import masks

_VOID = 255  # in 8 bits, it marks unlabelled pixels


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `class_names.txt`, and each split's `SegmentationClass/` and `SegmentationObject/`."""
    if "masks" not in data.shape_counts():
        raise DataError(f"{data.root}: has no masks or polygons to draw. Choose another format.")
    write_text(folder / "class_names.txt", "\n".join(["_background_", *data.classes, ""]))
    for split, samples in by_split(data).items():
        for sample in track(samples, "Writing masks", len(samples)):
            instances = _draw_instances(sample, lost)
            classes = np.append(0, sample.truth.labels + 1)[instances]
            for kind, values in ("SegmentationClass", classes), ("SegmentationObject", instances):
                _save(values, folder / split / kind / f"{Path(sample.name).stem}.png")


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


def _save(values: NDArray[np.intp], path: Path) -> None:
    """With a palette, so that the numbers can be seen; in 16 bits if they are too large for it."""
    image = Image.fromarray(values.astype(np.uint8 if values.max() < _VOID else np.uint16))
    if image.mode == "L":
        image.putpalette([0, 0, 0, *(part for n in range(255) for part in class_colour(n))])
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


EXPORT = ExportFormat(write, "{split}/images", shapes=("masks",))
