"""Turning a reader's `Draft` into a `Dataset`: boxes are checked against their images."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxwood.data.dataset import SAMPLE_KINDS, Dataset, Problem, Sample
from boxwood.data.formats.annotations import Geometry, build_annotations
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import folder_split, read_size
from boxwood.data.formats.side_files import notices_for, unlabelled_images, unread_files
from boxwood.data.names import standard_split
from boxwood.errors import DataError, LabelError, PictureError
from boxwood.io.video.clips import WHOLE
from boxwood.runtime.events import track

_SHOWN_PROBLEMS = 20


def build_dataset(draft: Draft, format: str, given: list[Path], *, strict: bool = True) -> Dataset:
    """Build the data set. `given` is every file in the user's folder, to list those not read."""
    root = draft.tree.root
    _resolve_shared_images(draft)
    images = track(draft.entries, "Reading images", len(draft.entries))
    geometries = [_geometry(draft, entry) for entry in images]
    samples: dict[str, Sample] = {}
    first_file: dict[str, Path] = {}
    splits: dict[str, dict[str, Sample]] = defaultdict(dict)
    annotations, skeleton = build_annotations(draft, geometries)
    for entry, geometry, truth in zip(draft.entries, geometries, annotations, strict=True):
        if geometry is None:
            continue
        name = _sample_name(entry, root, draft.origin)
        if entry.span and entry.span != WHOLE:
            name += f"#t={entry.span.start:.10g},{entry.span.end:.10g}"  # as a media fragment URI
        path = entry.path or root / name
        sample = Sample(
            name,
            path,
            geometry.width,
            geometry.height,
            truth,
            entry.source_id,
            entry.is_crop,
            label=entry.label,
            frame=entry.frame,
            masks=entry.masks,
            span=entry.span,
            tags=entry.labels,
            mask_files=tuple(
                replace(file, orientation=geometry.orientation) for file in entry.mask_files
            ),
        )
        known = samples.setdefault(name, sample)
        other = first_file.setdefault(name, entry.file)
        if known is not sample and not _same_labels(known, sample):
            message = f"labels {name} differently from {other}. Remove one, or give one label file."
            draft.refuse(entry.file, "", message)
        folders = name.split("/")[:-1]
        if entry.label is not None and folders and draft.classes.get(folders[-1]) == entry.label:
            folders.pop()  # a class may be called train
        for split in entry.splits or filter(None, map(standard_split, folders)):
            splits[split][name] = known
    labelled = {str(entry.path) for entry in draft.entries}  # strings hash faster than paths
    unlabelled = [path for path in draft.images if str(path) not in labelled]
    if "train" not in splits and _has_train_split(draft, unlabelled):
        splits["train"] = {}  # so that training reports it, and does not use the other splits
    _note_unlabelled(draft, unlabelled)
    unread = unread_files(draft, given)
    if draft.errors and strict:
        raise LabelError(_summary(f"{root}: the labels cannot be read as they are.", draft.errors))
    if strict and not any(len(sample.labels) for sample in samples.values()):
        missing = "boxes or image classes" if samples else "usable images"
        if SAMPLE_KINDS[draft.task].is_clip:
            missing = "usable clips"
        headline = f"{root}: no {missing} were found in its {format} labels. Check the export."
        raise DataError(_summary(headline, draft.problems))
    return draft.dataset_type(
        root,
        format,
        tuple(draft.classes),
        tuple(samples.values()),
        {split: tuple(members.values()) for split, members in splits.items()},
        (*draft.errors, *draft.problems),
        draft.class_ids,
        tuple(dict.fromkeys(draft.label_files)),
        task=draft.task,
        notices=tuple(notices_for((entry.file for entry in draft.entries), draft.tree)),
        unread_files=tuple(unread),
        unlabelled=tuple(unlabelled_images(draft, unread)),
        skeleton=skeleton,
    )


def _resolve_shared_images(draft: Draft) -> None:
    """Where several labels matched one image, keep it only for those that match it best."""
    entries = [e for e in draft.entries if e.path and e.frame is None and e.span is None]
    if len({str(entry.path) for entry in entries}) == len(entries):
        return
    entries_by_path = defaultdict(list)
    for entry in entries:
        entries_by_path[entry.path].append(entry)
    for path, rivals in entries_by_path.items():
        if path and len(rivals) > 1:
            ranks = [_match_rank(entry, path) for entry in rivals]
            for entry, rank in zip(rivals, ranks, strict=True):
                if rank < max(ranks):
                    entry.path = None


def _match_rank(entry: Entry, path: Path) -> tuple[bool, bool]:
    """Whether the label has the image's exact name, and whether their splits are compatible."""
    declared = Path(entry.name.replace("\\", "/"))
    has_name = path.stem.casefold() in (declared.stem.casefold(), declared.name.casefold())
    split = folder_split(declared) or next(iter(entry.splits), folder_split(entry.file))
    return has_name, len({split, folder_split(path)} & {"train", "val", "test"}) < 2


def _has_train_split(draft: Draft, unlabelled: list[Path]) -> bool:
    """Whether a list, an entry or a folder within what the user gave is named for training."""
    if "train" in draft.listed_splits or any("train" in entry.splits for entry in draft.entries):
        return True
    given = draft.requested
    if given.suffix.lower() in (".yaml", ".yml"):
        given = given.parent
    top = max(given, draft.tree.root, key=lambda path: len(path.parts))
    folders = {path.parent for path in unlabelled}
    parts = (part for f in folders if f.is_relative_to(top) for part in f.relative_to(top).parts)
    return "train" in map(standard_split, parts)


def _geometry(draft: Draft, entry: Entry) -> Geometry | None:
    """Check the declared size and EXIF orientation against the image. None leaves it out."""
    options = draft.options
    declared = entry.size if entry.size and all(0 < side < 2**31 for side in entry.size) else None
    if entry.path is None:
        if declared and not options.need_pictures:
            return Geometry(*declared, *(declared if entry.fractions else (1, 1)))
        message = (
            f"its image {entry.name} was not found; left out. "
            "Put it beside the labels, or add --read pictures=FOLDER."
        )
        draft.note("missing picture", entry.file, "", message)
        return None
    if declared and (entry.frame is not None or entry.span):
        return Geometry(*declared)
    try:
        width, height, orientation = read_size(entry.path)
    except PictureError as error:
        draft.note_unreadable(entry.path, error)
        return None
    upright = width, height
    stored = upright[::-1] if orientation > 4 else upright
    on_stored = options.boxes_on == "stored"
    if options.boxes_on == "auto" and orientation != 1:
        on_stored = declared == stored != upright
        if on_stored:
            message = "was labelled without its EXIF rotation; its boxes were rotated to match."
            draft.note("turned boxes", entry.path, "", message)
        elif not (declared == upright != stored or entry.is_crop or entry.is_classified):
            message = (
                "has an EXIF rotation that its labels may or may not include; taken as upright. "
                "If its boxes are misplaced, add --read boxes_on=stored."
            )
            draft.note("uncertain orientation", entry.path, "", message)
    drawn_on = stored if on_stored else upright
    rotation = orientation if on_stored else 1
    if entry.fractions:
        return Geometry(width, height, *drawn_on, rotation)
    if declared is None or declared in (stored, upright) or options.wrong_size == "keep":
        return Geometry(width, height, orientation=rotation)
    if options.wrong_size == "scale":
        scale = drawn_on[0] / declared[0], drawn_on[1] / declared[1]
        return Geometry(width, height, *scale, rotation)
    message = (
        f"gives {entry.path.name} as {declared[0]} x {declared[1]}, but it is {width} x {height}; "
        "left out. Add --read wrong_size=scale if it was resized after labelling, "
        "else --read wrong_size=keep."
    )
    draft.note("wrong size", entry.file, "", message)
    return None


def _sample_name(entry: Entry, root: Path, origin: Path) -> str:
    if entry.path is None or entry.is_embedded or entry.frame is not None:
        return entry.name.replace("\\", "/")
    path, inside = str(entry.path), f"{root}{os.sep}"
    if path.startswith(inside):
        return path[len(inside) :].replace(os.sep, "/")
    try:
        return os.path.relpath(path, origin).replace(os.sep, "/")
    except ValueError:  # on Windows no relative path leads to another drive
        return entry.path.as_posix()


def _same_labels(first: Sample, second: Sample) -> bool:
    return (
        (first.label, first.tags) == (second.label, second.tags)
        and np.array_equal(first.truth.boxes, second.truth.boxes)
        and np.array_equal(first.truth.labels, second.truth.labels)
    )


def _note_unlabelled(draft: Draft, unlabelled: list[Path]) -> None:
    """Report images that lie among labelled ones. Other folders may hold masks or previews."""
    if draft.requested.is_file() and len(draft.entries) == 1:
        return
    folders = {entry.path.parent for entry in draft.entries if entry.path} if unlabelled else set()
    for path in unlabelled:
        if path.parent in folders:
            draft.leave_out(path, "has no labels")


def _summary(headline: str, problems: list[Problem]) -> str:
    lines = [headline, *map(str, problems[:_SHOWN_PROBLEMS])]
    if len(problems) > _SHOWN_PROBLEMS:
        lines.append(f"... and {len(problems) - _SHOWN_PROBLEMS} more.")
    return "\n  ".join(lines)
