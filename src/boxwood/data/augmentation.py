"""Changing a view's pixels, and its labels with them."""

from dataclasses import replace

import numpy as np
from PIL import Image

from boxwood.data.album import View

# How far `relit` departs from a picture, each as a power of two, either way.
_BRIGHTNESS = 0.3
_TINT = 0.06
_GAMMA = 0.3


def varied(view: View, size: tuple[int, int], rng: np.random.Generator, *, mirror: bool) -> View:
    """The view at another size and in another light, and with `mirror` half of the time flipped."""
    image = Image.fromarray(view.rgb).resize(size, Image.Resampling.BICUBIC)
    boxes = view.truth.boxes * np.tile(np.divide(size, view.size), 2)
    if mirror and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (size[0], 0, size[0], 0)
    return View(np.asarray(relit(image, rng)), replace(view.truth, boxes=boxes), view.is_crop)


def relit(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """An RGB picture with its brightness, tint and gamma changed a little."""
    gains = 2 ** (rng.uniform(-1, 1) * _BRIGHTNESS + rng.uniform(-1, 1, (3, 1)) * _TINT)
    curves = 255 * gains * np.linspace(0, 1, 256) ** 2 ** (rng.uniform(-1, 1) * _GAMMA)
    return image.point(np.minimum(curves + 0.5, 255).astype(int).ravel().tolist())


def reflected(view: View, margin: int) -> View:
    """The view, extended on every side by this many pixels of its mirror image."""
    rgb = np.pad(view.rgb, ((margin, margin), (margin, margin), (0, 0)), "reflect")
    return View(rgb, replace(view.truth, boxes=view.truth.boxes + margin), view.is_crop)
