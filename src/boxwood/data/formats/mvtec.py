"""Data for anomaly detection: the MVTec layout, and a folder of nothing but good images.

    train/good/000.png
    test/good/000.png
    test/KIND/000.png
    ground_truth/KIND/000_mask.png

Only the good images are needed. Their class comes first, and each other is a kind of defect.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Sample
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import read_size
from boxwood.data.formats.tree import Tree
from boxwood.data.names import standard_split
from boxwood.errors import PictureError
from boxwood.io.images import read_image, white_level

GOOD = "good"
_MASK_FOLDER = re.compile(r"ground[-_ ]?truths?|gt|masks?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[-_](mask|gt)$", re.IGNORECASE)

_MaskKey = tuple[str | None, str, str]  # the split, if its path names one; the kind; the stem


def is_good_name(name: str) -> bool:
    """Whether a class or a folder of this name holds images without defects."""
    return name.casefold() in (GOOD, "ok", "normal")


def find(tree: Tree) -> list[Path]:
    """The folders of good images that have no other class beside them to train on."""
    folders = {path.parent for path in tree.images}
    folders |= {up for folder in folders for up in folder.parents if up.is_relative_to(tree.root)}
    folders.discard(tree.root)
    has_masks = {folder.parent for folder in folders if _MASK_FOLDER.fullmatch(folder.name)}
    found = []
    for good in sorted(folder for folder in folders if is_good_name(folder.name)):
        is_alone = not any(other.parent == good.parent and other != good for other in folders)
        if standard_split(good.parent.name) == "train":
            if is_alone or good.parent.parent in has_masks:
                found.append(good)
        elif is_alone and good.parent == tree.root:
            found.append(good)
    return found


def read(draft: Draft, files: list[Path]) -> None:
    """Label each image with the folder that it is in, and pair the defective ones with masks."""
    draft.add_class(GOOD)
    masks: dict[_MaskKey, list[Path]] = defaultdict(list)
    defective: dict[_MaskKey, Entry] = {}
    for path in draft.tree.images:
        folders = path.relative_to(draft.tree.root).parts[:-1]
        split = next(filter(None, map(standard_split, folders)), None)
        names = [name for name in folders if not standard_split(name)]
        if names and _MASK_FOLDER.fullmatch(names[0]):
            kind = names[1] if len(names) > 1 else ""
            # MVTec LOCO has a folder of masks for each image.
            stem = names[2] if len(names) > 2 else _MASK_SUFFIX.sub("", path.stem)
            masks[split, kind, stem].append(path)
        elif not names:
            draft.leave_out(path, "is neither in `good` nor in the folder of a kind of defect")
        elif is_good_name(names[0]):
            draft.add_image(Entry(path, path.name, path, label=0))
        else:
            entry = Entry(path, path.name, path, label=draft.add_class(names[0]))
            draft.add_image(entry)
            defective[split, names[0], _MASK_SUFFIX.sub("", path.stem)] = entry
    _pair_masks(draft, masks, defective)


def _pair_masks(
    draft: Draft, masks: dict[_MaskKey, list[Path]], defective: dict[_MaskKey, Entry]
) -> None:
    unpaired = dict(defective)
    for (split, kind, stem), paths in masks.items():
        draft.label_files += paths
        keys = [(one, kind, stem) for one in ([split] if split else ["test", "val", "train", None])]
        if key := next((key for key in keys if key in unpaired), None):
            entry = unpaired.pop(key)
            entry.masks = tuple(paths) if _masks_fit(draft, entry.file, paths) else ()
        elif not is_good_name(kind):
            message = f"there is no image {stem} of the kind '{kind}'; left out. Check its name."
            draft.note("mask without image", paths[0], "", message)
    for (split, _, _), entry in unpaired.items():
        if masks and split == "test":
            message = "has no mask, so it does not count in the pixel AUROC. Add its mask."
            draft.note("image without mask", entry.file, "", message)


def _masks_fit(draft: Draft, image: Path, masks: Iterable[Path]) -> bool:
    try:
        width, height, _ = read_size(image)
    except PictureError:
        return False  # the builder reports it
    for mask in masks:
        try:
            size = read_size(mask)[:2]
        except PictureError as error:
            draft.note_unreadable(mask, error)
            return False
        if size != (width, height):
            message = (
                f"is {size[0]} x {size[1]}, but its image is {width} x {height}; left out of the "
                "pixel AUROC. Save it at the image's size."
            )
            draft.note("mask of another size", mask, "", message)
            return False
    return True


def find_unlabelled(tree: Tree) -> list[Path]:
    """Every image, since the user says that they are good."""
    return tree.images


def read_unlabelled(draft: Draft, files: list[Path]) -> None:
    """Label every image as good, except in a test folder, where defects are to be expected."""
    draft.add_class(GOOD)
    for path in files:
        if "test" in map(standard_split, path.relative_to(draft.tree.root).parts[:-1]):
            draft.leave_out(path, "is a test image that may or may not be good")
        else:
            draft.add_image(Entry(path, path.name, path, label=0))


def read_defect_mask(sample: Sample) -> NDArray[np.bool_]:
    """(H, W) the pixels that any of an image's masks marks. All false for an image without one."""
    union = np.zeros((sample.height, sample.width), bool)
    for path in sample.masks:
        values = read_image(path, white=white_level([path])).max(axis=2)
        union |= values > values.max() // 2  # masks hold 1 or 255, and JPEG adds noise
    return union
