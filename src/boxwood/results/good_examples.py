"""Small copies of a model's good images, to show beside a reject and to compare it with."""

import io
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import ModelError
from boxwood.io.images import Rgb
from boxwood.io.pixels import shrink_to_fit

MAX_SIDE = 384  # pixels, of a copy

_QUALITY = 75
_SKETCH_SIDE = 32


def shrink(rgb: Rgb) -> bytes:
    """An image as a model keeps it: a small JPEG file, without metadata."""
    file = io.BytesIO()
    shrink_to_fit(rgb, (MAX_SIDE, MAX_SIDE)).save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()


def sketch(image: Image.Image) -> NDArray[np.float32]:
    """(32, 32, 3) the image's mean colours, over its mean level, so that exposure cancels."""
    pixels = np.asarray(image.resize((_SKETCH_SIDE,) * 2, Image.Resampling.BOX), np.float32)
    return np.asarray(pixels / max(float(pixels.mean()), 1.0))


class GoodExamples:
    """The files that `shrink` made. They are decoded when they are first needed."""

    def __init__(self, files: Sequence[bytes]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    @cached_property
    def sketches(self) -> NDArray[np.float32]:
        """(N, 32, 32, 3) the `sketch` of each."""
        return np.stack([sketch(self._open(row)) for row in range(len(self))])

    def nearest(self, image: Image.Image) -> Image.Image:
        """The one that looks most like the image."""
        return self._open(int(self.ranked(sketch(image))[0]))

    def ranked(self, query: NDArray[np.float32]) -> NDArray[np.intp]:
        """The rows, nearest to a `sketch` first. By the L1 distance, a defect counts little."""
        return np.argsort(np.abs(self.sketches - query).sum(axis=(1, 2, 3)))

    def _open(self, row: int) -> Image.Image:
        try:
            image = Image.open(io.BytesIO(self._files[row]), formats=["JPEG"])
            if max(image.size) > MAX_SIDE:
                raise OSError("it is too large")
            return image.convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise ModelError(
                f"A good image in the model is damaged ({error}). Train it again."
            ) from error
