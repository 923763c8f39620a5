"""Local features in 32 bytes each, and the visual words that they fall into.

A signature is the signs of random projections of a SIFT descriptor, so the bits in which two differ
measure the angle between them. Words are learnt on signatures, and so a vocabulary can be learnt
again without the images.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.local_features import key_points
from boxwood.io.images import Rgb
from boxwood.learning.vocabulary import fit_vocabulary, k_smallest, squared_distances

Signatures = NDArray[np.uint64]  # (N, 4)
Words = NDArray[np.uint16]  # indices into a vocabulary

BITS = 256
MAX_BRANCHES = 128  # of each of the vocabulary's two levels
_MAX_SIDE = 512  # pixels
_FEATURES_PER_WORD = 12  # to learn from
_CHUNK = 50_000  # features


class Features(NamedTuple):
    """One image's key points, with a binary signature for each."""

    positions: Floats  # (N, 2) x and y in pixels
    signatures: Signatures


@functools.cache
def new_projection() -> Floats:
    """A (128, BITS) random projection. Each index stores it, as NumPy's generator may change."""
    rng = np.random.default_rng(0)
    rotations = [np.linalg.qr(rng.standard_normal((128, 128)))[0] for _ in range(BITS // 128)]
    axes = np.hstack(rotations)
    return np.asarray(axes - axes.mean(axis=0), np.float32)  # all descriptors share their mean


def extract_features(rgb: Rgb, projection: Floats) -> Features:
    """Find SIFT key points, and binarise their descriptors with the (128, BITS) projection."""
    points = key_points(rgb, _MAX_SIDE)
    bits = np.packbits(points.values @ projection > 0, axis=1)
    return Features(points.positions, bits.view(np.uint64))


def hamming_distances(first: Signatures, second: Signatures) -> Floats:
    """(N, M) in how many bits each pair differs."""
    return np.asarray((BITS - _signs(first) @ _signs(second).T) / 2)


def _signs(signatures: Signatures) -> Floats:
    return np.unpackbits(signatures.view(np.uint8), axis=1) * np.float32(2) - np.float32(1)


@dataclass(frozen=True, slots=True, eq=False)
class Vocabulary:
    """A tree of two levels. Nistér and Stewénius, "Scalable Recognition with a Vocabulary Tree"."""

    branches: Floats  # (B, BITS)
    leaves: Floats  # (B, B, BITS)

    @staticmethod
    def branches_for(features: int) -> int:
        """The branching factor that suits this many features."""
        return min(max(math.isqrt(features // _FEATURES_PER_WORD), 2), MAX_BRANCHES)

    @classmethod
    def fit(cls, signatures: Signatures) -> Self:
        """Cluster (N, 4) signatures by hierarchical k-means."""
        count, rng = cls.branches_for(len(signatures)), np.random.default_rng(0)
        sample_size = min(len(signatures), _FEATURES_PER_WORD * count**2)
        signs = _signs(signatures[rng.choice(len(signatures), sample_size, replace=False)])
        branches = fit_vocabulary(signs[: 300 * count], count, 0)
        nearest = squared_distances(signs, branches).argmin(axis=1)
        leaves = [fit_vocabulary(signs[nearest == n], count, 0) for n in range(count)]
        return cls(branches, np.stack(leaves))

    def __len__(self) -> int:
        return len(self.branches) ** 2

    def words(self, signatures: Signatures, probes: int = 1) -> Words:
        """(N, probes * probes) each feature's nearest leaves in each of its nearest branches."""
        count = len(self.branches)
        words = np.empty((len(signatures), min(probes, count), min(probes, count)), np.uint16)
        for start in range(0, len(signatures), _CHUNK):
            signs = _signs(signatures[start : start + _CHUNK])
            chosen, _ = k_smallest(squared_distances(signs, self.branches), probes)
            for branch in np.unique(chosen):
                rows, ranks = np.nonzero(chosen == branch)
                leaves, _ = k_smallest(squared_distances(signs[rows], self.leaves[branch]), probes)
                words[start + rows, ranks] = branch * count + leaves
        return words.reshape(len(words), words.shape[1] ** 2)
