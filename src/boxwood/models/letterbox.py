"""Letterboxing: fitting an image into a network's input of fixed size, and mapping boxes back."""

import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.images import Rgb
from boxwood.learning.calibration import logit
from boxwood.models.settings import DetectorSettings
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Detections
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.tiling import Tiling

log = logging.getLogger(__name__)

PAD_VALUE = 114  # the grey level of the padding
SIZE_DIVISOR = 32  # pixels; a backbone's coarsest stride

Side = Annotated[int, Meta(ge=SIZE_DIVISOR, le=4096, multiple_of=SIZE_DIVISOR)]


@dataclass(frozen=True, slots=True)
class Letterbox:
    """A network's input size. An image is scaled to fit, and padded on the right and below."""

    width: Side
    height: Side

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def scale_for(self, width: int, height: int, tile: int | None = None) -> float:
        """Input pixels per image pixel. Tiles smaller than `tile` get a full tile's scale."""
        scale = min(self.width / width, self.height / height)
        return min(scale, max(self.size) / tile) if tile else scale

    def apply(self, rgb: Rgb, tile: int | None = None) -> tuple[Rgb, Affine]:
        """The letterboxed image, and the transform from its pixels back to the image's."""
        height, width = rgb.shape[:2]
        scale = self.scale_for(width, height, tile)
        columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
        fitted = Image.fromarray(rgb).resize((columns, rows), Image.Resampling.BILINEAR)
        padded = np.full((self.height, self.width, 3), PAD_VALUE, np.uint8)
        padded[:rows, :columns] = np.asarray(fitted)
        return padded, Affine.resize((columns, rows), (width, height))

    def predict(
        self,
        network: Callable[[Rgb], Mapping[str, NDArray[Any]]],
        rgb: Rgb,
        settings: DetectorSettings,
    ) -> Detections:
        """Letterbox the image, run `network`, and map its boxes back to the image.

        `network` takes (1, H, W, 3) uint8, and returns the fields of `Detections` by name.
        """
        padded, to_image = self.apply(rgb, settings.tile)
        found = Detections.from_network(network(padded[None]), self.size).transform(to_image)
        proposals = getattr(settings, "proposals", None)  # only two-stage detectors have it
        if proposals and (found.scores > 0.5).sum() > proposals / 3:
            _warn_of_crowding(proposals)
        found = replace(found, scores=logit(found.scores))
        if settings.overlap_of == "smaller":
            return batched_nms(found, settings.overlap, settings.overlap_of)
        return found


@functools.cache
def _warn_of_crowding(proposals: int) -> None:
    log.warning(
        "An image holds nearly as many objects as the %d proposals that are classified, so its "
        "count may be too low. Raise it with --set proposals=N, when you detect or export.",
        proposals,
    )


def resize_to_square(rgb: Rgb, side: int) -> Rgb:
    """A classifier's input: the whole image, stretched to a square."""
    return np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BILINEAR))


def network_tiling(side: int | None) -> Tiling:
    """Tiles of this side that overlap by a quarter, or no tiling."""
    return Tiling(side, side // 4) if side else Tiling()
