"""Felzenszwalb and Huttenlocher, "Efficient Graph-Based Image Segmentation", IJCV 2004."""

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.runtime.jit import kernel, step

Labels = NDArray[np.int32]

_STEPS = 64  # of a weight in each grey level; whole numbers sort in linear time


@step
def _root(parents: Labels, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel
def _grow(
    firsts: Labels, seconds: Labels, weights: Floats, k: float, least: int, labels: Labels
) -> None:
    parents, sizes = np.arange(len(labels)).astype(np.int32), np.ones(len(labels), np.int32)
    limits = np.full(len(labels), k, np.float32)
    for absorbing in (False, True):  # the second pass joins what is still too small
        for edge in range(len(weights)):
            a, b = _root(parents, firsts[edge]), _root(parents, seconds[edge])
            if a != b and (
                min(sizes[a], sizes[b]) < least
                if absorbing
                else weights[edge] <= min(limits[a], limits[b])
            ):
                if sizes[a] < sizes[b]:
                    a, b = b, a
                parents[b] = a
                sizes[a] += sizes[b]
                limits[a] = weights[edge] + k / sizes[a]
    numbers = (np.cumsum(parents == np.arange(len(labels))) - 1).astype(np.int32)
    for pixel in range(len(labels)):
        labels[pixel] = numbers[_root(parents, pixel)]


class PixelGraph:
    """Each pixel joined to its four neighbours, from the most alike to the least."""

    def __init__(self, image: Floats) -> None:
        """`picture` is (H, W, channels), from 0 to 255."""
        self._shape = image.shape[:2]
        pixels = np.arange(image[..., 0].size, dtype=np.int32).reshape(self._shape)
        changes = (np.diff(image, axis=axis) for axis in (0, 1))
        weights = np.sqrt(np.concatenate([np.einsum("yxc,yxc->yx", d, d).ravel() for d in changes]))
        order = np.argsort((weights * _STEPS).astype(np.uint16), kind="stable")
        self._firsts = np.append(pixels[:-1], pixels[:, :-1])[order]
        self._seconds = np.append(pixels[1:], pixels[:, 1:])[order]
        self._weights = weights[order]

    def segments(self, k: float, least: int) -> Labels:
        """(H, W) numbers from 0. A higher `k` gives larger segments, of `least` pixels or more."""
        labels = np.empty(self._shape, np.int32)
        _grow(self._firsts, self._seconds, self._weights, float(k), least, labels.ravel())
        return labels
