"""Trained classifiers of whole images, which give one class or several."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import ImageLike, Rgb, as_lazy, as_rgb
from boxwood.io.source import PathLike
from boxwood.learning.calibration import logistic
from boxwood.models.backends import (
    ClassifierBackend,
    ClassifierOutput,
    HeatMapBackend,
    MultiLabelBackend,
    SquareInput,
)
from boxwood.models.model import Model
from boxwood.results import ClassificationResult, Location, MultiLabelResult, source_name

_DROPOUT_SEED = 0  # every image gets the same masks, whatever its place in a run
_BOX_HEAT = 0.3  # of the peak: the box holds the connected cells that are at least this hot

Answer = TypeVar("Answer", ClassificationResult, MultiLabelResult)


@dataclass(frozen=True, eq=False, repr=False)
class ImageClassifier(Model, Generic[Answer]):
    """What the classifiers of one class and of several share."""

    backend: ClassifierBackend

    @property
    def passes(self) -> int:
        """The passes of Monte Carlo dropout that `classify` makes: the setting of that name."""
        return getattr(self.settings, "passes", 0)

    def classify(self, image: ImageLike, *, bgr: bool = False) -> Answer:
        """Classify one image. One that is unlike the training images gets the name `unsure`.

        Args:
            image: A path, an image file's bytes, a binary file object, a Pillow image, or an
                (H, W, 3) RGB array.
            bgr: The array is in OpenCV's channel order.
        """
        pixels = as_lazy(image, bgr=bgr, white=self.card.white)
        if isinstance(self.backend, SquareInput):
            output = self.backend.predict(pixels.resized((self.backend.input_side,) * 2))
        else:
            output = self.backend.predict(pixels.read())
        return replace(self.result_of(output, self.passes), source=source_name(image))

    def result_of(self, output: ClassifierOutput, passes: int = 0) -> Answer:
        """Calibrate a backend's output, with `passes` of Monte Carlo dropout if it offers that."""
        probabilities, samples = self.apply_calibration(output.logits), None
        if passes and output.dropout:
            samples = self.apply_calibration(output.dropout(passes, _DROPOUT_SEED))
        limit = self.settings.max_novelty
        is_novel = output.novelty is not None and limit is not None and output.novelty > limit
        return self._decide(
            probabilities, is_novel=is_novel, novelty=output.novelty, samples=samples
        )

    def classify_many(
        self, images: Iterable[ImageLike] | PathLike, *, bgr: bool = False
    ) -> Iterator[Answer]:
        """Yield `classify` of each image, in order, using `threads` cores.

        Args:
            images: An iterable of images; or one folder, pattern, video, camera or stream.
        """
        return self._predict_many(self.classify, images, bgr)

    def predict(self, image: ImageLike) -> Answer:
        """`classify`, under the name that the models of all tasks share."""
        return self.classify(image)

    @abstractmethod
    def apply_calibration(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Turn (..., classes) raw scores into probabilities."""

    @abstractmethod
    def _decide(self, probabilities: NDArray[np.float64], *, is_novel: bool, **more: Any) -> Answer:
        """The result for (classes,) probabilities. `more` are further fields of it."""

    def locate(self, image: ImageLike, label: int, *, bgr: bool = False) -> Location:
        """A heat map of the evidence for a class, with its peak and a box around the peak."""
        from scipy import ndimage

        rgb = as_rgb(image, bgr=bgr, white=self.card.white)
        label = range(len(self.classes))[label]  # checks it, and resolves a negative index
        heat = np.maximum(self._heat(rgb, label), 0)
        heat /= max(heat.max(), 1e-12)
        cell = np.divide(rgb.shape[1::-1], heat.shape[::-1])
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        components, _ = ndimage.label(heat >= _BOX_HEAT * heat.max())
        rows, columns = ndimage.find_objects(components)[components[y, x] - 1]
        box = np.array([(columns.start, rows.start), (columns.stop, rows.stop)]) * cell
        peak = cell * (x + 0.5, y + 0.5)
        return Location(heat, tuple(peak.tolist()), tuple(box.ravel().tolist()))

    def _heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        return self.heat_map_backend().heat(rgb, label)

    def heat_map_backend(self) -> HeatMapBackend:
        """The backend, if the method can make heat maps; otherwise a `UsageError`."""
        if not isinstance(self.backend, HeatMapBackend):
            raise UsageError(f"{self.method} cannot show where an object is. gmm and cnn can.")
        return self.backend

    def detect(self, *_: object, **__: object) -> NoReturn:
        """Raise an error that names the right method."""
        raise UsageError(f"This {self.method} model classifies whole images. Use classify.")


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(ImageClassifier[ClassificationResult]):
    """Gives an image one class. Get one from `boxwood.train` or `boxwood.load`."""

    def apply_calibration(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Turn (..., classes) raw scores into probabilities that sum to 1."""
        return self.card.class_probabilities(logits)

    def _decide(
        self, probabilities: NDArray[np.float64], *, is_novel: bool, **more: Any
    ) -> ClassificationResult:
        label = int(probabilities.argmax())
        is_sure = not is_novel and bool(probabilities[label] >= self.card.min_probability)
        return ClassificationResult(
            label, probabilities, self.classes, is_sure=is_sure, is_novel=is_novel, **more
        )


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelClassifier(ImageClassifier[MultiLabelResult]):
    """Gives an image every class that reaches its own threshold, which may be none."""

    backend: MultiLabelBackend

    @property
    def thresholds(self) -> dict[str, float]:
        """The lowest probability at which `classify` gives each class."""
        return self.card.thresholds

    def describe(self) -> dict[str, Any]:
        """The model's description, with its thresholds."""
        return super().describe() | {"thresholds": self.thresholds}

    def apply_calibration(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Turn (..., classes) raw scores into independent probabilities."""
        return logistic(self.card.calibrated_logits(logits))

    def reaches_threshold(self, probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of (..., classes) probabilities give their class."""
        return probabilities >= np.array([*self.thresholds.values()])

    def _decide(
        self, probabilities: NDArray[np.float64], *, is_novel: bool, **more: Any
    ) -> MultiLabelResult:
        labels = tuple(np.flatnonzero(self.reaches_threshold(probabilities)).tolist())
        return MultiLabelResult(labels, probabilities, self.classes, is_novel=is_novel, **more)

    def _heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        # The other classes are no baseline here, since they may be present too.
        cells = self.backend.class_maps(rgb)[label]
        return np.asarray(cells - cells.mean())
