"""Whether two images show the same thing: their matching points must fit one homography."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from boxwood.learning.vocabulary import least
from boxwood.retrieval.signatures import Features, distances

Points = NDArray[np.float64]  # (N, 2) x and y in pixels

FEWEST = 10  # points that agree, at different places
_RATIO, _FARTHEST = 0.82, 72  # of the second nearest's distance; bits
_TOLERANCE = 0.012  # of the extent of the second image's points
_MOST_ZOOM, _MOST_STRETCH = 16, 5  # the zoom as if both images had one size


class Fit(NamedTuple):
    homography: NDArray[np.float64]  # (3, 3) from the first image's pixels to the second's
    points: int


def carried(points: NDArray[np.floating], homography: NDArray[np.float64]) -> Points:
    projected = np.c_[points, np.ones(len(points))] @ homography.T
    return np.asarray(projected[:, :2] / np.where(projected[:, 2:] == 0, 1e-12, projected[:, 2:]))


def verified(first: Features, second: Features) -> Fit | None:
    if min(len(first.places), len(second.places)) < FEWEST:
        return None
    nearest, apart = least(distances(first.signatures, second.signatures), 2)
    rows = np.flatnonzero((apart[:, 0] < _RATIO * apart[:, 1]) & (apart[:, 0] <= _FARTHEST))
    rows = rows[np.argsort(apart[rows, 0], kind="stable")]
    # SIFT may give one place several directions, and many points may choose the same partner.
    for places in first.places, second.places[nearest[:, 0]]:
        rows = rows[np.sort(np.unique(places[rows].round(), axis=0, return_index=True)[1])]
    if len(rows) < FEWEST:
        return None
    sources, targets = first.places[rows], second.places[nearest[rows, 0]]
    extent, other_extent = (float(np.ptp(one.places, axis=0).max()) for one in (first, second))
    tolerance = _TOLERANCE * other_extent
    homography, agree = cv2.findHomography(
        sources, targets, cv2.USAC_PROSAC, tolerance, maxIters=1000
    )
    if homography is None or agree.sum() < FEWEST:
        return None
    fit = Fit(np.asarray(homography, np.float64), int(agree.sum()))
    return (
        fit
        if _is_a_view(fit.homography, sources[agree.ravel() > 0], other_extent / extent)
        else None
    )


def _is_a_view(
    homography: NDArray[np.float64], points: NDArray[np.floating], usual_zoom: float
) -> bool:
    """Chance fits mirror, crush or fold the plane, which no camera does."""
    here, right, below = (carried(points + step, homography) for step in ((0, 0), (1, 0), (0, 1)))
    slopes = np.stack([right - here, below - here], axis=2) / usual_zoom
    most, fewest = np.linalg.svd(slopes, compute_uv=False).T
    is_modest = (most < _MOST_ZOOM) & (fewest > 1 / _MOST_ZOOM) & (most < _MOST_STRETCH * fewest)
    return bool((is_modest & (np.linalg.det(slopes) > 0)).all())
