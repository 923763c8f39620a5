"""Local features: colour spaces, SIFT key points, and upright descriptors of 4 x 4 cells.

Gevers and Smeulders, "Color-based object recognition", 1999; van de Sande, Gevers and Snoek,
"Evaluating Color Descriptors for Object and Scene Recognition", 2010.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from boxwood.features.channels import Floats
from boxwood.io.images import Rgb
from boxwood.io.pixels import shrink_to_fit
from boxwood.runtime.extras import require_extra
from boxwood.runtime.jit import kernel

Space = Literal["grey", "rgb", "opponent", "normalised-rgb", "hue", "c1c2c3", "l1l2l3"]
Correction = Literal["none", "grey-world", "white-patch"]
Sampling = Literal["dense", "sift", "harris"]
Descriptor = Literal["sift", "hog", "colour"]

_EPSILON = np.float32(1e-6)
_MIN_CONTRAST = 0.01  # a quarter of OpenCV's, so that low-contrast images have key points too
_CELL, _CELLS = 4, 4  # pixels a side of a cell, and cells a side of a patch
_SIDE = _CELL * _CELLS
_MIN_PATCH_NORM = 0.02  # a patch with a lower norm is not scaled up to unit length
_MAX_CORNERS = 400  # per level


def correct_illuminant(rgb: Rgb, correction: Correction) -> Floats:
    """(3, H, W) RGB from 0 to about 1, after grey-world or white-patch colour constancy."""
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) / np.float32(255)
    if correction == "grey-world":
        planes *= 0.5 / (planes.mean(axis=(1, 2), keepdims=True) + _EPSILON)
    elif correction == "white-patch":  # the quantile ignores a few saturated pixels
        planes /= np.quantile(planes, 0.99, axis=(1, 2), keepdims=True) + _EPSILON
    return planes


def convert_colours(planes: Floats, space: Space) -> Floats:
    """Convert (3, H, W) RGB to (P, H, W). Hue is given as cosine and sine, to be continuous."""
    r, g, b = planes
    match space:
        case "rgb":
            return planes
        case "grey":
            parts = [0.299 * r + 0.587 * g + 0.114 * b]
        case "opponent":
            parts = [(r - g) / 2**0.5, (r + g - 2 * b) / 6**0.5, (r + g + b) / 3**0.5]
        case "normalised-rgb":
            parts = [*planes / (r + g + b + _EPSILON)]
        case "hue":
            x, y = 2 * r - g - b, 3**0.5 * (g - b)
            parts = [*np.array([x, y]) / (np.hypot(x, y) + _EPSILON)]
        case "c1c2c3":
            parts = [*np.arctan2(planes, np.maximum([b, r, g], [g, b, r]))]
        case "l1l2l3":
            squares = np.square([r - g, r - b, g - b])
            parts = [*squares / (squares.sum(axis=0) + _EPSILON)]
    return np.array(parts, np.float32)


class KeyPoints(NamedTuple):
    """SIFT key points and their descriptors."""

    positions: Floats  # (N, 2) x and y, in the image's pixels
    sizes: Floats  # (N,) pixels
    values: Floats  # (N, 128) RootSIFT, of unit length


def key_points(rgb: Rgb, longest: int, limit: int = 800) -> KeyPoints:
    """Up to `limit` SIFT key points, found after shrinking the image to `longest` pixels."""
    require_extra("opencv", "Finding key points")
    import cv2

    grey = np.asarray(Image.fromarray(rgb).convert("L"))
    image = shrink_to_fit(grey, (longest, longest), Image.Resampling.BILINEAR)
    sift = cv2.SIFT.create(limit, contrastThreshold=_MIN_CONTRAST)
    points, descriptors = sift.detectAndCompute(np.asarray(image), None)
    scale = np.divide(rgb.shape[1::-1], image.size, dtype=np.float32)
    table = np.array([(*p.pt, p.size) for p in points[:limit]], np.float32).reshape(-1, 3)
    values = np.asarray(descriptors[:limit] if points else np.empty((0, 128)), np.float32)
    roots = np.sqrt(values / (values.sum(axis=1, keepdims=True) + 1e-9))
    return KeyPoints((table[:, :2] + 0.5) * scale, table[:, 2] * scale[0], roots)


class LocalFeatures(NamedTuple):
    """Descriptors of one image, and where they were taken."""

    positions: Floats  # (N, 2) x and y, as fractions of the image's width and height
    values: Floats  # (N, D)


@kernel
def _pool_gradients(magnitudes: Floats, directions: Floats, cells: Floats) -> None:
    """Add each pixel to two bins and four of the (H, W, bins) cells. Directions are in bins."""
    bins = cells.shape[2]
    for y in range(magnitudes.shape[0]):
        row, down = divmod((y + 0.5) / _CELL + 0.5, 1)
        for x in range(magnitudes.shape[1]):
            column, across = divmod((x + 0.5) / _CELL + 0.5, 1)
            low = int(directions[y, x])
            upper = (directions[y, x] - low) * magnitudes[y, x]
            for i in range(2):
                for j in range(2):
                    share = (down if i else 1 - down) * (across if j else 1 - across) / _CELL**2
                    cell = cells[int(row) + i, int(column) + j]
                    cell[low % bins] += share * (magnitudes[y, x] - upper)
                    cell[(low + 1) % bins] += share * upper


def _cell_histograms(plane: Floats, descriptor: Descriptor) -> Floats:
    """(H / 4, W / 4, bins): SIFT has 8 directions, HOG 9 without sign, colour the mean."""
    rows, columns = plane.shape[0] // _CELL, plane.shape[1] // _CELL
    if descriptor == "colour":
        blocks = plane[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
        return np.asarray(blocks.mean(axis=(1, 3))[..., None])
    bins, period = (8, 2 * np.pi) if descriptor == "sift" else (9, np.pi)
    dy, dx = np.gradient(plane)
    directions = (np.arctan2(dy, dx) + np.float32(2 * np.pi)) * np.float32(bins / period)
    cells = np.zeros((rows + 3, columns + 3, bins), np.float32)
    _pool_gradients(np.sqrt(dx * dx + dy * dy), directions, cells)
    return cells[1 : rows + 1, 1 : columns + 1]


@dataclass(frozen=True, slots=True)
class PatchExtractor:
    """Samples patches at several scales, and computes a descriptor of each."""

    sampling: Sampling = "dense"
    descriptor: Descriptor = "sift"
    space: Space = "grey"
    correction: Correction = "none"
    size: int = 256  # images are resized to an area of this many pixels squared
    levels: tuple[int, ...] = (0, 1, 2)  # patch side: 16 * sqrt(2) ** level pixels

    def __call__(self, rgb: Rgb) -> LocalFeatures:
        """Every image gives at least one patch a level. Values lie from 0 to 1."""
        image, parts = Image.fromarray(rgb), []
        shape = np.array(image.size) / (image.width * image.height) ** 0.5
        points = _key_point_levels(rgb, self.size) if self.sampling == "sift" else None
        for level in self.levels:
            size = np.rint(shape * self.size / 2 ** (level / 2)).clip(_SIDE, 4 * self.size)
            scaled = np.asarray(image.resize(size.astype(int).tolist(), Image.Resampling.BILINEAR))
            planes = convert_colours(correct_illuminant(scaled, self.correction), self.space)
            cells = np.stack([_cell_histograms(plane, self.descriptor) for plane in planes])
            patches = sliding_window_view(cells, (_CELLS, _CELLS), axis=(1, 2))
            if points is not None:
                on_level = points[:, 2].clip(self.levels[0], self.levels[-1]) == level
                corners = _nearest_patches(points[on_level, :2] * size, patches.shape[2:0:-1])
            elif self.sampling == "harris":
                corners = _nearest_patches(
                    _harris_corners(planes.mean(axis=0)), patches.shape[2:0:-1]
                )
            else:
                corners = np.mgrid[: patches.shape[2] : 2, : patches.shape[1] : 2].reshape(2, -1).T
            values = patches[:, corners[:, 1], corners[:, 0]].reshape(len(planes), len(corners), -1)
            positions = ((corners + _CELLS / 2) * _CELL / size).astype(np.float32)
            parts.append(
                LocalFeatures(positions, np.hstack([self._normalise(plane) for plane in values]))
            )
        return LocalFeatures(*map(np.concatenate, zip(*parts, strict=True)))

    def _normalise(self, values: Floats) -> Floats:
        if self.descriptor == "colour":
            return np.asarray((values.clip(-1, 2) + 1) / 3)
        lengths = np.sqrt(np.einsum("nd,nd->n", values, values))[:, None]
        values = np.minimum(values / (lengths + 1e-9), 0.2)
        shares = values / (values.sum(axis=1, keepdims=True) + 1e-9)
        return np.asarray(np.sqrt(shares * np.minimum(lengths / _MIN_PATCH_NORM, 1)))  # RootSIFT


def _nearest_patches(points: NDArray[np.floating], counts: tuple[int, ...]) -> NDArray[np.intp]:
    """(N, 2) the top-left cells of the patches around points, or of the central patch if none."""
    corners = np.rint(points / _CELL - _CELLS / 2) if len(points) else np.array([counts]) // 2
    return np.asarray(np.unique(corners.clip(0, np.subtract(counts, 1)).astype(np.intp), axis=0))


def _harris_corners(grey: Floats) -> NDArray[np.floating]:
    from skimage.feature import corner_harris, peak_local_max

    peaks = peak_local_max(corner_harris(grey), 2, threshold_rel=1e-3, num_peaks=_MAX_CORNERS)
    return np.asarray(peaks[:, ::-1] + 0.5)


def _key_point_levels(rgb: Rgb, size: int) -> NDArray[np.floating]:
    """(N, 3) x and y as fractions of the image, and the level that suits each point's size."""

    found = key_points(rgb, 2 * size)
    pixels = 6 * found.sizes * size / (rgb.shape[0] * rgb.shape[1]) ** 0.5  # as SIFT's own patch
    return np.column_stack(
        [found.positions / rgb.shape[1::-1], np.rint(2 * np.log2(pixels / _SIDE))]
    )
