"""DOTA and VisDrone, the text formats of aerial images. Both are in pixels."""

from pathlib import Path

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.parsing import numbers
from boxwood.data.formats.text_rows import read_text_rows
from boxwood.data.formats.tree import Tree
from boxwood.runtime.text import plural
from boxwood.structures.detections import BoxFlag

_DOTA_ROW = r'^[ \t"]*(-?\d+([.,]\d+)?[ \t,;"]+){8}[^\W\d]'
_NEXT = r'(\.0+)?[ \t,;"]+'
_VISDRONE_ROW = (
    r'^[ \t"]*(-?\d+(\.\d+)?[ \t,;"]+){4}'
    rf"[01]{_NEXT}(1[01]|\d)({_NEXT}[0-2]){{2}}({_NEXT}|\.0+)?$"
)
_VISDRONE_CLASSES = (
    None,  # an ignored region
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
    None,  # "others", which the benchmark does not score
)


def find_dota(tree: Tree) -> list[Path]:
    """The DOTA label files in a tree."""
    return tree.folders_like(".txt", _DOTA_ROW)


def read_dota(draft: Draft, files: list[Path]) -> None:
    """Read rows of four corners, a class and a difficult flag."""
    read_text_rows(draft, files, _DOTA_ROW, _read_dota_row)


def _read_dota_row(draft: Draft, image: int, place: int, cells: list[str]) -> None:
    if len(cells) < 9:
        raise ValueError("has too few values. A row is: 4 corners, class, difficult.")
    shape = shapes.polygon(numbers(cells[:8], "the coordinate"))
    words, flag = cells[8:], BoxFlag.OBJECT
    if len(words) > 1 and words[-1].isdecimal() and int(words.pop()):
        flag = BoxFlag.DIFFICULT
    draft.add_box(image, " ".join(words), shape.corners, place, flag, outline=shape.outline)


def find_visdrone(tree: Tree) -> list[Path]:
    """The VisDrone-DET label files in a tree."""
    return tree.folders_like(".txt", _VISDRONE_ROW)


def read_visdrone(draft: Draft, files: list[Path]) -> None:
    """Read rows of a box, a score flag and a category number."""
    read_text_rows(draft, files, _VISDRONE_ROW, _read_visdrone_row)


def _read_visdrone_row(draft: Draft, image: int, place: int, cells: list[str]) -> None:
    if len(cells) != 8:
        raise ValueError(
            f"has {plural(len(cells), 'value')}. A row is: left, top, width, height, score, "
            "category, truncation, occlusion."
        )
    left, top, width, height, score, category = numbers(cells[:6], "the value")
    if category not in range(len(_VISDRONE_CLASSES)):
        raise ValueError(f"category {category:g} is not one of VisDrone's, 0 to 11. Correct it.")
    name = _VISDRONE_CLASSES[int(category)]
    flag = BoxFlag.OBJECT if score else BoxFlag.DIFFICULT
    corners = left, top, left + width, top + height
    draft.add_box(image, name, corners, place, flag if name else BoxFlag.REGION)
