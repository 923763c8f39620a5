"""Data augmentation: transforms of an image together with its annotations."""

from dataclasses import replace

import numpy as np
from PIL import Image

from boxwood.data.tile_cache import AnnotatedImage
from boxwood.structures.affine import Affine
from boxwood.structures.boxes import areas, clip
from boxwood.structures.detections import Annotations

# The largest changes that `color_jitter` makes, up or down, as powers of two.
_BRIGHTNESS = 0.3
_TINT = 0.06
_GAMMA = 0.3

_MIN_VISIBILITY = 0.45  # a cropped object with a smaller share of its area in view is ignored
_WHOLE_VISIBILITY = 0.93


def random_resize_flip(
    annotated: AnnotatedImage, size: tuple[int, int], rng: np.random.Generator, *, mirror: bool
) -> AnnotatedImage:
    """Resize to `size` and jitter the colours. With `mirror`, flip half of the time."""
    image = Image.fromarray(annotated.rgb).resize(size, Image.Resampling.BICUBIC)
    affine = Affine.resize(annotated.size, size)
    if mirror and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        affine = affine.flipped()
    rgb = np.asarray(color_jitter(image, rng))
    return AnnotatedImage(rgb, annotated.truth.transform(affine), annotated.is_crop)


def color_jitter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Change an RGB image's brightness, tint and gamma a little, at random."""
    gains = 2 ** (rng.uniform(-1, 1) * _BRIGHTNESS + rng.uniform(-1, 1, (3, 1)) * _TINT)
    curves = 255 * gains * np.linspace(0, 1, 256) ** 2 ** (rng.uniform(-1, 1) * _GAMMA)
    return image.point(np.minimum(curves + 0.5, 255).astype(int).ravel().tolist())


def reflect_pad(annotated: AnnotatedImage, margin: int) -> AnnotatedImage:
    """Pad every side by `margin` pixels, by reflection."""
    rgb = np.pad(annotated.rgb, ((margin, margin), (margin, margin), (0, 0)), "reflect")
    affine = Affine((1, 1), (margin, margin), (rgb.shape[1], rgb.shape[0]))
    return AnnotatedImage(rgb, annotated.truth.transform(affine), annotated.is_crop)


def crop_to_image(annotated: AnnotatedImage) -> AnnotatedImage:
    """Clip the annotations to the image, and ignore objects that are mostly outside it."""
    identity = Affine((1, 1), (0, 0), annotated.size)
    return AnnotatedImage(annotated.rgb, _crop(annotated.truth, identity))


def warp_to_canvas(
    annotated: AnnotatedImage, affine: Affine, rng: np.random.Generator, fill: int
) -> AnnotatedImage:
    """Warp an image onto a canvas of the grey level `fill`, and jitter its colours."""
    canvas = Image.new("RGB", affine.canvas, (fill,) * 3)
    covered = affine.apply_to_boxes(np.array([[0, 0, *annotated.size]], float))[0]
    low, high = np.ceil(covered[:2]).clip(0), np.minimum(np.floor(covered[2:]), affine.canvas)
    if (high > low).all():
        source = np.sort((np.array([low, high]) - affine.shift) / affine.scale, axis=0)
        part = Image.fromarray(annotated.rgb).resize(
            (high - low).astype(int).tolist(),
            Image.Resampling.BILINEAR,
            tuple(source.clip(0, annotated.size).ravel().tolist()),
        )
        if affine.scale[0] < 0:
            part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        canvas.paste(color_jitter(part, rng), tuple(low.astype(int).tolist()))
    return AnnotatedImage(np.asarray(canvas), _crop(annotated.truth, affine))


def _crop(truth: Annotations, affine: Affine) -> Annotations:
    """An object that the crop cuts loses its rotated box.

    People label cut objects in different ways, so only their own labels can teach how.
    """
    if truth.rotated_boxes is not None:
        moved = affine.apply_to_boxes(truth.boxes)
        is_cut = areas(clip(moved, *affine.canvas)) < _WHOLE_VISIBILITY * areas(moved)
        truth = replace(truth, rotated_boxes=np.where(is_cut[:, None], np.nan, truth.rotated_boxes))
    return truth.crop(affine, _MIN_VISIBILITY)
