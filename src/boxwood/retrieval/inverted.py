"""The inverted file: which images share a query's words.

Sivic and Zisserman, "Video Google", ICCV 2003, with the Hamming embedding of Jégou, Douze and
Schmid, ECCV 2008: two features of one word count only as far as their signatures agree.
"""

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.retrieval.signatures import BITS, Signatures, Words
from boxwood.runtime.jit import kernel, step

_STOP_WORD_SHARE = 0.005  # the share of the words, the commonest, that are dropped
_WEIGHTS = np.exp(-((np.arange(BITS + 1) / 36) ** 2)) * (np.arange(BITS + 1) < 72)  # by distance


@step
def _popcount(bits: np.uint64) -> int:
    count = 0
    while bits:  # the compiler knows this loop, and makes one instruction of it
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel
def _vote(
    query: Signatures, words: Words, starts: NDArray[np.int64],
    image_ids: NDArray[np.int32], signatures: Signatures, idf: Floats, scores: NDArray[np.float64],
) -> None:  # fmt: skip
    """Each query feature votes once per image, with its best match, to limit burstiness."""
    last_query, last_vote = np.full(len(scores), -1), np.zeros(len(scores))
    for q in range(len(query)):
        for word in words[q]:
            if not idf[word]:  # a stop word
                continue
            for n in range(starts[word], starts[word + 1]):
                distance = 0
                for k in range(BITS // 64):
                    distance += _popcount(query[q, k] ^ signatures[n, k])
                if _WEIGHTS[distance]:
                    image, vote = image_ids[n], _WEIGHTS[distance] * idf[word] ** 2
                    before = last_vote[image] if last_query[image] == q else 0.0
                    if vote > before:
                        scores[image] += vote - before
                        last_query[image], last_vote[image] = q, vote


class InvertedFile:
    """For each visual word, the images and signatures in which it occurs."""

    def __init__(
        self, words: Words, signatures: Signatures, counts: NDArray[np.int64], size: int
    ) -> None:
        """`counts` gives the number of features of each image. `size` is the vocabulary's."""
        image_ids = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        order = np.argsort(words, kind="stable")
        self._image_ids, self._signatures = image_ids[order], signatures[order]
        self._starts = np.append(0, np.bincount(words, minlength=size).cumsum())
        is_new = np.diff(self._image_ids, prepend=-1) != 0
        is_new |= np.diff(words[order], prepend=-1) != 0
        images = np.bincount(words[order][is_new], minlength=size)
        self._idf = np.log((len(counts) + 1) / np.maximum(images, 1)).astype(np.float32)
        self._idf[np.argsort(-images)[: int(_STOP_WORD_SHARE * size)]] = 0
        self._norms = np.sqrt(np.bincount(image_ids, self._idf[words] ** 2, len(counts))) + 1

    def scores(self, signatures: Signatures, words: Words) -> NDArray[np.float64]:
        """(images,) TF-IDF similarity to features with (N, several) words."""
        scores = np.zeros(len(self._norms))
        _vote(signatures, words, self._starts, self._image_ids, self._signatures, self._idf, scores)
        return np.asarray(scores / self._norms)
