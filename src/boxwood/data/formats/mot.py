"""MOTChallenge: one `gt.txt` per sequence, with its frames in `img1`."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from boxwood.data.formats import frames
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.parsing import has_decimal_commas, is_number, number, read_rows
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.text import read_lines
from boxwood.runtime.text import plural
from boxwood.structures.detections import BoxFlag

_FIELDS = ("frame", "track", "left", "top", "width", "height", "flag", "class")
_PEDESTRIAN, _CROWD = 1, 13
_DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection


class _Row(NamedTuple):
    place: int
    name: str
    corners: tuple[float, ...]
    flag: BoxFlag


def find(tree: Tree) -> list[Path]:
    """The `gt.txt` files in a tree, if any of them has MOT's rows."""
    pattern = r'^[ \t"]*\d+(\.0+)?([ \t,;|"]+-?\d[\d.e+]*){5}'
    files = [file for file in tree.ending("gt.txt") if file.name.lower() == "gt.txt"]
    return files if any(starts_like(file, pattern) for file in files) else []


def read(draft: Draft, files: list[Path]) -> None:
    """Read each sequence, taking its frames from a folder of images or from its video."""
    folders = by_folder(draft.images)
    for file in files:
        with draft.reading(file):
            sequence = file.parent.parent if file.parent.name.lower() == "gt" else file.parent
            matches = [f for f in folders if sequence.name in (f.name, f.parent.name)]
            matches = [f for f in matches if f.is_relative_to(sequence)] or matches
            matches = [f for f in matches if f.name.lower() == "img1"] or matches
            if not matches and len(files) == 1:
                matches = list(folders)
            images = folders[matches[0]] if len(matches) == 1 else []
            video = None if images else frames.find_video(draft, sequence, sequence.name)
            if video and draft.options.need_pictures:
                _read_video(draft, file, video)
            else:
                _read_sequence(draft, file, sequence, images)


def _read_video(draft: Draft, file: Path, video: Path) -> None:
    rows = {frame - 1: frame_rows for frame, frame_rows in _rows(draft, file).items()}
    images = frames.add_video_frames(draft, file, video, range(max(rows, default=0) + 1))
    for frame, image in images.items():
        _add_rows(draft, image, rows.get(frame, []))
    frames.note_absent_frames(draft, file, video, rows.keys() - images.keys())


def _add_rows(draft: Draft, image: int, rows: list[_Row]) -> None:
    for row in rows:
        draft.add_box(image, row.name, row.corners, row.place, row.flag)


def _by_frame(images: list[Path]) -> dict[int, Path]:
    """Images by frame, from 1: by the numbers in their names if those are frames, else in order."""
    images = frames.in_natural_order(images)
    numbers = [int(found[0]) for path in images if (found := re.search(r"\d+$", path.stem))]
    if images and len(set(numbers)) == len(images):
        if min(numbers) == 0:
            return {number + 1: path for number, path in zip(numbers, images, strict=True)}
        if min(numbers) == 1 or all(path.stem.isdecimal() for path in images):
            return dict(zip(numbers, images, strict=True))
    return dict(enumerate(images, 1))


def _read_sequence(draft: Draft, file: Path, sequence: Path, images: list[Path]) -> None:
    rows, paths = _rows(draft, file), _by_frame(images)
    size = _declared_size(draft, sequence)
    if not (size or paths or draft.options.need_pictures):
        boxes = [row.corners for frame_rows in rows.values() for row in frame_rows]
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
        image = draft.add_image(Entry(file, name, paths.get(frame), size))
        _add_rows(draft, image, rows.get(frame, []))


def _rows(draft: Draft, file: Path) -> dict[int, list[_Row]]:
    names = [line for _, line in _lines(draft, file.parent, "labels.txt")]  # CVAT adds this
    for label, name in enumerate(names, 1):
        draft.add_class(name, label)
    table = list(read_rows(file, lambda cells: len(cells) > 5 and all(map(is_number, cells[:6]))))
    commas = has_decimal_commas(cell for _, cells in table for cell in cells)
    rows: dict[int, list[_Row]] = defaultdict(list)
    skipped = 0
    for place, cells in table:
        with draft.reading(file, f"line {place}"):
            cells = cells[: max(n for n, cell in enumerate(cells, 1) if cell)]
            # The 2015 edition has ten fields, and world coordinates in place of the class.
            cells = cells[:7] if len(cells) == 10 and not names else cells
            cells += ["", "", "", "", "", "", "1", "1"][len(cells) :]
            frame, _, left, top, width, height, scored, class_id = (
                number(cell, field, decimal_comma=commas)
                for cell, field in zip(cells, _FIELDS, strict=False)
            )
            if not frame.is_integer() or frame < 1:
                raise ValueError(f"frame {frame:g} is not a whole number from 1. Correct it.")
            frame_rows = rows[int(frame)]
            if resolved := _class_and_flag(round(class_id), scored != 0, names):
                x, y = left - 1, top - 1
                name, flag = resolved
                frame_rows.append(_Row(place, name, (x, y, x + width, y + height), flag))
            else:
                skipped += 1
    if skipped:
        message = f"{plural(skipped, 'box')} of vehicles or occluders, not scored by MOT; skipped."
        draft.note("other classes", file, "", message)
    return rows


def _class_and_flag(class_id: int, is_scored: bool, names: list[str]) -> tuple[str, BoxFlag] | None:
    flag = BoxFlag.OBJECT if is_scored else BoxFlag.DIFFICULT
    if names:
        if not 1 <= class_id <= len(names):
            raise ValueError(f"class {class_id} is not in labels.txt, which ends at {len(names)}.")
        return names[class_id - 1], flag
    if class_id <= _PEDESTRIAN or (class_id in _DISTRACTORS and not is_scored):
        return "person", flag
    if is_scored:
        return str(class_id), flag  # the benchmark itself counts no other class
    return ("person", BoxFlag.REGION) if class_id == _CROWD else None


def _declared_size(draft: Draft, sequence: Path) -> tuple[int, int] | None:
    pairs = (line.lower().partition("=") for _, line in _lines(draft, sequence, "seqinfo.ini"))
    values = {key.strip(): value.strip() for key, _, value in pairs}
    width, height = values.get("imwidth", ""), values.get("imheight", "")
    return (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None


def _lines(draft: Draft, folder: Path, name: str) -> list[tuple[int, str]]:
    """The lines of the file with this name, in any letter case, or none if it is absent."""
    files = [file for file in folder.glob("*") if file.name.lower() == name]
    draft.label_files += files
    return read_lines(files[0]) if files else []
