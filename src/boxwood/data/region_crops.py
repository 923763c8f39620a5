"""Training crops for semantic segmentation, drawn so that rare classes are seen often."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.label_maps import read_label_map, resize_labels
from boxwood.data.transforms import color_jitter
from boxwood.io.files import reporting_write_errors
from boxwood.io.pixels import Rgb, resize
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.structures.affine import Size
from boxwood.structures.label_maps import VOID, LabelMap, count_values

_STORE_BYTES = 2**30  # on the disk; beyond it, only windows of each image are kept
_WINDOW = 448  # pixels a side
_POINTS = 64  # that are kept of each class in each image
_CLASS_SHARE = 0.6  # of crops, that hold a pixel of a class which is chosen uniformly

_Pixels = NDArray[np.uint8]  # (H, W, 4) red, green, blue and the label


class _Stored(NamedTuple):
    """Where an image lies in the store's file."""

    offset: int
    height: int
    width: int


class CropStore:
    """Images and their label maps at the network's scale, decoded once into a file.

    Memory does not grow with the data, and a pickled copy in another process reads the same file.
    """

    def __init__(
        self, data: Dataset, fitted_size: Callable[[Size], Size], file: Path, threads: int
    ) -> None:
        self._file = file
        self._images: list[_Stored] = []
        self.counts = np.zeros(VOID + 1, np.int64)  # of the pixels with each value
        self.checksum = 0
        points = defaultdict(list)
        prepare = partial(_windows, fitted_size, _STORE_BYTES // len(data))
        prepared = track(ordered_map(prepare, data, threads), "Preparing crops", len(data))
        with reporting_write_errors(file), file.open("wb") as stream:
            for pixels in (window for windows in prepared for window in windows):
                for value, some in _class_points(pixels[..., 3]):
                    points[value].append(np.c_[np.full(len(some), len(self._images)), some])
                self._images.append(_Stored(stream.tell(), *pixels.shape[:2]))
                self.counts += count_values(pixels[..., 3])
                self.checksum = zlib.crc32(pixels.data, self.checksum)
                stream.write(pixels.data)
        self._points = [np.vstack(points[value]) for value in sorted(points)]  # image, x, y

    def random_point(self, rng: np.random.Generator) -> tuple[_Pixels, NDArray[np.float64]]:
        """An image, and x and y in it: mostly on a class, and otherwise anywhere."""
        if self._points and rng.random() < _CLASS_SHARE:
            points = self._points[rng.integers(len(self._points))]
            number, x, y = points[rng.integers(len(points))]
            return self._read(self._images[number]), np.array([x, y], float)
        image = self._images[rng.integers(len(self._images))]
        return self._read(image), rng.uniform(0, (image.width, image.height))

    def _read(self, image: _Stored) -> _Pixels:
        return np.memmap(self._file, np.uint8, "r", image.offset, (image.height, image.width, 4))


def _windows(fitted_size: Callable[[Size], Size], max_bytes: int, sample: Sample) -> list[_Pixels]:
    """The whole image or, if it is too large, windows on each of its classes in turn."""
    size = fitted_size((sample.width, sample.height))
    labels = resize_labels(read_label_map(sample), size)
    pixels = np.dstack([resize(sample.read(), size), labels])
    if pixels.nbytes <= max_bytes:
        return [pixels]
    rng, windows = np.random.default_rng(0), []
    centres = [
        *(points for _, points in _class_points(labels)),
        rng.integers(0, size, (_POINTS, 2)),
    ]
    for number in range(max(max_bytes // (4 * _WINDOW**2), 1)):
        centre = rng.choice(centres[number % len(centres)])
        x, y = np.minimum(centre - _WINDOW // 2, np.subtract(size, _WINDOW)).clip(0)
        windows.append(pixels[y : y + _WINDOW, x : x + _WINDOW].copy())
    return windows


def _class_points(labels: LabelMap) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each class's value, the rarest first, with the (N, 2) x and y of some of its pixels."""
    counts, rng = count_values(labels)[:VOID], np.random.default_rng(0)
    for value in np.argsort(counts, kind="stable").tolist():
        if value and counts[value]:
            chosen = rng.choice(np.flatnonzero(labels == value), min(counts[value], _POINTS))
            yield value, np.c_[chosen % labels.shape[1], chosen // labels.shape[1]]


@dataclass(frozen=True, slots=True)
class CropAugmentation:
    """How a crop is cut out of an image."""

    size: Size
    scale_jitter: float  # as a power of two
    mirror: bool
    max_degrees: float  # of rotation either way
    fill: int  # the grey level outside the image, where the label is void

    def crop(self, store: CropStore, rng: np.random.Generator) -> tuple[Rgb, LabelMap]:
        """A random crop and its labels."""
        pixels, point = store.random_point(rng)
        step = 2 ** rng.uniform(-self.scale_jitter, self.scale_jitter)  # image pixels per pixel
        half, size = np.array(self.size) * step / 2, np.array(pixels.shape[1::-1])
        # A crop may reach a little past the edge, so that pixels near it are seen often enough.
        lowest = np.minimum(0.8 * half, size / 2)
        centre = (point + rng.uniform(-0.7, 0.7, 2) * half).clip(lowest, size - lowest)

        angle = math.radians(rng.uniform(-self.max_degrees, self.max_degrees))
        cos, sin = step * math.cos(angle), step * math.sin(angle)
        flip = -1 if self.mirror and rng.random() < 0.5 else 1
        matrix = np.array([(flip * cos, -sin), (flip * sin, cos)])
        reach = np.abs(matrix) @ self.size / 2 + 2
        (x0, y0), (x1, y1) = np.array([centre - reach, centre + reach], int).clip(0, size)
        shift = centre - (x0, y0) - matrix @ self.size / 2
        warp = self.size, Image.Transform.AFFINE, np.c_[matrix, shift].ravel().tolist()

        window = np.ascontiguousarray(pixels[y0:y1, x0:x1])
        image = color_jitter(Image.frombytes("RGB", (x1 - x0, y1 - y0), window, "raw", "RGBX"), rng)
        rgb = image.transform(*warp, Image.Resampling.BILINEAR, fillcolor=(self.fill,) * 3)
        labels = Image.fromarray(window[..., 3]).transform(*warp, fillcolor=VOID)
        return np.asarray(rgb), np.asarray(labels)
