"""Calibrating a lens from views of a chessboard, by Zhang's method as OpenCV has it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import DataError
from boxwood.geometry.camera import Camera, Floats, Lens, Size
from boxwood.io.images import Rgb
from boxwood.runtime.text import plural

Board = tuple[int, int]  # inner corners along a row, and down a column
Corners = NDArray[np.float32]  # (corners, 2) in OpenCV's pixels, row by row

_MIN_VIEWS, _MAX_VIEWS = 3, 30
_SEARCH_SIDE = 1280  # pixels; a larger image is searched reduced, and its corners refined in full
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


class View(NamedTuple):
    """A board that was found in an image."""

    name: str
    size: Size
    corners: Corners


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


def find_corners(rgb: Rgb, board: Board) -> Corners | None:
    """The board's inner corners. A slower detector is tried where the quick one fails."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    reduced = _reduce(grey)
    if min(reduced.shape) < 32:  # OpenCV's thresholding raises on these
        return None
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    is_found, found = cv2.findChessboardCorners(reduced, board, flags=flags)
    if not is_found:
        is_found, found = cv2.findChessboardCornersSB(reduced, board)
    if not is_found:
        return None
    scale = np.divide(grey.shape, reduced.shape)[::-1]
    grid = ((found.reshape(board[1], board[0], 2) + 0.5) * scale - 0.5).astype(np.float32)
    # A window of fixed size would reach the next corner of a small board, and be pulled to it.
    spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    radius = max(2, round(0.3 * float(spacing)))
    criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001
    refined = cv2.cornerSubPix(grey, grid.reshape(-1, 1, 2), (radius, radius), (-1, -1), criteria)
    return np.asarray(refined, np.float32).reshape(-1, 2)


def guess_board(rgb: Rgb) -> Board | None:
    """The size of any chessboard in an image, for the message when another was asked for."""
    grey = _reduce(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    is_found, _, grid = cv2.findChessboardCornersSBWithMeta(grey, (3, 3), cv2.CALIB_CB_LARGER)
    return (max(grid.shape), min(grid.shape)) if is_found else None


def fit_lens(views: Sequence[View], board: Board) -> LensFit:
    """Calibrate from the most varied of some views, dropping those that fit badly."""
    size = Counter(view.size for view in views).most_common(1)[0][0]
    dropped = {
        view.name: f"is {view.size[0]} x {view.size[1]} pixels, not {size[0]} x {size[1]}"
        for view in views
        if view.size != size
    }
    chosen = _choose_varied([view for view in views if view.size == size], board)
    while True:
        if len(chosen) < _MIN_VIEWS:
            raise DataError(
                f"Only {plural(len(chosen), 'different view')} of the board can be used, and "
                f"calibration needs {_MIN_VIEWS}. {_ADVICE}"
            )
        solution = _solve(chosen, board)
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


def _reduce(grey: NDArray[Any]) -> NDArray[Any]:
    scale = _SEARCH_SIDE / max(grey.shape)
    if scale >= 1:
        return grey
    return cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _pose_features(view: View, board: Board) -> Floats:
    """The mean, spread and skew of the corners, whichever of them the detector put first."""
    points = view.corners.astype(np.float64) / max(view.size)
    centre = points.mean(axis=0)
    outer = points[[0, board[0] - 1, -board[0], -1]]
    foreshortening = 10 * (outer.mean(axis=0) - centre)
    covariance = np.cov(points.T)
    shape = covariance[np.triu_indices(2)] / np.sqrt(covariance.trace())
    return np.concatenate([centre, 3 * shape, foreshortening])


def _choose_varied(views: Sequence[View], board: Board) -> list[View]:
    """Take the view least like those taken, until the rest are repeats. The order is kept."""
    features = np.array([_pose_features(view, board) for view in views])
    distances, rows = np.full(len(views), np.inf), list[int]()
    while len(rows) < _MAX_VIEWS and distances.max() > _MIN_DIFFERENCE:
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(features - features[rows[-1]], axis=1))
    return [views[row] for row in sorted(rows)]


def _solve(views: Sequence[View], board: Board) -> _Solution:
    """Fit five coefficients; or fewer, if the polynomial would fold back within the image."""
    model = np.array([(x, y, 0) for y in range(board[1]) for x in range(board[0])], np.float32)
    width, height = size = views[0].size
    image_corners = np.array([*product((0.0, width), (0.0, height))])
    points = [model] * len(views), [view.corners for view in views]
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


def _coverage(views: Sequence[View], side: int = 300) -> tuple[float, list[str]]:
    corners = np.concatenate([view.corners for view in views]) / views[0].size * side
    mask = np.zeros((side, side), np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(corners.astype(np.int32)), (1,))
    shares = mask.reshape(3, side // 3, 3, side // 3).mean(axis=(1, 3)).ravel()
    parts = zip(_PARTS, shares, strict=True)
    return float(shares.mean()), [part for part, share in parts if share < _MIN_PART_COVERAGE]
