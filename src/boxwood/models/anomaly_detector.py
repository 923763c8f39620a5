"""A trained anomaly detector."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import UsageError
from boxwood.io.drawing import resize_heat
from boxwood.io.images import ImageLike, Rgb, as_lazy, as_rgb
from boxwood.io.kept_image import KeptImage
from boxwood.io.pixels import resize
from boxwood.io.source import PathLike
from boxwood.learning.thresholds import from_unit_scale, to_unit_scale
from boxwood.models.anomaly_tiles import anomaly_tiles, cut_tiles, join_maps
from boxwood.models.backends import AnomalyBackend, AnomalyMap, GenerativeBackend, RunsOnGraph
from boxwood.models.card import ModelCard
from boxwood.models.detector import check_threshold
from boxwood.models.exposure import Exposure, ExposureRange
from boxwood.models.model import Model
from boxwood.models.reject_reasons import reason_for
from boxwood.models.setup_monitor import SetupMonitor
from boxwood.results import InspectionResult, Verdict, source_name
from boxwood.results.good_examples import GoodExamples
from boxwood.runtime.extras import require_modules
from boxwood.structures.detections import Detections
from boxwood.structures.roi import WHOLE_IMAGE, RegionOfInterest

CLASSES = Verdict.GOOD.value, Verdict.DEFECTIVE.value

_BOX_GRID = 256  # a coarser map is enlarged to about this side before boxes are taken from it
_BOX_LEVEL = 0.3  # of the way from the threshold to a region's peak
_LARGE_IMAGE = 2  # times the input's side; such an image is only read at the input's size
_MAX_DEFECTS = 100  # boxes of one image


@dataclass(frozen=True, eq=False, repr=False)
class AnomalyDetector(Model):
    """Finds what is unlike its good images. Get one from `boxwood.train` or `boxwood.load`."""

    backend: AnomalyBackend

    @property
    def threshold(self) -> float:
        """The lowest score of a defective image."""
        return self.card.calibrations[-1].threshold

    @cached_property
    def _examples(self) -> GoodExamples:
        return GoodExamples(self.card.examples)

    def inspect(
        self,
        image: ImageLike,
        *,
        threshold: float | None = None,
        bgr: bool = False,
        keep_image: bool = True,
        roi: RegionOfInterest = WHOLE_IMAGE,
    ) -> InspectionResult:
        """Give one image a score, a verdict, a heat map and boxes around its defects.

        Args:
            image: A path, an image file's bytes, a binary file object, a Pillow image, or an
                (H, W, 3) RGB array.
            threshold: From 0 to 1, in place of the model's own. A lower one rejects more.
            bgr: The array is in OpenCV's channel order.
            keep_image: Keep a copy of an image that is not a file, for the result's `draw`.
            roi: The part of the image in which defects count.
        """
        require_modules("Inspecting", "scipy")  # at once, and not at the first defect
        threshold = self.checked_threshold(threshold)
        pixels, side = as_lazy(image, bgr=bgr, white=self.card.white), self.settings.size
        if self.card.input_size:  # as in training, since a decoder's own shrinking is sharper
            rgb = resize(pixels.read(), self.card.input_size.size)
        else:
            is_shrunk = not self.settings.tile and min(pixels.size) >= _LARGE_IMAGE * side
            rgb = pixels.resized((side, side)) if is_shrunk else pixels.read()
        raw, calibration = score_image(self.backend, rgb, self.card), self.card.calibrations[-1]
        if roi:
            raw = raw.within(roi.mask(pixels.size, (raw.cells.shape[1], raw.cells.shape[0])))
        score, heat = to_unit_scale(raw.score, calibration), to_unit_scale(raw.cells, calibration)
        size, defects = pixels.size, Detections.empty()
        reason = (self.card.exposure or ExposureRange()).fault(Exposure.of(rgb, self.card.region))
        if reason or math.isnan(score):
            verdict, score = Verdict.UNUSABLE, 1.0
        elif score >= threshold:
            verdict, defects = Verdict.DEFECTIVE, _find_defects(heat, threshold, size)
            reason = reason_for(rgb, heat, threshold, self._examples).value
        else:
            verdict = Verdict.GOOD
        drift = None if reason == "blank" else raw.drift
        origin, white = source_name(image), self.card.white
        is_kept = keep_image and not origin
        kept = KeptImage(image, pixels.read(), bgr=bgr, white=white) if is_kept else None
        return InspectionResult(
            verdict,
            score,
            heat,
            defects,
            size,
            reason,
            origin,
            white=white,
            kept=kept,
            examples=self._examples,
            drift=drift,
        )

    def inspect_many(
        self,
        images: Iterable[ImageLike] | PathLike,
        *,
        threshold: float | None = None,
        bgr: bool = False,
    ) -> Iterator[InspectionResult]:
        """Yield `inspect` of each image, in order, on `threads` cores. Warn of a changed set-up.

        Args:
            images: An iterable of images; or one folder, pattern, video, camera or stream.
        """
        keep_image = not isinstance(images, str | os.PathLike)
        inspect = partial(self.inspect, threshold=threshold, keep_image=keep_image)
        return SetupMonitor(self.backend).follow(self._predict_many(inspect, images, bgr))

    def predict(self, image: ImageLike) -> InspectionResult:
        """`inspect`, under the name that the models of all tasks share."""
        return self.inspect(image)

    def checked_threshold(self, threshold: float | None) -> float:
        """A caller's threshold, or the model's own."""
        check_threshold(threshold)
        return self.threshold if threshold is None else threshold

    def sample(self, count: int = 1, *, seed: int = 0) -> list[Image.Image]:
        """New images, or tiles, like the good ones. For `vae` and `gan`; needs PyTorch."""
        if count < 1:
            raise UsageError(f"count must be 1 or more; got {count}.")
        return [Image.fromarray(rgb) for rgb in self._generator().sample(count, seed)]

    def reconstruct(self, image: ImageLike, *, bgr: bool = False) -> Image.Image:
        """The image as the model would draw it if it were good. For `vae` and `gan`."""
        generator, rgb = self._generator(), as_rgb(image, bgr=bgr, white=self.card.white)
        whole = Image.new("RGB", rgb.shape[1::-1])
        tiles = anomaly_tiles(*whole.size, self.settings.tile)
        inputs = cut_tiles(rgb, tiles, self.settings.size)
        for (x0, y0, x1, y1), tile in zip((one.area for one in tiles), inputs, strict=True):
            drawn = Image.fromarray(generator.reconstruct(tile))
            whole.paste(drawn.resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC), (x0, y0))
        return whole

    def describe(self) -> dict[str, Any]:
        """The model's description, with its threshold."""
        return super().describe() | {"thresholds": {Verdict.DEFECTIVE.value: self.threshold}}

    def detect(self, *_: object, **__: object) -> NoReturn:
        """Raise an error that names the right method."""
        raise UsageError(f"This {self.method} model is an anomaly detector. Use inspect.")

    classify = detect

    def _generator(self) -> GenerativeBackend:
        backend: object = self.backend
        if isinstance(backend, RunsOnGraph) and self.settings.GENERATES:
            backend = backend.on_pytorch()
        if not isinstance(backend, GenerativeBackend):
            raise UsageError(f"{self.name} cannot draw images. A vae or gan .boxwood file can.")
        return backend


def score_image(backend: AnomalyBackend, rgb: Rgb, card: ModelCard) -> AnomalyMap:
    """The raw score and map of an image of any size. The score is that of its worst tile."""
    if card.input_size:  # such a network holds its own region
        return backend.anomaly_map(resize(rgb, card.input_size.size))
    tiles = anomaly_tiles(rgb.shape[1], rgb.shape[0], backend.settings.tile)
    maps = [backend.anomaly_map(tile) for tile in cut_tiles(rgb, tiles, backend.settings.size)]
    score = float(np.max([one.score for one in maps]))
    raw = AnomalyMap(score, join_maps([one.cells for one in maps], tiles))
    grid = raw.cells.shape[1], raw.cells.shape[0]
    return raw.within(card.region.mask(grid)) if card.region else raw


def _find_defects(heat: NDArray[np.float32], threshold: float, size: tuple[int, int]) -> Detections:
    """A box around each connected region that reaches the threshold, the worst first."""
    from scipy import ndimage

    zoom = max(_BOX_GRID // max(heat.shape), 1)
    heat = resize_heat(heat, zoom * heat.shape[1], zoom * heat.shape[0])
    regions, _ = ndimage.label(heat >= min(threshold, float(heat.max())), np.ones((3, 3)))
    linear, floor = from_unit_scale(heat.astype(np.float64)), from_unit_scale(np.array(threshold))
    boxes, peaks = [], []
    for number, span in enumerate(ndimage.find_objects(regions), 1):
        values = np.where(regions[span] == number, linear[span], -np.inf)
        # A strong defect raises the map far around itself, so only its upper part is boxed.
        level = min(floor + _BOX_LEVEL * (values.max() - floor), values.max())
        ys, xs = np.argwhere(values >= level).T + np.array([[span[0].start], [span[1].start]])
        boxes.append((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1))
        peaks.append(float(heat[ys, xs].max()))
    scale = np.tile(np.divide(size, heat.shape[::-1]), 2)
    found = Detections(np.array(boxes) * scale, np.array(peaks), np.ones(len(peaks), np.int64))
    return found[np.argsort(-found.scores, kind="stable")[:_MAX_DEFECTS]]
