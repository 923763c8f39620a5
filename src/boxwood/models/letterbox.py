"""Letterboxing: fitting an image into a network's input of fixed size, and mapping boxes back."""

import functools
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from boxwood.io.pixels import Rgb, resize
from boxwood.learning.calibration import logit
from boxwood.models.settings import DetectorSettings
from boxwood.structures.affine import Affine, Size
from boxwood.structures.detections import Detections
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.tiling import Tiling

log = logging.getLogger(__name__)

PAD_VALUE = 114  # the grey level of the padding
SIZE_DIVISOR = 32  # pixels; a backbone's coarsest stride
_MAX_TRIMMED_AREA = 0.75  # of the input; a smaller saving is not worth differing from an export

Side = Annotated[int, Meta(ge=SIZE_DIVISOR, le=4096, multiple_of=SIZE_DIVISOR)]


@dataclass(frozen=True, slots=True)
class Letterbox:
    """A network's input size. An image is scaled to fit, and padded on the right and below."""

    width: Side
    height: Side
    # The network was trained on many shapes, so no padding is worth keeping.
    always_trims: bool = field(default=False, kw_only=True)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def scale_for(self, width: int, height: int, tile: int | None = None) -> float:
        """Input pixels per image pixel. Tiles smaller than `tile` get a full tile's scale."""
        scale = min(self.width / width, self.height / height)
        return min(scale, max(self.size) / tile) if tile else scale

    def fitted_size(self, width: int, height: int, tile: int | None = None) -> Size:
        """The size of such an image in the input, without the padding."""
        scale = self.scale_for(width, height, tile)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def apply(
        self, rgb: Rgb, tile: int | None = None, *, any_size: bool = False
    ) -> tuple[Rgb, Affine]:
        """The letterboxed image, and the transform from its pixels back to the image's.

        With `any_size`, an image that would be much padded is padded only to `SIZE_DIVISOR`.
        """
        size = rgb.shape[1], rgb.shape[0]
        columns, rows = fitted = self.fitted_size(*size, tile)
        width, height = self._trimmed_size(fitted) if any_size else self.size
        padded = np.full((height, width, 3), PAD_VALUE, np.uint8)
        padded[:rows, :columns] = resize(rgb, fitted)
        return padded, Affine.resize(fitted, size)

    def _trimmed_size(self, fitted: Size) -> Size:
        width, height = (SIZE_DIVISOR * math.ceil(side / SIZE_DIVISOR) for side in fitted)
        is_worthwhile = width * height <= _MAX_TRIMMED_AREA * self.width * self.height
        return (width, height) if is_worthwhile or self.always_trims else self.size

    def predict(
        self,
        network: Callable[[Rgb], Mapping[str, NDArray[Any]]],
        rgb: Rgb,
        settings: DetectorSettings,
        *,
        any_size: bool = False,
    ) -> Detections:
        """Letterbox the image, run `network`, and map its boxes back to the image.

        `network` takes (1, H, W, 3) uint8, and returns the fields of `Detections` by name.
        """
        padded, to_image = self.apply(rgb, settings.tile, any_size=any_size)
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
    return resize(rgb, (side, side))


def network_tiling(side: int | None) -> Tiling:
    """Tiles of this side that overlap by a quarter, or no tiling."""
    return Tiling(side, side // 4) if side else Tiling()
