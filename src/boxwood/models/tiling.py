"""Running a detector's backend on an image of any size, in tiles where that is needed."""

import math
from dataclasses import replace

from boxwood.io.images import Rgb
from boxwood.io.lazy_image import LazyImage
from boxwood.models.backends import DetectorBackend
from boxwood.models.scale_search import (
    Calibrate,
    has_fixed_input,
    predict_at_best_scale,
    predict_whole,
)
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Detections
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.tiling import ANY_SIZE, halve


def predict_tiled(
    backend: DetectorBackend, image: Rgb | LazyImage, calibrate: Calibrate | None = None
) -> Detections:
    """The backend's raw detections, clipped to the image and filtered by `min_size` and `max_size`.

    Given `calibrate`, a network also searches an unusually large image at finer scales.
    """
    image = image if isinstance(image, LazyImage) else LazyImage.of(image)
    width, height = image.size
    if backend.tiling.splits(width, height):
        found = _predict_tiles(backend, image.read())
    elif backend.settings.tile or not has_fixed_input(backend):
        found = backend.predict(image.read(), ANY_SIZE)
    elif calibrate and backend.settings.tile is None:
        found = predict_at_best_scale(backend, image, calibrate)
    else:
        found = predict_whole(backend, image)
    found = replace(found, boxes=geometry.clip(found.boxes, width, height))
    keep = geometry.areas(found.boxes) > 0
    if smallest := backend.settings.min_size:
        keep &= geometry.longer_sides(found.boxes) >= smallest
    if largest := backend.settings.max_size:
        keep &= geometry.longer_sides(found.boxes) <= largest
    return found if keep.all() else found[keep]


def _predict_tiles(backend: DetectorBackend, rgb: Rgb) -> Detections:
    settings, parts, halvings = backend.settings, [], 0
    size = rgb.shape[1], rgb.shape[0]
    for tile in backend.tiling.tiles(*size):
        if tile.size_range.smallest * 2**tile.size_range.halvings > (settings.max_size or math.inf):
            break
        if tile.size_range.halvings > halvings:
            rgb, halvings = halve(rgb), halvings + 1
        found = backend.predict(tile.cut(rgb), tile.size_range)
        parts.append(found[tile.owns(found.boxes)].transform(tile.to_image(size)))
    return batched_nms(Detections.join(parts), settings.overlap, settings.overlap_of)
