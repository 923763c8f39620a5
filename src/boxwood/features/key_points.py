"""SIFT key points and their descriptors, from OpenCV."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from boxwood.features.channels import Floats
from boxwood.io.images import Rgb
from boxwood.runtime.extras import require_extra

_LEAST_CONTRAST = 0.01  # a quarter of OpenCV's, so that dull images have points too


class KeyPoints(NamedTuple):
    places: Floats  # (N, 2) x and y, in the image's pixels
    sizes: Floats  # (N,) pixels
    values: Floats  # (N, 128) RootSIFT, of unit length


def key_points(rgb: Rgb, longest: int, most: int = 800) -> KeyPoints:
    """The strongest points of the image, once it is shrunk to `longest` pixels. Maybe none."""
    require_extra("sift", "Finding key points")
    import cv2

    image = Image.fromarray(rgb).convert("L")
    image.thumbnail((longest, longest), Image.Resampling.BILINEAR)
    sift = cv2.SIFT.create(most, contrastThreshold=_LEAST_CONTRAST)
    points, described = sift.detectAndCompute(np.asarray(image), None)
    scale = np.divide(rgb.shape[1::-1], image.size, dtype=np.float32)
    table = np.array([(*point.pt, point.size) for point in points[:most]], np.float32).reshape(
        -1, 3
    )
    values = np.asarray(described[:most] if points else np.empty((0, 128)), np.float32)
    roots = np.sqrt(values / (values.sum(axis=1, keepdims=True) + 1e-9))
    return KeyPoints((table[:, :2] + 0.5) * scale, table[:, 2] * scale[0], roots)
