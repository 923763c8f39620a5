"""Opening a model file's graph, and writing and opening an export. This loads ONNX Runtime."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from boxwood.backends.onnx import (
    EXPORT_INPUT,
    MIN_SCORE_INPUT,
    OnnxBackend,
    OnnxNetwork,
    StoredParts,
)
from boxwood.backends.plain import SUMMARY_KEY, PlainRunner, Summary, summary_entry
from boxwood.data.phash import HASH_BYTES, Hashes
from boxwood.errors import ModelError, UsageError
from boxwood.io.model_file import FIRST_TASKS, Arrays, strip_prefix
from boxwood.io.onnx_file import METADATA_KEY, read_header, to_onnx, verify_checksum, with_checksum
from boxwood.io.onnx_graph import (
    ANY_IMAGE,
    INPUT_NAME,
    INT8_PREFIX,
    Graph,
    GraphBuilder,
    Node,
    TensorType,
)
from boxwood.learning.calibration import PlattScaling
from boxwood.models.backends import HasGraph
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox
from boxwood.models.model import Model
from boxwood.models.scale_search import FixedInput, TrainedScale
from boxwood.models.settings import settings_as_dict
from boxwood.nn.quantisation import quantise, runs_in_int8
from boxwood.runtime.onnx_sessions import OnnxRunner, create_session
from boxwood.structures.detections import Detections

_EXPORT_VERSION = 2  # the latest that can be read; it added the tasks that are not `FIRST_TASKS`


class _Plan(msgspec.Struct):
    """The part of a detector's `NetworkConfig` that is needed outside the graph."""

    frame: Letterbox
    trained_scale: TrainedScale | None = None


def open_stored(path: Path, stored: StoredParts, settings: Any, threads: int) -> OnnxNetwork:
    """The graph in a model file. Parts that do not fit together raise `ValueError`."""
    graph = stored.graph
    graph.check(stored.arrays)
    if "plan" in stored.structure:
        plan = msgspec.convert(stored.structure["plan"], _Plan)
    else:
        plan = _Plan(Letterbox(settings.size, settings.size))
    if plan.frame.size != (graph.width, graph.height):
        raise ValueError("the graph was made for another input size")
    if plan.trained_scale:
        plan.trained_scale.check(graph.num_classes)
    is_int8 = runs_in_int8(graph, settings)
    graph, tensors = _at_precision(path, graph, stored.arrays, settings, is_int8)
    nodes, tensors, extra_inputs = _with_min_score(graph, tensors)

    def contents(outputs: tuple[str, ...], any_size: bool = False) -> bytes:
        inputs = {INPUT_NAME: ANY_IMAGE} if any_size else graph.input_types
        return to_onnx(nodes, tensors, inputs | extra_inputs, dict.fromkeys(outputs))

    runner = OnnxRunner(path, contents, threads)
    network = OnnxNetwork(runner, plan.frame, tuple(graph.outputs), plan.trained_scale, stored)
    network = replace(network, is_int8=is_int8, takes_min_score=bool(extra_inputs))
    if not graph.takes_any_size:
        return network
    any_size_runner = OnnxRunner(path, partial(contents, any_size=True), threads)
    return replace(network, any_size_runner=any_size_runner)


def _with_min_score(
    graph: Graph, tensors: Arrays
) -> tuple[list[Node], Arrays, dict[str, TensorType]]:
    """A detector's nodes, tensors and further input, with a threshold before its NMS.

    NMS takes quadratic time, and most boxes are far below the threshold that a caller applies.
    `postprocess` takes the argmax of all scores, and scatters that into its mask of likely boxes.
    """
    last = {node.operator: row for row, node in enumerate(graph.until_nms)}
    rows = [last.get(name, -1) for name in ("ArgMax", "ScatterElements", "NonMaxSuppression")]
    if not 0 <= rows[0] < rows[1] < rows[2]:
        return graph.nodes, tensors, {}
    scores = graph.nodes[rows[0]].inputs[0]
    before, (scatter, *after) = graph.nodes[: rows[1]], graph.nodes[rows[1] :]
    builder = GraphBuilder(graph, tensors)
    op = builder.add_node
    mask = op("And", scatter.inputs[0], op("Greater", scores, MIN_SCORE_INPUT))
    scatter = msgspec.structs.replace(scatter, inputs=[mask, *scatter.inputs[1:]])
    inputs = {MIN_SCORE_INPUT: TensorType("float32", (1,))}
    return [*before, *builder.nodes[len(graph.nodes) :], scatter, *after], builder.arrays, inputs


def _at_precision(
    name: object, graph: Graph, arrays: Arrays, settings: Any, is_int8: bool
) -> tuple[Graph, Arrays]:
    """The graph to run with these settings, and its tensors."""
    values = settings_as_dict(settings)
    if is_int8:
        if graph.int8_holds is None:
            raise UsageError(
                f"{name}: was not calibrated for int8. Train it with --set precision=int8, "
                "or run it with --set precision=float32."
            )
        ranges = strip_prefix(arrays, INT8_PREFIX)
        graph, arrays = quantise(graph, graph.tensors(arrays, values), ranges)
    return graph, graph.tensors(arrays, values)


@dataclass(frozen=True, slots=True)
class _Metadata:
    """The JSON under an export's `METADATA_KEY`, which only Boxwood reads."""

    format_version: int
    card: ModelCard
    settings: dict[str, Any]
    fingerprints: str  # the training images' perceptual hashes, in base64
    trained_scale: TrainedScale | None = None


def exports_in_int8(model: Model) -> bool:
    """Only on request: an export's CPU is unknown, and int8 fails on some, such as Cortex-A53."""
    return getattr(model.settings, "precision", None) == "int8"


def export_contents(model: Model, backend_type: type[OnnxBackend]) -> bytes:
    """An export: the model's graph, with its settings fixed and its calibration appended."""
    graph, arrays = cast(HasGraph, model.backend).export_graph()
    is_int8 = exports_in_int8(model)
    graph, tensors = _at_precision(model.name, graph, arrays, model.settings, is_int8)
    builder = GraphBuilder(graph, {**model.backend.export()[0], **tensors})
    outputs = backend_type.calibrate(builder, model.card.calibrations)
    raw_names = {name: f"raw.{name}" for name in graph.outputs}
    builder.rename({INPUT_NAME: EXPORT_INPUT} | raw_names | {v: k for k, v in outputs.items()})
    image = graph.input_types[INPUT_NAME]
    parts = builder.nodes, builder.arrays, {EXPORT_INPUT: image}
    # Other runtimes need the outputs' types, which one run shows.
    session = create_session(to_onnx(*parts, dict.fromkeys(outputs)))
    examples = session.run(None, {EXPORT_INPUT: np.zeros(image.shape, np.uint8)})
    types = dict(zip(outputs, map(TensorType.of, examples), strict=True))
    if backend_type.HAS_ROW_PER_OBJECT:
        for name in types.keys() & Detections.schema().keys():
            types[name] = TensorType(types[name].dtype, (-1, *types[name].shape[1:]))
    return with_checksum(to_onnx(*parts, types, export_metadata(model, backend_type)))


def export_metadata(model: Model, backend_type: type[OnnxBackend]) -> dict[str, str]:
    """The entries that every export has."""
    thresholds = [fit.threshold for fit in model.card.calibrations]
    # The graph's scores are calibrated already.
    card = replace(model.card, calibrations=tuple(PlattScaling(threshold=t) for t in thresholds))
    kept = settings_as_dict(backend_type.EXPORT_SETTINGS())
    settings = {k: v for k, v in settings_as_dict(model.settings).items() if k in kept}
    hashes = base64.b64encode(model.train_hashes.tobytes()).decode()
    scale = model.backend.trained_scale if isinstance(model.backend, FixedInput) else None
    version = 1 if card.task in FIRST_TASKS else 2
    metadata = _Metadata(version, card, settings, hashes, scale)
    entries: dict[str, object] = {"classes": model.classes, "thresholds": thresholds}
    if card.skeleton:
        entries["skeleton"] = card.skeleton
    entries[METADATA_KEY] = metadata
    return {key: json.dumps(msgspec.to_builtins(value)) for key, value in entries.items()}


class Export(NamedTuple):
    """An opened `.onnx` file."""

    network: OnnxNetwork
    card: ModelCard
    settings: Mapping[str, Any]
    train_hashes: Hashes


def open_export(path: Path, hardware: Hardware) -> Export:
    """Open and check a file that `boxwood export` wrote."""
    if hardware.device not in (None, "cpu"):
        raise UsageError(f"{path}: Boxwood runs an .onnx file on the CPU. Leave out --device.")
    contents, header = read_header(path)
    summary = header.metadata.get(SUMMARY_KEY, "")  # only a plain export has one
    verify_checksum(path, contents.removesuffix(summary_entry(summary)))
    runner = OnnxRunner(path, lambda outputs: contents, hardware.threads)
    try:
        saved = json.loads(header.metadata[METADATA_KEY])
        if saved["format_version"] > _EXPORT_VERSION:
            raise ModelError(f"{path}: was exported by a later Boxwood. Upgrade Boxwood.")
        metadata = msgspec.convert(saved, _Metadata)
        if metadata.trained_scale:
            metadata.trained_scale.check(len(metadata.card.classes))
        if summary:
            _, _, height, width = header.input_shapes[EXPORT_INPUT]
            facts = msgspec.json.decode(summary, type=Summary)
            runner = PlainRunner(path, contents, hardware.threads, facts)
        else:
            _, height, width, _ = header.input_shapes[EXPORT_INPUT]
        size = msgspec.convert({"width": width, "height": height}, Letterbox)
        packed = np.frombuffer(base64.b64decode(metadata.fingerprints), np.uint8)
        hashes = packed.reshape(-1, HASH_BYTES)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: lacks the metadata that `boxwood export` writes ({error}). "
            "Boxwood runs only its own exports. Score another tool's results with --predictions."
        ) from error
    network = OnnxNetwork(runner, size, header.outputs, metadata.trained_scale, stored=None)
    return Export(network, metadata.card, {"size": width, **metadata.settings}, hashes)
