"""Compositing: exposure compensation, graph-cut seams and multi-band blending.

Gains and seams are found on small copies. The full images are then read one at a time.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.stitching.matching import Array
from boxwood.stitching.placement import Placement

_SEAM_SIDE = 128  # the approximate side of an image during seam finding, in pixels
_PRECISION = 16  # steps for each grey level, since OpenCV's blender truncates in every band
_GAIN_PRIOR = 0.002  # pulls each gain towards 1, against a weight of 1 for a whole image's overlap


class _Layer(NamedTuple):
    """An image, warped to a rectangle of the mosaic."""

    corner: tuple[int, int]
    rgb: NDArray[Any]
    mask: NDArray[Any]  # 255 where the image is

    def window(self, low: NDArray[np.int64], high: NDArray[np.int64]) -> tuple[slice, slice]:
        (x0, y0), (x1, y1) = low - self.corner, high - self.corner
        return slice(y0, y1), slice(x0, x1)


def blend(
    placements: Sequence[Placement], size: tuple[int, int], read: Callable[[int], Rgb], threads: int
) -> Rgb:
    """The mosaic, which is black where no image is. `read` gives the image of a placement."""
    side = float(np.median([np.sqrt(np.prod(placement.size)) for placement in placements]))
    step, numbers = max(round(side / _SEAM_SIDE), 1), range(len(placements))
    small = list(ordered_map(lambda n: _warp(read(n), placements[n], size, step), numbers, threads))
    gains = _gains(small)
    seams = _seams(small, gains)

    def prepare(number: int) -> _Layer:
        layer = _warp(cv2.transform(read(number), np.diag(gains[number])), placements[number], size)
        owned = cv2.dilate(seams[number], np.ones((3, 3), np.uint8))
        x, y = np.multiply(small[number].corner, step) - layer.corner + (step - 1) / 2
        owned = cv2.warpAffine(
            owned,
            np.array([[step, 0, x], [0, step, y]]),
            layer.mask.shape[::-1],
            borderMode=cv2.BORDER_REPLICATE,
        )
        return layer._replace(mask=cv2.bitwise_and(owned, layer.mask))

    blender: Any = cv2.detail.MultiBandBlender(0, max(round(np.log2(side / 32)), 1))
    blender.prepare((0, 0, *size))
    for layer in track(ordered_map(prepare, numbers, threads), "Blending", len(numbers)):
        blender.feed(layer.rgb * np.int16(_PRECISION), layer.mask, layer.corner)
    blended = blender.blend(None, None)[0]
    return np.asarray(cv2.convertScaleAbs(blended.clip(0, out=blended), alpha=1 / _PRECISION))


def _warp(rgb: NDArray[Any], placement: Placement, size: tuple[int, int], step: int = 1) -> _Layer:
    """Sample an image at every `step`th pixel of the mosaic."""
    box = placement.box.reshape(2, 2).clip(0, size) / step
    (x0, y0), (x1, y1) = np.floor(box[0]).astype(int).tolist(), np.ceil(box[1]).astype(int).tolist()
    x, y = placement.source_grid((np.arange(x0, x1) + 0.5) * step, (np.arange(y0, y1) + 0.5) * step)
    width, height = placement.size
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    if step > 1:
        rgb = cv2.blur(rgb, (step | 1, step | 1))
    x, y = x.clip(-width, 2 * width) - 0.5, y.clip(-height, 2 * height) - 0.5
    warped = cv2.remap(rgb, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return _Layer((x0, y0), warped, inside.astype(np.uint8) * 255)


def _gains(layers: Sequence[_Layer]) -> Array:
    """(V, 3) factors for each image's channels that make overlaps equally bright."""
    system, targets = _GAIN_PRIOR * np.eye(len(layers)), np.zeros((len(layers), 3))
    lows = np.array([layer.corner for layer in layers])
    highs = lows + [layer.mask.shape[::-1] for layer in layers]
    for i, j in itertools.combinations(range(len(layers)), 2):
        low, high = np.maximum(lows[i], lows[j]), np.minimum(highs[i], highs[j])
        if (high <= low).any():
            continue
        a, b = (layers[n].rgb[layers[n].window(low, high)] for n in (i, j))
        in_a, in_b = (layers[n].mask[layers[n].window(low, high)] > 0 for n in (i, j))
        shared = in_a & in_b & (np.maximum(a, b).max(axis=2) < 250)  # clipping hides the gain
        if not shared.any():
            continue
        weight = shared.sum() / _SEAM_SIDE**2
        ratio = np.log((b[shared].mean(axis=0) + 1) / (a[shared].mean(axis=0) + 1))
        system[np.ix_([i, j], [i, j])] += weight * np.array([[1, -1], [-1, 1]])
        targets[[i, j]] += weight * np.array([ratio, -ratio])
    return np.asarray(np.exp(np.linalg.solve(system, targets)))


def _seams(layers: Sequence[_Layer], gains: Array) -> list[NDArray[Any]]:
    """Each layer's mask, cut back to seams along which the images agree."""
    pairs = zip(layers, gains, strict=True)
    images = [(layer.rgb * gain).astype(np.float32) for layer, gain in pairs]
    finder: Any = cv2.detail.GraphCutSeamFinder("COST_COLOR")
    masks = finder.find(images, [one.corner for one in layers], [one.mask.copy() for one in layers])
    return [mask.get() for mask in masks]
