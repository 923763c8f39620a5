"""A trained model of semantic segmentation."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import ImageLike, Rgb, as_lazy
from boxwood.io.kept_image import KeptImage
from boxwood.io.source import PathLike
from boxwood.learning.calibration import logit
from boxwood.models.backends import SemanticBackend
from boxwood.models.label_tiles import predict_labels
from boxwood.models.model import Model
from boxwood.models.trained_view import fitted_size
from boxwood.results import SegmentationResult, source_name
from boxwood.structures.affine import Size
from boxwood.structures.measurements import check_pixel_size


@dataclass(frozen=True, eq=False, repr=False)
class SemanticSegmenter(Model):
    """Gives each pixel a class. Get one from `boxwood.train` or `boxwood.load`."""

    backend: SemanticBackend

    def segment(
        self,
        image: ImageLike,
        *,
        pixel_size: float | None = None,
        bgr: bool = False,
        keep_image: bool = True,
    ) -> SegmentationResult:
        """Segment one image.

        Args:
            image: A path, an image file's bytes, a binary file object, a Pillow image, or an
                (H, W, 3) RGB array.
            pixel_size: The side of a pixel in millimetres, for the result's measurements.
            bgr: The array is in OpenCV's channel order.
            keep_image: Keep a copy of an image that is not a file, for the result's `draw`.
        """
        check_pixel_size(pixel_size)
        source, white = source_name(image), self.card.white
        rgb = as_lazy(image, bgr=bgr, white=white).read()
        labels = predict_labels(self.backend, rgb, self.input_size(rgb), self._offsets)
        kept = KeptImage(image, rgb, bgr=bgr, white=white) if keep_image and not source else None
        return SegmentationResult(labels, self.classes, pixel_size, source, white=white, kept=kept)

    def segment_many(
        self,
        images: Iterable[ImageLike] | PathLike,
        *,
        pixel_size: float | None = None,
        bgr: bool = False,
    ) -> Iterator[SegmentationResult]:
        """Yield `segment` of each image, in order, using `threads` cores.

        Args:
            images: An iterable of images; or one folder, pattern, video, camera or stream.
        """
        keep_image = not isinstance(images, str | os.PathLike)
        segment = partial(self.segment, pixel_size=pixel_size, keep_image=keep_image)
        return self._predict_many(segment, images, bgr)

    def predict(self, image: ImageLike) -> SegmentationResult:
        """`segment`, under the name that the models of all tasks share."""
        return self.segment(image)

    def input_size(self, rgb: Rgb) -> Size:
        """The width and height at which the network sees this image, whole or in tiles."""
        size, tile = self.settings.size, self.settings.tile
        if tile is None:
            tile = self.card.view.tile_for(rgb, size) if self.card.view else 0
        return fitted_size(size, tile, (rgb.shape[1], rgb.shape[0]))

    @cached_property
    def _offsets(self) -> NDArray[np.float32] | None:
        """A threshold is the probability at which a class wins against the background alone."""
        thresholds = np.array([0.5, *(fit.threshold for fit in self.card.calibrations)])
        return -logit(thresholds).astype(np.float32) if (thresholds != 0.5).any() else None

    def detect(self, *_: object, **__: object) -> NoReturn:
        """Raise an error that names the right method."""
        raise UsageError(f"This {self.method} model gives each pixel a class. Use segment.")
