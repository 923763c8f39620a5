"""What the values of mask images mean: classes, instances, the background or void.

A class list says so where there is one. The rest is told from a sample of all the masks, since one
alone cannot show whether its 255 marks objects or unlabelled pixels.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from boxwood.data.formats.draft import Draft
from boxwood.data.formats.mask_files import load_each
from boxwood.data.text import read_lines
from boxwood.errors import LabelError
from boxwood.io.mask_pixels import COLOUR, Values

VOID_NAME = ""  # in place of a class's name; no class has it
Names = dict[int, str | None]  # by value; None for the background

_LEGENDS = ("labelmap.txt", "class_names.txt", "_classes.csv", "class_dict.csv", "classes.txt")
_BACKGROUNDS = ("background", "bg")
_VOIDS = ("void", "unlabeled", "unlabelled", "ignore")
_WHITE = 255
_VOC_BORDER = COLOUR + 0xE0E0C0
_SURVEYED_MASKS = 100
_MIN_SURVEYED = 4  # masks with objects, to tell classes from instances
_MAX_UNNAMED_CLASSES = 40
_MAX_VOID_SHARE = 0.25  # of all pixels; if more are called unlabelled, they are the background


@dataclass(frozen=True, slots=True)
class Survey:
    """The values in a sample of a data set's masks."""

    masks: Sequence[Counter[int]] = ()  # for each, its pixels by value

    @property
    def values(self) -> set[int]:
        """All values but black."""
        return set().union(*self.masks) - {0, COLOUR}

    @property
    def has_colours(self) -> bool:
        return max(self.values, default=0) > COLOUR

    @property
    def white_is_void(self) -> bool:
        """Whether 255 stands beside small indices, and not alone or among greys such as 128."""
        others = self.values - {_WHITE}
        is_mixed = any(_WHITE in mask and others.intersection(mask) for mask in self.masks)
        return is_mixed and (max(others) < 2 * len(others) + 32 or _WHITE - 1 in others)

    def share(self, values: Sequence[int]) -> float:
        """The fraction of all pixels that have these values."""
        total = sum(self.masks, Counter())
        return sum(total[value] for value in values) / max(total.total(), 1)

    def numbering(self) -> str:
        """Whether unnamed values number "classes" or "instances"; "auto" if it cannot be told."""
        skipped = {0, COLOUR, _VOC_BORDER, _WHITE if self.white_is_void else 0}
        sets = [own for mask in self.masks if (own := frozenset(mask) - skipped)]
        values = Counter(value for own in sets for value in own)
        if len(sets) < _MIN_SURVEYED or set(values) <= {1, _WHITE}:
            return "auto"
        if all(max(own) == len(own) for own in sets):  # each mask counts from 1 without a gap
            lengths = Counter(map(len, sets))
            if 2 * lengths[max(lengths)] >= len(sets):  # most masks have every value
                return "classes"
            return "instances" if len(lengths) >= _MIN_SURVEYED else "auto"
        if values.total() < 1.2 * len(values):  # each object has a colour of its own
            return "instances"
        return "classes" if len(values) <= _MAX_UNNAMED_CLASSES else "auto"


@dataclass(frozen=True, slots=True)
class MaskLegend:
    """How the masks of one data set are read."""

    listed: Names = field(default_factory=dict)  # by its class list
    numbering: str = "auto"  # as `ReadOptions.mask_values`
    white_is_void: bool = False
    has_colours: bool = False

    @property
    def classes(self) -> list[str]:
        """Those of the class list, in its order."""
        return list(dict.fromkeys(filter(None, self.listed.values())))

    def names(self, values: Values, *, are_instances: bool) -> dict[int, str]:
        """The class, or `VOID_NAME`, of each value in a mask that is not the background."""
        classes, present = self.classes, sorted(count_values(values))
        only_class = classes[0] if len(classes) == 1 else "object"
        marked = [value for value in present if value not in (0, COLOUR)]
        is_binary = marked == [_WHITE] and len(classes) < 2 and self.numbering != "classes"
        if is_binary and not self.white_is_void and self.listed.get(_WHITE) != VOID_NAME:
            return {_WHITE: only_class}
        voids = {_VOC_BORDER, _WHITE} if self.white_is_void or self.listed else {_VOC_BORDER}
        found = {v: VOID_NAME for v in marked if v in voids and v not in self.listed}
        marked = [value for value in marked if value not in found]
        if are_instances:
            return found | dict.fromkeys(marked, only_class)
        if self.listed:
            if unknown := [self._name_of(value) for value in marked if value not in self.listed]:
                raise LabelError(f"its value {unknown[0]} is not in the class list. Add it.")
            return found | {v: name for v in present if (name := self.listed.get(v)) is not None}
        if self.numbering == "classes":
            return found | {value: self._name_of(value) for value in marked}
        if marked not in ([], [1]):
            raise LabelError(
                "do the values of this mask number classes or instances? Say with --read "
                "mask_values=classes or --read mask_values=instances, or add class_names.txt."
            )
        return found | dict.fromkeys(marked, "object")

    def _name_of(self, value: int) -> str:
        if value >= COLOUR:
            return f"#{value - COLOUR:06x}"
        # A mask with only greys is loaded as grey.
        return f"#{value * 0x010101:06x}" if self.has_colours else str(value)


def read_legend(draft: Draft, masks: Sequence[Path], *, are_classes: bool = False) -> MaskLegend:
    """The legend of these masks. `are_classes` says that other files hold the instances."""
    sample = masks[:: len(masks) // _SURVEYED_MASKS + 1]
    survey = Survey([count_values(values) for values in load_each(sample)])
    listed, numbering = _read_class_list(draft, survey), str(draft.options.mask_values)
    if numbering == "auto" and not listed:
        numbering = "classes" if are_classes else survey.numbering()
    elif numbering == "classes" and survey.values <= {_WHITE}:
        numbering = "auto"  # a binary mask has no number to name its class by
    is_void = survey.white_is_void or bool(listed and survey.values - {_WHITE})
    return MaskLegend(listed, numbering, is_void, survey.has_colours)


def count_values(values: Values) -> Counter[int]:
    """The pixels with each value. Counting runs is much quicker than sorting pixels."""
    flat = values.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    unique, rows = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(rows, np.diff(starts, append=flat.size)).astype(int)
    return Counter(dict(zip(unique.tolist(), counts.tolist(), strict=True)))


def _read_class_list(draft: Draft, survey: Survey) -> Names:
    """Classes by value and by colour, from the list that came with the masks."""
    files = [file for name in _LEGENDS for file in draft.tree.files if file.name.lower() == name]
    if not files:
        return {}
    draft.label_files += [file for file in files if file.name == files[0].name]
    rows = [_cells(line) for _, line in read_lines(files[0])]
    if files[0].suffix.lower() == ".csv":
        rows = [cells for cells in rows if any(map(str.isdecimal, cells))]
    listed: Names = {}
    is_numbered = False
    for index, cells in enumerate(cells for cells in rows if cells[0] != "__ignore__"):
        if len(cells) == 2 and cells[0].isdecimal():  # Roboflow's: value, class
            index, cells, is_numbered = int(cells[0]), cells[1:], True
        word = cells[0].strip("_").lower()
        name = None if word in _BACKGROUNDS else VOID_NAME if word in _VOIDS else cells[0]
        listed[index] = name
        if len(cells) > 3 and all(map(str.isdecimal, cells[1:4])):
            red, green, blue = map(int, cells[1:4])
            listed[COLOUR + (red << 16 | green << 8 | blue)] = name
            is_numbered |= survey.has_colours
            if red == green == blue and (red >= len(rows) or survey.has_colours):
                listed[red] = name  # a mask with only greys is loaded as grey
    if survey.has_colours and COLOUR in listed:
        listed[0] = listed[COLOUR]
    elif survey.has_colours:
        listed.pop(0, None)
    return (
        listed
        if None in listed.values()
        else _find_background(files[0], listed, survey, is_numbered)
    )


def _cells(line: str) -> list[str]:
    """A line's name and numbers. A name that no number follows may hold a comma."""
    cells = re.split(r"\s*[:,;\t]\s*", line.strip(":,;"))
    if cells[0].isdecimal() and not any(map(str.isdecimal, cells[1:])):
        return re.split(r"\s*[:,;\t]\s*", line.strip(":,;"), maxsplit=1)
    return cells if any(map(str.isdecimal, cells)) else [line.strip(":,;")]


def _find_background(file: Path, listed: Names, survey: Survey, is_numbered: bool) -> Names:
    """A class list that names no background: either its masks have none, or it is left out."""
    voids = [value for value, name in listed.items() if name == VOID_NAME]
    classes = set(filter(None, listed.values()))
    if voids:
        is_background = len(classes) < 2 or survey.share(voids) > _MAX_VOID_SHARE
        return listed | dict.fromkeys(voids) if is_background else listed
    if len(listed) == 1 and not is_numbered:
        return {0: None, 1: classes.pop()}
    starts_at_zero = max(survey.values - {_WHITE}, default=0) == len(listed) - 1
    if is_numbered or (starts_at_zero and survey.share([0]) < 0.5):
        return listed
    raise LabelError(
        f"{file}: does not say which mask value is the background. Write 'background' on its "
        "first line or, if there is none, a value before each name, as in '0,road' and '11,void'."
    )
