"""Folders of positive and negative crops, and folders of images without objects."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from boxwood.data.dataset import Sample
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.tree import Tree
from boxwood.errors import DataError, PictureError
from boxwood.io.images import read_header
from boxwood.structures.detections import Annotations

log = logging.getLogger(__name__)

POSITIVE = frozenset({"pos", "positive", "positives"})
NEGATIVE = frozenset({"neg", "negative", "negatives"})


def find(tree: Tree) -> list[Path]:
    """The images in a tree's positive and negative folders, if it has any positives."""
    if POSITIVE.isdisjoint(part.lower() for file in tree.files for part in file.parts[:-1]):
        return []
    images = [(path, _folders(path, tree.root)) for path in tree.images]
    if not any(folders & POSITIVE for _, folders in images):
        return []
    return [path for path, folders in images if folders & (POSITIVE | NEGATIVE)]


def read(draft: Draft, files: list[Path]) -> None:
    """Read each positive crop as one box that fills it, and each negative as having no objects."""
    sizes = {}
    for path in files:
        with suppress(PictureError):  # the builder reports it
            sizes[path] = read_header(path)[:2]
    positives = {path for path in files if _folders(path, draft.tree.root) & POSITIVE}
    crops = [sizes[path] for path in positives if path in sizes]
    widest, tallest = map(max, zip((0, 0), *crops, strict=True))
    parents = {path.parent.parent for path in positives}
    for folder in sorted({p.parent for p in draft.images} - {path.parent for path in files}):
        if folder.parent in parents:
            message = (
                "is neither positive nor negative; left out. For classes, add --format folders."
            )
            draft.note("other folder", folder, "", message)
    for path in files:
        width, height = sizes.get(path, (0, 0))
        is_crop = width <= widest and height <= tallest
        image = draft.add_image(Entry(path, path.name, path, is_crop=is_crop))
        if path in positives:
            draft.add_box(image, "object", (0, 0, width, height), 1)


def read_backgrounds(folder: str | os.PathLike[str]) -> tuple[Sample, ...]:
    """The images under `folder`, as samples without objects. Unreadable ones are logged."""
    root = Path(folder)
    samples = []
    for path in Tree.scan(root).images:
        try:
            width, height, _ = read_header(path)
        except PictureError as error:
            log.warning("%s", error)
        else:
            # Named by its absolute path, so that it cannot clash with a training image's name.
            samples.append(
                Sample(path.absolute().as_posix(), path, width, height, Annotations.of())
            )
    if not samples:
        raise DataError(f"{root}: is not a folder with readable images. Check the path.")
    return tuple(samples)


def _folders(path: Path, root: Path) -> set[str]:
    return {part.lower() for part in path.parts[len(root.parts) : -1]}
