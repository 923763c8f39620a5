"""KITTI: one text file per image. Only the class and the 2D box are read."""

from pathlib import Path

from boxwood.data.formats import voc
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.parsing import is_number, number
from boxwood.data.formats.text_rows import read_text_rows
from boxwood.data.formats.tree import Tree
from boxwood.structures.detections import BoxFlag

# A calibration file's rows begin with a name too, but it ends in a colon.
_ROW = r'^[ \t"]*[a-z][^\d\n:]{0,40}\d{0,4}([ \t,;"]+-?\d+(\.\d*)?(e[-+]?\d+)?){14}'
_NUMBERS = 14  # after the class; results add a score


def find(tree: Tree) -> list[Path]:
    """The KITTI label files in a tree."""
    return tree.folders_like(".txt", _ROW)


def read(draft: Draft, files: list[Path]) -> None:
    """Read KITTI label files, and any lists of splits in `ImageSets`."""
    read_text_rows(draft, files, _ROW, _read_row)
    if len(files) > 1:
        voc.add_image_sets(draft)


def _read_row(draft: Draft, image: int, place: int, cells: list[str]) -> None:
    words = next((n for n, cell in enumerate(cells) if n and is_number(cell)), 1)
    name, values = " ".join(cells[:words]), cells[words:]
    if len(values) not in (_NUMBERS, _NUMBERS + 1):
        raise ValueError(f"needs {_NUMBERS} values after its class, not {len(values)}. Correct it.")
    corners = [number(cell, "the coordinate", decimal_comma=True) for cell in values[3:7]]
    if name.lower() == "dontcare":
        draft.add_box(image, None, corners, place, BoxFlag.REGION)
    else:
        draft.add_box(image, name, corners, place)
