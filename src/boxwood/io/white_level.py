"""Finding the white level of 16-bit samples: most cameras fill only 10, 12 or 14 of the bits."""

import math

import numpy as np
from numpy.typing import NDArray

FULL_RANGE = 65535
_CAMERA_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_DEFECT_SHARE = 0.005  # of the pixels; enough for a stuck row or column


def measure_white(samples: NDArray[np.uint16]) -> int:
    """The top of the least camera depth that holds (H, W, C) samples, apart from hot pixels."""
    colours = np.moveaxis(samples, 2, 0)[: 3 if samples.shape[2] >= 3 else 1]
    brightest = np.maximum.reduce(np.ascontiguousarray(colours))
    white = next(level for level in _CAMERA_WHITES if _only_defects(brightest > level))
    # 8 bits widened to 16 repeat their byte. Such an image uses the full range, however dark.
    if 255 < white < FULL_RANGE and not (brightest % 257).any():
        return FULL_RANGE
    return white


def _only_defects(mask: NDArray[np.bool_]) -> bool:
    """Whether the marked pixels are few, and nowhere fill 3 x 3 as a small bright object does."""
    count = np.count_nonzero(mask)
    if count == 0:
        return True
    if count > math.ceil(_DEFECT_SHARE * (mask.size - 1)):
        return False
    runs = mask[:-2] & mask[1:-1] & mask[2:]
    return not (runs[:, :-2] & runs[:, 1:-1] & runs[:, 2:]).any()
