"""The colour and the texture of an image's segments."""

import numpy as np
from PIL import Image
from scipy import ndimage

from boxwood.features.colours import corrected, in_space
from boxwood.features.patches import Local
from boxwood.features.segmentation import PixelGraph
from boxwood.io.images import Rgb

_LONGEST = 128  # pixels


def region_features(rgb: Rgb) -> tuple[Local, Local]:
    """Each segment's mean opponent colour; and its slopes in four directions at two scales."""
    image = Image.fromarray(rgb)
    image.thumbnail((_LONGEST, _LONGEST), Image.Resampling.BILINEAR)
    planes = in_space(corrected(np.asarray(image), "none"), "opponent")
    smooth = ndimage.gaussian_filter(planes, 0.6, axes=(1, 2))
    segments = PixelGraph(147 * smooth.transpose(1, 2, 0)).segments(k=60, least=30).ravel()
    slopes = []
    for sigma in 0.6, 1.5:
        dy, dx = (ndimage.gaussian_filter(planes[2], sigma, order) for order in ((1, 0), (0, 1)))
        slopes += [np.abs(slope) for slope in (dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5)]
    y, x = np.indices(planes.shape[1:]) + 0.5
    maps = [x / image.width, y / image.height, *planes, *slopes]
    sums = np.array([np.bincount(segments, one.ravel()) for one in maps])
    means = (sums / np.bincount(segments)).T.astype(np.float32)
    return Local(means[:, :2], means[:, 2:5]), Local(means[:, :2], np.sqrt(means[:, 5:]))
