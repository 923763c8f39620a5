"""Writing a plain export: a float graph of fixed shapes and ordinary operators, without NMS."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import onnx
from numpy.typing import NDArray

from boxwood.backends.onnx import EXPORT_INPUT, OnnxBackend
from boxwood.backends.onnx_files import export_metadata
from boxwood.backends.plain import Summary, as_planes, summary_entry, summary_value
from boxwood.errors import TracingError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_file import to_onnx, with_checksum
from boxwood.io.onnx_graph import INPUT_NAME, Graph, GraphBuilder, Node, TensorType
from boxwood.learning.calibration import PlattScaling, logistic, logit
from boxwood.models.backends import HasGraph
from boxwood.models.letterbox import Letterbox
from boxwood.models.model import Model
from boxwood.runtime.onnx_sessions import create_session, simplify
from boxwood.structures.detections import Detections

_COMPARED = 100  # an image's strongest candidates; nearly all others score 0 in any graph
_BOX_TOLERANCE, _SCORE_TOLERANCE = 0.5, 0.005
_SHAPE_TOLERANCE = 0.05  # of a logit, a pixel or a degree


@runtime_checkable
class HasCandidates(Protocol):
    """A detector's backend that can stop before NMS."""

    @property
    def letterbox(self) -> Letterbox:
        """The size of the network's input."""

    @property
    def min_score(self) -> float:
        """Candidates with no higher an uncalibrated probability are dropped."""

    def candidates(self, image: Rgb) -> dict[str, NDArray[Any]]:
        """(1, A, 4) `boxes`, raw (1, A, classes) `scores` and any shapes, for one image."""

    def candidates_graph(self) -> tuple[Graph, Arrays]:
        """The graph of `candidates`. It may raise `TracingError`."""


def plain_contents(model: Model, backend_type: type[OnnxBackend]) -> bytes:
    """The plain export of a model that runs on PyTorch. It may raise `TracingError`."""
    backend, fits = model.backend, model.card.calibrations
    overlap, min_scores = None, []
    if isinstance(backend, HasCandidates):
        graph, arrays = backend.candidates_graph()
        overlap = model.settings.overlap
        min_scores = _calibrated(np.array(backend.min_score), fits).tolist()
        # A lower threshold would pass boxes that the original drops before it calibrates.
        pairs = zip(fits, min_scores, strict=True)
        raised = tuple(replace(fit, threshold=max(fit.threshold, low)) for fit, low in pairs)
        model = replace(model, card=replace(model.card, calibrations=raised))
    else:
        graph, arrays = cast(HasGraph, backend).export_graph()

    # Calibration reads each score's class from `labels`. Here that is its column.
    tensors = {**backend.export()[0], **graph.tensors(arrays, {}), "labels": np.arange(len(fits))}
    builder = GraphBuilder(graph, tensors)
    _make_portable(builder)
    outputs = backend_type.calibrate(builder, fits)
    raw_names = {name: f"raw.{name}" for name in graph.outputs}
    builder.rename(raw_names | {value: name for name, value in outputs.items()})
    inputs = {EXPORT_INPUT: TensorType("float32", (1, 3, graph.height, graph.width))}
    metadata = export_metadata(model, backend_type)
    contents = to_onnx(builder.nodes, builder.arrays, inputs, dict.fromkeys(outputs), metadata)

    thresholds = [fit.threshold for fit in model.card.calibrations]
    size, skeleton = (graph.width, graph.height), model.card.skeleton
    summary = Summary([*model.classes], thresholds, *size, overlap, min_scores, skeleton)
    return with_checksum(_standard(simplify(contents))) + summary_entry(summary_value(summary))


def _make_portable(graph: GraphBuilder) -> None:
    """Give the graph a float input of planes, and rewrite the nodes that OpenCV misreads."""
    nodes, op = graph.nodes, graph.add_node
    graph.nodes = [Node("Transpose", [EXPORT_INPUT], [INPUT_NAME], {"perm": [0, 2, 3, 1]})]
    for node in nodes:
        attributes = node.attributes
        if node.operator == "Cast" and attributes["to"] == onnx.TensorProto.UINT8:
            node = Node("Identity", node.inputs, node.outputs, {})  # from `image.to(device)`
        elif node.operator == "TopK":  # OpenCV 4 has only the sorted kind
            node = Node("TopK", node.inputs, node.outputs, attributes | {"sorted": 1})
        elif node.operator == "HardSigmoid":  # OpenCV takes a squeeze-excite gate for a HardSwish
            scaled = op("Mul", node.inputs[0], cast(float, attributes.get("alpha", 0.2)))
            shifted = op("Add", scaled, cast(float, attributes.get("beta", 0.5)))
            node = Node("Identity", [op("Clip", shifted, 0.0, 1.0)], node.outputs, {})
        graph.nodes.append(node)


def _standard(contents: bytes) -> bytes:
    """A model without the operator sets that ONNX Runtime adds, which it must not have used."""
    model = onnx.load_from_string(contents)
    if custom := [node.op_type for node in model.graph.node if node.domain]:
        raise TracingError(f"{custom[0]} is not a standard ONNX operator")
    standard = next(opset for opset in model.opset_import if not opset.domain)
    model.ClearField("opset_import")
    model.opset_import.append(standard)
    return bytes(model.SerializeToString())


def count_candidate_agreement(
    original: Model, contents: bytes, images: Sequence[Rgb]
) -> list[tuple[int, int]]:
    """For each image, how many of a detector's candidates were compared, and how many agree."""
    backend, session, counts = cast(HasCandidates, original.backend), create_session(contents), []
    for rgb in images:
        image = backend.letterbox.apply(rgb)[0][None]
        raw = backend.candidates(image)
        results = dict(zip(raw, session.run([*raw], {EXPORT_INPUT: as_planes(image)}), strict=True))
        (boxes,), (scores,) = results.pop("boxes"), results.pop("scores")
        expected = _calibrated(raw["scores"][0], original.card.calibrations)
        is_same = np.abs(boxes - raw["boxes"][0]).max(axis=1) <= _BOX_TOLERANCE
        is_same &= np.abs(scores - expected).max(axis=1) <= _SCORE_TOLERANCE
        for name, values in results.items():
            is_close = np.abs(values - raw[name]) <= _SHAPE_TOLERANCE
            rows = len(boxes) if name in Detections.schema() else 1
            is_same &= is_close.reshape(rows, -1).all(axis=1)
        strongest = np.argsort(np.maximum(scores, expected).max(axis=1))[-_COMPARED:]
        counts.append((len(strongest), int(is_same[strongest].sum())))
    return counts


def _calibrated(scores: NDArray[Any], fits: Sequence[PlattScaling]) -> NDArray[np.float64]:
    """(..., classes) calibrated scores, for a detector's probabilities."""
    slopes, biases = np.array([(fit.slope, fit.bias) for fit in fits]).T
    return logistic(slopes * logit(scores.astype(np.float64)) + biases)
