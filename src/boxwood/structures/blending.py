"""Masks from prototypes and attention maps, as in BlendMask (Chen and others, CVPR 2020).

A network gives a few prototypes for the whole image. For each object it gives as many small
attention maps, which span the object's region. Their products add up to the mask's logits.
So a mask is as fine as the prototypes are, however large its object is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Size
from boxwood.structures.boxes import Boxes
from boxwood.structures.masks import BoxMask, linear_weights

PROTOTYPES = "prototypes"  # the name of that output
PROTOTYPE_STRIDE = 4  # pixels of the input
_MARGIN = 0.05  # of a box's side
_SPECK = 0.1  # of the area of a mask's largest piece
_LINKING_LOGIT = -2.0  # a thin mask may fade to this and still be one piece


def regions_of(boxes: Boxes) -> Boxes:
    """(N, 4) where each mask may lie. The margin keeps a box that is too small from cutting it."""
    margins = _MARGIN * geometry.sizes(boxes) + PROTOTYPE_STRIDE
    return np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins])


def blend(
    prototypes: NDArray[Any], attention: NDArray[Any], boxes: Boxes, size: Size
) -> tuple[BoxMask, ...]:
    """The masks for (K, H, W) prototypes and (N, K, M, M) attention, in an input of this size."""
    regions = regions_of(boxes).reshape(-1, 2, 2) / PROTOTYPE_STRIDE
    limits = np.array(prototypes.shape[:0:-1])
    starts = np.rint(regions[:, 0]).clip(0, limits - 1).astype(np.intp)
    stops = np.rint(regions[:, 1]).clip(starts + 1, limits).astype(np.intp)
    # The weights of all objects' columns and rows are computed at once, since most are tiny.
    counts = (stops - starts).ravel()
    ends = counts.cumsum()
    centres = np.arange(counts.sum()) + (starts.ravel() + counts - ends + 0.5).repeat(counts)
    low, high = (regions[:, end].ravel().repeat(counts) for end in (0, 1))
    weights = linear_weights((centres - low) / (high - low), attention.shape[-1])

    windows, masks = np.hstack([starts, stops]), []
    rows = attention, windows.tolist(), ends[::2].tolist(), windows * float(PROTOTYPE_STRIDE)
    for maps, (x0, y0, x1, y1), middle, box in zip(*rows, strict=True):
        across, down = weights[middle - (x1 - x0) : middle], weights[middle : middle + (y1 - y0)]
        logits = (down @ maps @ across.T * prototypes[:, y0:y1, x0:x1]).sum(axis=0)
        _erase_specks(logits)
        # Clipping the logits instead would move edges, since those outside are the steeper.
        gain = 127 / max(float(np.abs(logits).max()), 1)
        masks.append(BoxMask((logits * gain + 128).astype(np.uint8), box, size))
    return tuple(masks)


def _erase_specks(logits: NDArray[np.float32]) -> None:
    """Erase a mask's small, separate pieces. They lie on its neighbours, and falsify its length."""
    is_linked = logits > _LINKING_LOGIT
    if _euler_number(is_linked) == 1:  # nearly always one piece, and far quicker to find out
        return
    pieces, values = _connected_components(is_linked), logits[is_linked]
    areas = np.bincount(pieces, values > 0)
    values[areas[pieces] < _SPECK * areas.max(initial=0)] = _LINKING_LOGIT
    logits[is_linked] = values


def _euler_number(bitmap: NDArray[np.bool_]) -> int:
    """The number of 4-connected pieces, less that of their holes."""
    count, across = np.count_nonzero, bitmap[:, 1:] & bitmap[:, :-1]
    links = count(across) + count(bitmap[1:] & bitmap[:-1])
    return int(count(bitmap) - links + count(across[1:] & across[:-1]))


def _connected_components(bitmap: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The number of each true cell's 4-connected piece, row by row, by union-find on runs."""
    is_start = bitmap.copy()
    is_start[:, 1:] &= ~bitmap[:, :-1]
    runs = is_start.cumsum().reshape(bitmap.shape) - 1
    is_contact = bitmap[1:] & bitmap[:-1] & (is_start[1:] | is_start[:-1])
    parents = list(range(runs[-1, -1] + 1))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    above, below = runs[:-1][is_contact].tolist(), runs[1:][is_contact].tolist()
    for upper, lower in zip(above, below, strict=True):
        parents[root(lower)] = root(upper)
    return np.array([root(run) for run in range(len(parents))], np.intp)[runs[bitmap]]
