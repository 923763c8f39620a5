"""What describes a YOLO data set: its classes, key points and splits, in YAML or in lists."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from boxwood.data.formats.coco import Category
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.parsing import read_json, read_yaml
from boxwood.data.formats.tree import starts_like
from boxwood.data.formats.yolo_rows import PointShape
from boxwood.data.names import standard_split
from boxwood.data.skeletons import distinct_names
from boxwood.data.text import read_text
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate
from boxwood.structures.keypoints import MAX_KEYPOINTS, Skeleton

CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
SPLIT_LISTS = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt")


@dataclass(slots=True)
class Project:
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


def is_project(file: Path) -> bool:
    """Whether this file describes the data set around it."""
    if file.suffix.lower() in (".yaml", ".yml"):
        return file.stem.lower() == "data" or starts_like(file, r"""\bnames["']?\s*:""", 1 << 16)
    return file.suffix.lower() in (".names", ".data") or file.name.lower() in CLASS_LISTS


def read_project(draft: Draft, files: list[Path]) -> Project:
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
    project = projects[0] if projects else Project()
    if project.names is None and lists:
        draft.label_files.append(lists[0])
        project.names = _read_class_list(lists[0]).names
    if not yamls:
        _apply_notes(draft, project)
    return project


def _apply_notes(draft: Draft, project: Project) -> None:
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


def _read_class_list(file: Path) -> Project:
    # A name's line number is its class index, so blank lines cannot be skipped.
    names = [line.strip() for line in read_text(file).strip().splitlines()]
    if not any(names[1::2]):  # line ends that were converted twice
        names = names[::2]
    if not all(names):
        raise LabelError(
            f"{file}: line {names.index('') + 1} is blank, which leaves the numbers of the later "
            "classes in doubt. Remove the line, or name its class."
        )
    return Project(file, dict(enumerate(names)))


def _read_yaml(file: Path) -> Project:
    document = read_yaml(file)
    keys = {str(k).lower(): v for k, v in document.items()} if isinstance(document, dict) else {}
    project = Project(file, _yaml_names(file, keys.get("names")))
    project.task = str(keys.get("task", "")).lower()
    if keys.get("kpt_shape"):
        _read_skeletons(project, keys)
    project.base = str(keys.get("path", ""))
    for key, value in keys.items():
        if split := standard_split(key):
            sources = value if isinstance(value, list) else [value]
            project.splits[split] = [str(p) for p in sources if p not in ("", "null", "~")]
    return project


def _read_skeletons(project: Project, keys: dict[str, object]) -> None:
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


def split_sources(draft: Draft, project: Project) -> list[tuple[str, Path]]:
    """Each split with a folder or a list file that makes it up."""
    if project.file is None or not project.splits:
        lists = [file for file in draft.tree.ending(".txt") if file.name.lower() in SPLIT_LISTS]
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
