"""Photometric stereo: a surface's normals and albedo, from images under known lights.

A Lambertian surface has brightness = albedo * (normal . light). Shadows and highlights break that,
so each pixel is fitted by iteratively reweighted least squares, with them as outliers.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from boxwood.geometry.camera import Floats

_SHADOW = 0.15  # of a pixel's median brightness
_HIGHLIGHT_SHARE = 0.25  # the brightest samples of a pixel, which the first fit hardly uses
_LOW_WEIGHT, _MIN_WEIGHT = 1e-2, 1e-5  # weights; above 0, so that every pixel has a solution
_SCALES = np.geomspace(0.2, 0.02, 6)  # of the Cauchy weight in each iteration, as shares of albedo
_RELIEF_WINDOWS = 3, 9, 27  # pixels
_RELIEF_GAIN = 0.75


@dataclass(frozen=True, slots=True, eq=False)
class Surface:
    """What `normals` returns. A pixel that is black in every image has zeros."""

    normals: NDArray[np.float32]  # (H, W, 3) unit vectors: x right, y up, z towards the camera
    albedo: NDArray[np.float32]  # (H, W) the brightness under a frontal light; white is 1

    def normal_map(self) -> NDArray[np.uint8]:
        """(H, W, 3) the normals as RGB, from -1 at 0 to 1 at 255."""
        rgb = np.empty(self.normals.shape, np.uint8)
        for axis in range(3):
            rgb[..., axis] = 127.5 * self.normals[..., axis] + 128
        return rgb

    def relief(self) -> NDArray[np.uint8]:
        """(H, W) curvature at three scales: flat is 128, hollows are dark and bumps bright.

        Print and stains do not show in it. Its scale is fixed, so that parts can be compared.
        """
        curvature = ndimage.correlate1d(self.normals[..., 0], [-0.5, 0, 0.5], axis=1)
        curvature -= ndimage.correlate1d(self.normals[..., 1], [-0.5, 0, 0.5], axis=0)
        total = np.zeros_like(curvature)
        for window in _RELIEF_WINDOWS:
            # The windows add up to a nearly Gaussian blur.
            ndimage.uniform_filter(curvature, window, output=curvature)
            ndimage.uniform_filter(curvature, window // 2 | 1, output=curvature)
            total += _RELIEF_GAIN * window * curvature
        total[self.albedo == 0] = 0
        return np.asarray(127.5 * np.tanh(total, out=total) + 128, np.uint8)


def fit_pixels(brightness: Floats, lights: Floats, is_clipped: NDArray[np.bool_]) -> Floats:
    """Fit albedo times normal to each of P pixels.

    Args:
        brightness: (N, P) linear, under N lights of equal intensity.
        lights: (N, 3) unit vectors.
        is_clipped: (N, P) the samples that reached the sensor's limit.

    Returns:
        (3, P) scaled normals.
    """
    count, ordered = len(lights), np.sort(brightness, axis=0)
    is_usable = (brightness > _SHADOW * ordered[count // 2]) & ~is_clipped
    prior = np.where(is_usable, 1, _MIN_WEIGHT)
    highest = ordered[count - 1 - int(_HIGHLIGHT_SHARE * count)]
    fitted = _solve(brightness, lights, np.where(brightness > highest, _LOW_WEIGHT * prior, prior))
    for scale in _SCALES:
        variance = scale**2 * (fitted**2).sum(axis=0) + 1e-30
        residuals = lights @ fitted - brightness
        weights = prior * variance / (variance + residuals**2)
        fitted = _solve(brightness, lights, weights)
    return fitted


def _solve(brightness: Floats, lights: Floats, weights: Floats) -> Floats:
    """Weighted least squares for each pixel. Cramer's rule beats many 3 x 3 LAPACK calls."""
    rows, columns = np.triu_indices(3)
    a, b, c, d, e, f = (lights[:, rows] * lights[:, columns]).T @ weights
    x, y, z = lights.T @ (weights * brightness)
    xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
    yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
    solved = np.array(
        [xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z]
    )
    determinant = a * xx + b * xy + c * xz
    return np.asarray(solved / np.where(determinant > 0, determinant, np.inf))
