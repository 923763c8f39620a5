"""Deciding which pictures train, which validate and which are scored."""

import logging
import os
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from boxwood.data.dataset import Dataset, Task
from boxwood.data.families import families, order_of, original_of, video_of
from boxwood.data.fingerprints import Fingerprints, among, fingerprint
from boxwood.data.names import some, standard_split
from boxwood.data.splits import hold_out, hold_out_stretches
from boxwood.errors import DataError
from boxwood.formats import read_backgrounds, read_dataset
from boxwood.media.pictures import white_level
from boxwood.model.family import Job
from boxwood.model.trained import Model
from boxwood.workflows.held_out import find_held_out, record_held_out
from boxwood.workflows.pictures import over_pictures, with_white

log = logging.getLogger(__name__)

Split = str | os.PathLike[str]  # a split's name, or a text file that lists pictures


@dataclass(frozen=True, slots=True, eq=False)
class Parts:
    """Readable pictures, divided for one training."""

    train: Dataset
    val: Dataset
    fingerprints: Fingerprints  # of `train`
    white: int | None
    notes: tuple[str, ...] = ()  # what a reader of the validation scores must know
    held_out: dict[str, bytes] = field(default_factory=dict)  # for the card


def as_dataset(data: Dataset | str | os.PathLike[str]) -> Dataset:
    return data if isinstance(data, Dataset) else read_dataset(data)


def part_to_score(data: Dataset, split: Split | None, model: Model | None) -> tuple[Dataset, str]:
    """The images to score, and which they are, in words.

    They are `split`, else `test`, else `val`, else all. Where the data set has no `val`, the
    images that the training of `model` held out of it take that name.
    """
    if split == "all" and "all" not in data.splits:
        return data, "all pictures"
    name = split or next((name for name in ("test", "val") if data.splits.get(name)), None)
    if name is None:
        wants_val = not data.whole  # a subset is the caller's own choice of images
    else:
        wants_val = standard_split(os.fspath(name)) == "val" and not data.splits.get("val")
    if model and wants_val and (held_out := find_held_out(model, data)):
        return data.subset(held_out), "the images that training held out"
    return (data.split(name), f"split {name}") if name else (data, "all pictures")


def divide(
    data: Dataset,
    split: Split | None,
    val: Split | Dataset | None,
    negatives: str | os.PathLike[str] | None,
    job: Job,
) -> Parts:
    """Choose the pictures for `train`, which documents the arguments."""
    learnt, given = named_parts(data, split, val)
    if negatives is not None:
        learnt = learnt.subset([*learnt, *read_backgrounds(negatives)])
    white = white_level(sample.path for sample in learnt if sample.frame is None)
    learnt, listed = over_pictures(with_white(learnt, white), fingerprint, "Reading", job.threads)
    prints = np.stack(listed)
    if given is not None:
        held_out, listed = over_pictures(
            with_white(given, white), fingerprint, "Reading", job.threads
        )
        if not held_out.object_counts().any():
            raise DataError(
                f"{data.root}: the {len(held_out)} validation pictures hold no boxes of these "
                "classes. Name others with --val, or leave it out."
            )
        log.info("Training on %d pictures, validating on %d.", len(learnt), len(held_out))
        notes = _overlap(held_out, np.stack(listed), learnt, prints)
        record = {} if data.splits.get("val") else record_held_out(held_out, np.stack(listed))
        return Parts(learnt, held_out, prints, white, notes, record)

    groups = families(learnt, prints)
    held = hold_out(learnt, groups, job.seed)
    stretch, gap = hold_out_stretches(learnt, groups, order_of(learnt), held)
    held |= stretch
    kept = ~(held | gap)
    rest, held_out = learnt.subset(compress(learnt, kept)), learnt.subset(compress(learnt, held))
    if not held_out.object_counts().any():
        raise DataError(
            f"{data.root}: too few pictures have boxes to hold any out for validation. "
            "Label more pictures: a few hundred objects in 50 or more is a good start."
        )
    log.info("Training on %d pictures, holding out %d for validation.", len(rest), len(held_out))
    notes = ()
    if stretch.any():
        notes = (
            f"Too many pictures are of one video or scene to keep it on one side, so "
            f"{stretch.sum()} validation pictures are a stretch of it, with {gap.sum()} beside "
            "them left unused. Expect lower scores on another scene.",
        )
    return Parts(
        rest, held_out, prints[kept], white, notes, record_held_out(held_out, prints[held])
    )


def _overlap(
    val: Dataset, val_prints: Fingerprints, train: Dataset, train_prints: Fingerprints
) -> tuple[str, ...]:
    sources = {video_of(sample) or original_of(sample) for sample in train} - {None}
    related = [(video_of(sample) or original_of(sample)) in sources for sample in val]
    if not (seen := (among(val_prints, train_prints) | related).sum()):
        return ()
    return (
        f"{seen} of the {len(val)} validation pictures are near copies of training pictures, or "
        "frames of the same video, so the score flatters the model.",
    )


def need_task(data: Dataset, task: Task) -> None:
    if data.task == task:
        return
    if task == "detect":
        raise DataError(
            f"{data.root}: is a folder a class ({some(data.classes)}), which labels whole "
            "pictures, and detectors need boxes. Use a classifier, or draw boxes and export them."
        )
    raise DataError(
        f"{data.root}: is labelled with boxes ({data.format}), and classifiers need a folder a "
        "class. Use a detector or, if the folders are the classes, --format folders."
    )


def named_parts(
    data: Dataset, split: Split | None, val: Split | Dataset | None
) -> tuple[Dataset, Dataset | None]:
    """The pictures to learn from, and those to validate on if the user or the data name any."""
    given = None
    if val is not None:
        given = (val if isinstance(val, Dataset) else data.split(val)).with_classes(data.classes)
    elif data.splits.get("val"):
        given = data.split("val")

    if split is not None:
        learnt = data.split(split)
    else:
        tested = {sample.name for sample in data.splits.get("test", ())}
        pool = data.splits.get("train", data.samples)
        if (
            data.task == "detect"
            and "train" in data.splits
            and not any(len(sample.truth) for sample in pool)
        ):
            cause = (
                f"the labels of all its {len(pool)} pictures are empty"
                if pool
                else "its pictures or their label files are missing or empty"
            )
            raise DataError(
                f"{data.root}: the train split holds no boxes: {cause}. Export it again, "
                "or name other pictures to learn from with --split."
            )
        learnt = data.subset(sample for sample in pool if sample.name not in tested)
    if given is not None:
        validated = {(sample.path, sample.name) for sample in given}
        rest = learnt.subset(s for s in learnt if (s.path, s.name) not in validated)
        if val is None and not (len(rest) and given.object_counts().any()):
            given = None  # the data set's own `val` is all there is to learn from, or is empty
        else:
            learnt = rest
    if not learnt.object_counts().any():
        raise DataError(
            f"{data.root}: the {len(learnt)} pictures left for training hold no boxes. "
            "Label some, or name the pictures to learn from with --split."
        )
    return learnt, given
