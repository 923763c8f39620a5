"""MOTChallenge: a `gt.txt` a sequence, with its frames in `img1`."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from boxwood.data.text import read_lines
from boxwood.formats.draft import Draft, Entry
from boxwood.formats.parsing import has_decimal_commas, is_number, number, read_rows
from boxwood.formats.tree import Tree, starts_like
from boxwood.results import Mark

_FIELDS = ("frame", "track", "left", "top", "width", "height", "flag", "class")
_PEDESTRIAN, _CROWD = 1, 13
_DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection


class _Row(NamedTuple):
    place: int
    name: str
    corners: tuple[float, ...]
    mark: Mark


def find(tree: Tree) -> list[Path]:
    pattern = r'^[ \t"]*\d+(\.0+)?([ \t,;|"]+-?\d[\d.e+]*){5}'
    files = [file for file in tree.ending("gt.txt") if file.name.lower() == "gt.txt"]
    return files if any(starts_like(file, pattern) for file in files) else []


def read(draft: Draft, files: list[Path]) -> None:
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in draft.pictures:
        by_folder[path.parent].append(path)
    for file in files:
        with draft.reading(file):
            sequence = file.parent.parent if file.parent.name.lower() == "gt" else file.parent
            own = [f for f in by_folder if sequence.name in (f.name, f.parent.name)]
            own = [f for f in own if f.is_relative_to(sequence)] or own
            own = [f for f in own if f.name.lower() == "img1"] or own
            if not own and len(files) == 1:
                own = list(by_folder)
            _read_sequence(draft, file, sequence, by_folder[own[0]] if len(own) == 1 else [])


def _read_sequence(draft: Draft, file: Path, sequence: Path, pictures: list[Path]) -> None:
    rows = _rows(draft, file)
    numbers = [int(path.stem) for path in pictures if path.stem.isdecimal()]
    if len(set(numbers) - {0}) < len(pictures):  # not named by their frames, which count from 1
        numbers = list(range(1, len(pictures) + 1))
    paths = dict(zip(numbers, pictures, strict=True))
    size = _declared_size(draft, sequence)
    if not (size or paths or draft.options.need_pictures):
        boxes = [row.corners for own in rows.values() for row in own]
        width, height = (math.ceil(max((box[n] for box in boxes), default=0)) for n in (2, 3))
        size = width, height
        message = (
            f"has no frames and no seqinfo.ini; taken as {width} x {height}, to fit its boxes."
        )
        draft.note("unknown size", file, "", message)
    folder = (
        sequence.relative_to(draft.tree.root) if draft.tree.root in sequence.parents else Path()
    )
    for frame in sorted(rows.keys() | paths.keys()):
        name = (folder / "img1" / f"{frame:06d}.jpg").as_posix()
        picture = draft.add_picture(Entry(file, name, paths.get(frame), size))
        for row in rows.get(frame, ()):
            draft.add_box(picture, row.name, row.corners, row.place, row.mark)


def _rows(draft: Draft, file: Path) -> dict[int, list[_Row]]:
    names = [line for _, line in _lines(draft, file.parent, "labels.txt")]  # CVAT adds this
    for label, name in enumerate(names, 1):
        draft.add_class(name, label)
    table = list(read_rows(file, lambda cells: len(cells) > 5 and all(map(is_number, cells[:6]))))
    commas = has_decimal_commas(cell for _, cells in table for cell in cells)
    frames: dict[int, list[_Row]] = defaultdict(list)
    others = 0
    for place, cells in table:
        with draft.reading(file, f"line {place}"):
            cells = cells[: max(n for n, cell in enumerate(cells, 1) if cell)]
            # The 2015 edition has ten fields, and world coordinates in place of the class.
            cells = cells[:7] if len(cells) == 10 and not names else cells
            cells += ["", "", "", "", "", "", "1", "1"][len(cells) :]
            frame, _, left, top, width, height, flag, kind = (
                number(cell, field, decimal_comma=commas)
                for cell, field in zip(cells, _FIELDS, strict=False)
            )
            if not frame.is_integer() or frame < 1:
                raise ValueError(f"frame {frame:g} is not a whole number from 1. Correct it.")
            own = frames[int(frame)]
            if meaning := _meaning(round(kind), flag != 0, names):
                x, y = left - 1, top - 1
                own.append(_Row(place, meaning[0], (x, y, x + width, y + height), meaning[1]))
            else:
                others += 1
    if others:
        message = f"{others} boxes of vehicles and occluders, which MOT does not score; skipped."
        draft.note("other classes", file, "", message)
    return frames


def _meaning(kind: int, counts: bool, names: list[str]) -> tuple[str, Mark] | None:
    mark = Mark.OBJECT if counts else Mark.DIFFICULT
    if names:
        if not 1 <= kind <= len(names):
            raise ValueError(f"class {kind} is not in labels.txt, which has {len(names)} names.")
        return names[kind - 1], mark
    if kind <= _PEDESTRIAN or (kind in _DISTRACTORS and not counts):
        return "person", mark
    if counts:
        return str(kind), mark  # the benchmark itself counts no other class
    return ("person", Mark.REGION) if kind == _CROWD else None


def _declared_size(draft: Draft, sequence: Path) -> tuple[int, int] | None:
    pairs = (line.lower().partition("=") for _, line in _lines(draft, sequence, "seqinfo.ini"))
    values = {key.strip(): value.strip() for key, _, value in pairs}
    width, height = values.get("imwidth", ""), values.get("imheight", "")
    return (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None


def _lines(draft: Draft, folder: Path, name: str) -> list[tuple[int, str]]:
    """Of the file with this name in any case, if there is one."""
    files = [file for file in folder.glob("*") if file.name.lower() == name]
    draft.label_files += files
    return read_lines(files[0]) if files else []
