"""Features of the crop around a box, from the frozen backbone of the built-in `everyday`."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d

from boxwood.io.pixels import REDUCING_GAP, Rgb
from boxwood.models.source import BUILT_IN
from boxwood.nn.backbone import Backbone
from boxwood.nn.transfer import StartModel
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.structures.boxes import Boxes, centres, clip, from_centres, sizes

_SIDE = 96  # pixels of a crop
_CONTEXT = 1.25  # a crop's side over its box's
_GRIDS = {8: 3, 16: 3, 32: 1}  # cells a side by stride; they keep where the object's edges are
_BATCH = 64


class BoxEncoder:
    """Describes what a box holds, and how it fits."""

    def __init__(self, threads: int) -> None:
        start, self._threads = StartModel.read(str(BUILT_IN["everyday"])), threads
        with seeded(0):
            self._backbone = Backbone(start.settings["backbone"], tuple(_GRIDS), pretrained=True)
        start.copy_weights(torch.nn.ModuleDict({"backbone": self._backbone}), classes=())
        self._backbone.eval().to(memory_format=torch.channels_last)

    def __call__(self, rgb: Rgb, boxes: Boxes) -> NDArray[np.float32]:
        """(N, F) for one or more (N, 4) boxes."""
        image = Image.fromarray(rgb)
        regions = from_centres(centres(boxes), np.maximum(_CONTEXT * sizes(boxes), 2))
        crops = torch.from_numpy(np.stack([_crop(image, region) for region in regions]))
        with torch.inference_mode(), torch_threads(self._threads):
            return torch.cat([self._encode(batch) for batch in crops.split(_BATCH)]).numpy()

    def _encode(self, crops: torch.Tensor) -> torch.Tensor:
        pooled = map(adaptive_avg_pool2d, self._backbone(crops), _GRIDS.values())
        return torch.cat([level.flatten(1) for level in pooled], dim=1)


def _crop(image: Image.Image, region: NDArray[np.float64]) -> Rgb:
    """The region stretched to a square, which is black outside the image."""
    (visible,) = clip(region[None], *image.size)
    fractions = (visible.reshape(2, 2) - region[:2]) / (region[2:] - region[:2])
    x0, y0, x1, y1 = np.rint(_SIDE * fractions).astype(int).ravel().tolist()
    crop = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    if x0 < x1 and y0 < y1:
        size, box = (x1 - x0, y1 - y0), tuple(visible.tolist())
        resized = image.resize(size, Image.Resampling.BILINEAR, box, REDUCING_GAP)
        crop[y0:y1, x0:x1] = np.asarray(resized)
    return crop
