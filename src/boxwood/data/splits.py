"""Holding images out for validation, and stratified folds for cross-validation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset

HELD_OUT_SHARE = 0.15
_MAX_HELD_OUT = 2000  # images
_MIN_SEGMENT = 8  # frames; a shorter group is cut only as a last resort, and without a gap
_MAX_GAP = 50  # frames
_MAX_VIDEO_SHARE = 0.9  # of a class's images


def hold_out(data: Dataset, groups: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """(N,) which images to validate on, so that each class gives about the same share.

    Args:
        groups: (N,) images with the same id stay in one split. A class whose objects are all in one
            group stays in training.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    # Objects by group and class. The last column counts images, to split empty ones evenly too.
    counts = np.zeros((group_of.max() + 1, len(data.classes) + 1))
    for group, sample in zip(group_of, data, strict=True):
        np.add.at(counts[group], [*sample.object_labels, -1], 1)
    totals = counts.sum(axis=0)
    quota = totals * _held_out_share(data)
    order = np.random.default_rng(seed).permutation(len(counts))
    chosen, taken = np.zeros(len(counts), bool), np.zeros_like(totals)
    for column in [*np.argsort(totals[:-1], kind="stable"), -1]:  # rare classes first
        for group in order[counts[order, column] > 0]:
            if taken[column] >= quota[column]:
                break
            after = taken + counts[group]
            overshoots = taken[column] > 0 and after[column] > 1.5 * quota[column]
            if not (chosen[group] or overshoots or (after > totals / 2).any()):
                chosen[group], taken = True, after
    return chosen[group_of]


def hold_out_segments(
    data: Dataset, groups: NDArray[np.intp], ranks: NDArray[np.intp], held: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Hold out the end of a group, such as one long video, for classes that got too few images.

    Args:
        ranks: (N,) the images' order in time. Equal ranks stay in one split.
        held: (N,) what `hold_out` chose.

    Returns:
        (N,) the extra validation images, and (N,) the gap around them, which is not used at all.
    """
    segment, gap = np.zeros_like(held), np.zeros_like(held)
    owners = np.repeat(np.arange(len(data)), [len(sample.object_labels) for sample in data])
    labels = np.concatenate([sample.object_labels for sample in data])
    share = _held_out_share(data)
    for label in np.argsort(-np.bincount(labels), kind="stable"):
        counts = np.bincount(owners[labels == label], minlength=len(data))
        if counts[held | segment].sum() >= counts.sum() * share / 3:
            continue
        members = groups == np.bincount(groups, counts * ~held).argmax()
        steps, step_of = np.unique(ranks[members], return_inverse=True)
        # Cut a group shorter than `_MIN_SEGMENT` only if the class has no other validation image.
        shortest = _MIN_SEGMENT if (held | segment)[owners].any() else 2
        if len(steps) < shortest or segment[members].any():
            continue
        start, stop = _last_segment(np.bincount(step_of, counts[members]), share)
        margin = min(math.ceil(len(steps) / 20), _MAX_GAP) if len(steps) >= _MIN_SEGMENT else 0
        inside = (start <= step_of) & (step_of < stop)
        near = (start - margin <= step_of) & (step_of < stop + margin)
        if counts[members][~near].any():
            segment[members], gap[members] = inside, near & ~inside
    return segment, gap


def _last_segment(objects: NDArray[Any], share: float) -> tuple[int, int]:
    """The start and stop of the last frames that hold this share of the objects."""
    counts = objects.cumsum()
    last = int(np.flatnonzero(objects)[-1])
    start = min(int(np.searchsorted(counts, (1 - share) * counts[-1])) + 1, last)
    return start, max(last + 1, start + round(share * len(objects)))


def _held_out_share(data: Dataset) -> float:
    return min(HELD_OUT_SHARE, _MAX_HELD_OUT / len(data))


def stratified_folds(
    labels: NDArray[np.int64 | np.bool_],
    groups: NDArray[np.intp],
    count: int,
    seed: int,
    *,
    keep_groups: bool = False,
    has_videos: bool = False,
) -> NDArray[np.int64]:
    """(N,) a fold for each image, so that each class is spread evenly over at least two folds.

    A group stays in one fold, unless it holds most of a class or, with `keep_groups`, all of one.

    Args:
        labels: (N,) the class of each image, or (N, classes) which classes it has.
        has_videos: Groups are videos, and cutting one inflates the score. So one is cut only if it
            holds nearly all of a class. Fold 0, which a network never trains on, is the smallest.
    """
    groups, max_share = groups.copy(), _MAX_VIDEO_SHARE if has_videos else 0.5
    # An entry for each label of each image.
    owners, labels = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(labels)), labels)
    for label in np.unique(labels):
        rows = owners[labels == label]
        members = rows[groups[rows] == np.bincount(groups[rows]).argmax()]
        share = len(members) / len(rows)
        is_too_large = share == 1 if keep_groups else share > max_share
        if is_too_large:  # cut into contiguous segments, as neighbours are similar
            groups[members] = groups.max() + 1 + np.arange(len(members)) * count // len(members)
    _, group_of = np.unique(groups, return_inverse=True)
    shares = np.zeros((group_of.max() + 1, labels.max() + 1))  # of each class, by group
    np.add.at(shares, (group_of[owners], labels), 1 / np.bincount(labels)[labels])
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    fold_sizes, folds = np.zeros((count, shares.shape[1])), np.empty(len(shares), np.int64)
    for group in shuffled[np.argsort(-shares[shuffled].max(axis=1), kind="stable")]:
        main_class = shares[group].argmax()
        folds[group] = np.lexsort((fold_sizes.sum(axis=1), fold_sizes[:, main_class]))[0]
        fold_sizes[folds[group]] += shares[group]
    if has_videos:  # make fold 0 the smallest of those with the most classes
        first = np.lexsort((fold_sizes.sum(axis=1), (fold_sizes == 0).sum(axis=1)))[0]
        folds = (folds - first) % count
    sample_folds = folds[group_of]
    for label in np.flatnonzero((fold_sizes > 0).sum(axis=0) == 1):  # all in one fold
        sample_folds[owners[np.argmax(labels == label)]] += 1
    return np.asarray(sample_folds % count)
