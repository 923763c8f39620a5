"""A held-out set that grows with the labels, and that no training image ever joins."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.groups import group_related
from boxwood.data.phash import Hashes
from boxwood.data.splits import hold_out
from boxwood.errors import DataError
from boxwood.runtime.text import plural

_MAX_SHARE = 0.2  # while this share is held out, new groups all go to training


@dataclass(frozen=True, slots=True)
class HeldOutSplit:
    """The names of the images that models have been trained on, and of those that none has."""

    trained: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()

    def divide(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """The training images and the held-out images of `data`."""
        return (
            data.subset(sample for sample in data if sample.name in self.trained),
            data.subset(sample for sample in data if sample.name in self.held_out),
        )


def extend_split(split: HeldOutSplit, data: Dataset, hashes: Hashes) -> HeldOutSplit:
    """Add the new images to the split. Near-duplicates and frames of one video stay together.

    Args:
        hashes: (N, 32) the perceptual hash of each image of `data`.
    """
    groups = group_related(data, hashes)
    # A group with most of the images, such as the only video, must be divided between the parts.
    is_dominant = np.bincount(groups)[groups] > len(data) / 2
    alone = len(data) + np.arange(len(data))
    for grouping in np.where(is_dominant, alone, groups), alone:
        assigned = _assign_groups(split, data, grouping)
        if all(part.object_counts().any() for part in assigned.divide(data)):
            return assigned
    raise DataError(
        f"The {plural(len(data), 'finished image')} show too few examples to train on some and "
        "hold others out. Label more images, so that each class is in two or more."
    )


def _assign_groups(split: HeldOutSplit, data: Dataset, groups: np.ndarray) -> HeldOutSplit:
    names = [sample.name for sample in data]
    was_trained = np.array([name in split.trained for name in names])
    was_held = np.array([name in split.held_out for name in names])
    joins_trained = np.isin(groups, groups[was_trained])
    joins_held = np.isin(groups, groups[was_held])
    is_held = was_held | (joins_held & ~joins_trained)
    is_free = ~(joins_trained | joins_held)
    has_objects = data.subset(compress(data, is_held)).object_counts().any()
    if is_free.any() and (is_held.mean() < _MAX_SHARE or not has_objects):
        is_held[is_free] = hold_out(data.subset(compress(data, is_free)), groups[is_free], seed=0)
    return HeldOutSplit(
        split.trained.union(compress(names, ~is_held)),
        split.held_out.union(compress(names, is_held)),
    )
