"""A trained detector."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import ImageLike, Rgb, as_lazy
from boxwood.io.kept_image import KeptImage
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import PathLike
from boxwood.learning.calibration import logistic, logit
from boxwood.models.backends import DetectorBackend, SkipsWeakBoxes
from boxwood.models.model import Model
from boxwood.models.tiling import predict_tiled
from boxwood.results import DetectionResult, source_name
from boxwood.structures.affine import Size
from boxwood.structures.boxes import Boxes, iou
from boxwood.structures.detections import Detections

_SAME_OBJECT_IOU = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Detector(Model):
    """Finds objects in images. Get one from `boxwood.train` or `boxwood.load`."""

    backend: DetectorBackend

    @property
    def thresholds(self) -> dict[str, float]:
        """The lowest score at which `detect` reports each class."""
        return self.card.thresholds

    def default_classes(self, *, blur: bool = False) -> list[str]:
        """The classes that a run reports, or blurs, unless it is given others.

        Parts are left out, or a person with a face would be counted twice.
        """
        if blur:
            return list(self.card.private or self.classes)
        return [name for name in self.classes if name not in self.card.parts]

    def detect(
        self,
        image: ImageLike,
        *,
        threshold: float | None = None,
        bgr: bool = False,
        keep_image: bool = True,
    ) -> DetectionResult:
        """Find the objects in one image.

        Args:
            image: A path, an image file's bytes, a binary file object, a Pillow image, or an
                (H, W, 3) RGB array.
            threshold: The lowest score for every class, in place of `thresholds`; 0 keeps all.
            bgr: The array is in OpenCV's channel order.
            keep_image: Keep a copy of an image that is not a file, for the result's `draw`.
        """
        check_threshold(threshold)
        pixels = as_lazy(image, bgr=bgr, white=self.card.white)
        raw = self.predict_raw(pixels, threshold)
        found = self.apply_calibration(raw, threshold, source_name(image), pixels.size)
        if found.source is None and keep_image:
            kept = KeptImage(image, pixels.read(), bgr=bgr, white=self.card.white)
            return replace(found, kept=kept)
        return found

    def detect_many(
        self,
        images: Iterable[ImageLike] | PathLike,
        *,
        threshold: float | None = None,
        bgr: bool = False,
    ) -> Iterator[DetectionResult]:
        """Yield `detect` of each image, in order, using `threads` cores.

        Images are read as they are needed, and one that cannot be read raises an error.
        `boxwood.detect` skips such images, and also writes files.

        Args:
            images: An iterable of images; or one folder, pattern, video, camera or stream.
        """
        keep_image = not isinstance(images, str | os.PathLike)
        detect = partial(self.detect, threshold=threshold, keep_image=keep_image)
        return self._predict_many(detect, images, bgr)

    def predict(self, image: ImageLike) -> DetectionResult:
        """`detect`, under the name that the models of all tasks share."""
        return self.detect(image)

    def predict_raw(self, image: Rgb | LazyImage, threshold: float | None = 0) -> Detections:
        """The detections, clipped to the image, with the method's uncalibrated scores.

        Those that `apply_calibration` would drop at this `threshold` may be left out.
        """
        backend = self.backend
        if threshold != 0 and self._skipping_backend:
            backend = self._skipping_backend.above(self.min_raw_score(threshold))
        return predict_tiled(backend, image, self._relative_confidence)

    @cached_property
    def _skipping_backend(self) -> SkipsWeakBoxes | None:
        """Checking a protocol is too slow for every frame."""
        return self.backend if isinstance(self.backend, SkipsWeakBoxes) else None

    def min_raw_score(self, threshold: float | None = None) -> float:
        """The lowest raw score that passes `threshold`, or the model's own, in any class."""
        slope, bias, own = self._calibration_table.T
        lowest = own if threshold is None else np.minimum(own, threshold)
        if (slope <= 0).any() or (lowest <= 0).any():
            return -math.inf
        return float(((logit(lowest) - bias) / slope).min())

    @cached_property
    def _calibration_table(self) -> NDArray[np.float64]:
        """(classes, 3) each class's slope, bias and threshold."""
        return np.array([(fit.slope, fit.bias, fit.threshold) for fit in self.card.calibrations])

    def _relative_confidence(self, raw: Detections) -> Detections:
        """The detections that pass their thresholds, scored against the most that a class can get.

        Platt scaling on n objects aims at (n + 1) / (n + 2), however sure the network is.
        """
        scores, kept = self._calibrated(raw, None)
        labels = raw.labels[kept]
        return Detections(raw.boxes[kept], scores[kept] / self._ceilings[labels], labels)

    @cached_property
    def _ceilings(self) -> NDArray[np.float64]:
        validated = self.card.validation.get("classes", {})
        objects = np.array([validated.get(name, {}).get("objects", 0) for name in self.classes])
        return np.where(objects > 0, (objects + 1) / (objects + 2), 1)

    def _calibrated(
        self, raw: Detections, threshold: float | None
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Every row's probability, and the rows that pass the threshold."""
        slope, bias, class_threshold = self._calibration_table[raw.labels].T
        scores = logistic(slope * raw.scores + bias)
        (kept,) = (scores >= (class_threshold if threshold is None else threshold)).nonzero()
        return scores, kept

    def apply_calibration(
        self,
        raw: Detections,
        threshold: float | None,
        source: str | None = None,
        image_size: Size | None = None,
    ) -> DetectionResult:
        """Turn raw scores into probabilities, and keep the detections that pass the threshold."""
        scores, kept = self._calibrated(raw, threshold)
        found = DetectionResult.from_table(
            raw,
            scores=scores,
            classes=self.classes,
            source=source,
            white=self.card.white,
            image_size=image_size,
            skeleton=self.card.skeleton,
        )
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        if self.card.alternatives and threshold != 0:
            kept = kept[~self._is_second_choice(raw.boxes[kept], raw.labels[kept])]
        return found[kept]

    def _is_second_choice(self, boxes: Boxes, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        """(N,) of boxes from best to worst, those that repeat one in an alternative class."""
        is_repeat = self._are_alternatives[labels[:, None], labels]
        if is_repeat.any():
            is_repeat &= iou(boxes, boxes) > _SAME_OBJECT_IOU
        return np.asarray(np.tril(is_repeat).any(axis=1))

    @cached_property
    def _are_alternatives(self) -> NDArray[np.bool_]:
        """(classes, classes) whether two different classes share a group of alternatives."""
        members = np.array([np.isin(self.classes, group) for group in self.card.alternatives])
        return np.asarray(members.T @ members & ~np.eye(len(self.classes), dtype=bool))

    def labels_of(self, names: Sequence[str]) -> list[int]:
        """The label of each class name, once each. Case is ignored where that is unambiguous."""
        return labels_of(names, self.classes, self.name)

    def describe(self) -> dict[str, Any]:
        """The model's description, with its thresholds and any key points."""
        facts = super().describe() | {"thresholds": self.thresholds}
        if skeleton := self.card.skeleton:
            facts["skeleton"] = {"names": [*skeleton.names], "edges": [*map(list, skeleton.edges)]}
        return facts

    def classify(self, *_: object, **__: object) -> NoReturn:
        """Raise an error that names the right method."""
        raise UsageError(f"This {self.method} model is a detector, which finds boxes. Use detect.")


def check_threshold(threshold: float | None) -> None:
    """Refuse a threshold that is not a score."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"threshold must be a score from 0 to 1; got {threshold}.")


def labels_of(names: Sequence[str], classes: Sequence[str], owner: object) -> list[int]:
    """The index of each of `names` in `classes`, which are those of a model or a file, `owner`."""
    if isinstance(names, str) or not names:
        raise UsageError("classes must be a list of one or more names, or be left out.")
    exact = {name: label for label, name in enumerate(classes)}
    known = {name.casefold(): label for name, label in exact.items()} | exact
    keys = [name if name in known else name.casefold() for name in names]
    if unknown := [name for name, key in zip(names, keys, strict=True) if key not in known]:
        raise UsageError(
            f"{owner} does not know {', '.join(unknown)}. "
            f"Choose from: {', '.join(sorted(classes))}."
        )
    return list(dict.fromkeys(known[key] for key in keys))
