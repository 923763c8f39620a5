"""Telling mask images from photographs, by their names and their pixels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from PIL import Image

from boxwood.data.formats.matching import by_folder
from boxwood.errors import LabelError
from boxwood.io.mask_pixels import COLOUR, Values, load_mask

MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|labels?|annotations?|gt|ground[-_ ]?truths?|trimaps?|segs?)([-_ ].*)?"
    r"|.*segmentation.*|.*masks|(train|val|test)?annot"
)
PREVIEW_FOLDER = re.compile(r"visuali[sz]|overlay|preview")
_MASK_AFFIX = re.compile(
    r"[-_.](mask([-_]?\d{1,2})?|seg|segmentation|gt|label|l)$|^mask[-_]", re.IGNORECASE
)
_SAMPLED_MASKS = 6
_SEARCHED_MASKS = 200  # masks searched for an object, if all sampled ones are blank
_FEW_FOLDERS = 6  # with at most this many folders, each is tried as a folder of masks


def find_masks(root: Path, images: list[Path]) -> list[Path]:
    """The images that look like masks, and are named like masks or pair with photographs."""
    folders = by_folder(images)
    stems = {folder: {path.stem for path in paths} for folder, paths in folders.items()}
    all_stems = set().union(*stems.values())
    found, blank, without_black = [], [], []
    for folder, paths in folders.items():
        names = [part.lower() for part in folder.relative_to(root).parts[-3:]]
        if any(map(PREVIEW_FOLDER.search, names[-2:])):
            continue
        with_affix = [p for p in paths if image_stem(p) != p.stem and image_stem(p) in all_stems]
        groups = [with_affix and [p for p in paths if image_stem(p) != p.stem]]
        if len(stems[folder]) < len(paths):
            groups.append(_beside_a_jpeg(paths))
        if is_named := any(map(MASK_FOLDER.fullmatch, names)):
            groups.append(paths)
        if masks := next(filter(are_masks, groups), None):
            found += masks
        elif masks := next(filter(_are_blank, groups), None):
            blank += masks
        elif len(folders) <= _FEW_FOLDERS or is_named:
            others = [folders[f] for f in folders if f != folder and stems[folder] <= stems[f]]
            lossless = [path for path in paths if path.suffix.lower() == ".png"] if others else []
            if are_masks(lossless, exact=True) and any(map(are_photographs, others)):
                found += lossless
            elif is_named and are_flat(lossless) and any(map(are_photographs, others)):
                without_black += lossless
    # Masks that give every pixel a class need have no black, but nearly every image has one.
    if 3 * (len(found) + len(without_black)) > len(images):
        found += without_black
    if found or any(map(_has_object, islice(load_each(blank), _SEARCHED_MASKS))):
        found += blank
    return sorted(found) if len(found) < len(images) else []


def image_stem(mask: Path) -> str:
    """The stem of a mask's image: `a` for `a_mask.png`."""
    return _MASK_AFFIX.sub("", mask.stem)


def is_copy(image: Path, stems: set[str]) -> bool:
    """Whether it is named like the mask or the preview of an image with one of these stems."""
    if image.stem not in stems:
        return image_stem(image) in stems
    names = [part.lower() for part in image.parts[:-1]]
    return any(MASK_FOLDER.fullmatch(name) or PREVIEW_FOLDER.search(name) for name in names)


def are_masks(paths: list[Path], exact: bool = False) -> bool:
    """Whether all sampled images are made of flat areas, and at least one has an object."""
    has_object = False
    for values in load_each(_sample(paths), exact):
        if not _is_flat(values):
            return False
        has_object |= _has_object(values)
    return has_object


def are_photographs(paths: list[Path]) -> bool:
    """Whether none of the sampled images is made of flat areas."""
    return not any(map(_is_flat, load_each(_sample(paths), exact=True)))


def are_flat(paths: list[Path]) -> bool:
    """Whether all sampled images are made of flat areas."""
    return all(map(_is_flat, load_each(_sample(paths))))


def has_alpha(path: Path) -> bool:
    """Whether an image, which is known to be readable, has an alpha channel."""
    with suppress(OSError), Image.open(path) as image:  # Pillow alone does not open every type
        return "A" in image.getbands()
    return False


def _beside_a_jpeg(paths: list[Path]) -> list[Path]:
    """The PNG files that have the stem of a JPEG file, as in Real-IAD."""
    stems = {path.stem for path in paths if path.suffix.lower() in (".jpg", ".jpeg")}
    return [path for path in paths if path.suffix.lower() == ".png" and path.stem in stems]


def _are_blank(paths: list[Path]) -> bool:
    return bool(paths) and not any(values.any() for values in load_each(_sample(paths)))


def _sample(paths: list[Path]) -> list[Path]:
    return paths[:: len(paths) // _SAMPLED_MASKS + 1]


def load_each(paths: Sequence[Path], exact: bool = False) -> Iterator[Values]:
    """`load_mask` of those that can be read."""
    for path in paths:
        try:
            yield load_mask(path, exact)
        except LabelError:
            continue


def _is_flat(values: Values) -> bool:
    return values.shape[1] > 1 and bool((values[:, 1:] == values[:, :-1]).mean() > 0.8)


def _has_object(values: Values) -> bool:
    return bool(values.min() < values.max() and values.min() in (0, 1, COLOUR))
