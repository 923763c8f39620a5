"""Holding pictures out of training."""

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset

HELD_OUT_SHARE = 0.15
_MOST_HELD_OUT = 2000  # pictures


def hold_out(data: Dataset, groups: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """(N,) which pictures to validate on, so that each class gives about the same share.

    Args:
        groups: (N,) pictures with the same number stay on one side. A class whose objects are
            all in one group stays in training.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    # Objects by group and class. The last column counts pictures, so empty ones are shared too.
    held = np.zeros((group_of.max() + 1, len(data.classes) + 1))
    for group, sample in zip(group_of, data, strict=True):
        np.add.at(held[group], [*sample.truth.labels[sample.truth.counted], -1], 1)
    totals = held.sum(axis=0)
    wanted = totals * min(HELD_OUT_SHARE, _MOST_HELD_OUT / len(data))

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
