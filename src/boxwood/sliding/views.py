"""Endless, slightly different views of the training pictures.

A small set soon has no hard negatives left. In a mirrored, rescaled and recoloured view the same
background meets the windows differently, and so do the objects.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageEnhance

from boxwood.data.dataset import Sample
from boxwood.features.octaves import octaves
from boxwood.media.pictures import Rgb
from boxwood.results import Truth

CACHE_BYTES = 512 * 2**20  # of decoded pictures; the rest are decoded for every view
_CROP_MARGIN = 8  # pixels

# How far a view may depart from its picture, each as a power of two, either way.
_SCALE = 0.45
_ASPECT = 0.05
_BRIGHTNESS = 0.3
_TINT = 0.06
_GAMMA = 0.3
_SHARPNESS = 0


@dataclass(frozen=True, slots=True, eq=False)
class View:
    rgb: Rgb
    truth: Truth
    is_crop: bool


class Album:
    """Pictures kept in memory at 2 ** -octave of their size, as far as the cache reaches."""

    def __init__(self, samples: tuple[Sample, ...], octave: int, *, cache_bytes: int) -> None:
        self.samples, self.octave = samples, octave
        self.pixels = np.array([sample.width * sample.height for sample in samples]) / 4**octave
        self._cached = int(np.searchsorted(3 * np.cumsum(self.pixels), cache_bytes))
        self._cache: dict[int, Rgb] = {}

    def picture(self, index: int) -> Rgb:
        if index in self._cache:
            return self._cache[index]
        rgb = next(octaves(self.samples[index].read(), self.octave))
        if index < self._cached:
            self._cache[index] = rgb
        return rgb

    def view(self, index: int, rng: np.random.Generator, *, mirror: bool) -> View:
        sample, rgb = self.samples[index], self.picture(index)
        boxes = sample.truth.boxes / 2**self.octave
        if min(rgb.shape[:2]) < 8:
            return View(rgb, replace(sample.truth, boxes=boxes), sample.is_crop)
        if sample.is_crop:  # the pyramid's blank padding would give its edges away
            margin = (_CROP_MARGIN, _CROP_MARGIN)
            rgb, boxes = np.pad(rgb, (margin, margin, (0, 0)), "reflect"), boxes + _CROP_MARGIN
        image = Image.fromarray(rgb)

        stretch = 2 ** (
            rng.uniform(-1, 1) * _SCALE + rng.uniform(-1, 1) * _ASPECT * np.array([1, -1])
        )
        size = np.rint(image.size * stretch).astype(int)
        boxes = boxes * np.tile(size / image.size, 2)
        image = image.resize((size[0], size[1]), Image.Resampling.BICUBIC)
        if mirror and rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (size[0], 0, size[0], 0)
        if _SHARPNESS:
            image = ImageEnhance.Sharpness(image).enhance(1 + rng.uniform(-0.5, 1) * _SHARPNESS)
        gains = 2 ** (rng.uniform(-1, 1) * _BRIGHTNESS + rng.uniform(-1, 1, (3, 1)) * _TINT)
        curves = 255 * gains * np.linspace(0, 1, 256) ** 2 ** (rng.uniform(-1, 1) * _GAMMA)
        image = image.point(np.minimum(curves + 0.5, 255).astype(int).ravel().tolist())
        return View(np.asarray(image), replace(sample.truth, boxes=boxes), sample.is_crop)


def rounds(
    indices: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[tuple[int, np.random.Generator]]:
    """`count` visits to `indices`, shuffled anew for each round, with a generator for each."""
    orders = [rng.permutation(indices) for _ in range(math.ceil(count / max(len(indices), 1)))]
    seed = int(rng.integers(2**62))
    for visit, index in enumerate(np.ravel(orders)[:count]):
        yield int(index), np.random.default_rng([seed, visit])
