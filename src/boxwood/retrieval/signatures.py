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
from boxwood.features.key_points import key_points
from boxwood.io.images import Rgb
from boxwood.learning.vocabulary import learn_words, least, squared_distances

Signatures = NDArray[np.uint64]  # (N, 4)

BITS = 256
MOST_BRANCHES = 128  # of each of the vocabulary's two levels
_LONGEST = 512  # pixels
_FEATURES_A_WORD = 12  # to learn from
_CHUNK = 50_000  # features


class Features(NamedTuple):
    places: Floats  # (N, 2) x and y in pixels
    signatures: Signatures


@functools.cache
def new_projection() -> Floats:
    """(128, BITS). An index keeps its own, since NumPy may change its random numbers."""
    rng = np.random.default_rng(0)
    turns = np.hstack(
        [np.linalg.qr(rng.standard_normal((128, 128)))[0] for _ in range(BITS // 128)]
    )
    return np.asarray(turns - turns.mean(axis=0), np.float32)  # all descriptors share their mean


def features_of(rgb: Rgb, projection: Floats) -> Features:
    points = key_points(rgb, _LONGEST)
    bits = np.packbits(points.values @ projection > 0, axis=1)
    return Features(points.places, bits.view(np.uint64))


def distances(first: Signatures, second: Signatures) -> Floats:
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
        return min(max(math.isqrt(features // _FEATURES_A_WORD), 2), MOST_BRANCHES)

    @classmethod
    def backend(cls, signatures: Signatures) -> Self:
        count, rng = cls.branches_for(len(signatures)), np.random.default_rng(0)
        wanted = min(len(signatures), _FEATURES_A_WORD * count**2)
        signs = _signs(signatures[rng.choice(len(signatures), wanted, replace=False)])
        branches = learn_words(signs[: 300 * count], count, 0)
        own = squared_distances(signs, branches).argmin(axis=1)
        return cls(
            branches, np.stack([learn_words(signs[own == n], count, 0) for n in range(count)])
        )

    def __len__(self) -> int:
        return len(self.branches) ** 2

    def words(self, signatures: Signatures, spread: int = 1) -> NDArray[np.uint16]:
        """(N, spread * spread) each feature's nearest leaves in each of its nearest branches."""
        count = len(self.branches)
        words = np.empty((len(signatures), min(spread, count), min(spread, count)), np.uint16)
        for start in range(0, len(signatures), _CHUNK):
            signs = _signs(signatures[start : start + _CHUNK])
            chosen, _ = least(squared_distances(signs, self.branches), spread)
            for branch in np.unique(chosen):
                rows, ranks = np.nonzero(chosen == branch)
                leaves, _ = least(squared_distances(signs[rows], self.leaves[branch]), spread)
                words[start + rows, ranks] = branch * count + leaves
        return words.reshape(len(words), words.shape[1] ** 2)
