"""`read_dataset`: from a folder, a label file, a zip or a studio project to a `Dataset`."""

import gc
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from boxwood.data.dataset import SAMPLE_KINDS, Dataset
from boxwood.data.formats import (
    archives,
    yolo_project,
)
from boxwood.data.formats.builder import build_dataset
from boxwood.data.formats.caltech.subsets import SUBSET_CHOICES
from boxwood.data.formats.draft import Draft, ReadOptions
from boxwood.data.formats.recognition import FORMATS, LabelSource, dataset_tree, recognise
from boxwood.data.formats.side_files import account_for_images
from boxwood.data.formats.tags import classify_by_tags
from boxwood.data.formats.tree import Tree, images_near
from boxwood.data.label_checks import UNUSED_KIND, repeated_rows
from boxwood.data.project import dataset as studio
from boxwood.data.project.location import as_project, edited_project
from boxwood.data.project.reader import ProjectReader
from boxwood.errors import BoxwoodError, DataError, LabelError, NoLabelsError, UsageError
from boxwood.runtime.scratch import restore_archive_paths
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)


def as_dataset(data: Dataset | str | os.PathLike[str]) -> Dataset:
    """Return a `Dataset` unchanged, or read one from a path."""
    return data if isinstance(data, Dataset) else read_dataset(data)


def read_training_data(data: str | os.PathLike[str], **options: Any) -> Dataset:
    """As `read_dataset`, but images without any labels are taken to be good, and it says so."""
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
    log.info(
        "No labels: %s taken to be good. For objects, use --find or `boxwood studio`.",
        "1 image is" if len(good) == 1 else f"{len(good)} images are",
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
    yolo_rows: Literal["auto", "boxes", "polygons", "rotated"] = "auto",
    mask_values: Literal["auto", "classes", "instances"] = "auto",
    clips: Literal["auto", "skip"] = "auto",
    class_cells: Literal["auto", "whole", "split"] = "auto",
    rle_order: Literal["auto", "columns", "rows"] = "auto",
    classes_per_image: Literal["auto", "one", "several"] = "auto",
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
            Likewise an image without a class in a multi-label set.
        class_field: The column or attribute that holds the class, where several could.
        box_layout: What a table's four box values are, where its header does not say.
        yolo_rows: Whether long YOLO rows are `polygons`, `rotated` boxes, or `boxes` followed by
            key points.
        mask_values: Whether the values of mask images number `classes` or `instances`.
        clips: `skip` never takes videos for labelled clips.
        class_cells: Whether a table's cell is one class as a `whole`, or a list to `split`.
        rle_order: Whether the runs in a table of masks go down the `columns` or along the `rows`.
        classes_per_image: Whether a table or tags give an image `one` class, or `several` or none.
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
        class_cells=class_cells,
        rle_order=rle_order,
        classes_per_image=classes_per_image,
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
    with ProjectReader(folder, snapshot=True) as store:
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
    if requested.is_dir() or yolo_project.is_project(requested):
        tree = Tree.scan(requested if requested.is_dir() else requested.parent)
        given, given_images = tree.files, tree.images
        chosen = recognise(tree, format if requested.is_dir() else format or "yolo", options)
        is_clips = chosen.format == "clips"
        tree = tree.under(chosen.root) if is_clips else dataset_tree(tree, chosen.root)
    else:
        tree, given, given_images = Tree(requested.parent, [requested]), [], []
        chosen = (
            LabelSource(format, tree.root, [requested])
            if format
            else recognise(tree, None, options)
        )
        tree = dataset_tree(Tree.scan(tree.root), tree.root)
    found = Tree.scan(folder) if folder else tree
    label_format = FORMATS[chosen.format]
    has_clips = SAMPLE_KINDS[label_format.task].is_clip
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
        if is_unordered or any(entry.tags for entry in draft.entries if entry.is_classified):
            draft.order_classes(sorted(draft.classes, key=lambda name: (_as_number(name), name)))
        _note_repeated_boxes(draft)
        _note_unused_labels(draft)
        if not (options.every or has_clips):
            is_guess = label_format.is_general and not format
            account_for_images(draft, chosen.format, given_images, is_guess=is_guess)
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


def _note_unused_labels(draft: Draft) -> None:
    for what, count in (+draft.unused).items():
        message = f"has {what} on {plural(count, 'object')}. They are not used: only the boxes are."
        draft.note(UNUSED_KIND, draft.tree.root, "", message)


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
