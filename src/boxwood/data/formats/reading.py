"""The table of label formats, and `read_dataset`, which recognises a format and reads it."""

import gc
import logging
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from boxwood.data.dataset import Dataset, TaskName
from boxwood.data.formats import (
    aerial,
    archives,
    box_table,
    class_table,
    clips,
    coco,
    create_ml,
    crops,
    cvat,
    folders,
    imglab,
    kitti,
    label_studio,
    labelme,
    mask_images,
    mot,
    mvtec,
    open_images,
    pascal_text,
    segments,
    supervisely,
    via,
    voc,
    yolo,
)
from boxwood.data.formats.builder import build_dataset
from boxwood.data.formats.caltech import labels as caltech
from boxwood.data.formats.caltech.subsets import SUBSET_CHOICES
from boxwood.data.formats.draft import Draft, ReadOptions, classify_by_tags
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.side_files import label_like_files
from boxwood.data.formats.tree import Tree, images_near
from boxwood.data.label_checks import repeated_rows
from boxwood.data.names import split_in_name, standard_split
from boxwood.data.project import dataset as studio
from boxwood.data.project.location import as_project, edited_project
from boxwood.data.project.store import Store
from boxwood.errors import BoxwoodError, DataError, LabelError, NoLabelsError, UsageError
from boxwood.runtime.events import track
from boxwood.runtime.scratch import restore_archive_paths
from boxwood.runtime.text import abbreviate, plural

log = logging.getLogger(__name__)

_Reader = Callable[[Draft, list[Path]], None]


@dataclass(frozen=True, slots=True)
class Format:
    """How to recognise and read one label format."""

    find: Callable[[Tree], list[Path]]  # its label files, recognised without reading them whole
    read: _Reader
    task: TaskName = "detect"  # what its labels are for, unless they turn out to be only tags
    sorts_classes: bool = False  # its files give the classes no order
    per_image: bool = False  # it has one label file per image
    # Tried in turn, and only if no other is found: these often lie beside their conversions.
    fallback: bool = False
    spans_folder: bool = False  # its files do not show where the data set's root is
    by_folders: bool = False  # recognised by folder names, so any label-like file rules it out
    is_recognised: bool = True  # if not, it is read only when it is asked for


def _each_file(read_file: Callable[[Draft, Path], None]) -> _Reader:
    """The reader of a format whose files do not depend on each other."""

    def read(draft: Draft, files: list[Path]) -> None:
        for file in track(files, "Reading labels", len(files)):
            with draft.reading(file):
                read_file(draft, file)

    return read


FORMATS = {
    "coco": Format(coco.find, coco.read),
    "voc": Format(voc.find, voc.read, per_image=True),
    "yolo": Format(yolo.find, yolo.read, per_image=True),
    "pascal-text": Format(pascal_text.find, _each_file(pascal_text.read_file), per_image=True),
    "cvat": Format(cvat.find, _each_file(cvat.read_file)),
    "csv": Format(box_table.find, _each_file(box_table.read_file), sorts_classes=True),
    "label-studio": Format(label_studio.find, _each_file(label_studio.read_file), per_image=True),
    "labelme": Format(labelme.find, _each_file(labelme.read_file), per_image=True),
    "imglab": Format(imglab.find, imglab.read, sorts_classes=True),
    "kitti": Format(kitti.find, kitti.read, per_image=True),
    "mot": Format(mot.find, mot.read, per_image=True),
    "open-images": Format(open_images.find, open_images.read, sorts_classes=True),
    "create-ml": Format(create_ml.find, _each_file(create_ml.read_file), sorts_classes=True),
    "caltech": Format(caltech.find_vbb, caltech.read_vbb, per_image=True),
    "bbgt": Format(caltech.find_bbgt, caltech.read_bbgt, per_image=True),
    "supervisely": Format(supervisely.find, supervisely.read, per_image=True, fallback=True),
    "via": Format(via.find, _each_file(via.read_file), per_image=True, fallback=True),
    "dota": Format(aerial.find_dota, aerial.read_dota, per_image=True, fallback=True),
    "visdrone": Format(aerial.find_visdrone, aerial.read_visdrone, per_image=True, fallback=True),
    "masks": Format(mask_images.find, mask_images.read, fallback=True, spans_folder=True),
    "segments": Format(
        segments.find,
        _each_file(segments.read_file),
        task="actions",
        sorts_classes=True,
        fallback=True,
    ),
    "class-table": Format(
        class_table.find, _each_file(class_table.read_file), task="classify", fallback=True
    ),
    "clips": Format(clips.find, clips.read, task="actions", fallback=True, by_folders=True),
    "mvtec": Format(mvtec.find, mvtec.read, task="inspect", fallback=True, by_folders=True),
    "crops": Format(crops.find, crops.read, per_image=True, fallback=True, by_folders=True),
    "folders": Format(folders.find, folders.read, task="classify", fallback=True, by_folders=True),
    "good-images": Format(
        mvtec.find_unlabelled,
        mvtec.read_unlabelled,
        task="inspect",
        spans_folder=True,
        is_recognised=False,
    ),
}

# Folders that are a part of a data set, and never a data set themselves. Splits are too.
_PART_FOLDERS = {"annotation", "annotations", "labels", "images", *crops.POSITIVE, *crops.NEGATIVE}
_PART_FOLDERS |= {"label_2", "label_02", "labeltxt"}


@dataclass(frozen=True, slots=True)
class _Candidate:
    format: str
    root: Path
    files: list[Path]

    def __str__(self) -> str:
        return f"{self.format} in {self.root}"


def as_dataset(data: Dataset | str | os.PathLike[str]) -> Dataset:
    """Return a `Dataset` unchanged, or read one from a path."""
    return data if isinstance(data, Dataset) else read_dataset(data)


def read_training_data(data: str | os.PathLike[str], **options: Any) -> Dataset:
    """As `read_dataset`, but images without any labels are taken to be good, with a warning."""
    try:
        return read_dataset(data, **options)
    except NoLabelsError as error:
        if options.get("format") or edited_project(Path(data).absolute()):
            raise
        options["format"] = "good-images"
        try:
            good = read_dataset(data, **options)
        except DataError:
            raise error from None
    log.warning(
        "%s: has no labels, so its %s taken to be good, for an anomaly detector that finds "
        "whatever is unlike them. To detect or classify objects instead, label them first with "
        "`boxwood studio`. A classifier needs two folders or more, one per class.",
        data,
        "image is" if len(good) == 1 else f"{len(good)} images are",
    )
    return good


def read_dataset(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    pictures: str | os.PathLike[str] | None = None,
    need_pictures: bool = True,
    strict: bool = True,
    voc_pixels: Literal["devkit", "as-written"] = "devkit",
    boxes_on: Literal["auto", "upright", "stored"] = "auto",
    wrong_size: Literal["skip", "scale", "keep"] = "skip",
    point_size: float = 0,
    subset: str = "auto",
    every: int | None = None,
    unlabelled: Literal["auto", "background", "skip"] = "auto",
    class_field: str | None = None,
    box_layout: Literal["auto", "xywh", "xyxy", "cxcywh"] = "auto",
    yolo_rows: Literal["auto", "boxes", "polygons"] = "auto",
    mask_values: Literal["auto", "classes", "instances"] = "auto",
    clips: Literal["auto", "skip"] = "auto",
) -> Dataset:
    """Read a labelled folder, zip, label file or studio project. Repairs are in `problems`.

    Args:
        format: One of FORMATS; recognised if not given.
        pictures: The folder of images, where it is not with the labels.
        need_pictures: False keeps absent images whose size is declared: enough for scoring.
        strict: False puts labels that cannot be read among the problems, and does not stop.
        voc_pixels: `devkit` takes 1 off a VOC box's xmin and ymin; `as-written` does not.
        boxes_on: Whether images with an EXIF rotation were labelled `upright` or as `stored`.
        wrong_size: Where an image is not of its declared size: `skip` it, `scale` its boxes,
            or `keep` them as written.
        point_size: The side, in pixels, of the box that a point becomes. 0 skips points.
        subset: Which Caltech pedestrians count; `auto` is `reasonable` for the benchmark's
            files, and `as-written` keeps every label as it is.
        every: The step between the frames taken from a video; by default 30 in a .seq, else 1.
        unlabelled: Whether a YOLO image without a label file is `background`, or one to `skip`.
        class_field: The column or attribute that holds the class, where several could.
        box_layout: What a table's four box values are, where its header does not say.
        yolo_rows: Whether long YOLO rows are `polygons`, or `boxes` followed by key points.
        mask_values: Whether the values of mask images number `classes` or `instances`.
        clips: `skip` never takes videos for labelled clips.
    """
    if every is not None and not (str(every).isdecimal() and int(every) > 0):
        raise UsageError(f"every cannot be '{every}'. Give a whole number from 1.")

    options = ReadOptions(
        need_pictures,
        voc_pixels,
        boxes_on,
        wrong_size,
        _parse_point_size(point_size),
        subset=subset,
        every=int(every) if every else None,
        unlabelled=unlabelled,
        class_field=class_field,
        box_layout=box_layout,
        yolo_rows=yolo_rows,
        mask_values=mask_values,
        clips=clips,
    )
    format = format and format.lower()
    _check_options(format, options)
    for given in filter(None, [path, pictures]):
        if not os.path.exists(given):  # noqa: PTH110 - Path.exists raises on an overlong name
            raise LabelError(f"{given}: there is no such file or folder. Check the path.")
    requested = Path(os.path.abspath(path))  # noqa: PTH100 - folds "..", and keeps links
    folder = Path(pictures).resolve() if pictures else None
    if project := as_project(requested):
        return _read_project(project, need_pictures, strict)
    if format == studio.FORMAT:
        raise LabelError(f"{path}: is not a studio project. Give the folder that the studio made.")
    edited = edited_project(requested)
    try:
        data = _read_files(requested, format, folder, options, strict)
    except NoLabelsError:
        if edited:
            message = f"{path}: has no labels itself. Give its studio project, {edited}."
            raise NoLabelsError(message) from None
        raise
    if edited:
        log.warning("%s: is read without your edits in the studio. They are in %s.", path, edited)
    return data


def _read_project(folder: Path, need_pictures: bool, strict: bool) -> Dataset:
    with Store(folder) as store:
        data = studio.labelled_dataset(store, check_images=need_pictures)
    if strict and not any(len(sample.labels) for sample in data):
        causes = "".join(f"\n  {problem}" for problem in data.problems[:5])
        raise DataError(
            f"{folder}: has no finished image with a label. "
            f"Finish some in `boxwood studio`.{causes}"
        )
    return data


def _read_files(
    requested: Path, format: str | None, folder: Path | None, options: ReadOptions, strict: bool
) -> Dataset:
    if not (requested.suffix.lower() == ".zip" and requested.is_file()):
        return _read(requested, None, format, folder, options, strict)
    unpacked = archives.unpack(requested)
    try:
        data = _read(unpacked, requested, format, folder, options, strict)
    except BoxwoodError as error:
        raise type(error)(restore_archive_paths(error)) from None
    root = Path(restore_archive_paths(data.root))
    return replace(data, root=root, label_files=(requested, *data.label_files))


def _read(
    requested: Path,
    archive: Path | None,
    format: str | None,
    folder: Path | None,
    options: ReadOptions,
    strict: bool,
) -> Dataset:
    """`archive` is the zip that `requested` was unpacked from, and `folder` that of the images."""
    if requested.is_dir() or yolo.is_project(requested):
        tree = Tree.scan(requested if requested.is_dir() else requested.parent)
        given = tree.files
        chosen = _recognise(tree, format if requested.is_dir() else format or "yolo", options)
        is_clips = chosen.format == "clips"
        tree = tree.under(chosen.root) if is_clips else _dataset_tree(tree, chosen.root)
    else:
        tree, given = Tree(requested.parent, [requested]), []
        chosen = (
            _Candidate(format, tree.root, [requested])
            if format
            else _recognise(tree, None, options)
        )
        tree = _dataset_tree(Tree.scan(tree.root), tree.root)
    found = Tree.scan(folder) if folder else tree
    label_format = FORMATS[chosen.format]
    has_clips = label_format.task == "actions"
    if not (folder or tree.images or has_clips) and (folder := images_near(archive or tree.root)):
        log.info("The labels have no images with them; looking in %s.", folder)
        found = Tree.scan(folder)
    draft = Draft(requested, tree, found.images, options)
    if archive:
        draft.origin = archive / tree.root.relative_to(requested)
    draft.task = label_format.task
    draft.videos = found.videos if has_clips else found.ending(".seq")
    with _gc_paused():
        label_format.read(draft, chosen.files)
        if label_format.sorts_classes:
            draft.order_classes(sorted(draft.classes))
        classify_by_tags(draft)
        draft.merge_equal_classes()
        is_unordered = label_format.per_image and not draft.class_ids
        if is_unordered or any(entry.tags for entry in draft.entries if entry.label is not None):
            draft.order_classes(sorted(draft.classes, key=lambda name: (_as_number(name), name)))
        _note_repeated_boxes(draft)
        return build_dataset(draft, chosen.format, given, strict=strict)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan millions of acyclic outlines."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _note_repeated_boxes(draft: Draft) -> None:
    keys = np.array(draft.keys).reshape(-1, 4)  # entry, label, flag, place
    repeats = repeated_rows(np.hstack([keys[:, :3], np.reshape(draft.corners, (-1, 4))]))
    for (owner, *_, place), (*_, first) in keys[repeats].tolist():
        entry = draft.entries[owner]
        message = f"the box is the same as {entry.unit} {first}, so it counts twice. Remove one."
        draft.note("repeated box", entry.file, f"{entry.unit} {place}", message)


def _as_number(name: str) -> float:
    return float(name) if name.isdecimal() else float("inf")


def _parse_point_size(size: float | str) -> float:
    with suppress(ValueError):
        if 0 <= float(size) < math.inf:
            return float(size)
    raise UsageError(f"point_size cannot be '{size}'. Give a number of pixels, such as 16.")


def _check_options(format: str | None, options: ReadOptions) -> None:
    if format and format not in (*FORMATS, studio.FORMAT):
        raise UsageError(f"There is no format '{format}'. Choose from {', '.join(FORMATS)}.")
    choices = {f.name: get_args(f.type) for f in fields(options) if get_origin(f.type) is Literal}
    choices["subset"] = SUBSET_CHOICES
    for name, value in asdict(options).items():
        if name in choices and value not in choices[name]:
            allowed = ", ".join(choices[name])
            raise UsageError(f"{name} cannot be '{value}'. Choose from {allowed}.")


def _recognise(tree: Tree, format: str | None, options: ReadOptions) -> _Candidate:
    """Find the data set in a tree. If they nest, as conversions often do, take the outermost."""
    names = [format] if format else [name for name in FORMATS if FORMATS[name].is_recognised]
    if not format and options.clips == "skip":
        names = [name for name in names if FORMATS[name].task != "actions"]
    candidates = [c for n in names if not FORMATS[n].fallback for c in _candidates(tree, n)]
    for name in names:
        if FORMATS[name].fallback and not candidates:
            if FORMATS[name].by_folders and not format:
                _refuse_unknown_labels(tree)
            if name == "clips" and not format:
                clips.refuse_mixed(tree)
                if not clips.are_likely(tree):
                    continue
            candidates = _candidates(tree, name)
    if not candidates:
        raise NoLabelsError(_no_labels_message(tree, names))
    outer = [c for c in candidates if not any(o.root in c.root.parents for o in candidates)]
    if len(outer) > 1:
        raise LabelError(
            f"{tree.root}: could be more than one data set: {abbreviate(outer)}. "
            "Give the folder or label file of one, or choose with --format."
        )
    if others := [candidate for candidate in candidates if candidate is not outer[0]]:
        log.info("Reading %s, and not %s.", outer[0], abbreviate(others))
    return outer[0]


def _refuse_unknown_labels(tree: Tree) -> None:
    """Keep folders of empty, damaged or unknown labels from being read as class folders."""
    if files := label_like_files(tree):
        names = abbreviate(file.relative_to(tree.root).as_posix() for file in files)
        raise LabelError(
            f"{tree.root}: no labels were recognised, though these look like labels: {names}. "
            "If they are empty, there are no boxes yet. If one is damaged, give that file and its "
            "--format to learn why. Otherwise export them as COCO or, if the folders are the "
            "classes, add --format folders."
        )


def _no_labels_message(tree: Tree, formats: list[str]) -> str:
    where = tree.files[0] if len(tree.files) == 1 else tree.root
    images = tree.images
    if tree.videos and not images:
        return (
            f"{where}: no labels were recognised for its {plural(len(tree.videos), 'video')}. To "
            "recognise actions, put clips in a folder for each class (--format clips), or list "
            "them in a CSV file with video, start, end and class. To label objects in their "
            "frames, run `boxwood studio` on them."
        )
    parents = {path.parent for path in images}
    if len(parents) == 1 and len(images) == len(tree.files):
        return (
            f"{where}: no labels were recognised, and all its images are in "
            f"'{parents.pop().resolve().name}'. A classifier needs two folders or more, one per "
            "class. For boxes, give the folder that the labelling tool exported. To label "
            "these images, run `boxwood studio` on them. If they all show good parts, "
            "`boxwood train` makes an anomaly detector of them."
        )
    others = sorted(set(tree.files) - set(images))
    names = abbreviate(file.relative_to(tree.root).as_posix() for file in others)
    contents = f"{plural(len(images), 'image')} and {plural(len(others), 'other file')}"
    seen = f" It has {contents}: {names}." if others else ""
    return (
        f"{where}: no labels were recognised (looked for {', '.join(formats)}).{seen} "
        "Give the folder that the labelling tool exported. If all its label files are empty, "
        "it has no boxes yet. If one is damaged, give that file and its --format to learn why."
    )


def _candidates(tree: Tree, name: str) -> list[_Candidate]:
    found = FORMATS[name].find(tree)
    if found and FORMATS[name].spans_folder:
        return [_Candidate(name, tree.root, found)]
    beside = by_folder(found)
    roots: dict[Path, list[Path]] = defaultdict(list)
    loose = []
    for folder, files in beside.items():
        parts = folder.relative_to(tree.root).parts
        depth = next((depth for depth, part in enumerate(parts) if _is_part_folder(part)), None)
        is_split = bool(parts and split_in_name(parts[-1]))
        if depth is None and is_split and FORMATS[name].by_folders:
            depth = len(parts) - 1  # classes in a folder such as seg_train
        if depth is None and FORMATS[name].per_image:
            loose.append(folder)  # labels beside their images, perhaps in a folder per day
        else:
            roots[tree.root.joinpath(*parts[:depth])] += files
    for folder in loose:
        roots[Path(os.path.commonpath(loose))] += beside[folder]
    return [_Candidate(name, root, files) for root, files in roots.items()]


def _is_part_folder(folder: str) -> bool:
    name = folder.lower()
    is_darknet = name.startswith("obj_") and name.endswith("_data")
    return name in _PART_FOLDERS or is_darknet or standard_split(name) is not None


def _dataset_tree(tree: Tree, root: Path) -> Tree:
    """The data set's own folder: inside any wrapper, or above a part such as `labels/train`."""
    if root == tree.root:
        while _is_part_folder(root.name):
            root = root.parent
        if root != tree.root and (not tree.images or _has_class_list(root)):
            return Tree.scan(root)
        return tree
    inside = [folder for folder in (root, *root.parents) if folder.is_relative_to(tree.root)]
    root = next(filter(_has_class_list, inside), root)
    while root != tree.root and not tree.under(root).images:
        root = root.parent
    return tree.under(root)


def _has_class_list(folder: Path) -> bool:
    return any(yolo.is_project(file) for file in folder.glob("[!.]*.*") if file.is_file())
