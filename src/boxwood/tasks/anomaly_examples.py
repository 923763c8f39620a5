"""Choosing the good images that an anomaly detector keeps, to show beside its rejects."""

from collections.abc import Sequence

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.learning.coreset import greedy_coreset
from boxwood.results.good_examples import GoodExamples, shrink

_CANDIDATES = 3  # images that are read for each one that is kept


def choose_examples(
    good: Dataset, count: int, threads: int, earlier: Sequence[bytes] = ()
) -> tuple[bytes, ...]:
    """Small copies of the `count` most varied of the good images and the `earlier` copies."""
    if not (count and good):
        return tuple(earlier)
    rows = np.linspace(0, len(good) - 1, min(len(good), _CANDIDATES * count)).round().astype(int)
    candidates = good.subset(good.samples[row] for row in rows)
    files = [*map_readable(candidates, shrink, "Keeping examples", threads)[1], *earlier]
    sketches = GoodExamples(files).sketches.reshape(len(files), -1)
    return tuple(files[row] for row in greedy_coreset(sketches, count))
