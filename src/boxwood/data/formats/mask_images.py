"""Masks saved as images, one per image: binary, by class or by instance."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import MaskFile
from boxwood.data.formats import mvtec, shapes
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.mask_files import (
    PREVIEW_FOLDER,
    are_flat,
    are_masks,
    are_photographs,
    image_stem,
)
from boxwood.data.formats.mask_values import VOID_NAME, MaskLegend, read_legend
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError
from boxwood.io.mask_pixels import Values, load_mask
from boxwood.runtime.events import track
from boxwood.runtime.text import plural
from boxwood.structures.detections import EVERY_CLASS

_Objects = list[tuple[str, Shape]]  # each with its class

_CERTAIN_MASK_FOLDER = re.compile(r"segmentation(class|object|s).*|ground[-_ ]?truths?|gt|trimaps")
_MASK_FILE = re.compile(r"(mask|label|seg|segmentation|gt)[-_]?\d*")
_INSTANCE_FOLDER = re.compile(r"object|instance")
# A speck's box is below both limits: in pixels, and as a share of a large object's box.
_SPECK_PIXELS = 16
_SPECK_SHARE = 0.02


def find(tree: Tree) -> list[Path]:
    """The masks in a tree, unless they only locate the defects in data for anomaly detection."""
    return [] if mvtec.has_defect_masks(tree) else tree.masks


def suspected_masks(tree: Tree) -> list[Path]:
    """Images that are named like masks, although `find` did not accept them."""
    folders = by_folder(tree.images)
    if any(folder.parts[-2:] == ("train", "good") for folder in folders):
        return []
    inside = [folder for folder in folders if folder != tree.root]
    found = [folders[f][0] for f in inside if _CERTAIN_MASK_FOLDER.fullmatch(f.name.lower())]
    called_masks = [path for path in tree.images if path.parent.name.lower() in ("mask", "masks")]
    others = sorted(set(tree.images) - set(called_masks)) if called_masks else []
    if others and are_flat(called_masks) and are_photographs(others):
        found.append(called_masks[0])
    named = [path for path in tree.images if _MASK_FILE.fullmatch(path.stem.lower())]
    return found + named if are_masks(named) else found


def read(draft: Draft, files: list[Path]) -> None:
    """Read each mask's objects, with class names from the class list if there is one."""
    masks = set(files)
    previews = (p for p in draft.images if PREVIEW_FOLDER.search(p.parent.name.lower()))
    draft.exclude_images(masks.union(previews))
    legend, pairs = legend_of(draft, files), pair_masks(files)
    images: dict[Path, int] = {}  # an image may have several masks, as a_mask_1 and a_mask_2
    found: list[tuple[int, Path, _Objects]] = []
    for mask, instances in track(pairs, "Reading masks", None):
        with draft.reading(mask):
            stems = mask.stem, image_stem(mask)
            path = draft.locate(mask, *(str(mask.parent / stem) for stem in stems))
            values = load_mask(mask)
            key = mask.parent / image_stem(mask) if path is None else mask.parent / path.name
            size = values.shape[1], values.shape[0]
            if key not in images:
                entry = Entry(mask, image_stem(mask), path, size, unit="object")
                images[key] = draft.add_image(entry)
            entry = draft.entries[images[key]]
            if size != entry.size:
                message = f"is not of the size of {entry.file.name}; left out. Export it again."
                draft.note("wrong size", mask, "", message)
                continue
            entry.mask_files += (_mask_file(draft, mask, instances, legend, values),)
            objects = [*mask_objects(draft, mask, instances, legend, values)]
            found.append((images[key], mask, objects))
    _add_without_specks(draft, found)
    unlisted = sorted(draft.classes, key=lambda name: (len(name), name))  # 2 before 10
    draft.order_classes([*dict.fromkeys([*legend.classes, *unlisted])])


def legend_of(draft: Draft, files: list[Path]) -> MaskLegend:
    """What the values of these masks mean."""
    pairs = pair_masks(files)
    has_instances = any(instances for _, instances in pairs)
    return read_legend(draft, [mask for mask, _ in pairs], are_classes=has_instances)


def _mask_file(
    draft: Draft, mask: Path, instances: Path | None, legend: MaskLegend, values: Values
) -> MaskFile:
    are_instances = _numbers_instances(draft, mask, legend)
    labels = {
        value: EVERY_CLASS if name == VOID_NAME else draft.add_class(name)
        for value, name in legend.names(values, are_instances=are_instances).items()
    }
    return MaskFile(mask, labels, has_instances=are_instances or instances is not None)


def _numbers_instances(draft: Draft, mask: Path, legend: MaskLegend) -> bool:
    is_named_so = draft.options.mask_values == "auto" and _holds_instances(mask)
    return is_named_so or legend.numbering == "instances"


def _add_without_specks(draft: Draft, found: list[tuple[int, Path, _Objects]]) -> None:
    """Add each mask's objects, less the stray pixels that a brush or a resizing leaves."""

    def box_area(shape: Shape) -> float:
        x0, y0, x1, y1 = shape.corners
        return (x1 - x0) * (y1 - y0)

    largest = [max(box_area(shape) for _, shape in objects) for *_, objects in found if objects]
    least = min(_SPECK_PIXELS, _SPECK_SHARE * median(largest or [0]))
    for image, mask, objects in found:
        kept = [(name, shape) for name, shape in objects if box_area(shape) >= least]
        for place, (name, shape) in enumerate(kept, 1):
            draft.add_box(image, name, shape.corners, place, outline=shape.outline)
        if specks := len(objects) - len(kept):
            message = f"has {plural(specks, 'speck')} of under {least:.0f} pixels"
            draft.note("speck", mask, "", f"{message}, which a detector drops.")


def pair_masks(files: list[Path]) -> list[tuple[Path, Path | None]]:
    """Each mask, with the mask of instances that a sibling folder has for it, as in VOC."""
    by_stem = defaultdict(list)
    for file in files:
        by_stem[file.parent.parent, file.stem].append(file)
    pairs: list[tuple[Path, Path | None]] = []
    for group in by_stem.values():
        instances = [file for file in group if _holds_instances(file)]
        if len(group) == 2 and len(instances) == 1:
            group.remove(instances[0])
            pairs.append((group[0], instances[0]))
        else:
            pairs += [(file, None) for file in group]
    return pairs


def _holds_instances(mask: Path) -> bool:
    return _INSTANCE_FOLDER.search(mask.parent.name.lower()) is not None


def mask_objects(
    draft: Draft,
    mask: Path,
    instances: Path | None,
    legend: MaskLegend,
    values: Values | None = None,
) -> Iterator[tuple[str, Shape]]:
    """Each object's class and shape: an instance, or else a connected area of one class."""
    values = load_mask(mask) if values is None else values
    are_instances = _numbers_instances(draft, mask, legend)
    numbers = values if are_instances else None
    if instances:
        draft.label_files.append(instances)
        numbers = load_mask(instances)
        if numbers.shape != values.shape:
            raise LabelError(f"is not of the size of {instances}. Export the masks again.")
    for value, name in legend.names(values, are_instances=are_instances).items():
        if name != VOID_NAME:
            yield from ((name, shape) for shape in split_area(values == value, numbers))


def split_area(area: Mask, numbers: Values | Mask | None) -> Iterator[Shape]:
    """The parts of an area: one for each of its instance `numbers`, or else its connected ones."""
    from scipy import ndimage

    if numbers is None:
        parts = ndimage.label(area, np.ones((3, 3)))[0]
    else:
        parts = np.zeros(area.shape, np.int32)
        parts[area] = np.unique(numbers[area], return_inverse=True)[1] + 1
    for part, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
        pixels = parts[rows, columns] == part
        draw = partial(_unpack_bits, np.packbits(pixels), pixels.shape)
        box = columns.start, rows.start, columns.stop, rows.stop
        yield shapes.patch(box, (area.shape[1], area.shape[0]), draw)


def _unpack_bits(bits: NDArray[np.uint8], shape: tuple[int, int]) -> Mask:
    return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).astype(bool)
