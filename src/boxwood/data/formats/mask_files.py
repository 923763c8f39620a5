"""Telling mask images from photographs, by their names and their pixels, and loading them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.formats.matching import by_folder
from boxwood.errors import LabelError, PictureError
from boxwood.io.pixels import check_size

Values = NDArray[np.int32]  # (height, width) grey values, palette indices or colours

COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour equals an index
MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|labels?|annotations?|gt|ground[-_ ]?truths?|trimaps?|segs?)([-_ ].*)?"
    r"|.*segmentation.*|.*masks"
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
    found, blank = [], []
    for folder, paths in folders.items():
        names = [part.lower() for part in folder.relative_to(root).parts[-3:]]
        if any(map(PREVIEW_FOLDER.search, names[-2:])):
            continue
        with_affix = [p for p in paths if image_stem(p) != p.stem and image_stem(p) in all_stems]
        groups = [with_affix and [p for p in paths if image_stem(p) != p.stem]]
        if len(stems[folder]) < len(paths):
            groups.append(_beside_a_jpeg(paths))
        if any(map(MASK_FOLDER.fullmatch, names)):
            groups.append(paths)
        if masks := next(filter(are_masks, groups), None):
            found += masks
        elif masks := next(filter(_are_blank, groups), None):
            blank += masks
        elif len(folders) <= _FEW_FOLDERS:
            others = [folders[f] for f in folders if f != folder and stems[folder] <= stems[f]]
            lossless = [path for path in paths if path.suffix.lower() == ".png"] if others else []
            if are_masks(lossless, exact=True) and any(map(are_photographs, others)):
                found += lossless
    if found or any(map(_has_object, islice(_load_each(blank), _SEARCHED_MASKS))):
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
    for values in _load_each(_sample(paths), exact):
        if not _is_flat(values):
            return False
        has_object |= _has_object(values)
    return has_object


def are_photographs(paths: list[Path]) -> bool:
    """Whether none of the sampled images is made of flat areas."""
    return not any(map(_is_flat, _load_each(_sample(paths), exact=True)))


def are_flat(paths: list[Path]) -> bool:
    """Whether all sampled images are made of flat areas."""
    return all(map(_is_flat, _load_each(_sample(paths))))


def has_alpha(path: Path) -> bool:
    """Whether an image, which is known to be readable, has an alpha channel."""
    with suppress(OSError), Image.open(path) as image:  # Pillow alone does not open every type
        return "A" in image.getbands()
    return False


def load_mask(path: Path, exact: bool = False) -> Values:
    """Unless `exact`, a grey mask that is nearly all black or white is made binary."""
    try:
        with Image.open(path) as image:
            check_size(*image.size)
            is_indexed, is_lossy = image.mode == "P", image.format == "JPEG"
            pixels = np.asarray(image if len(image.getbands()) == 1 else _colours(image))
    except (OSError, ValueError, SyntaxError, PictureError, Image.DecompressionBombError) as error:
        raise LabelError(f"{path}: the mask cannot be read ({error}). Export it again.") from error
    values = pixels.astype(np.int32)
    if values.ndim == 3:
        if (values != values[..., :1]).any():
            return np.asarray(COLOUR + values @ np.array([1 << 16, 1 << 8, 1], np.int32))
        values = values[..., 0]
    if not (is_indexed or exact) and values.max() <= 255:
        # Compression and resizing blur the edges of a binary mask into many values.
        is_blurred = is_lossy or np.count_nonzero(np.bincount(values.ravel())[32:224]) > 16
        if is_blurred and ((values < 32) | (values > 223)).mean() > 0.9:
            return np.where(values > 127, 255, 0).astype(np.int32)
    return values


def _colours(image: Image.Image) -> Image.Image:
    """RGB, in which transparent pixels are the background. A mask may be in the alpha alone."""
    colours = image.convert("RGB")
    if "A" not in image.getbands() or len((alpha := image.getchannel("A")).getcolors() or ()) < 2:
        return colours
    if colours.getcolors(1):
        return alpha
    return Image.composite(colours, Image.new("RGB", image.size), alpha)


def _beside_a_jpeg(paths: list[Path]) -> list[Path]:
    """The PNG files that have the stem of a JPEG file, as in Real-IAD."""
    stems = {path.stem for path in paths if path.suffix.lower() in (".jpg", ".jpeg")}
    return [path for path in paths if path.suffix.lower() == ".png" and path.stem in stems]


def _are_blank(paths: list[Path]) -> bool:
    return bool(paths) and not any(values.any() for values in _load_each(_sample(paths)))


def _sample(paths: list[Path]) -> list[Path]:
    return paths[:: len(paths) // _SAMPLED_MASKS + 1]


def _load_each(paths: list[Path], exact: bool = False) -> Iterator[Values]:
    for path in paths:
        try:
            yield load_mask(path, exact)
        except LabelError:
            continue


def _is_flat(values: Values) -> bool:
    return values.shape[1] > 1 and bool((values[:, 1:] == values[:, :-1]).mean() > 0.8)


def _has_object(values: Values) -> bool:
    return bool(values.min() < values.max() and values.min() in (0, 1, COLOUR))
