"""YOLO, as Darknet, Ultralytics and Roboflow lay it out: one text file per image."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np

from boxwood.data.formats.coco import Category
from boxwood.data.formats.draft import Draft, Entry, Pose, enclosing
from boxwood.data.formats.matching import folder_split, read_size
from boxwood.data.formats.parsing import numbers, read_json, read_yaml
from boxwood.data.formats.text_rows import read_text_rows
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.formats.yolo_rows import PointShape, RowLayout, are_rotated_boxes, infer_layout
from boxwood.data.names import standard_split
from boxwood.data.skeletons import distinct_names
from boxwood.data.text import read_lines, read_text
from boxwood.errors import LabelError, PictureError
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.keypoints import MAX_KEYPOINTS, Skeleton
from boxwood.structures.outlines import Polygons

_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_LISTS = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt")
_ROW = r'^[ \t"]*\d+([.,]0+)?([ \t,;"]+-?([01]|[01]?[.,]\d+|\d([.,]\d+)?e[-+]\d+)){4}([\s,;"]|$)'
_MAX_FRACTION = 2  # beyond this a value is in pixels, not a box that sticks out
# Ultralytics advises up to 10% of backgrounds. Far more suggests that labelling is unfinished.
_MAX_BACKGROUND_SHARE = 0.3
_NAMED_BACKGROUND = re.compile(r"(?<![a-z])(bg|backgrounds?|neg|negatives?|empty)(?![a-z])")
_SAYS_ROTATED = r"(?i)(?<![a-z])(obb|oriented|dota)(?![a-z])"
_SAMPLED_SHAPES = 500
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Project:
    """What the YAML file or the class list says."""

    file: Path | None = None
    names: dict[int, str] | None = None
    point_shape: PointShape | None = None
    skeletons: dict[str, Skeleton] = field(default_factory=dict)  # by class; "" is for any
    task: str = ""
    faults: list[tuple[str, str]] = field(default_factory=list)  # a key, and what is wrong with it
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""


class _Notes(msgspec.Struct):
    """Label Studio's notes.json."""

    categories: list[Category] = []


def find(tree: Tree) -> list[Path]:
    """The YOLO label files in a tree."""
    return tree.folders_like(".txt", _ROW, exclude=(*_CLASS_LISTS, *_LISTS, "gt.txt", "det.txt"))


def is_project(file: Path) -> bool:
    """Whether this file describes the data set around it."""
    if file.suffix.lower() in (".yaml", ".yml"):
        return file.stem.lower() == "data" or starts_like(file, r"""\bnames["']?\s*:""", 1 << 16)
    return file.suffix.lower() in (".names", ".data") or file.name.lower() in _CLASS_LISTS


def read(draft: Draft, files: list[Path]) -> None:
    """Read YOLO label files, with the class names and splits of their project."""
    project = _read_project(draft, files)
    for index, name in sorted((project.names or {}).items()):
        draft.add_class(name, index)
    # It is inferred at the first long row.
    layout = cache(partial(infer_layout, files, draft.options.yolo_rows, project.point_shape))
    read_text_rows(draft, files, _ROW, partial(_read_row, project, layout), fractions=True)
    if layout.cache_info().currsize:
        if layout().question:
            raise LabelError(layout().question)
        _declare_skeletons(draft, project, layout().point_shape)
        _find_rotated_boxes(draft, project)
    if project.names is None:
        message = "has no class names in a data.yaml, classes.txt or .names file; numbers are used."
        draft.note("no class list", draft.tree.root, "", message)
    sources = _split_sources(draft, project)
    if draft.requested not in files:
        _add_backgrounds(draft, _without_label_file(draft, sources))
    for split, place in sources:
        if place.is_dir():
            for entry in draft.entries:
                if entry.path and entry.path.is_relative_to(place):
                    entry.splits.append(split)
        else:
            with draft.reading(place):
                draft.add_split(split, place, read_lines(place))


def _without_label_file(draft: Draft, sources: list[tuple[str, Path]]) -> list[Path]:
    """The images that lie among labelled ones, or in a split that has some, and have no label."""
    labelled = {entry.path for entry in draft.entries if entry.path}
    folders = {path.parent for path in labelled}
    split_folders = []
    if draft.tree.root not in draft.requested.parents or is_project(draft.requested):
        active = {split for split, path in sources if any(f.is_relative_to(path) for f in folders)}
        split_folders = [place for split, place in sources if split in active]
    return [
        path
        for path in draft.images
        if path not in labelled
        and (path.parent in folders or any(map(path.is_relative_to, split_folders)))
    ]


def _add_backgrounds(draft: Draft, images: list[Path]) -> None:
    """Take images without a label file as background, unless they seem not to be labelled yet."""
    if not images:
        return
    labelled = Counter(folder_split(entry.path) for entry in draft.entries if entry.path)
    unmatched = Counter(folder_split(entry.file) for entry in draft.entries if not entry.path)
    by_split, named = defaultdict(list), set()
    for path in images:
        by_split[folder_split(path)].append(path)
        if _NAMED_BACKGROUND.search(f"{path.parent.name}/{path.stem}".lower()):
            named.add(path)
    choice = draft.options.unlabelled
    for split, paths in by_split.items():
        total = len(paths) + labelled[split]
        cause = f"has no label file, like {len(paths)} of the {total} images"
        if split:
            cause += f" in {split}"
        unnamed = sum(path not in named for path in paths)
        is_unfinished = unnamed > max(1, _MAX_BACKGROUND_SHARE * (unnamed + labelled[split]))
        if unmatched[split]:
            cause += f", and no image matches {plural(unmatched[split], 'label file')}"
        for path in paths:
            is_background = path in named or not (is_unfinished or unmatched[split])
            if choice == "background" or (choice == "auto" and is_background):
                draft.add_image(Entry(path, path.name, path))
                message = f"{cause}; taken as background. If not, add --read unlabelled=skip."
                draft.note("background image", path, "", message)
            else:
                remedy = "If they have no objects, add --read unlabelled=background."
                draft.leave_out(path, cause, remedy)


def _read_row(
    project: _Project,
    layout: Callable[[], RowLayout],
    draft: Draft,
    image: int,
    place: int,
    cells: list[str],
) -> None:
    index, *values = numbers(cells, "the value")
    if len(values) < 4:
        raise ValueError(f"has {plural(len(cells), 'value')}. A box is: class x y width height.")
    shape, point_shape = layout().split(values) if len(values) > 5 else (values[:4], None)
    if max(map(abs, shape)) > _MAX_FRACTION:
        raise ValueError("its values are not fractions of the image. Divide pixels by its size.")
    name = _class_name(index, project)
    if len(shape) > 4:
        draft.add_box(image, name, enclosing(shape), place, outline=Polygons((tuple(shape),)))
        return
    x, y, width, height = shape
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    expected = (layout().point_shape or point_shape) if len(values) > 5 else None
    pose = None
    if expected and point_shape and point_shape.points <= expected.points:
        pose = _pose(values[4:], point_shape, _skeleton(project, expected, name))
    draft.add_box(image, name, corners, place, pose=pose)
    if expected and point_shape != expected:
        effect = "the last points are taken as unlabelled" if pose else "only its box is read"
        message = (
            f"has {len(values) - 4} values after its box, which do not fit the kpt_shape "
            f"{expected}; {effect}. Give every point, with zeros for one that is absent."
        )
        draft.note_box("wrong kpt_shape", len(draft.outlines) - 1, message)


def _skeleton(project: _Project, shape: PointShape, name: str) -> Skeleton:
    """The skeleton of a class. The project's is for its own `kpt_shape` only."""
    if project.point_shape and project.point_shape.points == shape.points:
        return project.skeletons.get(name) or project.skeletons[""]
    return Skeleton.numbered(shape.points)


def _pose(values: list[float], shape: PointShape, skeleton: Skeleton) -> Pose:
    names = skeleton.names[: shape.points]
    points: list[float] = []
    for start in range(0, len(names) * shape.values, shape.values):
        x, y, *flag = values[start : start + shape.values]
        visibility = flag[0] if flag else 2 * (min(x, y) >= 0 and max(x, y) > 0)
        points += x, y, visibility
    return Pose(names, points)


def _declare_skeletons(draft: Draft, project: _Project, found: PointShape | None) -> None:
    """Give the draft the skeletons that the rows have, and report what the project has wrong."""
    if found:
        used = {draft.keys[4 * row + 1] for row in draft.poses}
        names = [name for name, label in draft.classes.items() if label in used]
        draft.skeletons += [_skeleton(project, found, name) for name in names]
    if project.point_shape not in (None, found):
        fault = f"is {project.point_shape}, but the rows have {found or 'no such key points'}"
        project.faults.append(("kpt_shape", fault))
    for key, fault in project.faults:
        message = f"{fault}; read without it. Correct it."
        draft.note(f"wrong {key}", project.file or draft.tree.root, key, message)


def _find_rotated_boxes(draft: Draft, project: _Project) -> None:
    """Turn polygons of four corners into rotated boxes, if that is what the data set holds."""
    rings = {n: one.rings[0] for n, one in enumerate(draft.outlines) if isinstance(one, Polygons)}
    corners = {row: ring for row, ring in rings.items() if len(ring) == 8}
    choice = draft.options.yolo_rows
    if not corners or choice == "polygons":
        return
    if choice != "rotated" and project.task != "obb":
        if len(corners) < len(rings) or project.task == "segment":
            return
        if not (_is_called_rotated(draft) or _look_rotated(draft, corners)):
            log.info(
                "%s: its shapes of four corners are read as polygons. For rotated boxes, add "
                "--read yolo_rows=rotated.",
                draft.origin,
            )
            return
    draft.rotated |= corners
    for row in corners:
        draft.outlines[row] = None


def _is_called_rotated(draft: Draft) -> bool:
    """Whether the data set's name says so, or the note that Roboflow puts in its exports."""
    note = draft.tree.root / "README.roboflow.txt"
    is_named = re.search(_SAYS_ROTATED, draft.origin.name) is not None
    return is_named or starts_like(note, "Oriented (Object|Bounding)", 1 << 12)


def _look_rotated(draft: Draft, corners: Mapping[int, Sequence[float]]) -> bool:
    rows = [*corners][:: len(corners) // _SAMPLED_SHAPES + 1]
    paths = [draft.entries[draft.keys[4 * row]].path for row in rows]
    sizes = {}
    for path in filter(None, set(paths)):
        with suppress(PictureError):  # reported when the data set is built
            sizes[path] = read_size(path)[:2]
    points = np.reshape([corners[row] for row in rows], (-1, 4, 2))
    return are_rotated_boxes(points, [sizes.get(path or Path(), (1000, 1000)) for path in paths])


def _class_name(index: float, project: _Project) -> str:
    if not (index.is_integer() and index >= 0):
        raise ValueError(f"class {index:g} is not a whole number from 0. Put the class first.")
    if project.names is None:
        return str(int(index))
    if index not in project.names:
        names = plural(len(project.names), "name")
        raise ValueError(
            f"class {index:g} is not in {project.file}, which has {names}. "
            "If the labelling tool rewrote it, restore the full list."
        )
    return project.names[int(index)]


def _read_project(draft: Draft, files: list[Path]) -> _Project:
    """From the file that was asked for, else a YAML file, else a class list, nearest the root."""
    found = [f for f in draft.tree.files if is_project(f) and f.suffix.lower() != ".data"]
    found = [draft.requested] if draft.requested in found else found
    folders = {up for folder in {f.parent for f in files} for up in (folder, *folder.parents)}
    found = [file for file in found if file.parent in folders] or found
    yamls = [file for file in found if file.suffix.lower() in (".yaml", ".yml")]
    lists = [file for file in found if file not in yamls]
    found = [file for file in yamls if file.name.lower() == "data.yaml"] or yamls or found
    draft.label_files += found
    projects = [_read_yaml(file) if yamls else _read_class_list(file) for file in found]
    if any(project.names != projects[0].names for project in projects):
        raise LabelError(
            f"{abbreviate(found)}: list different classes. Give the right one as the data."
        )
    project = projects[0] if projects else _Project()
    if project.names is None and lists:
        draft.label_files.append(lists[0])
        project.names = _read_class_list(lists[0]).names
    if not yamls:
        _apply_notes(draft, project)
    return project


def _apply_notes(draft: Draft, project: _Project) -> None:
    """Label Studio numbers classes by the ids in notes.json, which classes.txt may not follow."""
    file = (project.file.parent if project.file else draft.tree.root) / "notes.json"
    if not starts_like(file, r'"categories"\s*:'):
        return
    draft.label_files.append(file)
    categories = read_json(file, _Notes).categories
    names = {int(c.id): str(c.name).strip() for c in categories if str(c.id).isdecimal()}
    # Other names in classes.txt mean that it was edited since the export.
    if names and (project.names is None or {*names.values()} == {*project.names.values()}):
        project.file, project.names = file, names


def _read_class_list(file: Path) -> _Project:
    # A name's line number is its class index, so blank lines cannot be skipped.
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
    project = _Project(file, _yaml_names(file, keys.get("names")))
    project.task = str(keys.get("task", "")).lower()
    if keys.get("kpt_shape"):
        _read_skeletons(project, keys)
    project.base = str(keys.get("path", ""))
    for key, value in keys.items():
        if split := standard_split(key):
            sources = value if isinstance(value, list) else [value]
            project.splits[split] = [str(p) for p in sources if p not in ("", "null", "~")]
    return project


def _read_skeletons(project: _Project, keys: dict[str, object]) -> None:
    """Read `kpt_shape`, `flip_idx`, and `kpt_names`, which may differ from class to class."""
    shape = [*map(int, re.findall(r"\d{1,9}", str(keys["kpt_shape"])))]
    if len(shape) != 2 or not 0 < shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        fault = f"must be [POINTS, 2] or [POINTS, 3], with 1 to {MAX_KEYPOINTS} points"
        project.faults.append(("kpt_shape", fault))
        return
    project.point_shape = PointShape(*shape)
    count = project.point_shape.points
    skeleton = Skeleton.numbered(count)
    if flips := tuple(map(int, re.findall(r"\d{1,9}", str(keys.get("flip_idx", ""))))):
        try:
            skeleton = replace(skeleton, flip_indices=flips)
        except ValueError:
            project.faults.append(("flip_idx", f"must list each of 0 to {count - 1} once"))
    project.skeletons[""] = skeleton
    written = keys.get("kpt_names") or {}
    classes = {str(index): name for index, name in (project.names or {}).items()}
    for key, names in written.items() if isinstance(written, dict) else [("", written)]:
        if isinstance(names, list) and 0 < len(names) <= count:
            # Rows are padded to one length, so a class may name fewer points.
            named = replace(skeleton, names=distinct_names(names)) if len(names) == count else None
            project.skeletons[classes.get(key, key)] = named or Skeleton(distinct_names(names))
        else:
            project.faults.append(("kpt_names", f"must list {count} names for each class"))
    if len(named_lists := {*project.skeletons.values()} - {skeleton}) == 1:
        project.skeletons[""] = named_lists.pop()


def _yaml_names(file: Path, names: object) -> dict[int, str] | None:
    if names is None:
        return None  # Ultralytics accepts `nc` alone
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", index) and isinstance(name, str) for index, name in names.items()
    ):
        raise LabelError(f"{file}: names must be a list of classes, or a map from their numbers.")
    return {int(index): name.strip() for index, name in names.items()}


def _split_sources(draft: Draft, project: _Project) -> list[tuple[str, Path]]:
    """Each split with a folder or a list file that makes it up."""
    if project.file is None or not project.splits:
        lists = [file for file in draft.tree.ending(".txt") if file.name.lower() in _LISTS]
        return [(standard_split(file.stem) or file.stem, file) for file in lists]
    written = [(split, text) for split, texts in project.splits.items() for text in texts]
    found = [_resolve(draft.tree.root, project.file.parent, project.base, t) for _, t in written]
    sources = []
    for (split, text), place in zip(written, found, strict=True):
        # Matching `../holdout/images` by its ending may wrongly give the other splits' parent.
        holds_others = any(other and place in other.parents for other in found)
        if place and not (holds_others and ".." in text):
            sources.append((split, place))
        else:
            message = f"'{text}' was not found in {draft.tree.root}; folder names decide."
            draft.note("missing split", project.file, split, message)
    return [(split, path) for split, path in sources if not _is_placeholder(split, path, sources)]


def _resolve(root: Path, folder: Path, base: str, text: str) -> Path | None:
    """Where a split's path leads from the YAML file's `folder`, within `root`.

    Paths often start on another machine, or with Roboflow's `../`, so their endings are tried
    too, as long as these keep the part that names the split.
    """
    base_parts, path_parts = ([*filter(None, re.split(r"[/\\]", path))] for path in (base, text))
    named = [n for n, part in enumerate(path_parts) if standard_split(part)]
    droppable = len(base_parts) + (named[-1] if named else len(path_parts) - 1)
    parts = base_parts + path_parts
    endings = (Path(os.path.normpath(folder.joinpath(*parts[n:]))) for n in range(droppable + 1))
    return next(filter(os.path.exists, (p for p in endings if p.is_relative_to(root))), None)


def _is_placeholder(split: str, place: Path, sources: list[tuple[str, Path]]) -> bool:
    """Ultralytics needs both `train` and `val`, so a set that lacks one names a folder twice."""
    if ("train", place) not in sources or ("val", place) not in sources:
        return False
    if place.name == "default":  # CVAT's and Boxwood's folder for images in no split
        return True
    return split != (standard_split(place.name) or "train")
