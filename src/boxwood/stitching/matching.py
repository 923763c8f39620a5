"""Finding whether two images overlap, and corresponding points in them.

Key points only propose a transform. Small patches, compared across the whole overlap that it
implies, confirm it. So a few key points are enough, and a match between two similar objects fails
on their surroundings.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from boxwood.features.local_features import key_points
from boxwood.io.images import Rgb
from boxwood.structures.affine import project_points

Array = NDArray[np.float64]
Plane = NDArray[np.float32]

STRONG_PATCHES = 35  # an overlap with fewer may be one object, matched with a similar one

_SIDE = 800  # the longest side of an image while it is matched
_KEY_POINTS = 1500
_SURE_KEY_POINTS = 20
_RATIO = 0.85  # Lowe's ratio test
_PATCH, _SEARCH = 8, 5  # radii in pixels: of a patch, and of the search for it
_MAX_PATCHES = 80
_MIN_PATCHES = 6
_MIN_CORRELATION = 0.65
_MIN_SHARE = 0.5  # of the overlap's texture, which must be in patches that match
_MIN_OVERLAP = 0.03  # of an image's area, for cross-correlation


@dataclass(frozen=True, slots=True, eq=False)
class ImageFeatures:
    """The features of one input image (a view). Points are in `detail`, with integer centres."""

    size: tuple[int, int]  # the full image's width and height
    digest: bytes  # of its pixels
    detail: Plane  # (h, w) reduced, grey and band-passed
    points: Plane  # (N, 2)
    descriptors: Plane  # (N, 128)

    @classmethod
    def of(cls, rgb: Rgb) -> "ImageFeatures":
        """Reduce an image, and find its key points."""
        size = rgb.shape[1], rgb.shape[0]
        reduced = [max(round(side * min(1, _SIDE / max(size))), 2) for side in size]
        small = cv2.resize(rgb, reduced, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
        # Local contrast normalisation spreads the key points over dark and faint regions too.
        varying = grey - cv2.blur(grey, (41, 41))
        contrast = cv2.blur(np.abs(varying), (41, 41))
        even = 128 + 45 * varying / (contrast + 0.5 * contrast.mean() + 0.1)
        found = key_points(even.clip(0, 255).astype(np.uint8), limit=_KEY_POINTS, longest=_SIDE)
        detail = cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.GaussianBlur(grey, (0, 0), 5)
        digest = hashlib.sha256(small.tobytes()).digest()
        return cls(size, digest, np.asarray(detail), found.positions - 0.5, found.values)

    @property
    def centre(self) -> Array:
        """(2,) the middle of `detail`."""
        return (np.array(self.detail.shape[::-1], np.float64) - 1) / 2


@dataclass(frozen=True, slots=True, eq=False)
class Overlap:
    """Corresponding points of two views, in reduced pixels from each view's centre."""

    first: int
    second: int
    points: Array  # (2, N, 2) in the first view, and in the second
    matrix: Array  # (3, 3) roughly, from the first view's `detail` to the second's
    score: float  # higher is more certain

    @classmethod
    def of(
        cls,
        views: Sequence[ImageFeatures],
        pair: tuple[int, int],
        points: Array,
        matrix: Array,
        share: float,
    ) -> "Overlap":
        """From the patches that match, and their share of the overlap's texture."""
        centres = np.array([[views[end].centre] for end in pair])
        return cls(*pair, points - centres, matrix, share**4 * points.shape[1] ** 0.5)


class _Proposal(NamedTuple):
    matrix: Array  # (3, 3) from the first view to the second
    min_share: float = _MIN_SHARE


def match_views(
    views: Sequence[ImageFeatures], correlate: bool, pair: tuple[int, int]
) -> Overlap | None:
    """The best overlap of two views, as proposed by key points or by cross-correlation."""
    first, second = views[pair[0]], views[pair[1]]
    propose = _propose_by_correlation if correlate else _propose_by_key_points
    best = None
    for proposed, min_share in propose(first, second):
        if not _is_plausible(first, proposed):
            continue
        points, share = match_patches(first, second, proposed)
        if points.shape[1] < _MIN_PATCHES or share < min_share:
            continue
        overlap = Overlap.of(views, pair, points, _simplest(proposed, points), share)
        if best is None or overlap.score > best.score:
            best = overlap
        if share > 0.8 and points.shape[1] > _MAX_PATCHES / 2:
            break
    return best


def _simplest(matrix: Array, points: Array) -> Array:
    """A translation if it fits (2, N, 2) points, as it extrapolates better; else `matrix`."""
    shifts = points[1] - points[0]
    dx, dy = np.median(shifts, axis=0)
    if np.linalg.norm(shifts - (dx, dy), axis=1).mean() > 1.2:
        return matrix
    return np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]])


def _propose_by_key_points(first: ImageFeatures, second: ImageFeatures) -> Iterator[_Proposal]:
    """Transforms from the first view to the second, by RANSAC on mutual nearest neighbours."""
    if min(len(first.points), len(second.points)) < 4:
        return
    cosines = first.descriptors @ second.descriptors.T
    rows, nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
    best = cosines[rows, nearest]
    is_mutual = best >= cosines.max(axis=0)[nearest]
    cosines[rows, nearest] = -1
    kept = is_mutual & (1 - best < _RATIO**2 * (1 - cosines.max(axis=1)))
    # SIFT repeats a point for each of its orientations.
    matches = np.unique(np.hstack([first.points[kept], second.points[nearest[kept]]]), axis=0)
    for _ in range(3):  # the largest consensus may be a repeated object, dust or a watermark
        if len(matches) < 3:
            return
        source, target = matches[:, :2].copy(), matches[:, 2:].copy()
        similarity, inliers = cv2.estimateAffinePartial2D(
            source, target, ransacReprojThreshold=6, maxIters=1000
        )
        if similarity is None or inliers.sum() < 3:
            return
        if inliers.sum() >= 5:
            homography, agreeing = cv2.findHomography(source, target, cv2.USAC_DEFAULT, 3)
            if homography is not None and agreeing.sum() >= 8:
                # With parallax, part of a true overlap fails. Many key points make up for that,
                # unless they stand still, as those of a watermark do.
                motion = np.median(np.abs(target - source)[agreeing.ravel() > 0].sum(axis=1))
                is_sure = agreeing.sum() >= _SURE_KEY_POINTS and motion > _SEARCH
                min_share = _MIN_SHARE / 3 if is_sure else _MIN_SHARE
                yield _Proposal(np.asarray(homography, np.float64), min_share)
        yield _Proposal(np.vstack([similarity, (0, 0, 1)]))
        matches = matches[inliers.ravel() == 0]


def _propose_by_correlation(first: ImageFeatures, second: ImageFeatures) -> Iterator[_Proposal]:
    """The shift of the highest normalised cross-correlation, for overlaps without key points."""
    for dx, dy in correlation_peaks(first.detail, second.detail, _MIN_OVERLAP)[0][:1]:
        yield _Proposal(np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]], np.float64))


def correlation_peaks(
    first: NDArray[Any], second: NDArray[Any], min_area: float
) -> tuple[Array, Array]:
    """(N, 2) shifts at which normalised cross-correlation peaks, likeliest first; (N,) its values.

    `min_area` is the share of the smaller image that the two must have in common.
    """
    a, b = cv2.pyrDown(first), cv2.pyrDown(second)
    full = np.add(a.shape, b.shape) - 1
    shape = [fft.next_fast_len(side, real=True) for side in full.tolist()]
    spectrum = fft.rfft2(a[::-1, ::-1], shape) * fft.rfft2(b, shape)
    products = fft.irfft2(spectrum, shape)[: full[0], : full[1]]
    dy, dx = (np.arange(1 - m, n) for m, n in zip(a.shape, b.shape, strict=True))

    def shared(image: NDArray[Any], ys: NDArray[Any], xs: NDArray[Any]) -> tuple[Plane, Plane]:
        """An image's energy between each pair of rows and of columns, and the area there."""
        (top, bottom), (left, right) = ys.clip(0, image.shape[0]), xs.clip(0, image.shape[1])
        table = cv2.integral(np.square(image), sdepth=cv2.CV_64F)
        rows = table[bottom] - table[top]
        energy = (rows.take(right, axis=1) - rows.take(left, axis=1)).astype(np.float32)
        return energy.clip(1), np.outer(np.float32(bottom - top), np.float32(right - left))

    of_a, area = shared(a, np.array([-dy, len(b) - dy]), np.array([-dx, b.shape[1] - dx]))
    of_b, _ = shared(b, np.array([dy, len(a) + dy]), np.array([dx, a.shape[1] + dx]))
    correlation = products / np.sqrt(of_a * of_b)
    is_peak = (correlation > 0) & (
        correlation == cv2.dilate(correlation, np.ones((5, 5), np.uint8))
    )
    rows, columns = np.nonzero(is_peak & (area >= min_area * min(a.size, b.size)))
    values = correlation[rows, columns].astype(np.float64)
    ranks = np.argsort(-values * area[rows, columns] ** 0.125, kind="stable")
    return 2.0 * np.column_stack([dx[columns], dy[rows]])[ranks], values[ranks]


def _is_plausible(view: ImageFeatures, matrix: Array) -> bool:
    """Whether a transform neither mirrors a view nor changes its size beyond reason."""
    depth = matrix[2] @ (*view.centre, 1)
    return bool(depth and 1 / 10 < np.linalg.det(matrix) / depth**3 < 30)


def match_patches(
    first: ImageFeatures, second: ImageFeatures, matrix: Array
) -> tuple[Array, float]:
    """(2, N, 2) the patches that match near `matrix`, and their share of the overlap's texture."""
    size, reach = first.detail.shape[::-1], _PATCH + _SEARCH
    warp = partial(
        cv2.warpPerspective, M=matrix, dsize=size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    covered = warp(np.ones(second.detail.shape, np.uint8))
    # Filtering makes an image's outermost pixels unlike the same place in another image.
    inside = cv2.erode(covered, np.ones((2 * _PATCH + 5,) * 2, np.uint8), borderValue=(0,))
    if cv2.countNonZero(inside) < 100:
        return np.empty((2, 0, 2)), 0
    warped = warp(second.detail, borderMode=cv2.BORDER_REPLICATE)
    centres, weights = _textured_points(first.detail, warped, inside)
    padded = cv2.copyMakeBorder(warped, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    shifts = np.full((len(centres), 2), np.nan)
    for row, (x, y) in enumerate(centres):
        patch = first.detail[y - _PATCH : y + _PATCH + 1, x - _PATCH : x + _PATCH + 1]
        window = padded[y : y + 2 * reach + 1, x : x + 2 * reach + 1]
        scores = cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED)
        _, peak, _, (u, v) = cv2.minMaxLoc(scores)
        if peak > _MIN_CORRELATION and min(u, v) > 0 and max(u, v) < 2 * _SEARCH:
            shifts[row] = (
                u + _subpixel(scores[v, u - 1 : u + 2]),
                v + _subpixel(scores[v - 1 :, u]),
            )
    found = np.flatnonzero(np.isfinite(shifts[:, 0]))
    if len(found) < _MIN_PATCHES:
        return np.empty((2, 0, 2)), 0
    source, target = centres[found].astype(float), centres[found] + shifts[found] - _SEARCH
    # Patches that match by chance move in all directions, and true ones move together.
    agree = cv2.estimateAffine2D(source, target, ransacReprojThreshold=2)[1].ravel() > 0
    points = np.stack([source[agree], project_points(matrix, target[agree])])
    return points, float(weights[found[agree]].sum() / weights.sum())


def _textured_points(
    first: NDArray[Any], second: NDArray[Any], inside: NDArray[Any]
) -> tuple[NDArray[np.intp], Array]:
    """(N, 2) the strongest corner of either image in each cell of a grid, and (N,) its contrast."""
    left, top, width, height = cv2.boundingRect(inside)
    box = np.s_[top : top + height, left : left + width]
    strengths = [cv2.cornerMinEigenVal(image[box], 9) for image in (first, second)]
    strength = np.maximum(*strengths).clip(0) * inside[box]
    cell = max(round((cv2.countNonZero(inside) / _MAX_PATCHES) ** 0.5), _PATCH + 2)
    strength = np.pad(strength, ((0, -height % cell), (0, -width % cell)))
    blocks = strength.reshape(len(strength) // cell, cell, -1, cell).swapaxes(1, 2)
    cells = blocks.reshape(*blocks.shape[:2], -1)
    peaks = cells.max(axis=2)
    rows, columns = np.nonzero(peaks > 1e-3)
    y, x = np.divmod(cells.argmax(axis=2)[rows, columns], cell)
    centres = np.column_stack([left + columns * cell + x, top + rows * cell + y])
    return centres, np.sqrt(peaks[rows, columns], dtype=np.float64)


def _subpixel(values: NDArray[Any]) -> float:
    """The sub-pixel offset of a peak, from a parabola through the first three values."""
    before, peak, after = values[:3].tolist()
    return float((after - before) / (2 * (2 * peak - before - after) + 1e-9))
