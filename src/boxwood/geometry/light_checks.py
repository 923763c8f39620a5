"""Checking the lights of photometric stereo against their images.

Any lights give some normals, so two constraints are checked: Lambertian brightness lies in the span
of the true lights, and the slopes are integrable. Real parts meet both only roughly, so the lights
are refused only if another order of them fits far better.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from boxwood.errors import DataError
from boxwood.geometry.camera import Floats
from boxwood.geometry.photometric import Surface

_DEAD = 0.25  # of the brightness of the other images
_DARK = 0.15  # of the brightest pixels; what is darker is background
_MIN_PIXELS, _MAX_PIXELS = 30, 4000  # pixels used by a check
_MIN_GAIN = 0.02  # another order must explain this much more of the shading
_CURL_SIDE = 256  # pixels, to which the normals are reduced
_MAX_CURL = 0.15  # the median, as a share of the change in slope; noise gives 0.4
_ADVICE = "Give one row for each image, in the images' order, or start each row with its file name."


def find_dead_lamps(samples: NDArray[Any], lights: Floats) -> NDArray[np.bool_]:
    """(N,) which images are nearly dark, from (N, P) brightness under (N, 3) equal lights."""
    means = samples[:, _is_lit(samples)].mean(axis=1)
    # A light at a low angle leaves a flat part dim, so also compare after dividing by its z.
    levels = np.array([means, means / lights[:, 2].clip(0.1)])
    return np.asarray((levels < _DEAD * np.percentile(levels, 75, axis=1)[:, None]).all(axis=0))


def check_order(samples: NDArray[Any], lights: Floats, images: Sequence[str], title: str) -> None:
    """Refuse lights that explain the shading far better in another order.

    Args:
        samples: (N, P) linear brightness, along some rows of the images.
        lights: (N, 3) unit vectors.
        images: Each image's name.
        title: What the message calls the lights.
    """
    shading = _shading(samples)
    if shading.shape[1] < _MIN_PIXELS:
        return
    moments, span = shading @ shading.T / shading.shape[1], np.linalg.qr(lights)[0]

    def misfits(orders: NDArray[np.intp]) -> Floats:
        return np.asarray(1 - (moments @ span[orders] * span[orders]).sum(axis=(1, 2)))

    rows = np.arange(len(lights))
    shifts = np.array([np.roll(order, n) for order in (rows, rows[::-1]) for n in rows])
    given = misfits(rows[None])[0]
    for start in rows, shifts[misfits(shifts).argmin()]:
        order = _best_swaps(start, moments, span)
        if misfits(order[None])[0] >= min(given / 2, given - _MIN_GAIN):
            continue
        moved, cause = np.flatnonzero(order != rows), "shifted or out of order"
        if len(moved) == 2:
            cause = f"swapped, such as those of {images[moved[0]]} and {images[moved[1]]}"
        raise DataError(f"{title}: does not fit the shading. Its rows seem {cause}. {_ADVICE}")


def check_slopes(surface: Surface, title: str) -> None:
    """Refuse normals that are integrable only after a rotation or a reflection.

    A cyclic shift of a ring of lights rotates every normal, and fits the brightness equally well.
    """
    px, py, qx, qy = _slope_changes(surface)
    angles = np.radians(np.arange(0, 180, 3))[:, None]
    # On a flat part, only the pixels with the highest curvature rise above the noise.
    for share in 1, 0.2, 0.03, 0.005:
        count = round(share * len(px))
        if count < _MIN_PIXELS:
            return
        taken = slice(0, count, count // _MAX_PIXELS + 1)
        turned, mirrored = (
            np.median(np.abs(np.cos(angles) * curl[taken] + np.sin(angles) * div[taken]), axis=1)
            for curl, div in ((py - qx, px + qy), (py + qx, px - qy))
        )
        given, best = turned[0], min(turned.min(), mirrored.min())
        if given < _MAX_CURL:
            return
        if best < min(_MAX_CURL, given / 2.5):
            raise DataError(
                f"{title}: gives slopes that no surface has. Its rows seem shifted, swapped or "
                f"reversed, or its axes are not x to the right and y up. {_ADVICE}"
            )


def _is_lit(samples: NDArray[Any]) -> NDArray[np.bool_]:
    brightness = np.median(samples, axis=0)  # which highlights do not raise
    return np.asarray(brightness >= _DARK * np.percentile(brightness, 99.5))


def _shading(samples: NDArray[Any]) -> Floats:
    """(N, P) unit vectors: each normalised pixel minus the median one, where above the noise.

    That leaves out the albedo, and most of any error in the lamps' intensities.
    """
    lit = samples[:, _is_lit(samples)]
    lit /= np.linalg.norm(lit, axis=0) + 1e-20
    if lit.shape[1] < _MIN_PIXELS:
        return np.empty((len(lit), 0))
    noise = np.median(np.linalg.norm(np.diff(lit), axis=0))
    shading = lit - np.median(lit, axis=1, keepdims=True)
    lengths = np.linalg.norm(shading, axis=0)
    kept = np.flatnonzero(lengths > max(2.5 * noise, 0.01))
    kept = kept[:: len(kept) // _MAX_PIXELS + 1]
    kept = kept[_most_matte(lit[:, kept])]
    return np.asarray(shading[:, kept] / lengths[kept], np.float64)


def _most_matte(pixels: Floats) -> NDArray[np.intp]:
    """The columns of (N, P) unit vectors that are least affected by highlights and shadows.

    Matte pixels span three dimensions, whatever the lights are. A trimmed PCA finds them.
    """
    count = max(pixels.shape[1] // 4, _MIN_PIXELS)
    kept = np.argsort(pixels.max(axis=0))[: 2 * count]
    for _ in range(5):
        span = np.linalg.eigh(pixels[:, kept] @ pixels[:, kept].T)[1][:, -3:]
        kept = np.argsort(-np.linalg.norm(span.T @ pixels, axis=0))[:count]
    return kept


def _best_swaps(order: NDArray[np.intp], moments: Floats, span: Floats) -> NDArray[np.intp]:
    """Swap two rows of the lights at a time, while that explains more of the shading."""
    order = order.copy()
    i, j = np.array(list(itertools.combinations(range(len(order)), 2))).T
    for _ in order:
        change, pulls = span[order[j]] - span[order[i]], moments @ span[order]
        curvature = moments[i, i] + moments[j, j] - 2 * moments[i, j]
        gains = (change * (2 * (pulls[i] - pulls[j]) + curvature[:, None] * change)).sum(axis=1)
        if gains[best := gains.argmax()] < _MIN_GAIN / len(order):
            break
        order[[i[best], j[best]]] = order[[j[best], i[best]]]
    return order


def _slope_changes(surface: Surface) -> Floats:
    """(4, P) both slopes' derivatives in x and y, as unit vectors, by descending curvature."""
    step = -(-max(surface.albedo.shape) // _CURL_SIDE)
    height, width = np.array(surface.albedo.shape) // step
    if min(height, width) < 8:
        return np.empty((4, 0))
    x, y, z, albedo = (
        plane[: height * step, : width * step].reshape(height, step, width, step).mean(axis=(1, 3))
        for plane in (*np.moveaxis(surface.normals, 2, 0), surface.albedo)
    )
    is_valid = (albedo > _DARK * np.percentile(albedo, 99)) & (z > 0.3)
    is_inside = ndimage.binary_erosion(is_valid, iterations=3)
    changes = []
    for slope in x / z.clip(0.3), y / z.clip(0.3):
        down, right = np.gradient(ndimage.gaussian_filter(slope, 1, radius=2))
        changes += [right[is_inside], -down[is_inside]]
    lengths = np.sqrt(2) * np.linalg.norm(changes, axis=0)
    ranks = np.argsort(-lengths)[: np.count_nonzero(lengths > 1e-4)]
    return np.asarray(np.array(changes)[:, ranks] / lengths[ranks], np.float64)
