"""PASCAL 1.00 text, as in Penn-Fudan and INRIA Person: one file per image."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import read_size
from boxwood.data.formats.parsing import number
from boxwood.data.formats.shapes import LazyMask, Mask, png_values
from boxwood.data.formats.tree import Tree
from boxwood.data.formats.voc import edges
from boxwood.data.text import read_lines
from boxwood.errors import LabelError, PictureError
from boxwood.runtime.text import plural

_CORNER = r"\(([^(),]*),([^(),]*)\)"
_BOX = re.compile(rf'[^"]*"([^"]+)"[^:]*:\s*{_CORNER}\s*-\s*{_CORNER}')
_SIZE = re.compile(r"[^:]*:\s*(\d{1,9})\s*x\s*(\d{1,9})", re.IGNORECASE)
_OBJECT = re.compile(r"object\s+(\d{1,9})", re.IGNORECASE)
_COUNT = re.compile(r"[^:]*:\s*(\d{1,9})")


def find(tree: Tree) -> list[Path]:
    """The PASCAL 1.00 text files in a tree."""
    return tree.folders_like(".txt", r"^[ \t]*Image\s+filename\s*:")


def read_file(draft: Draft, file: Path) -> None:
    """Read the boxes of one image, and note where its mask is."""
    lines = read_lines(file)

    def find_lines(words: str) -> list[tuple[int, str]]:
        return [(n, line) for n, line in lines if " ".join(line.lower().split()).startswith(words)]

    names = [line.partition(":")[2].strip(' \t"') for _, line in find_lines("image filename")]
    if not names:
        draft.note("other file", file, "", "has no 'Image filename' line; skipped.")
        return
    path = draft.locate(file, str(file.with_suffix("")), names[0])
    entry = Entry(file, names[0], path)
    for _, line in find_lines("image size"):
        if size := _SIZE.match(line):
            entry.size = int(size[1]), int(size[2])
    image = draft.add_image(entry)
    masks = {_object_id(line): _mask(draft, entry, line) for _, line in find_lines("pixel mask")}
    boxes = find_lines("bounding box")
    for place, line in boxes:
        with draft.reading(file, f"line {place}"):
            if not (box := _BOX.match(line)):
                raise ValueError('is not like "class" ... : (x0, y0) - (x1, y1). Correct it.')
            corners = [number(value, "the coordinate") for value in box.groups()[1:]]
            name, mask = _class_name(box[1]), masks.get(_object_id(line))
            draft.add_box(image, name, edges(draft, corners), place, outline=mask)
    for place, line in find_lines("objects with ground truth"):
        if (count := _COUNT.match(line)) and int(count[1]) != len(boxes):
            declared = plural(int(count[1]), "object")
            message = f"declares {declared}, but has {len(boxes)}. It may be truncated."
            draft.note("wrong count", file, f"line {place}", message)


def _object_id(line: str) -> int | None:
    return int(found[1]) if (found := _OBJECT.search(line)) else None


def _mask(draft: Draft, entry: Entry, line: str) -> LazyMask | None:
    """In a mask's PNG file, the pixels of an object hold its number."""
    path = draft.locate(entry.file, line.partition(":")[2].strip(' \t"'))
    if not (path and entry.size and (value := _object_id(line))):
        return None
    draft.label_files.append(path)
    shape = entry.size[::-1]
    with suppress(PictureError):  # a damaged mask is reported when it is used
        shape = read_size(path)[1::-1]
    return LazyMask(*shape, partial(_load_object_mask, path, value, shape))


def _load_object_mask(path: Path, value: int, shape: tuple[int, int]) -> Mask:
    values = png_values(path, path)
    if values.shape != shape:
        raise LabelError(f"{path}: is not of its image's size. Export the masks again.")
    return np.asarray(values == value)


def _class_name(label: str) -> str:
    """`PASpersonWalking` is a `person`: the rest is the pose."""
    if label.lower().startswith("pasperson"):
        return "person"
    return match[1] if (match := re.match(r"PAS([a-z]+)", label)) else label
