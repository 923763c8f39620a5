"""Grouping repeated photographs of one part, so that they stay in one split.

Different parts on a production line can be as alike as copies are in other data. So two images are
only linked if their perceptual hashes, which ignore exposure, are much closer than those of two
images taken at random.
"""

import math
import re

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.groups import connected_groups, original_of
from boxwood.data.phash import Hashes, Indices, duplicate_pairs, hamming_distances

_SHOT = re.compile(r"(?<![a-z])(exp(osure)?|shot|take|light|view|cam(era)?)[-_ ]?\d+")
_NEIGHBOUR_SHARE = 0.75  # of the typical distance; for images adjacent in name order
_COPY_SHARE = 0.25  # of the typical distance; for any two images
_REACH = 3  # how many places apart, in the order of their names, neighbours may be
_MAX_GROUP_SHARE = 0.1  # of the images
_MIN_GROUP_LIMIT = 6  # images


def group_shots(data: Dataset, hashes: Hashes) -> Indices:
    """(N,) group ids from 0. A very large group, such as one video, is cut into segments."""
    count = len(data)
    random = np.random.default_rng(0).integers(count, size=(1000, 2))
    usual = np.median(_distances(hashes, random))
    numbers = [[int(n) for n in re.findall(r"\d{1,18}", sample.path.stem)] for sample in data]
    # The shot's number may come after the part's, or before it.
    forwards = np.array(sorted(range(count), key=lambda row: numbers[row]), np.intp)
    backwards = np.array(sorted(range(count), key=lambda row: numbers[row][::-1]), np.intp)
    neighbours = np.vstack(
        [
            np.column_stack([order[:-step], order[step:]])
            for order in (forwards, backwards)
            for step in range(1, _REACH + 1)
        ]
    )
    copies = duplicate_pairs(hashes)
    first: dict[str, int] = {}
    named = [(row, first.setdefault(_part_name(sample), row)) for row, sample in enumerate(data)]
    edges = np.vstack(
        [
            neighbours[_distances(hashes, neighbours) < _NEIGHBOUR_SHARE * usual],
            copies[_distances(hashes, copies) <= _COPY_SHARE * usual],
            np.array(named, np.intp),
        ]
    )
    return _cut_large_groups(connected_groups(edges, count), forwards)


def hold_out_groups(groups: Indices, count: int, seed: int) -> NDArray[np.bool_]:
    """(N,) a random choice of whole groups that has at least `count` images."""
    sizes = np.bincount(groups)
    order = np.random.default_rng(seed).permutation(len(sizes))
    before = sizes[order].cumsum() - sizes[order]
    return np.isin(groups, order[before < count])


def _distances(hashes: Hashes, pairs: Indices) -> NDArray[np.int64]:
    return hamming_distances(hashes[pairs[:, 0]], hashes[pairs[:, 1]])


def _part_name(sample: Sample) -> str:
    """The image's name without words such as `shot2`, if a number remains to tell parts apart."""
    rest = _SHOT.sub("", sample.name.casefold())
    has_number = re.search(r"\d", rest.rpartition(".")[0])
    return original_of(sample) or (rest if has_number else sample.name)


def _cut_large_groups(groups: Indices, order: Indices) -> Indices:
    limit = max(math.ceil(_MAX_GROUP_SHARE * len(groups)), _MIN_GROUP_LIMIT)
    groups = groups.astype(np.intp)
    for group in np.flatnonzero(np.bincount(groups) > limit):
        members = order[groups[order] == group]
        groups[members] = groups.max() + 1 + np.arange(len(members)) // limit
    return np.unique(groups, return_inverse=True)[1]
