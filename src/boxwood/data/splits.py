"""Holding images out of training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset

HELD_OUT_SHARE = 0.15
_MOST_HELD_OUT = 2000  # images
_SHORTEST_CUT = 8  # frames; a shorter group is cut only as a last resort, and without a gap
_WIDEST_GAP = 50  # frames


def hold_out(data: Dataset, groups: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """(N,) which images to validate on, so that each class gives about the same share.

    Args:
        groups: (N,) images with the same number stay on one side. A class whose objects are
            all in one group stays in training.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    # Objects by group and class. The last column counts images, so empty ones are shared too.
    held = np.zeros((group_of.max() + 1, len(data.classes) + 1))
    for group, sample in zip(group_of, data, strict=True):
        np.add.at(held[group], [*sample.object_labels, -1], 1)
    totals = held.sum(axis=0)
    wanted = totals * _share(data)

    order = np.random.default_rng(seed).permutation(len(held))
    chosen, taken = np.zeros(len(held), bool), np.zeros_like(totals)
    for column in [*np.argsort(totals[:-1], kind="stable"), -1]:  # rare classes first
        for group in order[held[order, column] > 0]:
            if taken[column] >= wanted[column]:
                break
            overshoots = (
                taken[column] and taken[column] + held[group, column] > 1.5 * wanted[column]
            )
            if not (chosen[group] or overshoots or (taken + held[group] > totals / 2).any()):
                chosen[group] = True
                taken += held[group]
    return chosen[group_of]


def hold_out_segments(
    data: Dataset, groups: NDArray[np.intp], ranks: NDArray[np.intp], held: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where whole groups gave a class next to nothing, as one long video does, cut into a group.

    Args:
        ranks: (N,) the images' order in time. Equal ranks stay on one side.
        held: (N,) what `hold_out` chose.

    Returns:
        (N,) the further images to validate on, and (N,) those around them, which neither
        side gets.
    """
    stretch, gap = np.zeros_like(held), np.zeros_like(held)
    owners = np.repeat(np.arange(len(data)), [len(sample.object_labels) for sample in data])
    labels = np.concatenate([sample.object_labels for sample in data])
    share = _share(data)
    for label in np.argsort(-np.bincount(labels), kind="stable"):
        shown = np.bincount(owners[labels == label], minlength=len(data))
        if shown[held | stretch].sum() >= shown.sum() * share / 3:
            continue
        members = groups == np.bincount(groups, shown * ~held).argmax()
        steps, step_of = np.unique(ranks[members], return_inverse=True)
        # A few copies of one image are not worth parting, unless there is nothing else.
        shortest = _SHORTEST_CUT if (held | stretch)[owners].any() else 2
        if len(steps) < shortest or stretch[members].any():
            continue
        start, stop = _late_stretch(np.bincount(step_of, shown[members]), share)
        margin = min(-(-len(steps) // 20), _WIDEST_GAP) if len(steps) >= _SHORTEST_CUT else 0
        inside = (start <= step_of) & (step_of < stop)
        near = (start - margin <= step_of) & (step_of < stop + margin)
        if shown[members][~near].any():
            stretch[members], gap[members] = inside, near & ~inside
    return stretch, gap


def _late_stretch(objects: NDArray[Any], share: float) -> tuple[int, int]:
    """The start and stop of the last frames that hold this share of the objects."""
    shown = objects.cumsum()
    last = int(np.flatnonzero(objects)[-1])
    start = min(int(np.searchsorted(shown, (1 - share) * shown[-1])) + 1, last)
    return start, max(last + 1, start + round(share * len(objects)))


def _share(data: Dataset) -> float:
    return min(HELD_OUT_SHARE, _MOST_HELD_OUT / len(data))


def stratified_folds(
    labels: NDArray[np.int64], groups: NDArray[np.intp], count: int, seed: int
) -> NDArray[np.int64]:
    """(N,) a fold for each image, so that each class is spread evenly, and over two at least.

    A group stays in one fold, unless it holds most of a class.
    """
    groups = groups.copy()
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        members = rows[groups[rows] == np.bincount(groups[rows]).argmax()]
        if 2 * len(members) > len(rows):  # into stretches, since neighbours are the most alike
            groups[members] = groups.max() + 1 + np.arange(len(members)) * count // len(members)
    _, group_of = np.unique(groups, return_inverse=True)
    held = np.zeros((group_of.max() + 1, labels.max() + 1))
    np.add.at(held, (group_of, labels), 1 / np.bincount(labels)[labels])
    shuffled = np.random.default_rng(seed).permutation(len(held))
    loads, folds = np.zeros((count, held.shape[1])), np.empty(len(held), np.int64)
    for group in shuffled[np.argsort(-held[shuffled].max(axis=1), kind="stable")]:
        folds[group] = np.lexsort((loads.sum(axis=1), loads[:, held[group].argmax()]))[0]
        loads[folds[group]] += held[group]
    dealt = folds[group_of]
    for label in np.flatnonzero((loads > 0).sum(axis=0) == 1):  # tied to other classes' groups
        dealt[np.argmax(labels == label)] += 1
    return np.asarray(dealt % count)
