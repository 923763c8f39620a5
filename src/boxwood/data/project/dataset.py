"""Converting between a `Dataset` and the records of a studio project."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from boxwood.data.dataset import NOTICE, Dataset, Problem, Sample
from boxwood.data.project.database import FILE_NAME
from boxwood.data.project.reader import ProjectReader
from boxwood.data.project.records import (
    Box,
    BoxKind,
    ClassRecord,
    Corners,
    ImageRecord,
    ImageState,
    Origin,
    Outline,
)
from boxwood.errors import PictureError
from boxwood.io.images import read_header, reporting_read_errors
from boxwood.runtime.text import plural
from boxwood.structures import rotated
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import EVERY_CLASS, NO_TRACK, Annotations, BoxFlag, Detections
from boxwood.structures.keypoints import VISIBLE, Keypoints, is_labelled
from boxwood.structures.masks import object_areas

FORMAT = "studio"
RESIZED = "Restore the original file, or label it afresh."  # ends the problem of such a file
REPLACED = "has changed since it was labelled, so its labels may be those of another image."


def labelled_dataset(store: ProjectReader, *, check_images: bool = True) -> Dataset:
    """The images that a person finished, and the imported ones. Proposals are never among them.

    An image that was finished before a class was added is an ignore region for that class, so it
    neither teaches nor scores that it has none.
    """
    with store.reading():
        classes, task, skeleton = store.classes(), store.task, store.skeleton
        images = [image for state in ("labelled", "problem") for image in store.images(state)]
        labelled = {store.path(i.id): i for i in images if i.state.is_labelled}
        started, class_ids = store.count(ImageState.STARTED), store.get_value("class_ids", {})
        source_ids, crops = store.get_value("image_ids", {}), set(store.get_value("crops", []))
        unlabelled = tuple(
            store.path(image.id)
            for image in store.images("unfinished", outlines=False)
            if not {"val", "test"}.intersection(image.splits)
        )
    label_of: dict[int | None, int] = {one.id: label for label, one in enumerate(classes)}
    label_of[None] = EVERY_CLASS
    has_splits = any(image.splits for image in labelled.values())
    newest = max((image.finished_for for image in labelled.values()), default=0)
    # Where no image is finished for a class, its regions would leave training no background.
    too_new = {one.id for one in classes if one.since > newest}
    samples, problems = [], []
    splits: dict[str, list[Sample]] = defaultdict(list)
    for path, image in sorted(labelled.items(), key=lambda pair: pair[1].id):
        if check_images and (cause := _problem_with(image, path)):
            problems.append(Problem("unreadable picture", str(path), "", cause))
            continue
        size = image.width or 0, image.height or 0
        regions = [
            Box((0, 0, *size), one.id, BoxKind.REGION)
            for one in classes
            if one.since > image.finished_for and one.count
        ]
        boxes = [box for box in (*image.labels, *regions) if box.class_id not in too_new]
        truth = _truth(boxes, label_of, size)
        label = None if image.class_id is None else label_of[image.class_id]
        source_id, is_crop = source_ids.get(image.name), image.name in crops
        sample = Sample(image.name, path, *size, truth, source_id, is_crop, label=label)
        samples.append(sample)
        # In a set with splits, a newly labelled image would otherwise never be trained on.
        default = ["train"] if has_splits and image.state is ImageState.DONE else []
        for split in image.splits or default:
            splits[split].append(sample)
    file = store.folder / FILE_NAME
    if started:
        message = f"{plural(started, 'image')} edited but not finished in the studio; left out."
        problems.append(Problem("unfinished image", str(file), "", message))
    problems += [
        Problem("unfinished class", str(file), "", _describe_unchecked(one, one.id in too_new))
        for one in classes
        if one.unchecked
    ]
    is_model_labelled = any(image.model_labelled for image in labelled.values())
    notice = store.folder / NOTICE
    return Dataset(
        store.folder,
        FORMAT,
        tuple(one.name for one in classes),
        tuple(samples),
        {split: tuple(members) for split, members in splits.items()},
        tuple(problems),
        {one.name: class_ids[str(one.id)] for one in classes if str(one.id) in class_ids},
        (file,),
        task=task,
        notices=(notice,) if is_model_labelled and notice.is_file() else (),
        unlabelled=unlabelled,
        skeleton=skeleton if any(one.truth.keypoints is not None for one in samples) else None,
    )


def _describe_unchecked(one: ClassRecord, is_left_out: bool) -> str:
    effect = "its labels are left out" if is_left_out else "it is ignored in them"
    return (
        f"{plural(one.unchecked, 'image')} finished before '{one.name}' was added; {effect}. "
        "Finish them again in the studio."
    )


def fingerprint(path: Path) -> tuple[int, int]:
    """A file's size and CRC-32, which stay the same when it is copied or moved."""
    with reporting_read_errors(path):
        contents = path.read_bytes()
    return len(contents), zlib.crc32(contents)


def replacement_problem(image: ImageRecord, path: Path, size: tuple[int, int]) -> str | None:
    """Why a person's labels may not be those of the file, whose image has this size now."""
    if image.state is ImageState.TODO:
        return None
    if image.labels and size != (image.width, image.height):
        return (
            f"is now {size[0]} x {size[1]}, but was labelled at {image.width} x {image.height}. "
            f"{RESIZED}"
        )
    return REPLACED if has_other_file(image, path) else None


def has_other_file(image: ImageRecord, path: Path) -> bool:
    """Whether the file differs from the one that was recorded, in as far as one was."""
    if image.checksum is not None:
        return fingerprint(path) != (image.file_size, image.checksum)
    with reporting_read_errors(path):
        return image.file_size not in (None, path.stat().st_size)


def _problem_with(image: ImageRecord, path: Path) -> str | None:
    try:
        return replacement_problem(image, path, read_header(path)[:2])
    except PictureError as error:
        return str(error).removeprefix(f"{path}: ")


def _truth(
    boxes: Sequence[Box], label_of: Mapping[int | None, int], size: tuple[int, int]
) -> Annotations:
    corners = np.array([box.box for box in boxes], np.float64).reshape(-1, 4)
    stated = np.array([box.area for box in boxes], np.float64)  # NaN where there is none
    outlines = tuple(box.outline.shape(size) if box.outline else None for box in boxes)
    has_areas = not np.isnan(stated).all()
    tracks = np.array([NO_TRACK if box.track is None else box.track for box in boxes], np.int64)
    return Annotations(
        corners,
        np.array([label_of[box.class_id] for box in boxes], np.int64),
        np.array([box.kind.flag for box in boxes], np.uint8),
        np.where(np.isnan(stated), object_areas(corners, outlines), stated) if has_areas else None,
        outlines if any(box.outline for box in boxes) else None,
        tracks if (tracks != NO_TRACK).any() else None,
        _rotated_boxes(boxes),
        _keypoints(boxes),
    )


def _rotated_boxes(boxes: Sequence[Box]) -> rotated.RotatedBoxes | None:
    if not any(box.rotated_box for box in boxes):
        return None
    return rotated.canonical([box.rotated_box or (np.nan,) * 5 for box in boxes])


def _keypoints(boxes: Sequence[Box]) -> Keypoints | None:
    count = max((len(box.keypoints or ()) for box in boxes), default=0)
    if not count:
        return None
    return np.array([box.keypoints or np.zeros((count, 3)) for box in boxes], np.float64)


def _shapes_of(truth: Annotations) -> list[dict[str, Any]]:
    """Each row's rotated box and key points, as the fields of a `Box`."""
    shapes: list[dict[str, Any]] = [{} for _ in range(len(truth))]
    if truth.rotated_boxes is not None:
        for row in np.flatnonzero(truth.has_shape("rotated_boxes")):
            shapes[row]["rotated_box"] = tuple(truth.rotated_boxes[row].tolist())
    if truth.keypoints is not None:
        for row in np.flatnonzero(truth.has_shape("keypoints")):
            shapes[row]["keypoints"] = tuple(map(tuple, truth.keypoints[row].tolist()))
    return shapes


def moved_box(box: Box, corners: Corners) -> Box:
    """The box at other corners, with its shapes moved and stretched as it is."""
    if corners == box.box:
        return box
    table = _truth([replace(box, outline=None)], {box.class_id: 0}, (0, 0))
    (shapes,) = _shapes_of(table.move_to(np.array([corners])))
    return replace(box, box=corners, **shapes)


def imported_boxes(truth: Annotations, class_ids: Sequence[int]) -> tuple[Box, ...]:
    """A sample's annotations as records. `class_ids` has the id of each label."""
    boxes, shapes = [], _shapes_of(truth)
    for row, (x0, y0, x1, y1) in enumerate(truth.boxes.tolist()):
        corners = x0, y0, x1, y1
        label, track = int(truth.labels[row]), int(truth.track_ids[row])
        shape = truth.outlines[row] if truth.outlines else None
        box = Box(
            corners,
            None if label == EVERY_CLASS else class_ids[label],
            BoxKind[BoxFlag(truth.flags[row]).name],
            Origin.IMPORTED,
            outline=None if shape is None else Outline.of(shape, corners),
            track=None if track < 0 else track,
            area=None if truth.areas is None else float(truth.areas[row]),
            **shapes[row],
        )
        boxes.append(box)
    return tuple(boxes)


def proposed_boxes(found: Detections, class_ids: Sequence[int]) -> list[Box]:
    """A model's detections as records, without empty boxes or masks. `class_ids` is by label."""
    found = found[sizes(found.boxes).min(axis=1) > 0]
    labelled: dict[str, Any] = {"flags": np.full(len(found), BoxFlag.OBJECT, np.uint8)}
    if found.keypoints is not None:  # their scores are probabilities, and a label's are not
        points = np.dstack([found.keypoints[..., :2], np.full(found.keypoints.shape[:2], VISIBLE)])
        labelled["keypoints"] = np.where(is_labelled(found.keypoints)[..., None], points, 0.0)
    boxes = imported_boxes(Annotations.from_table(found, **labelled), class_ids)
    return [
        replace(box, origin=Origin.PROPOSED, score=score, outline=_unless_empty(box.outline))
        for box, score in zip(boxes, found.scores.tolist(), strict=True)
    ]


def _unless_empty(mask: Outline | None) -> Outline | None:
    """An empty mask cannot be seen, so it would be accepted, and then teach that there is none."""
    return mask if mask and mask.runs and any(mask.runs[1::2]) else None
