"""Recognising a picture again, although it was resized, recompressed, relit, mirrored or turned.

A fingerprint is the signs of the 16 x 16 lowest cosine coefficients of a small grey copy: 256 bits.
Unrelated pictures differ in about half of them, and copies in a few.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.media.pictures import Rgb

Fingerprints = NDArray[np.uint8]  # (N, 32)

FINGERPRINT_BYTES = 32
_SIDE = 64
_COSINES = np.cos(np.pi * np.arange(1, 17)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)


def fingerprint(rgb: Rgb) -> NDArray[np.uint8]:
    """(32,) the packed bits, row by row."""
    grey = Image.fromarray(rgb).convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
    return np.packbits(_COSINES @ np.asarray(grey) @ _COSINES.T > 1e-6)


def no_fingerprints() -> Fingerprints:
    return np.empty((0, FINGERPRINT_BYTES), np.uint8)


def among(prints: Fingerprints, known: Fingerprints) -> NDArray[np.bool_]:
    """(N,) which of `prints` are of a picture in `known`."""
    seen = set(map(bytes, known))
    return np.array([bytes(one) in seen for one in prints], bool)
