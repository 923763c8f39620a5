"""Running a network from the graph in its model file, with ONNX Runtime in place of PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import ModelError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, Graph
from boxwood.learning.layers import Layers
from boxwood.learning.novelty import NoveltyDetector, novelty_arrays
from boxwood.models.backends import (
    ANOMALY_OUTPUTS,
    WINDOW_INPUT,
    AnomalyMap,
    Backend,
    ClassifierOutput,
)
from boxwood.models.letterbox import Letterbox, network_tiling, resize_to_square
from boxwood.models.scale_search import TrainedScale
from boxwood.runtime.onnx_sessions import Sessions
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling


@dataclass(frozen=True, eq=False)
class StoredNetwork:
    """The parts of a model file that has a graph. Its task chooses the backend that runs it."""

    path: Path
    graph: Graph
    arrays: Arrays
    structure: dict[str, Any]
    settings: Any
    threads: int
    load_on_pytorch: Callable[[], Backend]

    def detector_backend(self) -> "GraphDetector":
        """The graph as a detector's backend."""
        return GraphDetector(self)

    def classifier_backend(self) -> "GraphClassifier":
        """The graph as a classifier's backend."""
        return GraphClassifier(self)

    def anomaly_backend(self) -> "GraphAnomalyDetector":
        """The graph as an anomaly detector's backend."""
        return GraphAnomalyDetector(self)

    def clip_backend(self) -> "GraphClipClassifier":
        """The graph as a clip classifier's backend."""
        return GraphClipClassifier(self)


class _Runner:
    """Computes some of a graph's outputs, and skips the nodes that only the others need."""

    def __init__(self, network: StoredNetwork, outputs: Sequence[str]) -> None:
        to_onnx = partial(network.graph.to_onnx, network.arrays, network.settings, outputs)
        self._network, self._sessions = network, Sessions(to_onnx)

    def __call__(self, value: NDArray[Any], name: str = INPUT_NAME) -> Sequence[NDArray[Any]]:
        """The outputs for (1, H, W, 3) RGB bytes, or for the input of another name."""
        try:
            session = self._sessions.get(threads_for_call(self._network.threads))
            return list(session.run(None, {name: value}))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise self._error(error) from error

    def check(self) -> None:
        """Refuse a graph that ONNX Runtime cannot open. A pool's threads reuse this session."""
        try:
            self._sessions.get(1)
        except Exception as error:
            raise self._error(error) from error

    def _error(self, cause: Exception) -> ModelError:
        return ModelError(
            f"{self._network.path}: ONNX Runtime cannot run its graph ({cause}). "
            "Upgrade onnxruntime, or copy the file again."
        )


class GraphBackend:
    """What the backends of all tasks share. They can be saved again without PyTorch."""

    def __init__(self, network: StoredNetwork, outputs: Sequence[str]) -> None:
        self._network, self.settings = network, network.settings
        self._run = _Runner(network, outputs)
        self._run.check()

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return self._arrays(self._network.graph.weights), self._network.structure

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._network.graph, self._arrays(self._network.graph.constants)

    def on_pytorch(self) -> Backend:
        return self._network.load_on_pytorch()

    def _arrays(self, names: dict[str, Any]) -> Arrays:
        return {name: self._network.arrays[name] for name in names}


class _Plan(msgspec.Struct):
    """The part of a `NetworkConfig` that is needed outside the graph."""

    frame: Letterbox
    trained_scale: TrainedScale | None = None


class GraphDetector(GraphBackend):
    """A `DetectorBackend` on a stored graph, which ends with NMS."""

    def __init__(self, network: StoredNetwork) -> None:
        graph, plan = network.graph, msgspec.convert(network.structure["plan"], _Plan)
        if plan.frame.size != (graph.width, graph.height):
            raise ValueError("the graph was made for another input size")
        if plan.trained_scale:
            plan.trained_scale.check(graph.num_classes)
        super().__init__(network, graph.outputs)
        self.letterbox, self.trained_scale = plan.frame, plan.trained_scale

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        return self.letterbox.predict(self._run, rgb, self.settings)


class GraphClassifier(GraphBackend):
    """A `ClassifierBackend` on a stored graph."""

    def __init__(self, network: StoredNetwork) -> None:
        if not network.settings.size == network.graph.width == network.graph.height:
            raise ValueError("the graph was made for another input size")
        self._has_features = "features" in network.graph.outputs  # the earliest graphs do not
        super().__init__(network, ["features" if self._has_features else "logits"])
        self._run_maps = _Runner(network, ["maps"])
        weight, bias = network.arrays["network.head.weight"], network.arrays["network.head.bias"]
        self._head = Layers((weight.T,), (bias,))
        self._novelty = NoveltyDetector.from_arrays(network.arrays, len(weight.T), normalise=True)

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        (output,) = self._run(resize_to_square(rgb, self.settings.size)[None])
        if not self._has_features:
            return ClassifierOutput(output[0])
        return ClassifierOutput.with_dropout(output[0], self._head, self._novelty)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        arrays, structure = super().export()
        return {**arrays, **novelty_arrays(self._novelty)}, structure

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        (maps,) = self._run_maps(resize_to_square(rgb, self.settings.size)[None])
        return np.asarray(maps[0, label] - maps[0].mean(axis=0))


class GraphAnomalyDetector(GraphBackend):
    """An `AnomalyBackend` on a stored graph."""

    def __init__(self, network: StoredNetwork) -> None:
        if not network.settings.size == network.graph.width == network.graph.height:
            raise ValueError("the graph was made for another input size")
        super().__init__(network, ANOMALY_OUTPUTS)

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        scores, maps = self._run(rgb[None])
        return AnomalyMap(float(scores[0]), maps[0])


class GraphClipClassifier(GraphBackend):
    """A `ClipBackend` on a stored graph, which has one part for a frame and one for a window."""

    def __init__(self, network: StoredNetwork) -> None:
        graph, settings = network.graph, network.settings
        made_for = graph.width, graph.inputs[WINDOW_INPUT].shape[1]
        if made_for != (settings.size, settings.window):
            raise ValueError("the graph was made for another input size")
        super().__init__(network, ["features"])
        self._run_window = _Runner(network, ["logits"])
        self._run_window.check()

    def embed(self, frame: NDArray[np.uint8]) -> NDArray[Any]:
        return np.asarray(self._run(frame[None])[0][0])

    def classify(self, window: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._run_window(window[None], WINDOW_INPUT)[0][0])
