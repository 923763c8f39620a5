"""Masks saved as images, one per image: binary, by class or by instance."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.shapes import Mask, Shape
from boxwood.data.formats.tree import Tree
from boxwood.data.text import read_lines
from boxwood.errors import LabelError, PictureError
from boxwood.io.pixels import check_size
from boxwood.runtime.events import track

Values = NDArray[np.int32]  # (height, width) grey values, palette indices or colours
Legend = dict[int, str | None]  # class by value; None for the background

_MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|labels?|annotations?|gt|ground[-_ ]?truths?|trimaps?|segs?)([-_ ].*)?"
    r"|.*segmentation.*|.*masks"
)
_CERTAIN_MASK_FOLDER = re.compile(r"segmentation(class|object|s).*|ground[-_ ]?truths?|gt|trimaps")
_MASK_FILE = re.compile(r"(mask|label|seg|segmentation|gt)[-_]?\d*")
_MASK_AFFIX = re.compile(r"[-_.](mask|seg|segmentation|gt|label|l)$|^mask[-_]", re.IGNORECASE)
_PREVIEW_FOLDER = re.compile(r"visuali[sz]|overlay|preview")
_INSTANCE_FOLDER = re.compile(r"object|instance")
_LEGENDS = ("labelmap.txt", "class_names.txt", "_classes.csv", "class_dict.csv", "classes.txt")
_BACKGROUNDS = ("background", "bg", "void", "unlabeled", "unlabelled")
_COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour equals an index
_VOID = 255  # in masks of indices, the unlabelled border that VOC draws around objects
_VOID_COLOUR = _COLOUR + 0xE0E0C0
_SAMPLED_MASKS = 6
_FEW_FOLDERS = 6  # up to which every folder is tried as the masks of another


def find(tree: Tree) -> list[Path]:
    """Images that look like masks, and are named like masks or pair with photographs."""
    folders = by_folder(tree.images)
    if _is_mvtec(folders):
        return []
    stems = {folder: {path.stem for path in paths} for folder, paths in folders.items()}
    found = []
    for folder, paths in folders.items():
        names = [part.lower() for part in folder.relative_to(tree.root).parts[-2:]]
        if any(map(_PREVIEW_FOLDER.search, names)):
            continue
        is_named = any(map(_MASK_FOLDER.fullmatch, names))
        with_affix = [path for path in paths if _MASK_AFFIX.search(path.stem)]
        lossless = [path for path in paths if path.suffix.lower() == ".png"]
        if with_affix and _are_masks(with_affix) and _has_originals(with_affix, stems):
            found += with_affix
        elif is_named and _are_masks(paths):
            found += paths
        elif len(folders) <= _FEW_FOLDERS:
            others = [folders[f] for f in folders if f != folder and stems[folder] <= stems[f]]
            if others and _are_masks(lossless, exact=True) and any(map(_are_photographs, others)):
                found += lossless
    return found if len(found) < len(tree.images) else []


def suspected_masks(tree: Tree) -> list[Path]:
    """Images that are named like masks, although `find` did not accept them."""
    folders = by_folder(tree.images)
    if _is_mvtec(folders):
        return []
    inside = [folder for folder in folders if folder != tree.root]
    found = [folders[f][0] for f in inside if _CERTAIN_MASK_FOLDER.fullmatch(f.name.lower())]
    named = [path for path in tree.images if _MASK_FILE.fullmatch(path.stem.lower())]
    return found + named if _are_masks(named) else found


def _is_mvtec(folders: Iterable[Path]) -> bool:
    """In MVTec's layout the folders are the labels, and masks only locate the defects."""
    return any(folder.parts[-2:] == ("train", "good") for folder in folders)


def _has_originals(masks: list[Path], stems: dict[Path, set[str]]) -> bool:
    return any(_image_stem(mask) in group for mask in masks[:20] for group in stems.values())


def _image_stem(mask: Path) -> str:
    return _MASK_AFFIX.sub("", mask.stem)


def _load_sample(paths: list[Path], exact: bool) -> Iterator[Values]:
    for path in paths[:: len(paths) // _SAMPLED_MASKS + 1]:
        try:
            yield _load_mask(path, exact)
        except LabelError:
            continue


def _is_flat(values: Values) -> bool:
    return values.shape[1] > 1 and bool((values[:, 1:] == values[:, :-1]).mean() > 0.8)


def _are_masks(paths: list[Path], exact: bool = False) -> bool:
    """Whether all sampled images are made of flat areas, and at least one has an object."""
    has_object = False
    for values in _load_sample(paths, exact):
        if not _is_flat(values):
            return False
        has_object |= bool(values.min() < values.max() and (values.min() in (0, 1, _COLOUR)))
    return has_object


def _are_photographs(paths: list[Path]) -> bool:
    return not any(map(_is_flat, _load_sample(paths, exact=True)))


def _load_mask(path: Path, exact: bool = False) -> Values:
    """Unless `exact`, a grey mask that is nearly all black or white is made binary."""
    try:
        with Image.open(path) as image:
            check_size(*image.size)
            is_indexed, is_lossy = image.mode == "P", image.format == "JPEG"
            pixels = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, PictureError, Image.DecompressionBombError) as error:
        raise LabelError(f"{path}: the mask cannot be read ({error}). Export it again.") from error
    values = pixels.astype(np.int32)
    if values.ndim == 3:
        if (values != values[..., :1]).any():
            return np.asarray(_COLOUR + values @ np.array([1 << 16, 1 << 8, 1], np.int32))
        values = values[..., 0]
    if not (is_indexed or exact) and values.max() <= 255:
        # Compression and resizing blur the edges of a binary mask into many values.
        is_blurred = is_lossy or np.count_nonzero(np.bincount(values.ravel())[32:224]) > 16
        if is_blurred and ((values < 32) | (values > 223)).mean() > 0.9:
            return np.where(values > 127, 255, 0).astype(np.int32)
    return values


def read(draft: Draft, files: list[Path]) -> None:
    """Read each mask's objects, with class names from the class list if there is one."""
    masks = set(files)
    previews = (p for p in draft.images if _PREVIEW_FOLDER.search(p.parent.name.lower()))
    draft.exclude_images(masks.union(previews))
    legend = read_legend(draft)
    for mask, instances in track(pair_masks(files), "Reading masks", None):
        with draft.reading(mask):
            stems = mask.stem, _image_stem(mask)
            path = draft.locate(mask, *(str(mask.parent / stem) for stem in stems))
            values = _load_mask(mask)
            size = values.shape[1], values.shape[0]
            image = draft.add_image(Entry(mask, _image_stem(mask), path, size, unit="object"))
            found = mask_objects(draft, mask, instances, legend, values)
            for place, (name, shape) in enumerate(found, 1):
                draft.add_box(image, name, shape.corners, place, outline=shape.outline)
    if legend:
        draft.order_classes([*dict.fromkeys([*filter(None, legend.values()), *draft.classes])])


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


def read_legend(draft: Draft) -> Legend | None:
    """Classes by pixel value and by colour, from the list that came with the masks."""
    files = [file for name in _LEGENDS for file in draft.tree.files if file.name.lower() == name]
    if not files:
        return None
    draft.label_files += [file for file in files if file.name == files[0].name]
    rows = [re.split(r"\s*[:,;\t]\s*", line.strip(":,;")) for _, line in read_lines(files[0])]
    if files[0].suffix.lower() == ".csv":
        rows = [cells for cells in rows if any(map(str.isdecimal, cells))]
    legend: Legend = {}
    for index, cells in enumerate(cells for cells in rows if cells[0] != "__ignore__"):
        if len(cells) == 2 and cells[0].isdecimal():  # Roboflow's: value, class
            index, cells = int(cells[0]), cells[1:]
        name = None if cells[0].strip("_").lower() in _BACKGROUNDS else cells[0]
        legend[index] = name
        if len(cells) > 3 and all(map(str.isdecimal, cells[1:4])):
            red, green, blue = map(int, cells[1:4])
            legend[_COLOUR + (red << 16 | green << 8 | blue)] = name
            if red == green == blue >= len(rows):  # a mask with only greys is loaded as grey
                legend[red] = name
    if None not in legend.values():
        if len(legend) == 1:
            return {0: None, 1: legend.popitem()[1]}
        raise LabelError(
            f"{files[0]}: does not say which mask value is the background. "
            "Write the class of value 0 on its first line, as 'background' if it is none."
        )
    return legend


def mask_objects(
    draft: Draft,
    mask: Path,
    instances: Path | None,
    legend: Legend | None,
    values: Values | None = None,
) -> Iterator[tuple[str, Shape]]:
    """Each object's class and shape: an instance, or else a connected area of one class."""
    from scipy import ndimage

    values = _load_mask(mask) if values is None else values
    value_kind = draft.options.mask_values
    if value_kind == "auto" and _holds_instances(mask):
        value_kind = "instances"
    numbers = values if value_kind == "instances" else None
    if instances:
        draft.label_files.append(instances)
        numbers = _load_mask(instances)
        if numbers.shape != values.shape:
            raise LabelError(f"is not of the size of {instances}. Export the masks again.")
    for value, name in _classes_in(values, legend, value_kind).items():
        area = values == value
        if numbers is None:
            parts = ndimage.label(area, np.ones((3, 3)))[0]
        else:
            parts = np.zeros_like(values)
            parts[area] = np.unique(numbers[area], return_inverse=True)[1] + 1
        for part, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
            pixels = parts[rows, columns] == part
            draw = partial(_unpack_bits, np.packbits(pixels), pixels.shape)
            box = columns.start, rows.start, columns.stop, rows.stop
            yield name, shapes.patch(box, (values.shape[1], values.shape[0]), draw)


def _classes_in(values: Values, legend: Legend | None, value_kind: str) -> dict[int, str]:
    """The class of each value that marks objects in this mask."""
    present = [value for value in np.unique(values).tolist() if value not in (0, _COLOUR)]
    names = {name for name in (legend or {}).values() if name}
    if present == [_VOID] and len(names) < 2 and value_kind != "instances":  # a binary mask
        return {_VOID: min(names, default="object")}
    present = [v for v in present if v in (legend or ()) or v not in (_VOID, _VOID_COLOUR)]
    if value_kind == "instances":
        return dict.fromkeys(present, min(names) if len(names) == 1 else "object")
    if legend:
        if unknown := [_value_name(value) for value in present if value not in legend]:
            raise LabelError(f"its value {unknown[0]} is not in the class list. Add it.")
        return {value: name for value in present if (name := legend[value])}
    if value_kind == "classes":
        return {value: _value_name(value) for value in present}
    if present not in ([], [1]):
        raise LabelError(
            "do the values of this mask number classes or instances? Say with "
            "--read mask_values=classes or --read mask_values=instances, or add class_names.txt."
        )
    return dict.fromkeys(present, "object")


def _value_name(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def _unpack_bits(bits: NDArray[np.uint8], shape: tuple[int, int]) -> Mask:
    return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).astype(bool)
