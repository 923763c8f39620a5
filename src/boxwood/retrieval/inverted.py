"""The inverted file: which images share a query's words.

Sivic and Zisserman, "Video Google", ICCV 2003, with the Hamming embedding of Jégou, Douze and
Schmid, ECCV 2008: two features of one word count only as far as their signatures agree.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.retrieval.signatures import BITS, Signatures
from boxwood.runtime.jit import kernel, step

_STOPPED = 0.005  # the share of the words, the commonest, that are dropped
_WEIGHTS = np.exp(-((np.arange(BITS + 1) / 36) ** 2)) * (np.arange(BITS + 1) < 72)  # by distance


@step
def _ones(bits: np.uint64) -> int:
    count = 0
    while bits:  # the compiler knows this loop, and makes one instruction of it
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel
def _vote(
    query: Signatures, words: NDArray[np.uint16], starts: NDArray[np.int64],
    owners: NDArray[np.int32], signatures: Signatures, rarity: Floats, scores: NDArray[np.float64],
) -> None:  # fmt: skip
    """A feature of the query gives an image only its best match, so textures do not pile up."""
    voter, given = np.full(len(scores), -1), np.zeros(len(scores))
    for q in range(len(query)):
        for word in words[q]:
            for n in range(starts[word], starts[word + 1] if rarity[word] else 0):
                apart = 0
                for k in range(BITS // 64):
                    apart += _ones(query[q, k] ^ signatures[n, k])
                if _WEIGHTS[apart]:
                    image, vote = owners[n], _WEIGHTS[apart] * rarity[word] ** 2
                    before = given[image] if voter[image] == q else 0.0
                    if vote > before:
                        scores[image] += vote - before
                        voter[image], given[image] = q, vote


class InvertedFile:
    def __init__(
        self,
        words: NDArray[np.uint16],
        signatures: Signatures,
        counts: NDArray[np.int64],
        size: int,
    ) -> None:
        """Each image in turn has `counts` of the features. There are `size` words."""
        owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        order = np.argsort(words, kind="stable")
        self._owners, self._signatures = owners[order], signatures[order]
        self._starts = np.append(0, np.bincount(words, minlength=size).cumsum())
        is_new = (np.diff(self._owners, prepend=-1) != 0) | (np.diff(words[order], prepend=-1) != 0)
        images = np.bincount(words[order][is_new], minlength=size)
        self._rarity = np.log((len(counts) + 1) / np.maximum(images, 1)).astype(np.float32)
        self._rarity[np.argsort(-images)[: int(_STOPPED * size)]] = 0
        self._lengths = np.sqrt(np.bincount(owners, self._rarity[words] ** 2, len(counts))) + 1

    def scores(self, signatures: Signatures, words: NDArray[np.uint16]) -> NDArray[np.float64]:
        """(images,) TF-IDF similarity to features with (N, several) words."""
        scores = np.zeros(len(self._lengths))
        _vote(signatures, words, self._starts, self._owners, self._signatures, self._rarity, scores)
        return np.asarray(scores / self._lengths)
