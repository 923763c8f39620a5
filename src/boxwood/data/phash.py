"""Recognising an image again, although it was resized, recompressed, relit, mirrored or turned.

A fingerprint is the signs of the 16 x 16 lowest cosine coefficients of a small grey copy: 256 bits.
Unrelated images differ in about half of them, and copies in a few.

Copies are looked for as Charikar (2002) does: sort by a random choice of the bits, compare only
neighbours, and repeat. That takes N log N, however many of the images are alike.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.images import Rgb

Hashes = NDArray[np.uint8]  # (N, 32)
Indices = NDArray[np.intp]

HASH_BYTES = 32
MAX_DISTANCE = 40  # bits; the most in which copies differ
_SIDE = 64
_COSINES = np.cos(np.pi * np.arange(1, 17)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
_SORTINGS = 32
_NEIGHBOURS = (-2, -1, 0, 1, 2)
_FEWEST_BITS = 48  # an image that sets fewer is too plain to be told from others nearly


def phash(rgb: Rgb) -> NDArray[np.uint8]:
    """(32,) the packed bits, row by row. A flat image sets none."""
    step = max(1, min(rgb.shape[:2]) // (3 * _SIDE))
    grey = Image.fromarray(rgb)
    if step > 1:
        grey = grey.resize((grey.width // step, grey.height // step), Image.Resampling.NEAREST)
    small = grey.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
    return np.packbits(_COSINES @ np.asarray(small) @ _COSINES.T > 1e-2)


def no_hashes() -> Hashes:
    return np.empty((0, HASH_BYTES), np.uint8)


def hamming_distances(first: Hashes, second: Hashes) -> NDArray[np.int64]:
    """(N,) in how many bits the prints of the same row differ."""
    a, b, c, d = np.bitwise_count((first ^ second).view(np.uint64)).T
    return np.asarray(a.astype(np.int64) + b + c + d)


def nearest_duplicates(prints: Hashes, known: Hashes) -> Indices:
    """(N,) for each of `prints` the row of the closest copy in `known`, or -1."""
    found, best = np.full(len(prints), -1), np.full(len(prints), MAX_DISTANCE + 1)
    for rows, others, apart in _near_pairs(prints, known):
        closer = apart < best[rows]
        found[rows[closer]], best[rows[closer]] = others[closer], apart[closer]
    return found


def has_near_duplicate(prints: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """(N,) which of `prints` are of an image in `known`."""
    return nearest_duplicates(prints, known) >= 0


def duplicate_pairs(prints: Hashes) -> Indices:
    """(M, 2) pairs of rows that are copies: not every pair, but enough to connect each family."""
    links = np.empty(0, np.intp)
    count = len(prints)
    for rows, others, _ in _near_pairs(prints, prints):
        links = np.union1d(links, (rows * count + others)[rows != others])
    return np.stack(np.divmod(links, max(count, 1)), axis=1)


def _near_pairs(
    prints: Hashes, known: Hashes
) -> Iterator[tuple[Indices, Indices, NDArray[np.int64]]]:
    """Batches of rows of `prints`, rows of `known` that are near them, and their distances."""
    turned, first = np.unique(_turns(known).view("V32"), return_index=True)
    turned, owners = (
        turned.view(np.uint8).reshape(-1, HASH_BYTES),
        first % max(len(known), 1),
    )
    if not len(turned):
        return
    set_bits = hamming_distances(prints, np.zeros_like(prints))
    allowed = np.select([set_bits == 0, set_bits < _FEWEST_BITS], [-1, 0], MAX_DISTANCE)
    rng = np.random.default_rng(0)
    for _ in range(_SORTINGS):
        bits = rng.choice(8 * HASH_BYTES, 32, replace=False)
        keys = _keys(turned, bits)
        order = np.argsort(keys, kind="stable")
        places = np.searchsorted(keys[order], _keys(prints, bits))
        for offset in _NEIGHBOURS:
            others = order.take(places + offset, mode="clip")
            apart = hamming_distances(prints, turned[others])
            rows = np.flatnonzero(apart <= allowed)
            yield rows, owners[others[rows]], apart[rows]


def _keys(prints: Hashes, bits: Indices) -> NDArray[np.uint32]:
    chosen = prints[:, bits // 8] >> (bits % 8).astype(np.uint8) & 1
    return np.ascontiguousarray(np.packbits(chosen, axis=1)).view(">u4").ravel().astype(np.uint32)


def _turns(prints: Hashes) -> Hashes:
    """(8 N, 32) the prints of the images in every mirroring and quarter turn, themselves first.

    Mirroring negates the odd frequencies along that axis, and transposing swaps the two axes.
    """
    bits = np.unpackbits(prints, axis=1).reshape(-1, 16, 16)
    odd = np.arange(1, 17, dtype=np.uint8) % 2
    return np.concatenate(
        [
            np.packbits((grid ^ across * odd ^ down * odd[:, None]).reshape(-1, 256), axis=1)
            for grid in (bits, bits.swapaxes(1, 2))
            for across in (0, 1)
            for down in (0, 1)
        ]
    )
