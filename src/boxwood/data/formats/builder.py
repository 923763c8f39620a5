"""What all formats share: from a reader's draft to a data set whose boxes fit their images."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import folder_split, header_of
from boxwood.data.formats.side_files import notices_for, unread_files
from boxwood.data.names import standard_split
from boxwood.errors import DataError, LabelError, PictureError
from boxwood.runtime.events import track
from boxwood.structures.detections import Boxes, BoxFlag, Truth
from boxwood.structures.outlines import Outline, Polygons

_SHOWN_PROBLEMS = 20
_ROUNDING = 0.5  # pixels; a box that sticks out by less is clipped without a word


class Frame(NamedTuple):
    """An image's upright size, and the way there from the labels' coordinates."""

    width: int
    height: int
    scale_x: float = 1
    scale_y: float = 1
    orientation: int = 1  # the EXIF turn that the labels still need


def build(draft: Draft, format: str, given: list[Path], *, strict: bool = True) -> Dataset:
    """`given` is every file in the folder that the user named, to count those not read."""
    root = draft.tree.root
    _release_borrowed_images(draft)
    images = track(draft.entries, "Reading images", len(draft.entries))
    frames = [_frame(draft, entry) for entry in images]
    samples: dict[str, Sample] = {}
    first_file: dict[str, Path] = {}
    splits: dict[str, dict[str, Sample]] = defaultdict(dict)
    for entry, frame, truth in zip(draft.entries, frames, _truths(draft, frames), strict=True):
        if frame is None:
            continue
        name = _name(entry, root, draft.origin)
        path = entry.path or root / name
        sample = Sample(
            name,
            path,
            *frame[:2],
            truth,
            entry.source_id,
            entry.is_crop,
            label=entry.label,
            frame=entry.frame,
        )
        known = samples.setdefault(name, sample)
        other = first_file.setdefault(name, entry.file)
        if known is not sample and not _same(known, sample):
            message = f"labels {name} differently from {other}. Remove one, or give one label file."
            draft.refuse(entry.file, "", message)
        folders = name.split("/")[:-1]
        if (
            entry.label is not None
            and folders[-1:]
            and draft.classes.get(folders[-1]) == entry.label
        ):
            folders.pop()  # a class may be called train
        for split in entry.splits or filter(None, map(standard_split, folders)):
            splits[split][name] = known
    labelled = {str(entry.path) for entry in draft.entries}  # text is quicker to hash than a path
    unlabelled = [path for path in draft.images if str(path) not in labelled]
    if "train" not in splits and _was_meant_to_train(draft, unlabelled):
        splits["train"] = {}  # so that training says why, and does not take the other splits
    _note_unlabelled(draft, unlabelled)
    unread = unread_files(draft, given)
    if draft.faults and strict:
        raise LabelError(_listing(f"{root}: the labels cannot be read as they are.", draft.faults))
    if strict and not any(len(sample.labels) for sample in samples.values()):
        missing = "boxes or image classes" if samples else "usable images"
        headline = f"{root}: no {missing} were found in its {format} labels. Check the export."
        raise DataError(_listing(headline, draft.problems))
    return draft.dataset_type(
        root,
        format,
        tuple(draft.classes),
        tuple(samples.values()),
        {split: tuple(members.values()) for split, members in splits.items()},
        (*draft.faults, *draft.problems),
        draft.class_ids,
        tuple(dict.fromkeys(draft.label_files)),
        task=draft.task,
        notices=tuple(notices_for((entry.file for entry in draft.entries), draft.tree)),
        unread_files=tuple(unread),
    )


def _release_borrowed_images(draft: Draft) -> None:
    """Where labels share an image, take it from those that only found a namesake of their own."""
    entries = [entry for entry in draft.entries if entry.path and entry.frame is None]
    if len({str(entry.path) for entry in entries}) == len(entries):
        return
    claims = defaultdict(list)
    for entry in entries:
        claims[entry.path].append(entry)
    for path, own in claims.items():
        if path and len(own) > 1:
            ranks = [_claim_rank(entry, path) for entry in own]
            for entry, rank in zip(own, ranks, strict=True):
                if rank < max(ranks):
                    entry.path = None


def _claim_rank(entry: Entry, path: Path) -> tuple[bool, bool]:
    """Whether the label has the image's own name, and whether it may be of the image's split."""
    stated = Path(entry.name.replace("\\", "/"))
    has_name = path.stem.casefold() in (stated.stem.casefold(), stated.name.casefold())
    split = folder_split(stated) or next(iter(entry.splits), folder_split(entry.file))
    return has_name, len({split, folder_split(path)} & {"train", "val", "test"}) < 2


def _was_meant_to_train(draft: Draft, unlabelled: list[Path]) -> bool:
    """Whether a list, an entry or a folder within what the user gave is named for training."""
    if "train" in draft.listed_splits or any("train" in entry.splits for entry in draft.entries):
        return True
    given = draft.asked.parent if draft.asked.suffix.lower() in (".yaml", ".yml") else draft.asked
    top = max(given, draft.tree.root, key=lambda path: len(path.parts))
    folders = {path.parent for path in unlabelled}
    parts = (part for f in folders if f.is_relative_to(top) for part in f.relative_to(top).parts)
    return "train" in map(standard_split, parts)


def _frame(draft: Draft, entry: Entry) -> Frame | None:
    """Hold the declared size against the image. None leaves the image out."""
    options = draft.options
    declared = entry.size if entry.size and all(0 < side < 2**31 for side in entry.size) else None
    if entry.path is None:
        if declared and not options.need_pictures:
            return Frame(*declared, *(declared if entry.fractions else (1, 1)))
        message = (
            f"its image {entry.name} was not found; left out. "
            "Put it beside the labels, or add --read pictures=FOLDER."
        )
        draft.note("missing picture", entry.file, "", message)
        return None
    if declared and entry.frame is not None:
        return Frame(*declared)
    try:
        width, height, orientation = header_of(entry.path)
    except PictureError as error:
        cause = str(error).removeprefix(f"{entry.path}: ")
        draft.note("unreadable picture", entry.path, "", cause)
        return None
    upright = width, height
    stored = upright[::-1] if orientation > 4 else upright
    on_stored = options.boxes_on == "stored"
    if options.boxes_on == "auto" and orientation != 1:
        on_stored = declared == stored != upright
        if on_stored:
            message = "was labelled without its EXIF turn; its boxes were turned with it."
            draft.note("turned boxes", entry.path, "", message)
        elif not (declared == upright != stored or entry.is_crop or entry.label is not None):
            message = (
                "has an EXIF turn that its labels may or may not include; taken as upright. "
                "If its boxes are misplaced, add --read boxes_on=stored."
            )
            draft.note("uncertain orientation", entry.path, "", message)
    drawn_on = stored if on_stored else upright
    turn = orientation if on_stored else 1
    if entry.fractions:
        return Frame(width, height, *drawn_on, turn)
    if declared is None or declared in (stored, upright) or options.wrong_size == "keep":
        return Frame(width, height, orientation=turn)
    if options.wrong_size == "scale":
        return Frame(width, height, drawn_on[0] / declared[0], drawn_on[1] / declared[1], turn)
    message = (
        f"gives {entry.path.name} as {declared[0]} x {declared[1]}, but it is {width} x {height}; "
        "left out. Add --read wrong_size=scale if it was resized after labelling, "
        "else --read wrong_size=keep."
    )
    draft.note("wrong size", entry.file, "", message)
    return None


def _upright(points: NDArray[np.float64], frames: NDArray[np.float64]) -> NDArray[np.float64]:
    """Move (N, K, 2) points into their upright images, given as (N, 5) fields of Frame."""
    points = points * frames[:, None, 2:4]
    turns = frames[:, 4]
    points[turns > 4] = points[turns > 4, :, ::-1]
    for axis, mirroring in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        rows = np.isin(turns, mirroring)
        points[rows, :, axis] = frames[rows, axis, None] - points[rows, :, axis]
    return points


def _upright_outline(outline: Outline | None, frame: Frame) -> Outline | None:
    if not isinstance(outline, Polygons):
        return None  # run lengths fit only the pixel grid that they were made on
    rings = (_upright(np.reshape(ring, (1, -1, 2)), np.array([frame])) for ring in outline.rings)
    return Polygons(tuple(tuple(ring.ravel().tolist()) for ring in rings))


def _repaired(draft: Draft, frames: list[Frame | None]) -> tuple[Boxes, NDArray[np.bool_]]:
    """Every box upright, sorted and clipped, and which of them to keep."""
    owners, _, _, places = np.array(draft.keys).reshape(-1, 4).T
    table = np.array([frame or Frame(0, 0) for frame in frames], float).reshape(-1, 5)[owners]
    written = np.array(draft.corners).reshape(-1, 2, 2)
    with np.errstate(over="ignore", invalid="ignore"):
        first, second = _upright(written, table).swapaxes(0, 1)
    corners = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    clipped = corners.clip(0, table[:, [0, 1, 0, 1]])
    wanted = table[:, 0] > 0
    filled = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    kept = (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])
    swapped = (written[:, 1] < written[:, 0]).any(axis=1)
    cut = (np.abs(corners - clipped) > _ROUNDING).any(axis=1)
    for kind, rows, message in [
        ("empty box", wanted & ~filled, "the box has no width or no height; dropped."),
        ("box outside", wanted & filled & ~kept, "the box lies outside the image; dropped."),
        ("swapped corners", kept & swapped, "the box's corners were in the wrong order; sorted."),
        ("clipped box", kept & cut, "the box reaches beyond the image; clipped."),
    ]:
        for owner, place in zip(owners[rows].tolist(), places[rows].tolist(), strict=True):
            entry = draft.entries[owner]
            draft.note(kind, entry.file, f"{entry.unit} {place}", message)
    return clipped, kept


def _truths(draft: Draft, frames: list[Frame | None]) -> list[Truth]:
    boxes, kept = _repaired(draft, frames)
    owners, labels, marks, _ = np.array(draft.keys).reshape(-1, 4).T
    rows = np.flatnonzero(kept)[np.argsort(owners[kept], kind="stable")]
    boxes, labels, marks = boxes[rows], labels[rows], marks[rows].astype(np.uint8)
    ignored = np.count_nonzero(marks != BoxFlag.OBJECT)
    if 2 * ignored > len(marks) and not draft.ignores_most_boxes:
        message = (
            f"{ignored} of {len(marks)} boxes are marked crowd, difficult or ignored, so they "
            "are neither learnt nor scored. Check the export."
        )
        draft.note("mostly ignored", draft.tree.root, "", message)
    stated = np.array(draft.areas)[rows]
    scales = np.array([frame.scale_x * frame.scale_y if frame else 1 for frame in frames])
    derived = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    areas = np.where(stated < 0, derived, stated * scales[owners[rows]])
    has_areas = bool((stated >= 0).any())
    all_outlines = [draft.outlines[row] for row in rows.tolist()]
    bounds = np.searchsorted(owners[rows], np.arange(len(frames) + 1)).tolist()
    truths = []
    for frame, own in zip(frames, map(slice, bounds, bounds[1:]), strict=True):
        outlines = all_outlines[own]
        if frame and frame[2:] != (1, 1, 1):
            outlines = [_upright_outline(outline, frame) for outline in outlines]
        own_areas = areas[own] if has_areas else None
        shapes = tuple(outlines) if any(outlines) else None
        truths.append(Truth(boxes[own], labels[own], marks[own], own_areas, shapes))
    return truths


def _name(entry: Entry, root: Path, origin: Path) -> str:
    if entry.path is None or entry.is_embedded or entry.frame is not None:
        return entry.name.replace("\\", "/")
    path, inside = str(entry.path), f"{root}{os.sep}"
    if path.startswith(inside):
        return path[len(inside) :].replace(os.sep, "/")
    try:
        return os.path.relpath(path, origin).replace(os.sep, "/")
    except ValueError:  # on Windows no relative path leads to another drive
        return entry.path.as_posix()


def _same(first: Sample, second: Sample) -> bool:
    return (
        first.label == second.label
        and np.array_equal(first.truth.boxes, second.truth.boxes)
        and np.array_equal(first.truth.labels, second.truth.labels)
    )


def _note_unlabelled(draft: Draft, unlabelled: list[Path]) -> None:
    """Report images that lie among labelled ones. Other folders may hold masks or previews."""
    if draft.asked.is_file() and len(draft.entries) == 1:
        return
    folders = {entry.path.parent for entry in draft.entries if entry.path} if unlabelled else set()
    for path in unlabelled:
        if path.parent in folders:
            draft.leave_out(path, "has no labels")


def _listing(headline: str, problems: list[Problem]) -> str:
    lines = [headline, *map(str, problems[:_SHOWN_PROBLEMS])]
    if len(problems) > _SHOWN_PROBLEMS:
        lines.append(f"... and {len(problems) - _SHOWN_PROBLEMS} more.")
    return "\n  ".join(lines)
