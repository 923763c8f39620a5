"""k nearest neighbours."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.learning.selection import (
    FeatureTable,
    Floats,
    HyperparameterTrial,
    Labels,
    balanced_weights,
)
from boxwood.runtime.jit import kernel
from boxwood.runtime.threads import ordered_map

_KS = 1, 3, 5, 10, 20, 40
_CHUNK = 64  # queries per kernel call; small, so that Ctrl-C responds


@kernel
def _nearest(queries: Floats, samples: Floats, power: int, count: int) -> tuple[Labels, Floats]:
    """(Q, count) rows of `samples`, the nearest first, and their distances."""
    rows = np.empty((len(queries), count), np.int64)
    nearest, distances = np.empty(rows.shape, np.float32), np.empty(len(samples), np.float32)
    for q in range(len(queries)):
        for n in range(len(samples)):
            total = np.float32(0)
            for k in range(samples.shape[1]):
                difference = abs(queries[q, k] - samples[n, k])
                total += difference if power == 1 else difference * difference
            distances[n] = total ** (1 / power)
        rows[q] = np.argsort(distances, kind="mergesort")[:count]
        nearest[q] = distances[rows[q]]
    return rows, nearest


def _votes(rows: Labels, distances: Floats, labels: Labels, classes: int) -> Floats:
    """(Q, classes) logits. A nearer neighbour weighs more, and so does one of a rarer class."""
    weights = balanced_weights(labels)[rows] * ((distances[:, :1] + 1e-6) / (distances + 1e-6)) ** 2
    votes = np.zeros((len(rows), classes))
    np.add.at(votes, (np.arange(len(rows))[:, None], labels[rows]), weights)
    return np.asarray(np.log(votes / votes.sum(axis=1, keepdims=True) + 0.05), np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class Neighbours:
    """A k-NN classifier, which stores its training samples."""

    samples: Floats  # (N, F)
    labels: Labels  # (N,)
    k: int
    power: int  # 1 for the L1 distance, 2 for L2

    @classmethod
    def from_arrays(cls, arrays: Arrays, inputs: int, classes: int) -> Self:
        """Validate and load what `arrays` saved."""
        samples, labels, (k, power) = arrays["samples"], arrays["labels"], arrays["choice"].tolist()
        if not (
            (samples.shape, labels.shape) == ((labels.size, inputs), (labels.size,))
            and np.isfinite(samples.sum())
            and np.array_equal(np.unique(labels), range(classes))
            and k in range(1, labels.size + 1)
            and power in (1, 2)
        ):
            raise ValueError("the stored neighbours do not fit their labels")
        return cls(samples.astype(np.float32), labels.astype(np.int64), int(k), int(power))

    def __call__(self, sample: Floats) -> Floats:
        """(classes,) logits of an (F,) sample."""
        found = _nearest(sample[None], self.samples, self.power, self.k)
        return np.asarray(_votes(*found, self.labels, int(self.labels.max()) + 1)[0])

    def arrays(self) -> Arrays:
        """The arrays to save."""
        choice = np.array([self.k, self.power])
        return {"samples": self.samples, "labels": self.labels, "choice": choice}


def neighbour_trials(
    data: FeatureTable, powers: tuple[int, ...], threads: int
) -> Iterator[HyperparameterTrial[Neighbours]]:
    """Yield a cross-validated trial for each k and each Minkowski power."""
    samples, labels, folds, classes = data
    fold_masks = [folds == fold for fold in np.unique(folds)]
    ks = [k for k in _KS if k <= min((~rows).sum() for rows in fold_masks)]

    def nearest(held_out: NDArray[np.bool_], power: int) -> list[NDArray[Any]]:
        search = partial(_nearest, samples=samples[~held_out], power=power, count=ks[-1])
        chunks = np.array_split(samples[held_out], held_out.sum() // _CHUNK + 1)
        parts = ordered_map(search, chunks, threads)
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def fit(k: int, power: int, rows: slice | NDArray[np.bool_]) -> Neighbours:
        return Neighbours(samples[rows], labels[rows], k, power)

    found = {power: [nearest(held_out, power) for held_out in fold_masks] for power in powers}
    for power, k in itertools.product(powers, ks):
        logits = np.empty((len(labels), classes), np.float32)
        for held_out, (rows, distances) in zip(fold_masks, found[power], strict=True):
            logits[held_out] = _votes(rows[:, :k], distances[:, :k], labels[~held_out], classes)
        yield HyperparameterTrial({"k": k, "distance": f"l{power}"}, logits, partial(fit, k, power))
