"""Graph-based segmentation, and the colour and texture of the segments.

Felzenszwalb and Huttenlocher, "Efficient Graph-Based Image Segmentation", IJCV 2004.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from boxwood.features.channels import Floats
from boxwood.features.local_features import LocalFeatures, convert_colours, correct_illuminant
from boxwood.io.images import Rgb
from boxwood.io.pixels import shrink_to_fit
from boxwood.runtime.jit import kernel, step

Labels = NDArray[np.int32]

_WEIGHT_STEPS = 64  # per grey level; integer weights sort in linear time


_REGION_IMAGE_SIDE = 128  # pixels


@step
def _root(parents: Labels, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel
def _grow(
    firsts: Labels, seconds: Labels, weights: Floats, k: float, min_size: int, labels: Labels
) -> None:
    parents, sizes = np.arange(len(labels)).astype(np.int32), np.ones(len(labels), np.int32)
    limits = np.full(len(labels), k, np.float32)
    for is_cleanup in (False, True):  # the second pass joins what is still too small
        for edge in range(len(weights)):
            a, b = _root(parents, firsts[edge]), _root(parents, seconds[edge])
            if is_cleanup:
                is_joined = min(sizes[a], sizes[b]) < min_size
            else:
                is_joined = weights[edge] <= min(limits[a], limits[b])
            if a != b and is_joined:
                if sizes[a] < sizes[b]:
                    a, b = b, a
                parents[b] = a
                sizes[a] += sizes[b]
                limits[a] = weights[edge] + k / sizes[a]
    numbers = (np.cumsum(parents == np.arange(len(labels))) - 1).astype(np.int32)
    for pixel in range(len(labels)):
        labels[pixel] = numbers[_root(parents, pixel)]


class PixelGraph:
    """The 4-connected graph of an image's pixels, with edges sorted by colour distance."""

    def __init__(self, image: Floats) -> None:
        """`image` is (H, W, channels), from 0 to 255."""
        self._shape = image.shape[:2]
        pixels = np.arange(image[..., 0].size, dtype=np.int32).reshape(self._shape)
        changes = (np.diff(image, axis=axis) for axis in (0, 1))
        weights = np.sqrt(np.concatenate([np.einsum("yxc,yxc->yx", d, d).ravel() for d in changes]))
        order = np.argsort((weights * _WEIGHT_STEPS).astype(np.uint16), kind="stable")
        self._firsts = np.append(pixels[:-1], pixels[:, :-1])[order]
        self._seconds = np.append(pixels[1:], pixels[:, 1:])[order]
        self._weights = weights[order]

    def segments(self, k: float, min_size: int) -> Labels:
        """(H, W) labels from 0. A higher `k` gives larger segments. `min_size` is in pixels."""
        labels = np.empty(self._shape, np.int32)
        _grow(self._firsts, self._seconds, self._weights, float(k), min_size, labels.ravel())
        return labels


def region_features(rgb: Rgb) -> tuple[LocalFeatures, LocalFeatures]:
    """Each segment's (N, 3) opponent colour, and (N, 8) gradients: 4 directions, 2 scales."""
    image = shrink_to_fit(rgb, (_REGION_IMAGE_SIDE, _REGION_IMAGE_SIDE), Image.Resampling.BILINEAR)
    planes = convert_colours(correct_illuminant(np.asarray(image), "none"), "opponent")
    smooth = ndimage.gaussian_filter(planes, 0.6, axes=(1, 2))
    segments = PixelGraph(147 * smooth.transpose(1, 2, 0)).segments(k=60, min_size=30).ravel()
    gradients = []
    for sigma in 0.6, 1.5:
        dy, dx = (ndimage.gaussian_filter(planes[2], sigma, order) for order in ((1, 0), (0, 1)))
        gradients += [
            np.abs(gradient) for gradient in (dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5)
        ]
    y, x = np.indices(planes.shape[1:]) + 0.5
    maps = [x / image.width, y / image.height, *planes, *gradients]
    sums = np.array([np.bincount(segments, values.ravel()) for values in maps])
    means = (sums / np.bincount(segments)).T.astype(np.float32)
    return LocalFeatures(means[:, :2], means[:, 2:5]), LocalFeatures(
        means[:, :2], np.sqrt(means[:, 5:])
    )
