"""Upright local descriptors, from patches of 4 x 4 cells at several scales."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from boxwood.features.channels import Floats
from boxwood.features.colours import Correction, Space, corrected, in_space
from boxwood.io.images import Rgb
from boxwood.runtime.jit import kernel

Sampling = Literal["dense", "sift", "harris"]
Descriptor = Literal["sift", "hog", "colour"]

_CELL, _CELLS = 4, 4  # pixels a side of a cell, and cells a side of a patch
_SIDE = _CELL * _CELLS
_FLAT = 0.02  # a patch with less contrast than this is not blown up to unit length
_CORNERS = 400  # of a level, at most


class Local(NamedTuple):
    """Features of places in one image."""

    places: Floats  # (N, 2) x and y, as shares of the image's width and height
    values: Floats  # (N, D)


@kernel
def _pooled(magnitudes: Floats, turns: Floats, cells: Floats) -> None:
    """Share each pixel among two bins and four of the (H, W, bins) cells. Turns are in bins."""
    bins = cells.shape[2]
    for y in range(magnitudes.shape[0]):
        row, down = divmod((y + 0.5) / _CELL + 0.5, 1)
        for x in range(magnitudes.shape[1]):
            column, across = divmod((x + 0.5) / _CELL + 0.5, 1)
            low = int(turns[y, x])
            upper = (turns[y, x] - low) * magnitudes[y, x]
            for i in range(2):
                for j in range(2):
                    share = (down if i else 1 - down) * (across if j else 1 - across) / _CELL**2
                    cell = cells[int(row) + i, int(column) + j]
                    cell[low % bins] += share * (magnitudes[y, x] - upper)
                    cell[(low + 1) % bins] += share * upper


def _cells(plane: Floats, descriptor: Descriptor) -> Floats:
    """(H / 4, W / 4, bins): SIFT has 8 directions, HOG 9 without sign, colour the mean."""
    rows, columns = plane.shape[0] // _CELL, plane.shape[1] // _CELL
    if descriptor == "colour":
        blocks = plane[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
        return np.asarray(blocks.mean(axis=(1, 3))[..., None])
    bins, period = (8, 2 * np.pi) if descriptor == "sift" else (9, np.pi)
    dy, dx = np.gradient(plane)
    turns = (np.arctan2(dy, dx) + np.float32(2 * np.pi)) * np.float32(bins / period)
    cells = np.zeros((rows + 3, columns + 3, bins), np.float32)
    _pooled(np.sqrt(dx * dx + dy * dy), turns, cells)
    return cells[1 : rows + 1, 1 : columns + 1]


@dataclass(frozen=True, slots=True)
class Patches:
    sampling: Sampling = "dense"
    descriptor: Descriptor = "sift"
    space: Space = "grey"
    correction: Correction = "none"
    size: int = 256  # pixels: the root of the area that an image is brought to
    levels: tuple[int, ...] = (0, 1, 2)  # a patch has 16 pixels a side, times root 2 for each

    def __call__(self, rgb: Rgb) -> Local:
        """Every image gives at least one patch a level. Values lie from 0 to 1."""
        image, parts = Image.fromarray(rgb), []
        shape = np.array(image.size) / (image.width * image.height) ** 0.5
        points = _key_points(rgb, self.size) if self.sampling == "sift" else None
        for level in self.levels:
            size = np.rint(shape * self.size / 2 ** (level / 2)).clip(_SIDE, 4 * self.size)
            scaled = np.asarray(image.resize(size.astype(int).tolist(), Image.Resampling.BILINEAR))
            planes = in_space(corrected(scaled, self.correction), self.space)
            cells = np.stack([_cells(plane, self.descriptor) for plane in planes])
            every = sliding_window_view(cells, (_CELLS, _CELLS), axis=(1, 2))
            if points is not None:
                is_own = points[:, 2].clip(self.levels[0], self.levels[-1]) == level
                corners = _nearest_patches(points[is_own, :2] * size, every.shape[2:0:-1])
            elif self.sampling == "harris":
                corners = _nearest_patches(_harris(planes.mean(axis=0)), every.shape[2:0:-1])
            else:
                corners = np.mgrid[: every.shape[2] : 2, : every.shape[1] : 2].reshape(2, -1).T
            values = every[:, corners[:, 1], corners[:, 0]].reshape(len(planes), len(corners), -1)
            places = ((corners + _CELLS / 2) * _CELL / size).astype(np.float32)
            parts.append(Local(places, np.hstack([self._normalised(one) for one in values])))
        return Local(*map(np.concatenate, zip(*parts, strict=True)))

    def _normalised(self, values: Floats) -> Floats:
        if self.descriptor == "colour":
            return np.asarray((values.clip(-1, 2) + 1) / 3)
        lengths = np.sqrt(np.einsum("nd,nd->n", values, values))[:, None]
        values = np.minimum(values / (lengths + 1e-9), 0.2)
        shares = values / (values.sum(axis=1, keepdims=True) + 1e-9)
        return np.asarray(np.sqrt(shares * np.minimum(lengths / _FLAT, 1)))  # RootSIFT


def _nearest_patches(points: NDArray[np.floating], counts: tuple[int, ...]) -> NDArray[np.intp]:
    """(N, 2) the first cells of the patches around points; that of the middle one if none."""
    corners = np.rint(points / _CELL - _CELLS / 2) if len(points) else np.array([counts]) // 2
    return np.asarray(np.unique(corners.clip(0, np.subtract(counts, 1)).astype(np.intp), axis=0))


def _harris(grey: Floats) -> NDArray[np.floating]:
    from skimage.feature import corner_harris, peak_local_max

    peaks = peak_local_max(corner_harris(grey), 2, threshold_rel=1e-3, num_peaks=_CORNERS)
    return np.asarray(peaks[:, ::-1] + 0.5)


def _key_points(rgb: Rgb, size: int) -> NDArray[np.floating]:
    """(N, 3) x and y as shares of the image, and the level that suits each point's size."""
    from boxwood.features.key_points import key_points

    found = key_points(rgb, 2 * size)
    pixels = 6 * found.sizes * size / (rgb.shape[0] * rgb.shape[1]) ** 0.5  # as SIFT's own patch
    return np.column_stack([found.places / rgb.shape[1::-1], np.rint(2 * np.log2(pixels / _SIDE))])
