"""Measuring the regions of a label map: area, and a thin region's length along it. NumPy alone.

A length is that of the region's skeleton with all its branches, traced in chords so that the steps
of the pixel grid add nothing, and continued to the region's ends.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.structures.label_maps import LabelMap, count_values
from boxwood.structures.measurements import check_pixel_size, unit_suffixes

Mask = NDArray[np.bool_]
_Branch = list[int]  # flat pixel indices, from one end or junction to the next

_MIN_ELONGATION = 5  # of a thin part: its length over its mean width
_MAX_WIDTH = 0.1  # of a thin part, as a share of the image's longer side
_THINNED_WIDTH = 12  # pixels; a part that is several times as wide is subsampled first
_CHORD = 6  # pixels, at least
# Rows and columns to the eight neighbours, clockwise from the one above.
_NEIGHBOURS = np.array([(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])


class RegionMeasurement(NamedTuple):
    """All of one class in one image. Lengths are in pixels, or in millimetres with a pixel size."""

    area: float
    share: float  # of the image, from 0 to 1
    length: float | None  # along all of its thin parts; None if it has none
    width: float | None  # the mean of those parts


def region_columns(pixel_size: float | None) -> list[str]:
    """The names of a `RegionMeasurement`'s values in CSV and JSON."""
    length, area = unit_suffixes(pixel_size)
    return [f"area_{area}", "share", f"length_{length}", f"width_{length}"]


def measure_regions(
    labels: LabelMap, classes: Sequence[str], pixel_size: float | None = None
) -> dict[str, RegionMeasurement]:
    """The measurements of each class, by name. `pixel_size` is in millimetres."""
    check_pixel_size(pixel_size)
    scale, counts, measurements = pixel_size or 1, count_values(labels).tolist(), {}
    for value, name in enumerate(classes, 1):
        area = counts[value]
        length, thin_area = _measure_thin_parts(labels == value) if area else (0, 0)
        along = (length * scale, thin_area / length * scale) if length else (None, None)
        measurements[name] = RegionMeasurement(area * scale**2, area / labels.size, *along)
    return measurements


def _measure_thin_parts(mask: Mask) -> tuple[float, int]:
    """The total length and area of the connected parts that are thin, in pixels."""
    total_length, total_area = 0.0, 0
    for part in _connected_parts(mask):
        area = int(np.count_nonzero(part))
        edges = np.count_nonzero(part[1:] != part[:-1]) + np.count_nonzero(np.diff(part))
        # A ribbon's width is twice its area over its perimeter, which `edges` overstates.
        width = 2 * area / (edges * math.pi / 4)
        if width > _MAX_WIDTH * max(mask.shape) or area < _MIN_ELONGATION * width**2:
            continue
        step = max(int(width / _THINNED_WIDTH), 1)
        length = step * _skeleton_length(np.pad(part[::step, ::step], 1), width / step)
        if length**2 >= _MIN_ELONGATION * area:
            total_length, total_area = total_length + length, total_area + area
    return total_length, total_area


def _connected_parts(mask: Mask) -> Iterator[Mask]:
    """Each 8-connected part that is long enough to be thin, in its box with an empty border."""
    pitch = mask.shape[1] + 2
    changes = np.flatnonzero(np.diff(np.pad(mask, ((0, 0), (1, 1))).ravel()))
    starts, stops = changes[::2], changes[1::2]  # of each run of a row
    # The runs of the next row that touch a run are consecutive.
    first = np.searchsorted(stops, starts + pitch)
    counts = np.searchsorted(starts, stops + pitch, side="right") - first
    upper = np.repeat(np.arange(len(starts)), counts)
    lower = np.arange(len(upper)) + (first + counts - counts.cumsum())[upper]
    roots = _join(len(starts), upper, lower)
    order = np.argsort(roots, kind="stable")
    for runs in np.split(order, np.flatnonzero(np.diff(roots[order])) + 1):
        rows, left = np.divmod(starts[runs], pitch)
        rows, left = rows - rows[0] + 1, left - left.min() + 1
        right = left + stops[runs] - starts[runs]
        if max(rows[-1], right.max() - 1) >= _MIN_ELONGATION:
            toggles = np.zeros((rows[-1] + 2, right.max() + 1), bool)
            toggles[rows, left] = toggles[rows, right] = True
            yield np.logical_xor.accumulate(toggles, axis=1)


def _join(count: int, first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """(count,) the lowest item that each is connected to by these pairs, by union-find."""
    roots = np.arange(count)
    while (roots[first] != roots[second]).any():
        low, high = np.sort([roots[first], roots[second]], axis=0)
        np.minimum.at(roots, high, low)
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


@cache
def _removable() -> NDArray[np.bool_]:
    """(2, 256) for each pass of Guo and Hall's thinning (1989), by a pixel's eight neighbours."""
    n, ne, e, se, s, sw, w, nw = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    crossings = np.sum([~n & (ne | e), ~e & (se | s), ~s & (sw | w), ~w & (nw | n)], axis=0)
    pairs = np.sum([[nw | n, ne | e, se | s, sw | w], [n | ne, e | se, s | sw, w | nw]], axis=1)
    is_simple = (crossings == 1) & np.isin(pairs.min(axis=0), (2, 3))
    return np.array([is_simple & ~((s | sw | ~nw) & w), is_simple & ~((n | ne | ~se) & e)])


def _thin(flat: Mask, offsets: NDArray[np.intp]) -> None:
    """Reduce a flattened mask with an empty border to its skeleton, in place."""
    pixels, is_changing = np.flatnonzero(flat), True
    while is_changing:
        before = len(pixels)
        for table in _removable():
            codes = np.packbits(flat[pixels[:, None] + offsets], axis=1, bitorder="little")
            is_removed = table[codes[:, 0]]
            flat[pixels[is_removed]] = False
            pixels = pixels[~is_removed]
        is_changing = len(pixels) < before


def _trace(flat: Mask, offsets: NDArray[np.intp]) -> tuple[list[_Branch], set[int]]:
    """A skeleton's branches, and its free ends."""
    pixels = np.flatnonzero(flat)
    linked = flat[pixels[:, None] + offsets]
    # A diagonal link is left out where two straight ones join the same pixels.
    linked[:, 1::2] &= ~(linked[:, ::2] | np.roll(linked[:, ::2], -1, axis=1))
    links: dict[int, list[int]] = {pixel: [] for pixel in pixels.tolist()}
    rows, directions = np.nonzero(linked)
    for pixel, offset in zip(pixels[rows].tolist(), offsets[directions].tolist(), strict=True):
        links[pixel].append(pixel + offset)
    nodes = {pixel: len(others) for pixel, others in links.items() if len(others) != 2}
    branches = []
    for start in [*nodes, *links]:  # what is left after the nodes are closed loops
        while links[start]:
            branch = [start]
            while len(branch) == 1 or (branch[-1] not in nodes and links[branch[-1]]):
                branch.append(links[branch[-1]].pop())
                links[branch[-1]].remove(branch[-2])
            branches.append(branch)
    return branches, {pixel for pixel, count in nodes.items() if count == 1}


def _skeleton_length(part: Mask, width: float) -> float:
    """The length along a part of about this width, which has an empty border."""
    skeleton, offsets = part.flatten(), _NEIGHBOURS @ (part.shape[1], 1)
    _thin(skeleton, offsets)
    branches, ends = _trace(skeleton, offsets)
    # A bump on the edge, or a corner of a blunt end, grows a spur that is no branch of the region.
    spurs = [b for b in branches if (b[0] in ends) != (b[-1] in ends) and len(b) < 1.2 * width + 2]
    if spurs:
        for spur in spurs:
            skeleton[spur[:-1] if spur[0] in ends else spur[1:]] = False
        _thin(skeleton, offsets)
        branches, ends = _trace(skeleton, offsets)
    length = 0.0
    for branch in branches:
        path = np.column_stack(np.divmod(branch, part.shape[1]))
        length += _branch_length(path, part, width, (branch[0] in ends, branch[-1] in ends))
    return length


def _branch_length(
    path: NDArray[np.intp], part: Mask, width: float, is_free: tuple[bool, bool]
) -> float:
    """The length of (N, 2) rows and columns, with each free end continued to the part's edge."""
    # Near a blunt end, a skeleton bends towards a corner.
    bent = min(int(width / 2), (len(path) - 2) // 3)
    path = path[bent * is_free[0] : len(path) - bent * is_free[1]]
    chords = max(round((len(path) - 1) / max(_CHORD, width)), 1 if any(is_free) else 3)
    corners = path[np.linspace(0, len(path) - 1, chords + 1).round().astype(int)]
    length = float(np.hypot(*np.diff(corners, axis=0).T).sum())
    for is_end, (end, inner) in zip(is_free, (corners[:2], corners[:-3:-1]), strict=True):
        if is_end:
            distances = np.arange(0.125, 2 * width + 2, 0.25)
            ray = end + distances[:, None] * (end - inner) / np.hypot(*(end - inner))
            rows, columns = ray.round().astype(int).clip(0, np.subtract(part.shape, 1)).T
            length += 0.25 * float(np.logical_and.accumulate(part[rows, columns]).sum())
    return length
