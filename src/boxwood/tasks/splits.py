"""Choosing the images to train on, to validate on and to score."""

import hashlib
import logging
import os
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.groups import group_related, original_of, sequence_ranks, video_of
from boxwood.data.loading import map_readable, map_samples
from boxwood.data.names import standard_split
from boxwood.data.phash import MAX_DISTANCE, Hashes, hamming_distances, has_near_duplicate, phash
from boxwood.data.splits import hold_out, hold_out_segments
from boxwood.errors import DataError
from boxwood.io.images import white_level
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.runtime.events import Failure
from boxwood.runtime.text import plural
from boxwood.structures.roi import WHOLE_IMAGE, RegionOfInterest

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
    notes: tuple[str, ...] = ()  # caveats to show with the validation scores
    held_out: dict[str, bytes] = field(default_factory=dict)  # for the model's card
    roi: RegionOfInterest = WHOLE_IMAGE  # what an anomaly detector is to inspect


def named_splits(request: SplitRequest) -> tuple[Dataset, Dataset | None]:
    """The images to train on, and those to validate on if the user or the data set names any."""
    data, val = request.data, None
    if isinstance(request.val, Dataset):
        val = request.val.with_classes(data.classes).with_skeleton(data.skeleton)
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
    val, hash_rows = map_readable(val.with_white(white), phash, "Reading", context.threads)
    if not val.object_counts().any():
        raise DataError(
            f"{train.root}: there are no boxes of these classes in the "
            f"{plural(len(val), 'validation image')}. Name others with --val, or leave it out."
        )
    log.info("Training on %s, validating on %d.", plural(len(train), "image"), len(val))
    val_hashes = np.stack(hash_rows)
    held_out = {} if request.data.splits.get("val") else _record_held_out(val, val_hashes)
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
            f"({plural(int(in_segment.sum()), 'image')}, after a gap of {in_gap.sum()}). "
            "Expect lower scores on another scene."
        )
    held_out = _record_held_out(val, hashes[is_val])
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
    if model and wants_val and (held_out := _find_held_out(model, data)):
        return data.subset(held_out), "the images that training held out"
    return (data.split(name), f"split {name}") if name else (data, None)


def _record_held_out(val: Dataset, hashes: Hashes) -> dict[str, bytes]:
    """A card's `held_out`, by which `eval` finds these images again. `hashes` is (N, 32).

    Each image is a digest of its name, and its perceptual hash. The digest finds candidates without
    decoding other images, and keeps file names out of the model. The hash tells them from another
    data set's images with the same names.
    """
    return {_name_digest(sample): row.tobytes() for sample, row in zip(val, hashes, strict=True)}


def _find_held_out(model: Model, data: Dataset) -> tuple[Sample, ...]:
    """The model's validation images in `data`; none unless at least half of them are there."""
    recorded = model.card.held_out
    candidates = data.subset(sample for sample in data if _name_digest(sample) in recorded)
    names = set()
    scaled = candidates.with_white(model.card.white)
    for sample, found in map_samples(scaled, phash, "Reading", model.threads):
        if isinstance(found, Failure):
            names.add(sample.name)  # so that scoring reports it
            continue
        expected = np.frombuffer(recorded[_name_digest(sample)], np.uint8)
        if hamming_distances(found[None], expected[None])[0] <= MAX_DISTANCE:
            names.add(sample.name)
    if 2 * len(names) < len(recorded):
        return ()
    return tuple(sample for sample in candidates if sample.name in names)


def _name_digest(sample: Sample) -> str:
    return hashlib.blake2b(ascii(sample.name).encode(), digest_size=8).hexdigest()
