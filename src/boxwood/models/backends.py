"""What a method must provide once it is trained: a backend, from RGB pixels to raw results.

Tiling, calibration, thresholds and saving are done for it, by `Detector` and `Classifier`. Several
threads may call a backend at once.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.models.settings import DetectorSettings
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling


class Backend(Protocol):
    """The trained part of any model."""

    @property
    def settings(self) -> Any:
        """The method's settings, with whatever training chose filled in."""

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and JSON values from which the method's `load` builds this backend again."""


@runtime_checkable
class HasGraph(Protocol):
    """A network's backend, whose model file can hold a graph that runs without PyTorch."""

    def export_graph(self) -> tuple[Graph, Arrays] | None:
        """The graph over the arrays of `export`, and its own constants; None if it has none."""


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

        Objects outside `size_range` may be skipped or returned. Masks are `BoxMask`s.
        """


class ClassifierBackend(Backend, Protocol):
    """The trained part of a classifier."""

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        """(classes,) raw scores that rise with confidence."""


@runtime_checkable
class HeatMapBackend(Protocol):
    """A classifier's backend that can show where the evidence for a class lies."""

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        """(rows, columns) over the whole image: how much each cell supports the class."""
