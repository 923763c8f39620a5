"""Fitting the ground plane to points whose real positions are known."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from boxwood.errors import DataError, UsageError
from boxwood.geometry.camera import PIXEL_CENTRE, Camera, Floats, apply_homography
from boxwood.geometry.tables import read_number_table
from boxwood.io.files import expand_home
from boxwood.io.source import PathLike

log = logging.getLogger(__name__)

_MIN_CONDITION = 0.002  # the smallest singular value over the largest, in normalised coordinates
_WARN_ERROR, _MAX_ERROR = 0.02, 0.1  # shares of the points' extent
_PIXEL, _METRE = r"(?=.*(pix|px|im))", r"(?!.*(pix|px|im))"


def read_ground_points(path: Path) -> Floats:
    """(N, 4) x and y in pixels, then x and y in metres. A header may give another order."""
    table = read_number_table(path, 4)
    if table.values.shape[1] != 4:
        raise DataError(
            f"{path}: has {table.values.shape[1]} numbers in a row. "
            "Give four: x and y in pixels, then x and y in metres."
        )
    x, y = (rf".*(?<![a-z]){axis}(?![a-z])" for axis in "xy")
    named = table.columns(*(f"^{unit}{axis}" for unit in (_PIXEL, _METRE) for axis in (x, y)))
    return table.values if named is None else named


def add_ground(camera: Camera, points: Floats, name: str) -> tuple[Camera, float | None]:
    """Fit a homography to (N, 4) points: x and y in pixels, then in metres.

    Returns:
        The camera with it, and the RMS error in metres; None for four points, which always fit.
    """
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    pixels, metres = points[:, :2], points[:, 2:]
    undistorted = camera.undistort_points(pixels) - PIXEL_CENTRE
    try:
        _check_points(camera, pixels, undistorted, metres)
        homography = _fit_homography(undistorted, metres)
    except ValueError as error:
        raise DataError(f"{name}: {error}") from None
    errors = np.linalg.norm(apply_homography(homography, undistorted) - metres, axis=1)
    if np.isnan(errors).any():
        raise DataError(
            f"{name}: no view of a plane gives these points. "
            "Check that each pixel is paired with its own position."
        )
    x, y = pixels[errors.argmax()]
    misfit = (
        f"{name}: the points do not fit one plane: the one at {x:g},{y:g} is off by "
        f"{errors.max():.2g} m. Check their positions, and calibrate the lens if it bends lines."
    )
    share = errors.max() / np.ptp(metres, axis=0).max()
    if share > _MAX_ERROR:
        raise DataError(misfit)
    if share > _WARN_ERROR:
        log.warning("%s", misfit)
    rms = float(np.sqrt(np.mean(errors**2))) if len(points) > 4 else None
    return replace(camera, ground=homography, ground_points=points), rms


def _check_points(camera: Camera, pixels: Floats, undistorted: Floats, metres: Floats) -> None:
    if len(pixels) < 4:
        raise ValueError(f"a ground plane needs four or more different points; got {len(pixels)}.")
    if len(outside := pixels[((pixels < 0) | (pixels > camera.size)).any(axis=1)]):
        raise ValueError(
            f"the point {outside[0, 0]:g},{outside[0, 1]:g} is outside the image of "
            f"{camera.size[0]} x {camera.size[1]} pixels. Give pixels first, then metres."
        )
    if np.isnan(undistorted).any():
        raise ValueError("a point lies beyond the calibrated part of the lens. Take another.")
    if 0 < np.ptp(metres, axis=0).max() < 0.01 and np.abs(metres).max() > 1:
        raise ValueError("the positions look like latitude and longitude. Give them in metres.")


def _fit_homography(source: Floats, target: Floats) -> Floats:
    """The normalised direct linear transform, signed so that the first point is in front."""
    from_source, from_target = _normalisation(source), _normalisation(target)
    x, y = apply_homography(from_target, target).T[..., None]
    rows = np.column_stack([apply_homography(from_source, source), np.ones(len(source))])
    system = np.block([[rows, 0 * rows, -x * rows], [0 * rows, rows, -y * rows]])
    squares, vectors = np.linalg.eigh(system.T @ system)
    fitted = vectors[:, 0].reshape(3, 3)
    if squares[1] < _MIN_CONDITION**2 * squares[-1] or np.linalg.cond(fitted) > 1 / _MIN_CONDITION:
        raise ValueError(
            "too many of the points lie on one line. Take four that span an area, such as the "
            "corners of a parking bay."
        )
    return np.asarray(np.linalg.inv(from_target) @ fitted @ from_source / (fitted[2] @ rows[0]))


def _normalisation(points: Floats) -> Floats:
    (x, y), (x_spread, y_spread) = points.mean(axis=0), np.maximum(points.std(axis=0), 1e-9)
    return np.array([[1 / x_spread, 0, -x / x_spread], [0, 1 / y_spread, -y / y_spread], [0, 0, 1]])


def as_ground_points(ground: PathLike | ArrayLike | None) -> tuple[Floats | None, Path | None]:
    """The (N, 4) points, and the file that they came from."""
    if ground is None:
        return None, None
    if isinstance(ground, str | Path):
        path = expand_home(str(ground))
        return read_ground_points(path), path
    with suppress(TypeError, ValueError):
        points = np.array(ground, np.float64)
        if np.isfinite(points).all():
            return points.reshape(len(points), 4), None
    raise UsageError("Each ground point needs four numbers: x and y in pixels, then in metres.")
