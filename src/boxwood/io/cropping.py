"""Cutting objects out of an image, and blurring them in it."""

import math

import numpy as np
from PIL import Image, ImageTransform

from boxwood.io.pixels import Rgb
from boxwood.structures import boxes as geometry
from boxwood.structures import rotated
from boxwood.structures.boxes import Boxes
from boxwood.structures.rotated import RotatedBoxes

_BLUR_MARGIN = 0.25  # of a box's width on its left and right, and of its height above and below
_BLUR_CELLS = 6  # along a box's longer side
_SMALLEST_BLUR_CELL = 8  # pixels


def crop_boxes(rgb: Rgb, boxes: Boxes) -> list[Image.Image]:
    """The pixels that each of (N, 4) boxes touches. No crop is smaller than one pixel."""
    return [Image.fromarray(rgb[y0:y1, x0:x1]) for x0, y0, x1, y1 in _covering_pixels(rgb, boxes)]


def crop_rotated_boxes(rgb: Rgb, boxes: RotatedBoxes) -> list[Image.Image]:
    """Each of (N, 5) rotated boxes, turned upright. What lies outside the image is black."""
    image, crops = Image.fromarray(rgb), []
    sizes = boxes[:, 2:4].clip(1, math.hypot(*image.size)).round()
    whole = np.c_[boxes[:, :2], sizes, boxes[:, 4]]
    for size, corners in zip(sizes.astype(int).tolist(), rotated.corners(whole), strict=True):
        # Pillow takes the corners anticlockwise from the top left one.
        quad = ImageTransform.QuadTransform(corners[[0, 3, 2, 1]].ravel().tolist())
        crops.append(image.transform(tuple(size), quad, resample=Image.Resampling.BICUBIC))
    return crops


def blur_boxes(rgb: Rgb, boxes: Boxes) -> Image.Image:
    """A copy of the image in which each of (N, 4) boxes is blurred beyond recognition.

    Each gets a margin, since a detector's box often cuts off the top of a head.
    """
    image = Image.fromarray(rgb)
    grown = geometry.from_centres(
        geometry.centres(boxes), (1 + 2 * _BLUR_MARGIN) * geometry.sizes(boxes)
    )
    grown = grown[geometry.areas(geometry.clip(grown, *image.size)) > 0]
    for box, side in zip(_covering_pixels(rgb, grown), geometry.longer_sides(grown), strict=True):
        part = image.crop(box)
        # Averaging into a few cells discards the detail, which a Gaussian blur would only hide.
        cell = max(math.ceil(side / _BLUR_CELLS), _SMALLEST_BLUR_CELL)
        cells = math.ceil(part.width / cell), math.ceil(part.height / cell)
        coarse = part.resize(cells, Image.Resampling.BOX)
        image.paste(coarse.resize(part.size, Image.Resampling.BICUBIC), box)
    return image


def _covering_pixels(rgb: Rgb, boxes: Boxes) -> list[tuple[int, int, int, int]]:
    size = np.array(rgb.shape[1::-1])
    start = np.floor(boxes[:, :2]).clip(0, size - 1)
    stop = np.ceil(boxes[:, 2:]).clip(start + 1, size)
    return [tuple(box) for box in np.hstack([start, stop]).astype(int).tolist()]
