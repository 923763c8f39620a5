"""Geometric verification: the matched key points of two images must fit one homography."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from boxwood.learning.vocabulary import k_smallest
from boxwood.retrieval.signatures import Features, hamming_distances
from boxwood.structures.affine import project_points

Points = NDArray[np.floating]  # (N, 2) x and y in pixels

MIN_INLIERS = 10  # at distinct positions
_RATIO, _MAX_HAMMING = 0.82, 72  # Lowe's ratio, and a distance in bits
_TOLERANCE = 0.012  # of the extent of the second image's points
_MAX_ZOOM, _MAX_STRETCH = 16, 5  # zoom is relative to the images' sizes


class Alignment(NamedTuple):
    """A homography between two images, and its number of RANSAC inliers."""

    homography: NDArray[np.float64]  # (3, 3) from the first image's pixels to the second's
    inliers: int


def verify_match(first: Features, second: Features) -> Alignment | None:
    """Match features by Lowe's ratio test, and fit a homography. None if no plausible one fits."""
    if min(len(first.positions), len(second.positions)) < MIN_INLIERS:
        return None
    nearest, distances = k_smallest(hamming_distances(first.signatures, second.signatures), 2)
    best, runner_up = distances.T
    rows = np.flatnonzero((best < _RATIO * runner_up) & (best <= _MAX_HAMMING))
    rows = rows[np.argsort(best[rows], kind="stable")]
    # SIFT may give one position several orientations, and several points may share a match.
    for positions in first.positions, second.positions[nearest[:, 0]]:
        rows = rows[np.sort(np.unique(positions[rows].round(), axis=0, return_index=True)[1])]
    if len(rows) < MIN_INLIERS:
        return None
    sources, targets = first.positions[rows], second.positions[nearest[rows, 0]]
    extent, other_extent = (float(np.ptp(f.positions, axis=0).max()) for f in (first, second))
    tolerance = _TOLERANCE * other_extent
    homography, mask = cv2.findHomography(sources, targets, cv2.USAC_PROSAC, tolerance, None, 1000)
    if homography is None or mask.sum() < MIN_INLIERS:
        return None
    homography, inliers = np.asarray(homography, np.float64), sources[mask.ravel() > 0]
    if not _is_plausible(homography, inliers, other_extent / extent):
        return None
    return Alignment(homography, len(inliers))


def _is_plausible(homography: NDArray[np.float64], points: Points, usual_zoom: float) -> bool:
    """Reject homographies that mirror, collapse or fold the plane, as chance matches do."""
    steps = (0, 0), (1, 0), (0, 1)
    here, right, below = (project_points(homography, points + step) for step in steps)
    jacobians = np.stack([right - here, below - here], axis=2) / usual_zoom
    major, minor = np.linalg.svd(jacobians, compute_uv=False).T
    in_range = (major < _MAX_ZOOM) & (minor > 1 / _MAX_ZOOM) & (major < _MAX_STRETCH * minor)
    return bool((in_range & (np.linalg.det(jacobians) > 0)).all())
