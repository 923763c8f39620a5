"""Choosing the images to train on, to validate on and to score."""

import logging
import os
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.groups import group_related, original_of, sequence_ranks, video_of
from boxwood.data.loading import map_readable
from boxwood.data.names import standard_split
from boxwood.data.phash import Hashes, has_near_duplicate, phash
from boxwood.data.splits import hold_out, hold_out_segments
from boxwood.errors import DataError
from boxwood.io.images import white_level
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.runtime.text import plural
from boxwood.tasks.held_out import find_held_out, record_held_out

log = logging.getLogger(__name__)

SplitName = str | os.PathLike[str]  # a split's name, or a text file that lists images


@dataclass(frozen=True, slots=True, eq=False)
class SplitRequest:
    """A data set and the user's choice of its images; `boxwood.train` describes the fields."""

    data: Dataset
    split: SplitName | None = None
    val: SplitName | Dataset | None = None
    negatives: str | os.PathLike[str] | None = None
    needs_val: bool = False  # hold images out even if the task could cross-validate


@dataclass(frozen=True, slots=True, eq=False)
class Splits:
    """The images of one training. Those of `train` are known to be readable."""

    train: Dataset
    val: Dataset  # empty where the task cross-validates
    train_hashes: Hashes  # the perceptual hash of each training image
    white: int | None  # the white level of 16-bit images
    notes: tuple[str, ...] = ()  # what a reader of the validation scores must know
    held_out: dict[str, bytes] = field(default_factory=dict)  # for the model's card


def named_splits(request: SplitRequest) -> tuple[Dataset, Dataset | None]:
    """The images to train on, and those to validate on if the user or the data set names any."""
    data, val = request.data, None
    if isinstance(request.val, Dataset):
        val = request.val.with_classes(data.classes)
    elif request.val is not None:
        val = data.split(request.val)
    elif data.splits.get("val"):
        val = data.split("val")

    if request.split is not None:
        train = data.split(request.split)
    else:
        test_names = {sample.name for sample in data.splits.get("test", ())}
        candidates = data.splits.get("train", data.samples)
        train = data.subset(sample for sample in candidates if sample.name not in test_names)
    if val is not None:
        val_keys = {(sample.path, sample.name) for sample in val}
        rest = train.subset(s for s in train if (s.path, s.name) not in val_keys)
        if request.val is None and not (len(rest) and val.object_counts().any()):
            val = None  # the data set's own `val` is all there is to train on, or has no labels
        else:
            train = rest
    if not train.object_counts().any():
        raise DataError(
            f"{data.root}: there are no boxes or classes in the {plural(len(train), 'image')} left "
            "for training. Label some, or name the images to train on with --split."
        )
    return train, val


def read_training_images(train: Dataset, threads: int) -> tuple[Dataset, Hashes, int | None]:
    """The images that can be read, their perceptual hashes, and their white level."""
    white = white_level(sample.path for sample in train if sample.frame is None)
    readable, hashes = map_readable(train.with_white(white), phash, "Reading", threads)
    return readable, np.stack(hashes), white


def split_with_validation(
    request: SplitRequest, train: Dataset, val: Dataset | None, context: TrainContext
) -> Splits:
    """Read the images of `named_splits`, and hold some out of `train` if there is no `val`."""
    train, hashes, white = read_training_images(train, context.threads)
    if val is None:
        return _hold_out_validation(train, hashes, white, context.seed)
    val, listed = map_readable(val.with_white(white), phash, "Reading", context.threads)
    if not val.object_counts().any():
        raise DataError(
            f"{train.root}: there are no boxes of these classes in the "
            f"{plural(len(val), 'validation image')}. Name others with --val, or leave it out."
        )
    log.info("Training on %s, validating on %d.", plural(len(train), "image"), len(val))
    val_hashes = np.stack(listed)
    held_out = {} if request.data.splits.get("val") else record_held_out(val, val_hashes)
    return Splits(
        train, val, hashes, white, _leakage_notes(val, val_hashes, train, hashes), held_out
    )


def _hold_out_validation(data: Dataset, hashes: Hashes, white: int | None, seed: int) -> Splits:
    groups = group_related(data, hashes)
    is_val = hold_out(data, groups, seed)
    in_segment, in_gap = hold_out_segments(data, groups, sequence_ranks(data), is_val)
    is_val |= in_segment
    is_train = ~(is_val | in_gap)
    train, val = data.subset(compress(data, is_train)), data.subset(compress(data, is_val))
    if not val.object_counts().any():
        raise DataError(
            f"{data.root}: too few images have boxes to hold any out for validation. "
            "Label more images: a few hundred objects in 50 or more is a good start."
        )
    log.info(
        "Training on %s, holding out %d for validation.", plural(len(train), "image"), len(val)
    )
    notes = []
    if in_segment.any():
        notes.append(
            "Most images come from one video or scene, so validation uses a late part of it "
            f"({plural(in_segment.sum(), 'image')}, after a gap of {in_gap.sum()}). "
            "Expect lower scores on another scene."
        )
    held_out = record_held_out(val, hashes[is_val])
    return Splits(train, val, hashes[is_train], white, tuple(notes), held_out)


def _leakage_notes(
    val: Dataset, val_hashes: Hashes, train: Dataset, train_hashes: Hashes
) -> tuple[str, ...]:
    origins = {video_of(sample) or original_of(sample) for sample in train} - {None}
    shares_origin = [(video_of(sample) or original_of(sample)) in origins for sample in val]
    leaked = (has_near_duplicate(val_hashes, train_hashes) | shares_origin).sum()
    if not leaked:
        return ()
    return (
        f"The training images include near-duplicates of {leaked} of the "
        f"{plural(len(val), 'validation image')}, or frames of the same video, so the score is "
        "too high.",
    )


def split_to_score(
    data: Dataset, split: SplitName | None, model: Model | None
) -> tuple[Dataset, str | None]:
    """The images to score, and which they are in words; None stands for all of them.

    They are `split`, else `test`, else `val`, else all. Where the data set has no `val`, the
    images that the training of `model` held out of it take that name.
    """
    if split == "all" and "all" not in data.splits:
        return data, None
    name = split or next((name for name in ("test", "val") if data.splits.get(name)), None)
    if name is None:
        wants_val = not data.whole  # a subset is the caller's own choice of images
    else:
        wants_val = standard_split(os.fspath(name)) == "val" and not data.splits.get("val")
    if model and wants_val and (held_out := find_held_out(model, data)):
        return data.subset(held_out), "the images that training held out"
    return (data.split(name), f"split {name}") if name else (data, None)
