"""What a method must provide once it is trained: a backend, from RGB pixels to raw results.

Tiling, calibration, thresholds and saving are done for it, by `Detector` and `Classifier`. Several
threads may call a backend at once.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.learning.layers import Layers
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import (
    AnomalySettings,
    ClipSettings,
    DetectorSettings,
    SemanticSettings,
)
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

ANOMALY_OUTPUTS = "scores", "maps"  # of an anomaly network's graph
DRIFT_OUTPUT = "drifts"  # that it may have too
WINDOW_INPUT = "window"  # the input of a clip network's graph that takes the frames' features


class Backend(Protocol):
    """The trained part of any model."""

    @property
    def settings(self) -> Any:
        """The method's settings, with whatever training chose filled in."""

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and JSON values from which the method's `load` builds this backend again."""


@runtime_checkable
class HasGraph(Protocol):
    """A network's backend, which can give a graph that runs without PyTorch."""

    @property
    def saves_graph(self) -> bool:
        """Whether its model file holds the graph."""

    def export_graph(self) -> tuple[Graph, Arrays]:
        """The graph and the arrays that it reads. It may raise `TracingError`."""


class TrainedGraph(NamedTuple):
    """What a method without a PyTorch form trains. Its task opens it as a backend."""

    graph: Graph
    arrays: Arrays
    structure: dict[str, Any]
    settings: Any


class DetectorBackend(Backend, Protocol):
    """The trained part of a detector."""

    @property
    def settings(self) -> DetectorSettings:
        """The method's settings, which include those of NMS and tiling."""

    @property
    def tiling(self) -> Tiling:
        """How images that are too large for one call are cut into tiles."""

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """Every likely object after NMS, with raw scores that rise with confidence.

        Objects outside `size_range` may be skipped or returned.
        """


@runtime_checkable
class SkipsWeakBoxes(Protocol):
    """A detector's backend that is faster when it knows which detections will be dropped."""

    def above(self, min_score: float) -> DetectorBackend:
        """A backend that may skip detections of a lower raw score, and gives the same others."""


class ClassifierOutput(NamedTuple):
    """What a classifier's backend makes of one image."""

    logits: NDArray[np.float32]  # (classes,) raw scores that rise with confidence
    novelty: float | None = None  # above 1 is unlike the training images; None if it cannot tell
    # From a number of passes and a seed, to the (passes, classes) logits of Monte Carlo dropout.
    dropout: Callable[[int, int], NDArray[np.float32]] | None = None

    @classmethod
    def of(
        cls,
        features: NDArray[np.float32],
        head: Callable[[NDArray[np.float32]], NDArray[np.float32]],
        detector: Callable[[NDArray[np.float32]], float] | None,
    ) -> "ClassifierOutput":
        """Apply a head, and a novelty detector if there is one, to (F,) features."""
        return cls(head(features), detector(features) if detector else None)

    @classmethod
    def with_dropout(
        cls,
        features: NDArray[np.float32],
        head: Layers,
        detector: Callable[[NDArray[np.float32]], float] | None,
    ) -> "ClassifierOutput":
        """The same as `of`, for a method that offers Monte Carlo dropout."""
        output = cls.of(features, head, detector)
        return output._replace(dropout=partial(head.with_dropout, features))


class ClassifierBackend(Backend, Protocol):
    """The trained part of a classifier."""

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        """The raw scores of an (H, W, 3) image."""


@runtime_checkable
class SquareInput(Protocol):
    """A classifier's backend that first stretches every image to one square."""

    @property
    def input_side(self) -> int:
        """The square's side, in pixels."""


@runtime_checkable
class HeatMapBackend(Protocol):
    """A classifier's backend that can show where the evidence for a class lies."""

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        """(rows, columns) over the whole image: how much each cell supports the class."""


class MultiLabelBackend(ClassifierBackend, Protocol):
    """The trained part of a multi-label classifier, whose logits are independent."""

    def class_maps(self, rgb: Rgb) -> NDArray[np.float32]:
        """(classes, rows, columns) over the whole image: each cell's logits."""


class AnomalyMap(NamedTuple):
    """How unlike the good images one image is. Both parts are on one scale, of any origin."""

    score: float  # of the whole image: at most the peak of `cells`, such as the mean of the worst
    cells: NDArray[np.float32]  # (rows, columns) evenly over the whole image, smoothed already
    # (5,) against the good images: the logs of the R, G and B gains, and the x and y shifts as
    # shares of the width and the height. Only from a `patchcore` model file.
    drift: NDArray[np.float32] | None = None

    @classmethod
    def of(cls, outputs: Mapping[str, NDArray[Any]]) -> "AnomalyMap":
        """From a network's outputs for one image, which may include `DRIFT_OUTPUT`."""
        drift = outputs[DRIFT_OUTPUT][0] if DRIFT_OUTPUT in outputs else None
        return cls(float(outputs["scores"][0]), np.asarray(outputs["maps"][0], np.float32), drift)

    def within(self, mask: NDArray[np.bool_]) -> "AnomalyMap":
        """The map of the cells in a (rows, columns) mask. The others become the most normal.

        The score keeps its rank among the cells, which holds whichever way a method pools them.
        """
        cells = np.where(mask, self.cells, self.cells.min())
        before, after = np.sort(self.cells, axis=None), np.sort(cells, axis=None)
        # A small mask may have fewer cells than that rank.
        score = max(np.interp(self.score, before, after), np.median(self.cells[mask]))
        return self._replace(score=float(np.minimum(score, self.score)), cells=cells)


class AnomalyBackend(Backend, Protocol):
    """The trained part of an anomaly detector."""

    @property
    def settings(self) -> AnomalySettings:
        """The method's settings, which include the input size and the tile size."""

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        """Score one (size, size, 3) image or tile; or a whole image at the card's `input_size`."""


@runtime_checkable
class GenerativeBackend(Protocol):
    """An anomaly detector's backend that can draw images. It runs on PyTorch."""

    def sample(self, count: int, seed: int) -> Rgb:
        """(count, H, W, 3) new images, drawn from the prior."""

    def reconstruct(self, rgb: Rgb) -> Rgb:
        """(H, W, 3) the model's nearest good image to one (size, size, 3) image or tile."""


class SemanticBackend(Backend, Protocol):
    """The trained part of a semantic segmenter."""

    @property
    def settings(self) -> SemanticSettings:
        """The method's settings, which say how images are scaled."""

    @property
    def letterbox(self) -> Letterbox:
        """The size of the network's input."""

    @property
    def takes_any_size(self) -> bool:
        """Whether it takes other multiples of `SIZE_DIVISOR` too."""

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        """(1 + classes, H / stride, W / stride) of one (H, W, 3) tile, the background first."""


class ClipBackend(Backend, Protocol):
    """The trained part of a clip classifier. Overlapping windows share each frame's features."""

    @property
    def settings(self) -> ClipSettings:
        """The method's settings, which say how frames are sampled and preprocessed."""

    def embed(self, frame: NDArray[np.uint8]) -> NDArray[Any]:
        """The features, of any fixed shape, of one (H, W, C) frame from `settings.preprocess`."""

    def classify(self, window: NDArray[Any]) -> NDArray[np.float32]:
        """The (classes,) logits of (settings.window, ...) features of consecutive frames."""


@runtime_checkable
class RunsOnGraph(Protocol):
    """A backend that runs a stored graph, and can load the network that the graph came from."""

    def on_pytorch(self) -> Backend:
        """The method's own backend, on the CPU."""
