"""The table of label formats, and recognising which of them a folder holds, and where."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from boxwood.data.dataset import SAMPLE_KINDS, TaskName
from boxwood.data.formats import (
    aerial,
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
    rle_table,
    segments,
    supervisely,
    via,
    voc,
    yolo,
    yolo_project,
)
from boxwood.data.formats.caltech import labels as caltech
from boxwood.data.formats.draft import Draft, ReadOptions
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.side_files import label_like_files
from boxwood.data.formats.tree import Tree
from boxwood.data.names import split_in_name, standard_split
from boxwood.errors import LabelError, NoLabelsError
from boxwood.runtime.events import track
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
    # Tried in order, and only if no other format is found: they often lie beside a converted copy.
    fallback: bool = False
    spans_folder: bool = False  # its files do not show where the data set's root is
    by_folders: bool = False  # recognised by folder names, so any label-like file rules it out
    is_general: bool = False  # it has no label files that say which images belong to it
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
    "visdrone-mot": Format(
        aerial.find_visdrone_mot, aerial.read_visdrone_mot, per_image=True, fallback=True
    ),
    "rle-table": Format(
        rle_table.find, _each_file(rle_table.read_file), sorts_classes=True, fallback=True
    ),
    "masks": Format(
        mask_images.find, mask_images.read, fallback=True, spans_folder=True, is_general=True
    ),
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
    "mvtec": Format(
        mvtec.find, mvtec.read, task="inspect", fallback=True, by_folders=True, is_general=True
    ),
    "crops": Format(
        crops.find, crops.read, per_image=True, fallback=True, by_folders=True, is_general=True
    ),
    "folders": Format(
        folders.find, folders.read, task="classify", fallback=True, by_folders=True, is_general=True
    ),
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
class LabelSource:
    """The label files of one data set, and its folder."""

    format: str
    root: Path
    files: list[Path]

    def __str__(self) -> str:
        return f"{self.format} in {self.root}"


def recognise(tree: Tree, format: str | None, options: ReadOptions) -> LabelSource:
    """Find the data set in a tree. If they nest, as conversions often do, take the outermost."""
    names = [format] if format else [name for name in FORMATS if FORMATS[name].is_recognised]
    if not format and options.clips == "skip":
        names = [name for name in names if not SAMPLE_KINDS[FORMATS[name].task].is_clip]
    sources = [c for n in names if not FORMATS[n].fallback for c in _label_sources(tree, n)]
    for name in names:
        if FORMATS[name].fallback and not sources:
            if FORMATS[name].by_folders and not format:
                _refuse_unknown_labels(tree)
            if name == "clips" and not format:
                clips.refuse_mixed(tree)
                if not clips.are_likely(tree):
                    continue
            sources = _label_sources(tree, name)
    if not sources:
        raise NoLabelsError(_no_labels_message(tree, names))
    outer = [c for c in sources if not any(o.root in c.root.parents for o in sources)]
    if len(outer) > 1:
        raise LabelError(
            f"{tree.root}: could be more than one data set: {abbreviate(outer)}. "
            "Give the folder or label file of one, or choose with --format."
        )
    if others := [source for source in sources if source is not outer[0]]:
        log.info("Reading %s, and not %s.", outer[0], abbreviate(others))
    return outer[0]


def _refuse_unknown_labels(tree: Tree) -> None:
    """Keep folders of empty, damaged or unknown labels from being read as class folders."""
    if (files := label_like_files(tree)) and not mvtec.has_defect_masks(tree):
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
            "frames, run `boxwood studio` on them, or name the objects with `train --find`."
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


def _label_sources(tree: Tree, name: str) -> list[LabelSource]:
    found = FORMATS[name].find(tree)
    if found and FORMATS[name].spans_folder:
        return [LabelSource(name, tree.root, found)]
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
    return [LabelSource(name, root, files) for root, files in roots.items()]


def _is_part_folder(folder: str) -> bool:
    name = folder.lower()
    is_darknet = name.startswith("obj_") and name.endswith("_data")
    return name in _PART_FOLDERS or is_darknet or standard_split(name) is not None


def dataset_tree(tree: Tree, root: Path) -> Tree:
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
    return any(yolo_project.is_project(file) for file in folder.glob("[!.]*.*") if file.is_file())
