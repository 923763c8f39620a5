"""Label maps: a class for each pixel of an image, as semantic segmentation gives and learns."""

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.outlines import RunLengths

# (height, width): 0 is the background, 1 the first class, and so on.
LabelMap = NDArray[np.uint8]

BACKGROUND = "background"  # the name of value 0
VOID = 255  # in labels, a pixel that is neither learnt nor scored
MAX_CLASSES = VOID - 1

_COUNTED_ROWS = 256  # at once, since `bincount` copies its input as 64-bit integers


def count_values(labels: LabelMap) -> NDArray[np.int64]:
    """(256,) the number of pixels with each value."""
    strips = (labels[top : top + _COUNTED_ROWS] for top in range(0, len(labels), _COUNTED_ROWS))
    return sum((np.bincount(one.ravel(), minlength=256) for one in strips), np.zeros(256, np.int64))


def run_lengths(mask: NDArray[np.bool_]) -> RunLengths:
    """A (height, width) mask in COCO's run-length encoding."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    counts = np.diff(changes, prepend=0, append=mask.size)
    return RunLengths(mask.shape[0], mask.shape[1], tuple(counts.tolist()))
