"""One ONNX Runtime backend for each task. Each runs a model file's graph or an `.onnx` export.

An export is the model file's graph with calibration appended, so each backend also defines that.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, Graph, GraphBuilder
from boxwood.learning.calibration import NEAR_ONE, NEAR_ZERO, PlattScaling, logistic, logit
from boxwood.learning.layers import Layers
from boxwood.learning.novelty import NoveltyDetector
from boxwood.learning.thresholds import from_unit_scale
from boxwood.models.backends import (
    ANOMALY_OUTPUTS,
    DRIFT_OUTPUT,
    WINDOW_INPUT,
    AnomalyMap,
    Backend,
    ClassifierOutput,
)
from boxwood.models.letterbox import Letterbox, network_tiling, resize_to_square
from boxwood.models.scale_search import TrainedScale
from boxwood.models.settings import AnomalySettings, ClassifierSettings, DetectorSettings
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

if TYPE_CHECKING:
    from boxwood.runtime.onnx_sessions import OnnxRunner

EXPORT_INPUT = "picture"  # an export's name for `INPUT_NAME`
MIN_SCORE_INPUT = "min_score"  # added to a detector's stored graph when it is opened
_ROUNDING = 1e-5  # of a probability in float32


@dataclass(frozen=True, eq=False)
class StoredParts:
    """What a model file has and an export lacks."""

    graph: Graph
    arrays: Arrays
    structure: dict[str, Any]
    load_on_pytorch: Callable[[], Backend] | None  # None where the graph is the only form


@dataclass(frozen=True, eq=False)
class OnnxNetwork:
    """An opened graph, and what a backend must know of it."""

    runner: "OnnxRunner"
    input_size: Letterbox
    outputs: tuple[str, ...]
    trained_scale: TrainedScale | None
    stored: StoredParts | None  # None for an export
    # For images smaller than the input, if the graph takes them. A fixed size runs a little faster.
    any_size_runner: "OnnxRunner | None" = None
    is_int8: bool = False  # of a model file's graph
    takes_min_score: bool = False  # whether its graph has the input `MIN_SCORE_INPUT`

    def run(
        self, outputs: tuple[str, ...], images: NDArray[np.uint8], min_score: float = 0.0
    ) -> dict[str, NDArray[Any]]:
        """The named outputs for (1, H, W, C) bytes. Boxes under `min_score` may be left out."""
        inputs: dict[str, NDArray[Any]] = {INPUT_NAME if self.stored else EXPORT_INPUT: images}
        if self.takes_min_score:
            inputs[MIN_SCORE_INPUT] = np.array([min_score], np.float32)
        runner = self.runner
        if self.any_size_runner and images.shape[2:0:-1] != self.input_size.size:
            runner = self.any_size_runner
        return runner.run(outputs, inputs)


class OnnxBackend:
    """What the backends of all tasks share. A model file can be saved again without PyTorch."""

    EXPORT_SETTINGS: ClassVar[Any]  # the class of the settings that an export keeps
    HAS_ROW_PER_OBJECT = False  # whether the first side of its outputs varies
    saves_graph = True

    def __init__(self, network: OnnxNetwork, settings: Any, outputs: Sequence[str] = ()) -> None:
        """`outputs` are those that every prediction needs, if not all."""
        self.network, self.settings = network, settings
        self._outputs = tuple(outputs) or network.outputs
        network.runner.session(self._outputs)  # refuses an invalid graph at load

    @staticmethod
    def calibrate(graph: GraphBuilder, fits: Sequence[PlattScaling]) -> dict[str, str]:
        """Append calibration. Returns the name of the value behind each output of an export."""
        raise NotImplementedError

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        stored = self._stored
        arrays = {k: v for k, v in stored.arrays.items() if k not in stored.graph.constants}
        return arrays, stored.structure

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._stored.graph, self._stored.arrays

    def on_pytorch(self) -> Backend:
        load = self.network.stored.load_on_pytorch if self.network.stored else None
        return load() if load else self

    @property
    def _stored(self) -> StoredParts:
        if not self.network.stored:
            raise UsageError("A model from an .onnx file cannot be saved again. Copy that file.")
        return self.network.stored


def is_int8(backend: Backend) -> bool:
    """Whether a backend runs a model file's graph in int8."""
    return isinstance(backend, OnnxBackend) and backend.network.is_int8


@dataclass(frozen=True, slots=True)
class OnnxSettings(DetectorSettings):
    """The settings that an exported detector keeps."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile")  # NMS is in the graph

    proposals: Annotated[int | None, msgspec.Meta(description="Proposals per image.")] = None


class OnnxDetector(OnnxBackend):
    """A `DetectorBackend`. Its graph ends with NMS."""

    EXPORT_SETTINGS = OnnxSettings
    HAS_ROW_PER_OBJECT = True

    def __init__(self, network: OnnxNetwork, settings: DetectorSettings) -> None:
        super().__init__(network, settings)
        self.letterbox, self.trained_scale = network.input_size, network.trained_scale
        self._min_score = 0.0

    def above(self, min_score: float) -> Self:
        """A backend on the same sessions that may skip detections of a lower raw score."""
        backend = copy(self)
        # Likelier boxes are always kept, since they tell when an image is crowded.
        backend._min_score = float(logistic(np.array(min(min_score, 0.0)))) - _ROUNDING
        return backend

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        run = partial(self.network.run, self._outputs, min_score=self._min_score)
        any_size = bool(self.network.any_size_runner)
        return self.letterbox.predict(run, rgb, self.settings, any_size=any_size)

    @staticmethod
    def calibrate(graph: GraphBuilder, fits: Sequence[PlattScaling]) -> dict[str, str]:
        op = graph.add_node
        log_p = op("Log", op("Max", "scores", NEAR_ZERO))
        log_not_p = op("Log", op("Max", op("Sub", 1.0, "scores"), NEAR_ONE))
        slopes = op("Gather", [fit.slope for fit in fits], "labels")
        biases = op("Gather", [fit.bias for fit in fits], "labels")
        scores = op("Sigmoid", op("Add", op("Mul", op("Sub", log_p, log_not_p), slopes), biases))
        return {name: name for name in graph.outputs} | {"scores": scores}


class OnnxClassifier(OnnxBackend):
    """A `ClassifierBackend`. A model file's head runs in NumPy, for Monte Carlo dropout."""

    EXPORT_SETTINGS = ClassifierSettings

    def __init__(self, network: OnnxNetwork, settings: ClassifierSettings) -> None:
        exported = [name for name in network.outputs if name != "heat"]
        super().__init__(network, settings, ["features"] if network.stored else exported)
        if network.stored:
            self._head, self._novelty = _head_and_novelty(network.stored.arrays)

    @property
    def input_side(self) -> int:
        return self.network.input_size.width

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        outputs = self._run(self._outputs, rgb)
        if self.network.stored:
            return ClassifierOutput.with_dropout(outputs["features"][0], self._head, self._novelty)
        novelty = outputs["novelty"].item() if "novelty" in outputs else None
        return ClassifierOutput(self._logits(outputs["probabilities"]), novelty)

    def heat(self, rgb: Rgb, label: int) -> NDArray[np.float32]:
        maps = self.class_maps(rgb)
        return np.asarray(maps[label] - maps.mean(axis=0))

    def class_maps(self, rgb: Rgb) -> NDArray[np.float32]:
        if not self.network.stored:
            return self._run(("heat",), rgb)["heat"]
        return np.asarray(self._run(("maps",), rgb)["maps"][0])

    def _run(self, outputs: tuple[str, ...], rgb: Rgb) -> dict[str, NDArray[Any]]:
        return self.network.run(outputs, resize_to_square(rgb, self.input_side)[None])

    @classmethod
    def calibrate(cls, graph: GraphBuilder, fits: Sequence[PlattScaling]) -> dict[str, str]:
        # The batch axis stays until the end, since OpenCV and ncnn miscount axes without it.
        op, batch = graph.add_node, np.array([0], np.int64)
        scaled = op("Add", op("Mul", "logits", [f.slope for f in fits]), [f.bias for f in fits])
        batched = cls._activate(graph, scaled, len(fits))
        outputs = {name: op("Squeeze", value, batch) for name, value in batched.items()}
        if novelty := _head_and_novelty(graph.arrays)[1]:
            outputs["novelty"] = _add_novelty(graph, novelty)
        return outputs

    @staticmethod
    def _activate(graph: GraphBuilder, logits: str, classes: int) -> dict[str, str]:
        op, mean_weights = graph.add_node, np.full((1, classes, 1, 1), 1 / classes, np.float32)
        heat = op("Sub", "maps", op("Conv", "maps", mean_weights, kernel_shape=[1, 1]))
        return {"probabilities": op("Softmax", logits), "heat": heat}

    @staticmethod
    def _logits(probabilities: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.log(probabilities + 1e-30))


class OnnxMultiLabelClassifier(OnnxClassifier):
    """A `MultiLabelBackend`."""

    @staticmethod
    def _activate(graph: GraphBuilder, logits: str, classes: int) -> dict[str, str]:
        return {"probabilities": graph.add_node("Sigmoid", logits), "heat": "maps"}

    @staticmethod
    def _logits(probabilities: NDArray[Any]) -> NDArray[Any]:
        return logit(probabilities.astype(np.float64))


def _head_and_novelty(arrays: Arrays) -> tuple[Layers, NoveltyDetector | None]:
    weight, bias = arrays["network.head.weight"].T, arrays["network.head.bias"]
    novelty = NoveltyDetector.from_arrays(arrays, len(weight), normalise=True)
    return Layers((weight,), (bias,)), novelty


def _add_novelty(graph: GraphBuilder, detector: NoveltyDetector) -> str:
    """Append the nodes of a normalising `NoveltyDetector`, whose result has the shape (1,)."""
    op, length = graph.add_node, detector.references.shape[1]
    padding = np.array([0, 0, 0, -len(detector.weights) % length], np.int64)
    padded = op("Pad", op("Mul", "features", detector.weights), padding)
    # pnnx converts a reduction over one axis wrongly, so each includes a second, of length 1.
    rows = op("Reshape", padded, np.array([1, -1, 1, length], np.int64))
    sketch = op("ReduceSum", rows, np.array([1, 2], np.int64))
    sketch = op("Div", sketch, op("Add", op("ReduceL2", sketch), NEAR_ZERO))
    differences = op("Sub", detector.references[None, :, None], sketch)
    distances = op("ReduceL2", differences, np.array([2, 3], np.int64), keepdims=0)
    nearest = op("ReduceMin", op("Div", distances, detector.radii))
    return op("Squeeze", nearest, np.array([0], np.int64))


class OnnxAnomalyDetector(OnnxBackend):
    """An `AnomalyBackend`."""

    EXPORT_SETTINGS = AnomalySettings

    def __init__(self, network: OnnxNetwork, settings: AnomalySettings) -> None:
        drift = [DRIFT_OUTPUT] if DRIFT_OUTPUT in network.outputs else []
        super().__init__(network, settings, [*ANOMALY_OUTPUTS, *drift])

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        outputs = self.network.run(self._outputs, rgb[None])
        if not self.network.stored:
            outputs = {name: from_unit_scale(values) for name, values in outputs.items()}
        return AnomalyMap.of(outputs)

    @staticmethod
    def calibrate(graph: GraphBuilder, fits: Sequence[PlattScaling]) -> dict[str, str]:
        op, outputs = graph.add_node, {}
        for name in ANOMALY_OUTPUTS:  # as `to_unit_scale` does
            centred = op("Add", op("Mul", name, fits[-1].slope), fits[-1].bias)
            outputs[name] = op("Add", op("Mul", op("Softsign", centred), 0.5), 0.5)
        return outputs


class OnnxClipClassifier(OnnxBackend):
    """A `ClipBackend`. Its graph has one part for a frame and one for a window."""

    def __init__(self, network: OnnxNetwork, settings: Any) -> None:
        super().__init__(network, settings, ["features"])
        if self._stored.graph.inputs[WINDOW_INPUT].shape[1] != settings.window:
            raise ValueError("the graph was made for another window length")
        network.runner.session(("logits",))

    def embed(self, frame: NDArray[np.uint8]) -> NDArray[Any]:
        return np.asarray(self.network.run(("features",), frame[None])["features"][0])

    def classify(self, window: NDArray[Any]) -> NDArray[np.float32]:
        outputs = self.network.runner.run(("logits",), {WINDOW_INPUT: window[None]})
        return np.asarray(outputs["logits"][0])
