"""Out-of-distribution detection by the distance to the nearest training sample.

Sun, Ming, Zhu and Li, "Out-of-Distribution Detection with Deep Nearest Neighbors", ICML 2022.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.selection import FeatureTable, Floats, round_robin

_SKETCH_LENGTH = 512
_MAX_REFERENCES = 1000
_MAX_QUERIES = 4000  # held-out samples that set the radii
_COVERAGE = 0.99  # the share of held-out samples within the radius
_CLASS_COVERAGE = 0.9  # and of each class's, so that a rare or varied class is not rejected whole
_MIN_RADIUS = 0.002  # relative to a sketch's norm; for identical training samples
_PREFIX = "novelty"


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Random projections (sketches) of training samples, each with an in-distribution radius."""

    weights: Floats  # (F,) the scale of each feature, with a random sign
    references: Floats  # (R, S) sketches
    radii: Floats  # (R,)
    normalise: bool  # compare only the directions of feature vectors

    @classmethod
    def fit(
        cls,
        table: FeatureTable,
        seed: int,
        *,
        normalise: bool = False,
        scales: Floats | float = 1.0,
        unseen: NDArray[np.bool_] | None = None,
    ) -> Self:
        """Set the radii from each sample's distance to the nearest reference of another fold.

        Args:
            scales: (F,) factors for the features.
            unseen: (N,) the samples that the feature extractor was not trained on, if not all.
        """
        rng = np.random.default_rng(seed)
        signs = rng.choice(np.array([-1, 1], np.float32), table.samples.shape[1])
        weights = np.asarray(scales * signs)
        sketches = np.array([_sketch(sample, weights, normalise) for sample in table.samples])
        shuffled = rng.permutation(len(sketches))
        kept = round_robin(table.labels, round_robin(table.folds, shuffled))[:_MAX_REFERENCES]
        queries = (shuffled if unseen is None else shuffled[unseen[shuffled]])[:_MAX_QUERIES]
        references = sketches[kept]
        distances = _distances(sketches[queries], references, np.square(references).sum(axis=1))
        distances[table.folds[queries, None] == table.folds[kept]] = np.inf
        nearest = distances.min(axis=1)
        has_neighbour = np.isfinite(nearest)
        nearest, labels = nearest[has_neighbour], table.labels[queries[has_neighbour]]
        smallest = _MIN_RADIUS * np.linalg.norm(references, axis=1).mean() + 1e-6
        radius = max(_prediction_bound(nearest), smallest)
        radii = np.full(table.labels.max() + 1, radius, np.float32)
        for label in np.unique(labels):
            radii[label] = max(radii[label], np.quantile(nearest[labels == label], _CLASS_COVERAGE))
        return cls(weights, references, radii[table.labels[kept]], normalise)

    @classmethod
    def from_arrays(cls, arrays: Arrays, inputs: int, *, normalise: bool = False) -> Self | None:
        """Validate and load what `novelty_arrays` saved; None for a model that has no detector."""
        if not (own := strip_prefix(arrays, _PREFIX)):
            return None
        weights, references, radii = parts = own["weights"], own["references"], own["radii"]
        shapes = [(inputs,), (radii.size, min(inputs, _SKETCH_LENGTH)), (radii.size,)]
        is_finite = all(np.isfinite(part).all() for part in parts)
        if [part.shape for part in parts] != shapes or not is_finite or radii.min() <= 0:
            raise ValueError("the novelty references do not fit the features")
        return cls(weights, references, radii, normalise)

    def __call__(self, features: Floats) -> float:
        """The distance of (F,) features to the nearest reference, in radii: above 1 is novel."""
        sketch = _sketch(features, self.weights, self.normalise)
        distances = _distances(sketch[None], self.references, self._squared_lengths)[0]
        return float((distances / self.radii).min())

    @cached_property
    def _squared_lengths(self) -> Floats:
        return np.asarray(np.square(self.references).sum(axis=1))


def novelty_arrays(detector: NoveltyDetector | None) -> Arrays:
    """The arrays to save beside a backend's own."""
    if detector is None:
        return {}
    arrays = {
        "weights": detector.weights,
        "references": detector.references,
        "radii": detector.radii,
    }
    return add_prefix(_PREFIX, arrays)


def _sketch(features: Floats, weights: Floats, normalise: bool) -> Floats:
    """(S,) sums of randomly signed features, which keep distances about the same."""
    length = min(len(weights), _SKETCH_LENGTH)
    padded = np.zeros(math.ceil(len(weights) / length) * length, np.float32)
    padded[: len(weights)] = features * weights
    sketch = padded.reshape(-1, length).sum(axis=0)
    return np.asarray(sketch / (np.linalg.norm(sketch) + 1e-12) if normalise else sketch)


def _distances(queries: Floats, references: Floats, squared_lengths: Floats) -> Floats:
    """(Q, R) Euclidean distances, given the references' (R,) squared lengths."""
    squares = np.square(queries).sum(axis=1)[:, None] + squared_lengths - 2 * queries @ references.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _prediction_bound(values: Floats) -> float:
    """The bound under which `_COVERAGE` of new values fall.

    This is the conformal quantile. Too few values for it are taken to be normally distributed.
    """
    from scipy.special import stdtrit

    count = len(values)
    rank = math.ceil(_COVERAGE * (count + 1))
    if rank <= count:
        return float(np.sort(values)[rank - 1])
    if count < 2:
        return float(np.finfo(np.float32).max)
    margin = stdtrit(count - 1, _COVERAGE) * values.std(ddof=1) * math.sqrt(1 + 1 / count)
    return float(max(values.max(), values.mean() + margin))
