"""Fitting an image into a network's input, which has one fixed size."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.images import Rgb
from boxwood.learning.calibration import logit
from boxwood.models.settings import DetectorSettings
from boxwood.structures.detections import Detections
from boxwood.structures.masks import BoxMask
from boxwood.structures.nms import batched_nms
from boxwood.structures.tiling import Tiling

log = logging.getLogger(__name__)

PAD_VALUE = 114  # what the image leaves uncovered
SIZE_DIVISOR = 32  # pixels; a backbone's coarsest stride

Side = Annotated[int, Meta(ge=SIZE_DIVISOR, le=4096, multiple_of=SIZE_DIVISOR)]


@dataclass(frozen=True, slots=True)
class Letterbox:
    width: Side
    height: Side

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def scale_for(self, width: int, height: int, tile: int | None = None) -> float:
        """By how much an image is enlarged. All tiles share one scale, the cut-off ones too."""
        fitting = min(self.width / width, self.height / height)
        return min(fitting, max(self.size) / tile) if tile else fitting

    def around(self, rgb: Rgb, tile: int | None = None) -> tuple[Rgb, NDArray[np.float64]]:
        """The image in the frame's top-left corner, and (4,) factors that carry boxes back."""
        height, width = rgb.shape[:2]
        scale = self.scale_for(width, height, tile)
        columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
        fitted = Image.fromarray(rgb).resize((columns, rows), Image.Resampling.BILINEAR)
        framed = np.full((self.height, self.width, 3), PAD_VALUE, np.uint8)
        framed[:rows, :columns] = np.asarray(fitted)
        return framed, np.array([width / columns, height / rows] * 2)

    def find(
        self, network: Callable[[Rgb], Sequence[NDArray[Any]]], rgb: Rgb, settings: DetectorSettings
    ) -> Detections:
        """Run a network that takes (1, H, W, 3) bytes to boxes, scores, labels and any masks."""
        framed, back = self.around(rgb, settings.tile)
        boxes, scores, labels, *drawn = network(framed[None])
        boxes, masks, size = boxes * back, None, (rgb.shape[1], rgb.shape[0])
        for greys in drawn:
            rows = zip(np.rint(greys * 255).astype(np.uint8), boxes, strict=True)
            masks = tuple(BoxMask(grey, box, size) for grey, box in rows)
        if (regions := getattr(settings, "proposals", None)) and (scores > 0.5).sum() > regions / 3:
            _warn_of_crowding(regions)
        found = Detections(boxes, logit(scores.astype(np.float64)), labels, masks)
        if settings.overlap_of == "smaller":
            return batched_nms(found, settings.overlap, settings.overlap_of)
        return found


@functools.cache
def _warn_of_crowding(regions: int) -> None:
    log.warning(
        "An image holds nearly as many objects as the %d regions that are judged in it, so its "
        "count may be short. Raise it with --set proposals=N, when you detect or export.",
        regions,
    )


def resize_to_square(rgb: Rgb, side: int) -> Rgb:
    """A classifier's input: all of the image, in a square."""
    return np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BILINEAR))


def network_tiling(side: int | None) -> Tiling:
    return Tiling(side, side // 4) if side else Tiling()
