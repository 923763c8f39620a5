"""Thumbnails for a report. Boxes are kept apart from the pixels, and the browser draws them."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from boxwood.data.dataset import Sample
from boxwood.io.images import Rgb, white_level
from boxwood.io.pixels import shrink_to_fit
from boxwood.report.shapes import Shapes, SvgPath
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Boxes

WIDTH, HEIGHT = 360, 270  # the largest thumbnail, in pixels
MAX_BOXES = 200  # of one thumbnail
_MIN_MEAN = 0.25  # of white; the brightness that dark footage is raised to


@dataclass(frozen=True, slots=True)
class Outline:
    """An object's box and shapes, to draw on a thumbnail."""

    box: ArrayLike  # x0, y0, x1, y1; pixels of the image
    style: str  # a CSS class: "truth", "found" or "other"
    colour: str = ""  # in place of the style's
    shapes: Shapes = field(default_factory=Shapes)


@dataclass(frozen=True, slots=True)
class Thumbnail:
    """A thumbnail, and the boxes and shapes to draw on it."""

    source: str  # a data URL
    width: int
    height: int
    rectangles: list[tuple[list[float], Outline]]  # x, y, width, height; pixels of the thumbnail
    paths: list[tuple[SvgPath, Outline]]


def pixels(sample: Sample) -> Rgb:
    """The image, with a 16-bit one scaled to its camera's depth so that it is not black.

    A clip gives a sheet of frames, which is brightened if it is dark.
    """
    if sample.span:
        sheet = sample.read()
        gamma = np.log(_MIN_MEAN) / np.log(np.clip(sheet.mean() / 255, 0.005, _MIN_MEAN))
        return np.asarray((255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8)[sheet])
    return replace(sample, white=sample.white or white_level([sample.path])).read()


def to_thumbnail(
    rgb: Rgb, outlines: Iterable[Outline] = (), around: Boxes | None = None
) -> Thumbnail:
    """A thumbnail of the image, or of a crop around (N, 4) boxes. Later outlines lie on top."""
    size = np.array(rgb.shape[1::-1])
    start, stop = (size * 0, size) if around is None else _crop_around(around, size)
    image = shrink_to_fit(rgb[start[1] : stop[1], start[0] : stop[0]], (WIDTH, HEIGHT))
    scale = image.size / (stop - start)
    visible = []
    for outline in outlines:
        low, high = np.clip((np.reshape(outline.box, (2, 2)) - start) * scale, 0, image.size)
        if (high > low).all():
            visible.append((np.round([*low, *(high - low)], 1).tolist(), outline))
    visible, move = visible[-MAX_BOXES:], Affine(tuple(scale), tuple(-start * scale), image.size)
    rectangles = [(place, one) for place, one in visible if one.shapes.rotated_box is None]
    paths = [(path, one) for _, one in visible for path in one.shapes.paths(move)]
    return Thumbnail(data_url(image), *image.size, rectangles, paths)


def data_url(image: Image.Image, quality: int = 72) -> str:
    """The image as a JPEG that a page can hold."""
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=quality, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def _crop_around(boxes: Boxes, size: Boxes) -> Boxes:
    """(2, 2) pixel corners of a crop with a thumbnail's aspect ratio, kept within `size`."""
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    shape = np.array([WIDTH, HEIGHT])
    zoom = max(1.5 * ((high - low) / shape).max(), 1 / 3)
    extent = np.minimum(shape * zoom, size).round()
    start = np.clip((low + high - extent) / 2, 0, size - extent).round()
    return np.array([start, start + extent], int)
