"""Perceptual hashes (pHash), to find near-duplicate images.

A hash is the signs of the 16 x 16 lowest DCT coefficients of a small greyscale copy: 256 bits.
Unrelated images differ in about half of them. A resized, recompressed or brightened copy differs
in a few, and flips and quarter turns are searched as well.

The search follows Charikar (2002): sort by a random subset of the bits, compare only neighbours,
and repeat. That takes N log N time, however many of the images are similar.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.images import Rgb

Hashes = NDArray[np.uint8]  # (N, 32)
Indices = NDArray[np.intp]

HASH_BYTES = 32
MAX_DISTANCE = 40  # the largest Hamming distance between near-duplicates, in bits
_SIDE = 64
_COSINES = np.cos(np.pi * np.arange(1, 17)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
_SEARCH_ROUNDS = 32
_NEIGHBOURS = (-2, -1, 0, 1, 2)
_MIN_SET_BITS = 48  # a hash with fewer is of a nearly flat image, and must match exactly


def phash(rgb: Rgb) -> NDArray[np.uint8]:
    """(32,) the perceptual hash of an image, as packed bits. That of a flat image is all zeros."""
    step = max(1, min(rgb.shape[:2]) // (3 * _SIDE))
    grey = Image.fromarray(rgb)
    if step > 1:
        grey = grey.resize((grey.width // step, grey.height // step), Image.Resampling.NEAREST)
    small = grey.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
    return np.packbits(_COSINES @ np.asarray(small) @ _COSINES.T > 1e-2)


def no_hashes() -> Hashes:
    """(0, 32) an empty array of hashes."""
    return np.empty((0, HASH_BYTES), np.uint8)


def hamming_distances(first: Hashes, second: Hashes) -> NDArray[np.int64]:
    """(N,) the number of bits in which each pair of rows differs."""
    a, b, c, d = np.bitwise_count((first ^ second).view(np.uint64)).T
    return np.asarray(a.astype(np.int64) + b + c + d)


def nearest_duplicates(hashes: Hashes, known: Hashes, max_distance: int = MAX_DISTANCE) -> Indices:
    """(N,) for each hash, the index of its closest near-duplicate in `known`, or -1."""
    found, best = np.full(len(hashes), -1), np.full(len(hashes), max_distance + 1)
    for rows, others, distances in _near_pairs(hashes, known):
        closer = distances < best[rows]
        found[rows[closer]], best[rows[closer]] = others[closer], distances[closer]
    return found


def has_near_duplicate(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """(N,) whether each hash has a near-duplicate in `known`."""
    return nearest_duplicates(hashes, known) >= 0


def duplicate_pairs(hashes: Hashes) -> Indices:
    """(M, 2) index pairs of near-duplicates: not all of them, but enough to connect each group."""
    links = np.empty(0, np.intp)
    count = len(hashes)
    for rows, others, _ in _near_pairs(hashes, hashes):
        links = np.union1d(links, (rows * count + others)[rows != others])
    return np.stack(np.divmod(links, max(count, 1)), axis=1)


def _near_pairs(
    hashes: Hashes, known: Hashes
) -> Iterator[tuple[Indices, Indices, NDArray[np.int64]]]:
    """Batches of indices into `hashes`, indices of near-duplicates in `known`, and distances."""
    variants, first = np.unique(_flips_and_rotations(known).view("V32"), return_index=True)
    variants = variants.view(np.uint8).reshape(-1, HASH_BYTES)
    owners = first % max(len(known), 1)
    if not len(variants):
        return
    set_bits = hamming_distances(hashes, np.zeros_like(hashes))
    allowed = np.select([set_bits == 0, set_bits < _MIN_SET_BITS], [-1, 0], MAX_DISTANCE)
    rng = np.random.default_rng(0)
    for _ in range(_SEARCH_ROUNDS):
        bits = rng.choice(8 * HASH_BYTES, 32, replace=False)
        keys = _sort_keys(variants, bits)
        order = np.argsort(keys, kind="stable")
        positions = np.searchsorted(keys[order], _sort_keys(hashes, bits))
        for offset in _NEIGHBOURS:
            others = order.take(positions + offset, mode="clip")
            distances = hamming_distances(hashes, variants[others])
            rows = np.flatnonzero(distances <= allowed)
            yield rows, owners[others[rows]], distances[rows]


def _sort_keys(hashes: Hashes, bits: Indices) -> NDArray[np.uint32]:
    chosen = hashes[:, bits // 8] >> (bits % 8).astype(np.uint8) & 1
    return np.ascontiguousarray(np.packbits(chosen, axis=1)).view(">u4").ravel().astype(np.uint32)


def _flips_and_rotations(hashes: Hashes) -> Hashes:
    """(8 N, 32) the hashes under every flip and quarter turn, starting with the originals.

    Mirroring negates the odd frequencies along that axis, and transposing swaps the two axes.
    """
    bits = np.unpackbits(hashes, axis=1).reshape(-1, 16, 16)
    odd = np.arange(1, 17, dtype=np.uint8) % 2
    return np.concatenate(
        [
            np.packbits((grid ^ flip_x * odd ^ flip_y * odd[:, None]).reshape(-1, 256), axis=1)
            for grid in (bits, bits.swapaxes(1, 2))
            for flip_x in (0, 1)
            for flip_y in (0, 1)
        ]
    )
