"""Calibrating a lens from views of a board, by Zhang's method as OpenCV has it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from boxwood.errors import DataError
from boxwood.geometry.boards import BoardImage
from boxwood.geometry.camera import Camera, Floats, Lens
from boxwood.runtime.text import plural

MIN_VIEWS, _MAX_VIEWS = 3, 30
_MIN_DIFFERENCE = 0.01  # between two views, in the units of `_pose_features`
_OUTLIER_RATIO, _MIN_OUTLIER_ERROR = 3.0, 0.5  # times the median view's error; pixels
_MIN_TILT = 10.0  # degrees between the two most different views
_MAX_FOCAL_UNCERTAINTY = 0.05  # one standard deviation, as a share of the focal length
_MIN_PART_COVERAGE = 0.25
_PARTS = (
    *("top left", "top", "top right"),
    *("left", "centre", "right"),
    *("bottom left", "bottom", "bottom right"),
)
_ADVICE = "Shoot 10 to 20 views, with the board tilted by 20 to 45 degrees in different directions."


@dataclass(frozen=True, slots=True, eq=False)
class LensFit:
    """A calibrated camera, and how well the views support it."""

    camera: Camera
    error: float  # RMS reprojection error, in pixels
    used: dict[str, float]  # each view's error
    dropped: dict[str, str]  # the reason for each bad view
    coverage: float  # the share of the image within the hull of all corners
    uncovered: list[str]  # the ninths of the image that the board hardly reached


class _Solution(NamedTuple):
    lens: Lens
    error: float
    view_errors: Floats
    focal_uncertainty: float
    tilt: float


def fit_lens(views: Sequence[BoardImage]) -> LensFit:
    """Calibrate from the most varied of some views, dropping those that fit badly."""
    size = Counter(view.size for view in views).most_common(1)[0][0]
    dropped = {
        view.name: f"is {view.size[0]} x {view.size[1]} pixels, not {size[0]} x {size[1]}"
        for view in views
        if view.size != size
    }
    chosen = _choose_varied([view for view in views if view.size == size])
    while True:
        if len(chosen) < MIN_VIEWS:
            raise DataError(
                f"Only {plural(len(chosen), 'different view')} of the board can be used, and "
                f"calibration needs {MIN_VIEWS}. {_ADVICE}"
            )
        solution = _solve(chosen)
        errors = solution.view_errors
        if errors.max() <= max(_OUTLIER_RATIO * float(np.median(errors)), _MIN_OUTLIER_ERROR):
            break
        worst = chosen.pop(int(errors.argmax()))
        dropped[worst.name] = f"is off by {errors.max():.1f} pixels: the board moved or bent"
    if not (solution.tilt >= _MIN_TILT and solution.focal_uncertainty <= _MAX_FOCAL_UNCERTAINTY):
        raise DataError(
            "The views do not fix the focal length: the board faces the same way in all of them, "
            f"or is too small. {_ADVICE}"
        )
    used = {view.name: float(error) for view, error in zip(chosen, errors, strict=True)}
    return LensFit(Camera(size, solution.lens), solution.error, used, dropped, *_coverage(chosen))


def _pose_features(view: BoardImage) -> Floats:
    """The corners' centre, spread and foreshortening, independent of their order."""
    points = view.corners.astype(np.float64) / max(view.size)
    centre = points.mean(axis=0)
    outer = points[[0, view.board.columns - 1, -view.board.columns, -1]]
    foreshortening = 10 * (outer.mean(axis=0) - centre)
    covariance = np.cov(points.T)
    shape = covariance[np.triu_indices(2)] / np.sqrt(covariance.trace())
    return np.concatenate([centre, 3 * shape, foreshortening])


def _choose_varied(views: Sequence[BoardImage]) -> list[BoardImage]:
    """Farthest-point sampling of the views, without near-duplicates. The order is kept."""
    features = np.array([_pose_features(view) for view in views])
    distances, rows = np.full(len(views), np.inf), list[int]()
    while len(rows) < _MAX_VIEWS and distances.max() > _MIN_DIFFERENCE:
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(features - features[rows[-1]], axis=1))
    return [views[row] for row in sorted(rows)]


def _solve(views: Sequence[BoardImage]) -> _Solution:
    """Fit five distortion coefficients; or fewer, if the model is not monotonic in the image."""
    width, height = size = views[0].size
    image_corners = np.array([*product((0.0, width), (0.0, height))])
    points = [view.board.points for view in views], [view.corners for view in views]
    solutions: list[_Solution] = []
    for flags in 0, cv2.CALIB_FIX_K3, cv2.CALIB_FIX_K3 | cv2.CALIB_FIX_K2:
        try:
            error, matrix, distortion, rotations, _, deviations, _, errors = (
                cv2.calibrateCameraExtended(*points, size, np.eye(3), np.zeros(5), flags=flags)
            )
        except cv2.error as failure:
            raise DataError(f"The views do not fix the lens. {_ADVICE}") from failure
        if solutions and error > 1.05 * solutions[0].error:  # the lens needs those coefficients
            break
        lens = Lens(np.asarray(matrix, np.float64), np.asarray(distortion, np.float64).ravel())
        normals = np.array([cv2.Rodrigues(rotation)[0][:, 2] for rotation in rotations])
        tilt = float(np.degrees(np.arccos(min(np.abs(normals @ normals.T).min(), 1))))
        uncertainty = float(deviations.flat[0] / abs(lens.matrix[0, 0]))
        view_errors = np.asarray(errors, np.float64).ravel()
        solutions.append(_Solution(lens, error, view_errors, uncertainty, tilt))
        if np.isfinite(lens.undistort(image_corners)).all():
            return solutions[-1]
    return solutions[0]


def _coverage(views: Sequence[BoardImage], side: int = 300) -> tuple[float, list[str]]:
    corners = np.concatenate([view.corners for view in views]) / views[0].size * side
    mask = np.zeros((side, side), np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(corners.astype(np.int32)), (1,))
    shares = mask.reshape(3, side // 3, 3, side // 3).mean(axis=(1, 3)).ravel()
    parts = zip(_PARTS, shares, strict=True)
    return float(shares.mean()), [part for part, share in parts if share < _MIN_PART_COVERAGE]
