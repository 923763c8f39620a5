"""Numba kernels that reorder channels and pixels. Kept apart so Numba is imported lazily."""

import numpy as np
from numpy.typing import NDArray

from boxwood.io.pixels import Rgb
from boxwood.runtime.jit import kernel


def swap_red_and_blue(frame: Rgb) -> Rgb:
    """A copy of a C-contiguous (H, W, 3) frame with its channels reversed."""
    swapped = np.empty(frame.shape, np.uint8)
    _reverse_triples(frame.reshape(-1), swapped.reshape(-1))
    return swapped


def contiguous_copy(view: Rgb) -> Rgb:
    """A C-contiguous copy of a rotated or mirrored (H, W, 3) view."""
    copy = np.empty(view.shape, np.uint8)
    _copy_pixels(view, copy)
    return copy


@kernel
def _copy_pixels(source: Rgb, target: Rgb) -> None:
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            for channel in range(3):
                target[y, x, channel] = source[y, x, channel]


@kernel
def _reverse_triples(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    # NumPy copies a reversed last axis three bytes at a time; this loop becomes byte shuffles.
    for pixel in range(source.size // 3):
        first, second, third = source[3 * pixel], source[3 * pixel + 1], source[3 * pixel + 2]
        target[3 * pixel] = third
        target[3 * pixel + 1] = second
        target[3 * pixel + 2] = first
