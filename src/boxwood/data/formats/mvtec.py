"""Data for anomaly detection: good images, and perhaps defective ones with their masks.

    train/good/000.png                  good/000.png
    test/good/000.png                   KIND/000.png
    test/KIND/000.png                   mask/KIND/000.png
    ground_truth/KIND/000_mask.png

Only the good images are needed. Their class comes first, and each other is a kind of defect.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Sample
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.mask_files import PREVIEW_FOLDER, has_alpha, image_stem
from boxwood.data.formats.matching import by_folder, read_size
from boxwood.data.formats.tree import IMAGE_FOLDERS, Tree
from boxwood.data.names import split_in_name, standard_split
from boxwood.errors import PictureError
from boxwood.io.images import read_image, white_level
from boxwood.io.mask_pixels import COLOUR, load_mask
from boxwood.runtime.text import abbreviate

GOOD = "good"
_GOOD_NAME = re.compile(
    r"\d*(good|ok(ay)?|normal|nominal|pass(ed)?|healthy|flawless|intact|undamaged"
    r"|(no|non|not|without)(defect(s|ive)?|anomal(y|ies|ous)|fault[sy]?|damaged?)"
    r"|(defect|anomaly|fault|mt)free)(images?|imgs?|parts?|samples?)?"
)
_MASK_FOLDER = re.compile(r"ground[-_ ]?truths?|gt|masks?", re.IGNORECASE)
_PLAIN_FOLDERS = {*IMAGE_FOLDERS, "data", "rgb"}  # folder names that are not classes
_SPLIT_WORDS = {"public", "private", "mixed", "set", "data"}  # as in MVTec AD 2's test_public
_SPLIT_ORDER = ("test", "val", "train", None)  # tried in turn for a mask that has no split
_FEW_VALUES = 8  # a mask with no more than these has no blurred edges


class _Place(NamedTuple):
    """What the folders above an image say of it."""

    split: str | None
    names: tuple[str, ...]  # the other folders, the outermost first

    @property
    def is_good(self) -> bool:
        return any(map(is_good_name, self.names))


def is_good_name(name: str) -> bool:
    """Whether a class or a folder of this name holds images without defects."""
    return _GOOD_NAME.fullmatch(re.sub(r"[-_. ]", "", name.casefold())) is not None


def has_defect_masks(tree: Tree) -> bool:
    """Whether the folders are the labels, and masks only locate the defects."""
    folders = by_folder(tree.images)
    good = [folder for folder in folders if _place(folder, tree.root).is_good]
    if not (good and tree.masks):
        return False
    if any(folder.parts[-2:] == ("train", GOOD) for folder in good):
        return True
    masks = set(tree.masks)
    good_count = sum(path not in masks for folder in good for path in folders[folder])
    return len(masks) < len(tree.images) - len(masks) - good_count / 2


def find(tree: Tree) -> list[Path]:
    """The folders of good images that have masks, or no other class, beside them."""
    if has_defect_masks(tree):
        return _beside_masks(tree)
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


def _beside_masks(tree: Tree) -> list[Path]:
    """For each data set with masks, a top-level folder of good images."""
    tops = set()
    for folder in by_folder(set(tree.images) - set(tree.masks)):
        if _place(folder, tree.root).is_good:
            while _place(folder.parent, tree.root).is_good:
                folder = folder.parent
            while folder.parent != tree.root and not _place(folder.parent, folder.parents[1]).names:
                folder = folder.parent
            tops.add(folder)
    # With photos/good and masks/, the data set is the folder that has both.
    roots = {top.parent for top in tops}
    outside = [folder for folder in by_folder(tree.masks) if roots.isdisjoint(folder.parents)]
    outside = [folder for folder in outside if folder not in roots]
    above = {up for folder in outside for up in folder.parents if up.is_relative_to(tree.root)}
    return sorted({top.parent if top.parents[1] in above else top for top in tops})


def _place(folder: Path, root: Path) -> _Place:
    parts = folder.relative_to(root).parts
    split = next(filter(None, map(standard_split, parts)), None)
    names = []
    for name in parts:
        if not split and (split := split_in_name(name)):  # test_public, or good_test
            words = [word for word in re.split(r"[-_.]", name) if not standard_split(word)]
            name = "_".join(word for word in words if word.lower() not in _SPLIT_WORDS)
        if name and not standard_split(name) and name.lower() not in _PLAIN_FOLDERS:
            names.append(name)
    return _Place(split, tuple(names))


def read(draft: Draft, files: list[Path]) -> None:
    """Label each image with the folder that it is in, and pair the defective ones with masks."""
    draft.add_class(GOOD)
    tree = draft.tree
    places = {folder: _place(folder, tree.root) for folder in by_folder(tree.images)}
    named = {f for f, place in places.items() if any(map(_MASK_FOLDER.fullmatch, place.names))}
    masks = {*tree.masks, *(path for path in tree.images if path.parent in named)}
    draft.exclude_images(masks)
    # Folders above the good ones, as in photos/good, are no kind of defect.
    outer = {
        name
        for place in places.values()
        if place.is_good
        for name in takewhile(lambda name: not is_good_name(name), place.names)
    }
    has_splits = len({place.split for place in places.values()}) > 1
    for path in tree.images:
        if path in masks:
            continue
        place = places[path.parent]
        kind = next((name for name in place.names if name not in outer), None)
        if any(name == "xyz" or PREVIEW_FOLDER.search(name.lower()) for name in place.names):
            draft.leave_out(path, "is a preview or a depth map")
        elif kind is None:
            draft.leave_out(path, "is neither in `good` nor in the folder of a kind of defect")
        else:
            label = 0 if is_good_name(kind) else draft.add_class(kind)
            splits = [place.split] if place.split and has_splits else []
            draft.add_image(Entry(path, path.name, path, splits=splits, label=label))
    _pair_masks(draft, sorted(masks), places)


def _pair_masks(draft: Draft, masks: list[Path], places: dict[Path, _Place]) -> None:
    draft.label_files += masks
    defective = [entry for entry in draft.entries if entry.label]
    by_stem = defaultdict(list)
    for entry in defective:
        by_stem[image_stem(entry.file)].append(entry)
    known = {name for entry in defective for name in places[entry.file.parent].names}
    paired: dict[Entry, list[Path]] = defaultdict(list)
    for mask in masks:
        if places[mask.parent].is_good:
            continue
        # MVTec LOCO has a folder of masks for each image.
        is_per_image = mask.parent.name in by_stem and mask.parent.name not in known
        stem = mask.parent.name if is_per_image else image_stem(mask)
        found = _closest_images(mask, by_stem.get(stem, []), places, known)
        if len(found) == 1:
            paired[found[0]].append(mask)
        elif found:
            names = abbreviate(entry.file.relative_to(draft.tree.root) for entry in found)
            message = f"could be the mask of {names}. Put it in a folder named like its image's."
            draft.refuse(mask, "", message)
        else:
            message = f"there is no defective image {stem} for it; left out. Check its name."
            draft.note("mask without image", mask, "", message)
    for entry in defective:
        if paths := paired.get(entry):
            entry.masks = tuple(paths) if _masks_fit(draft, entry.file, paths) else ()
        elif masks and places[entry.file.parent].split in ("test", None):
            message = "has no mask, so it does not count in the pixel AUROC. Add its mask."
            draft.note("image without mask", entry.file, "", message)


def _closest_images(
    mask: Path, same_stem: list[Entry], places: dict[Path, _Place], known: set[str]
) -> list[Entry]:
    """The images in the mask's split and folders. Only the `known` folders of images count."""
    split, names = places[mask.parent]
    ranks = {}
    for entry in same_stem:
        place = places[entry.file.parent]
        if split in (None, place.split) and known.intersection(names) <= set(place.names):
            shared = len(set(names).intersection(place.names))
            ranks[entry] = shared, -_SPLIT_ORDER.index(place.split)
    best = max(ranks.values(), default=None)
    return [entry for entry, rank in ranks.items() if rank == best]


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
    return tree.photographs


def read_unlabelled(draft: Draft, files: list[Path]) -> None:
    """Label every image as good, except in a test folder, where defects are to be expected."""
    draft.add_class(GOOD)
    draft.exclude_images(set(draft.tree.images) - set(draft.tree.photographs))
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
        if has_alpha(path):  # which `read_image` takes for a colour
            values = np.where(load_mask(path) % COLOUR > 0, np.uint8(255), np.uint8(0))
        union |= values > _background_limit(values, path.suffix.lower() in (".jpg", ".jpeg"))
    return union


def _background_limit(values: NDArray[np.uint8], is_lossy: bool) -> int:
    """The highest value that is no defect: 0, unless compression or resizing blurred the edges."""
    highest = int(values.max())
    if not is_lossy and (highest < 64 or len(np.unique(values)) <= _FEW_VALUES):
        return 0
    from scipy import ndimage

    is_flat = ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)
    noise = highest // 8 if is_lossy else 0
    return int(values[is_flat & (values > noise)].min(initial=highest)) // 2
