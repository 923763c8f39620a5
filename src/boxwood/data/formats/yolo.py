"""YOLO, as Darknet, Ultralytics and Roboflow lay it out: one text file per image."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from boxwood.data.formats.draft import Draft, Entry, Pose, enclosing
from boxwood.data.formats.matching import folder_split, read_size
from boxwood.data.formats.parsing import numbers
from boxwood.data.formats.text_rows import read_text_rows
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.formats.yolo_project import (
    CLASS_LISTS,
    SPLIT_LISTS,
    Project,
    is_project,
    read_project,
    split_sources,
)
from boxwood.data.formats.yolo_rows import PointShape, RowLayout, are_rotated_boxes, infer_layout
from boxwood.data.text import read_lines
from boxwood.errors import LabelError, PictureError
from boxwood.runtime.text import plural
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.outlines import Polygons

_ROW = r'^[ \t"]*\d+([.,]0+)?([ \t,;"]+-?([01]|[01]?[.,]\d+|\d([.,]\d+)?e[-+]\d+)){4}([\s,;"]|$)'
_MAX_FRACTION = 2  # beyond this a value is in pixels, not a box that sticks out
# Ultralytics advises up to 10% of backgrounds. Far more suggests that labelling is unfinished.
_MAX_BACKGROUND_SHARE = 0.3
_NAMED_BACKGROUND = re.compile(r"(?<![a-z])(bg|backgrounds?|neg|negatives?|empty)(?![a-z])")
_SAYS_ROTATED = r"(?i)(?<![a-z])(obb|oriented|dota)(?![a-z])"
_SAMPLED_SHAPES = 500
log = logging.getLogger(__name__)


def find(tree: Tree) -> list[Path]:
    """The YOLO label files in a tree."""
    return tree.folders_like(
        ".txt", _ROW, exclude=(*CLASS_LISTS, *SPLIT_LISTS, "gt.txt", "det.txt")
    )


def read(draft: Draft, files: list[Path]) -> None:
    """Read YOLO label files, with the class names and splits of their project."""
    project = read_project(draft, files)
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
    sources = split_sources(draft, project)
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
    project: Project,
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


def _skeleton(project: Project, shape: PointShape, name: str) -> Skeleton:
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


def _declare_skeletons(draft: Draft, project: Project, found: PointShape | None) -> None:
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


def _find_rotated_boxes(draft: Draft, project: Project) -> None:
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
                "%s: its shapes of four corners are not taken for rotated boxes. If they are, add "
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


def _class_name(index: float, project: Project) -> str:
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
