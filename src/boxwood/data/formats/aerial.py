"""DOTA and VisDrone, the text formats of aerial images. Both are in pixels."""

import re
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.exporting import (
    ExportFormat,
    LostCounts,
    by_split,
    format_number,
    object_rows,
    write_text,
)
from boxwood.data.formats.frames import in_natural_order
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.parsing import numbers, split_cells
from boxwood.data.formats.text_rows import read_text_rows
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.text import read_lines
from boxwood.runtime.text import plural
from boxwood.structures.detections import NO_TRACK, BoxFlag

_DOTA_ROW = r'^[ \t"]*(-?\d+([.,]\d+)?[ \t,;"]+){8}[^\W\d]'
_DOTA_DECIMALS = 6
_NEXT = r'(\.0+)?[ \t,;"]+'
_VISDRONE_ROW = (
    r'^[ \t"]*(-?\d+(\.\d+)?[ \t,;"]+){4}'
    rf"[01]{_NEXT}(1[01]|\d)({_NEXT}[0-2]){{2}}({_NEXT}|\.0+)?$"
)
_VISDRONE_MOT_ROW = _VISDRONE_ROW.replace("{4}", "{6}")  # a frame and a track id come first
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
    shape = shapes.rotated_box(numbers(cells[:8], "the coordinate"))
    words, flag = cells[8:], BoxFlag.OBJECT
    if len(words) > 1 and words[-1].isdecimal() and int(words.pop()):
        flag = BoxFlag.DIFFICULT
    shapes.add(draft, image, " ".join(words), shape, place, flag)


def write_dota(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `<split>/labelTxt/`, with a file for each image."""
    # Spaces separate a row's values, and a name that starts with a digit would look like one.
    names = [re.sub(r"^(?![^\W\d])", "class-", "-".join(name.split())) for name in data.classes]
    renamed = len(set(names) - set(data.classes))
    lost["class names that have spaces or start with no letter; renamed"] += renamed
    for split, samples in by_split(data).items():
        for sample in samples:
            lines = []
            for row in object_rows(sample):
                corners = " ".join(format_number(value, _DOTA_DECIMALS) for value in row.corners)
                lines.append(f"{corners} {names[row.label]} {int(row.flag != BoxFlag.OBJECT)}\n")
            file = folder / split / "labelTxt" / f"{Path(sample.name).stem}.txt"
            write_text(file, "".join(lines))


DOTA = ExportFormat(
    write_dota, "{split}/images", (BoxFlag.DIFFICULT,), ("rotated_boxes",), lists_classes=False
)


def find_visdrone(tree: Tree) -> list[Path]:
    """The VisDrone-DET label files in a tree."""
    return tree.folders_like(".txt", _VISDRONE_ROW)


def read_visdrone(draft: Draft, files: list[Path]) -> None:
    """Read rows of a box, a score flag and a category number."""
    read_text_rows(draft, files, _VISDRONE_ROW, _read_visdrone_row)


def find_visdrone_mot(tree: Tree) -> list[Path]:
    """The VisDrone-MOT and VisDrone-VID label files in a tree, each named after its sequence."""
    sequences = {folder.name for folder in by_folder(tree.images)}
    files = [file for file in tree.ending(".txt") if file.stem in sequences]
    return files if any(starts_like(file, _VISDRONE_MOT_ROW) for file in files) else []


def read_visdrone_mot(draft: Draft, files: list[Path]) -> None:
    """Read rows of a frame, a track id and then the values of a VisDrone-DET row."""
    folders = by_folder(draft.images)
    for file in files:
        with draft.reading(file):
            named = [folder for folder in folders if folder.name == file.stem]
            named = [folder for folder in named if file.parents[1] in folder.parents] or named
            if len(named) != 1:
                raise ValueError(f"needs one folder of frames called {file.stem}. Add it.")
            _read_visdrone_sequence(draft, file, in_natural_order(folders[named[0]]))


def _read_visdrone_sequence(draft: Draft, file: Path, frames: list[Path]) -> None:
    is_numbered = all(path.stem.isdecimal() for path in frames) and int(frames[0].stem) > 0
    images = {}
    for number, path in enumerate(frames, 1):
        entry = Entry(file, path.name, path)
        images[int(path.stem) if is_numbered else number] = draft.add_image(entry)
    for place, line in read_lines(file):
        with draft.reading(file, f"line {place}"):
            if not (cells := split_cells(line)):
                continue
            if len(cells) != 10:
                raise ValueError(f"has {plural(len(cells), 'value')}, not 10. Correct it.")
            frame = int(numbers(cells[:1], "the frame")[0])
            if frame in images:
                track = shapes.track_id(cells[1])
                _read_visdrone_row(draft, images[frame], place, cells[2:], track)
            else:
                message = f"there is no frame {frame}; dropped."
                draft.note("box without picture", file, f"line {place}", message)


def _read_visdrone_row(
    draft: Draft, image: int, place: int, cells: list[str], track: int = NO_TRACK
) -> None:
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
    draft.add_box(image, name, corners, place, flag if name else BoxFlag.REGION, track=track)
