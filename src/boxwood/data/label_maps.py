"""A sample's labels as a label map: from its mask images, or else from its objects' outlines."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boxwood.data.dataset import Dataset, MaskFile, Sample
from boxwood.errors import LabelError
from boxwood.io.mask_pixels import Values, load_mask
from boxwood.structures import masks
from boxwood.structures.affine import Size
from boxwood.structures.boxes import areas
from boxwood.structures.detections import EVERY_CLASS
from boxwood.structures.label_maps import VOID, LabelMap


def has_class_masks(data: Dataset) -> bool:
    """Whether all labels are from mask images that give classes, and tell no objects apart."""
    files = [file for sample in data for file in sample.mask_files]
    is_from_files = all(sample.mask_files or not len(sample.truth) for sample in data)
    return bool(files) and is_from_files and not any(file.has_instances for file in files)


def read_label_map(sample: Sample) -> LabelMap:
    """The class of each pixel. An object that has only a box makes that box void."""
    size = sample.width, sample.height
    if not sample.mask_files:
        return _paint_objects(sample)
    first, *others = (_read_mask_file(file, size) for file in sample.mask_files)
    for labels in others:
        first = np.where(labels > 0, labels, first)
    return first


def resize_labels(labels: LabelMap, size: Size) -> LabelMap:
    """A label map at this width and height, by nearest neighbour."""
    if labels.shape[::-1] == size:
        return labels
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def _read_mask_file(file: MaskFile, size: Size) -> LabelMap:
    table = {k: VOID if label == EVERY_CLASS else label + 1 for k, label in file.labels.items()}
    labels = _look_up(load_mask(file.path), table)
    if file.orientation != 1:
        image = Image.fromarray(labels)
        image.getexif()[ExifTags.Base.Orientation] = file.orientation
        labels = np.asarray(ImageOps.exif_transpose(image))
    return resize_labels(labels, size)


def _look_up(values: Values, table: dict[int, int]) -> LabelMap:
    """Each value's entry in `table`, or 0. Of a table for all colours, few pages are touched."""
    entries = np.zeros(max([int(values.max()), *table]) + 1, np.uint8)
    entries[list(table)] = list(table.values())
    return entries[values]


def _paint_objects(sample: Sample) -> LabelMap:
    """Large objects are painted first, so that those which lie on them stay."""
    truth, size = sample.truth, (sample.width, sample.height)
    labels = np.zeros(size[::-1], np.uint8)
    outlines = truth.outlines or (None,) * len(truth)
    for box, outline in zip(truth.boxes, outlines, strict=True):
        if outline is None:
            x0, y0, x1, y1 = np.rint(box).astype(int)
            labels[y0:y1, x0:x1] = VOID
    for row in np.argsort(-areas(truth.boxes), kind="stable"):
        if (outline := outlines[row]) is None:
            continue
        try:
            edges = masks.edges_of(outline, size)
        except ValueError as error:
            raise LabelError(f"{sample.path}: {error}. Export its labels again.") from error
        x0, y0, x1, y1 = box = masks.extent(edges, sample.height)
        if x1 > x0:
            value = VOID if truth.labels[row] == EVERY_CLASS else truth.labels[row] + 1
            labels[y0:y1, x0:x1][masks.window(edges, sample.height, box)] = value
    return labels
