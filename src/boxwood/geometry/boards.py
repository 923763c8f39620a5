"""Finding a calibration board in an image: a chessboard, or a grid of circles."""

from enum import Enum
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.geometry.camera import Size
from boxwood.io.images import Rgb
from boxwood.io.pixels import apply_orientation

Points = NDArray[np.float32]  # (N, 2) in OpenCV's pixels, row by row

_SEARCH_SIDE = 1280  # pixels; a larger image is searched reduced, and its corners refined in full
_MIN_SIDE = 32  # OpenCV's thresholding raises on a smaller image
_MAX_BLOBS = 4  # times the circles asked for; the grid finder is very slow among many


class Pattern(Enum):
    """What is printed on a board."""

    CHESSBOARD = 0
    CIRCLES = cv2.CALIB_CB_SYMMETRIC_GRID
    ASYMMETRIC_CIRCLES = cv2.CALIB_CB_ASYMMETRIC_GRID  # every other row is offset by half a step


class Board(NamedTuple):
    """A pattern, and the number of its inner corners or circles."""

    columns: int
    rows: int
    pattern: Pattern

    @property
    def points(self) -> NDArray[np.float32]:
        """(N, 3) the corners or centres on the board, row by row."""
        y, x = np.indices((self.rows, self.columns)).reshape(2, -1)
        if self.pattern is Pattern.ASYMMETRIC_CIRCLES:
            x = 2 * x + y % 2
        return np.column_stack([x, y, np.zeros_like(x)]).astype(np.float32)


class BoardImage(NamedTuple):
    """One view of a board: its corners in an image."""

    name: str
    size: Size
    board: Board
    corners: Points

    def as_stored(self, orientation: int) -> Self:
        """The view before an EXIF orientation was applied to its image."""
        # Apply the orientation to a 2 x 2 image of indices, to get its affine transform.
        numbers = apply_orientation(Image.fromarray(np.array([[0, 1], [2, 3]], "u1")), orientation)
        stored = np.dstack(np.divmod(np.asarray(numbers, np.int64), 2)[::-1])  # x and y
        axes = np.array([stored[0, 1], stored[1, 0]]) - stored[0, 0]
        width, height = np.abs(self.size @ axes).tolist()
        corners = self.corners @ axes + stored[0, 0] * (width - 1, height - 1)
        return self._replace(size=(width, height), corners=corners.astype(np.float32))


def find_chessboard(rgb: Rgb, count: tuple[int, int]) -> tuple[Board, Points] | None:
    """The board's inner corners. A slower detector is tried where the quick one fails."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    reduced = _reduce(grey)
    if min(reduced.shape) < _MIN_SIDE:
        return None
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    is_found, found = cv2.findChessboardCorners(reduced, count, flags=flags)
    if not is_found:
        is_found, found = cv2.findChessboardCornersSB(reduced, count)
    if not is_found:
        return None
    grid = _enlarge(found, reduced, grey).reshape(count[1], count[0], 2)
    # Scale the refinement window, so that it does not reach the next corner of a small board.
    spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    radius = max(2, round(0.3 * float(spacing)))
    criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001
    refined = cv2.cornerSubPix(grey, grid.reshape(-1, 1, 2), (radius, radius), (-1, -1), criteria)
    return Board(*count, Pattern.CHESSBOARD), np.asarray(refined, np.float32).reshape(-1, 2)


def find_circles(rgb: Rgb, count: tuple[int, int]) -> tuple[Board, Points] | None:
    """The centres of a symmetric or an asymmetric grid of dark or light circles."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    reduced = _reduce(grey)
    boards = [Board(*count, Pattern.CIRCLES)]
    boards += [Board(*sides, Pattern.ASYMMETRIC_CIRCLES) for sides in (count, count[::-1])]
    finder: Any = cv2.findCirclesGrid
    for centres in (_find_blobs(image) for image in (reduced, 255 - reduced)):
        if not 1 <= len(centres) / np.prod(count) <= _MAX_BLOBS:
            continue
        for method in 0, cv2.CALIB_CB_CLUSTERING:  # the second copes with a steep tilt
            for board in boards:
                flags, options = board.pattern.value | method, cv2.CirclesGridFinderParameters()
                if board.pattern is Pattern.ASYMMETRIC_CIRCLES:
                    options.gridType = cv2.CirclesGridFinderParameters_ASYMMETRIC_GRID
                is_found, found = finder(centres, board[:2], flags, None, options)
                if is_found and _is_view_of(board, found):
                    return board, _enlarge(found, reduced, grey)
    return None


def count_circles(rgb: Rgb) -> int:
    """How many circles an image shows, for the message when no grid of them is found."""
    grey = _reduce(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    return max(len(_find_blobs(image, min_circularity=0.85)) for image in (grey, 255 - grey))


def guess_chessboard(rgb: Rgb) -> tuple[int, int] | None:
    """The size of any chessboard in an image, for the message when another was asked for."""
    grey = _reduce(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    is_found, _, grid = cv2.findChessboardCornersSBWithMeta(grey, (3, 3), cv2.CALIB_CB_LARGER)
    return (max(grid.shape), min(grid.shape)) if is_found else None


def _find_blobs(grey: NDArray[Any], min_circularity: float = 0.1) -> Points:
    """The centres of the dark ellipses."""
    options = cv2.SimpleBlobDetector.Params()
    options.minArea, options.maxArea, options.minDistBetweenBlobs = 12, grey.size / 20, 4
    options.minConvexity = 0.9
    options.filterByCircularity, options.minCircularity = True, min_circularity
    stretched = cv2.normalize(grey, np.empty_like(grey), 0, 255, cv2.NORM_MINMAX)
    blobs = cv2.SimpleBlobDetector.create(options).detect(stretched)
    return np.array([blob.pt for blob in blobs], np.float32).reshape(-1, 1, 2)


def _is_view_of(board: Board, found: NDArray[Any]) -> bool:
    """Whether the points fit the board's grid, allowing for perspective and lens distortion."""
    homography = cv2.findHomography(found, board.points[:, :2])[0]
    if homography is None:
        return False
    points = found.reshape(-1, 1, 2)  # OpenCV 5 gives (N, 2)
    errors = cv2.perspectiveTransform(points, homography)[:, 0] - board.points[:, :2]
    return bool(np.abs(errors).max() < 0.4)


def _reduce(grey: NDArray[Any]) -> NDArray[Any]:
    scale = _SEARCH_SIDE / max(grey.shape)
    if scale >= 1:
        return grey
    return cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _enlarge(points: NDArray[Any], reduced: NDArray[Any], grey: NDArray[Any]) -> Points:
    scale = np.divide(grey.shape, reduced.shape)[::-1]
    return np.asarray((points.reshape(-1, 2) + 0.5) * scale - 0.5, np.float32)
