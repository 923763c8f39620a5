"""YOLO, as Darknet, Ultralytics and Roboflow lay it out: one text file a picture."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from boxwood.data.names import some, standard_split
from boxwood.data.text import read_lines, read_text
from boxwood.errors import LabelError
from boxwood.formats.draft import Draft, Entry, enclosing
from boxwood.formats.parsing import cells_of, number, read_yaml
from boxwood.formats.tree import Tree, starts_like
from boxwood.machine.progress import track
from boxwood.outlines import Polygons

_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_LISTS = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt")
_ROW = r'^[ \t"]*\d+([.,]0+)?([ \t,;"]+-?([01]|[01]?[.,]\d+|\d([.,]\d+)?e[-+]\d+)){4}([\s,;"]|$)'
_LARGEST_FRACTION = 2  # beyond this a value is in pixels, not a box that sticks out


@dataclass(slots=True)
class _Project:
    """What the YAML file or the class list says."""

    file: Path | None = None
    names: dict[int, str] | None = None
    key_points: bool = False
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""


def find(tree: Tree) -> list[Path]:
    return tree.folders_like(".txt", _ROW, but=(*_CLASS_LISTS, *_LISTS, "gt.txt", "det.txt"))


def is_project(file: Path) -> bool:
    """Whether this file describes the data set around it."""
    if file.suffix.lower() in (".yaml", ".yml"):
        return file.stem.lower() == "data" or starts_like(file, r"""\bnames["']?\s*:""", 1 << 16)
    return file.suffix.lower() in (".names", ".data") or file.name.lower() in _CLASS_LISTS


def read(draft: Draft, files: list[Path]) -> None:
    project = _read_project(draft, files)
    for index, name in sorted((project.names or {}).items()):
        draft.add_class(name, index)
    for file in track(files, "Reading labels", len(files)):
        with draft.reading(file):
            _read_file(draft, file, project)
    if project.names is None:
        message = "has no data.yaml, classes.txt or .names file, so classes are named by number."
        draft.note("no class list", draft.tree.root, "", message)
    places = _split_places(draft, project)
    if draft.asked not in files:
        _add_backgrounds(draft, places)
    for split, place in places:
        if place.is_dir():
            for entry in draft.entries:
                if entry.path and entry.path.is_relative_to(place):
                    entry.splits.append(split)
        else:
            with draft.reading(place):
                draft.add_split(split, place, read_lines(place))


def _add_backgrounds(draft: Draft, places: list[tuple[str, Path]]) -> None:
    """No label file means no objects, except in a split that has no labels at all."""
    labelled = {entry.path for entry in draft.entries if entry.path}
    folders = {path.parent for path in labelled}
    homes = []
    if draft.tree.root not in draft.asked.parents or is_project(draft.asked):
        active = {split for split, at in places if any(f.is_relative_to(at) for f in folders)}
        homes = [place for split, place in places if split in active]
    for path in draft.pictures:
        if path not in labelled and (
            path.parent in folders or any(map(path.is_relative_to, homes))
        ):
            draft.add_picture(Entry(path, path.name, path))


def _read_file(draft: Draft, file: Path, project: _Project) -> None:
    parts = [*file.parent.parts, file.stem]
    if labels := [depth for depth, part in enumerate(parts[:-1]) if part.lower() == "labels"]:
        parts[labels[-1]] = "images"
    path = draft.locate(file, "/".join(parts))
    if path and _split_of(path) != _split_of(file) and _split_of(path) and _split_of(file):
        path = None  # a namesake in another split
    if path is None and not starts_like(file, _ROW):
        return  # notes among the labels
    picture = draft.add_picture(Entry(file, file.stem, path, fractions=True))
    for place, line in read_lines(file):
        try:
            _read_row(draft, picture, place, line, project)
        except ValueError as error:
            draft.refuse(file, f"line {place}", str(error))


def _split_of(file: Path) -> str | None:
    return next(filter(None, map(standard_split, file.parts[-2:-4:-1])), None)


def _read_row(draft: Draft, picture: int, place: int, line: str, project: _Project) -> None:
    cells = cells_of(line)
    if not cells:
        return
    index, *values = (number(cell, "the value", decimal_comma=True) for cell in cells)
    if len(values) < 4:
        raise ValueError(f"has {len(cells)} values. A box is: class x y width height.")
    # After a box may come key points, a confidence or a track id; after a polygon, one of the last.
    is_box = project.key_points or len(values) < 6
    values = values[: 4 if is_box else len(values) // 2 * 2]
    if max(map(abs, values)) > _LARGEST_FRACTION:
        raise ValueError("its values are not fractions of the picture. Divide pixels by its size.")
    name = _class_name(index, project)
    if is_box:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        draft.add_box(picture, name, corners, place)
    else:
        draft.add_box(picture, name, enclosing(values), place, outline=Polygons((tuple(values),)))


def _class_name(index: float, project: _Project) -> str:
    if not (index.is_integer() and index >= 0):
        raise ValueError(f"class {index:g} is not a whole number from 0. Put the class first.")
    if project.names is None:
        return str(int(index))
    if index not in project.names:
        raise ValueError(
            f"class {index:g} is not in {project.file}, which has {len(project.names)} names. "
            "If the labelling tool rewrote it, restore the full list."
        )
    return project.names[int(index)]


def _read_project(draft: Draft, files: list[Path]) -> _Project:
    """From the file that was asked for, else a YAML file, else a class list, nearest the root."""
    found = [f for f in draft.tree.files if is_project(f) and f.suffix.lower() != ".data"]
    found = [draft.asked] if draft.asked in found else found
    folders = {up for folder in {f.parent for f in files} for up in (folder, *folder.parents)}
    found = [file for file in found if file.parent in folders] or found
    yamls = [file for file in found if file.suffix.lower() in (".yaml", ".yml")]
    found = [file for file in yamls if file.name.lower() == "data.yaml"] or yamls or found
    draft.label_files += found
    projects = [_read_yaml(file) if yamls else _read_class_list(file) for file in found]
    if any(project.names != projects[0].names for project in projects):
        raise LabelError(f"{some(found)}: list different classes. Give the right one as the data.")
    return projects[0] if projects else _Project()


def _read_class_list(file: Path) -> _Project:
    # Position is meaning here, so a blank line between names cannot simply be skipped.
    names = [line.strip() for line in read_text(file).strip().splitlines()]
    if not any(names[1::2]):  # line ends that were converted twice
        names = names[::2]
    if not all(names):
        raise LabelError(
            f"{file}: line {names.index('') + 1} is blank, which leaves the numbers of the later "
            "classes in doubt. Remove the line, or name its class."
        )
    return _Project(file, dict(enumerate(names)))


def _read_yaml(file: Path) -> _Project:
    document = read_yaml(file)
    keys = {str(k).lower(): v for k, v in document.items()} if isinstance(document, dict) else {}
    names = keys.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", index) and isinstance(name, str) for index, name in names.items()
    ):
        raise LabelError(f"{file}: names must be a list of classes, or a map from their numbers.")
    project = _Project(file, {int(i): name.strip() for i, name in names.items()})
    project.key_points = bool(keys.get("kpt_shape"))
    project.base = str(keys.get("path", ""))
    for key, value in keys.items():
        if split := standard_split(key):
            places = value if isinstance(value, list) else [value]
            project.splits[split] = [str(p) for p in places if p not in ("", "null", "~")]
    return project


def _split_places(draft: Draft, project: _Project) -> list[tuple[str, Path]]:
    """Each split with a folder or a list file that makes it up."""
    if project.file is None or not project.splits:
        lists = [file for file in draft.tree.ending(".txt") if file.name.lower() in _LISTS]
        return [(standard_split(file.stem) or file.stem, file) for file in lists]
    places = []
    for split, written in project.splits.items():
        for text in written:
            # Paths often start on another machine, or with Roboflow's "../": try every ending.
            parts = f"{project.base}/{text}".replace("\\", "/").split("/")
            endings = (project.file.parent.joinpath(*parts[n:]) for n in range(len(parts)))
            tidy = (Path(os.path.normpath(ending)) for ending in endings)
            inside = (path for path in tidy if draft.tree.root in (path, *path.parents))
            if place := next(filter(os.path.exists, inside), None):
                places.append((split, place))
            else:
                message = f"'{text}' was not found in {draft.tree.root}; folder names decide."
                draft.note("missing split", project.file, split, message)
    return places
