"""The ONNX exporter: tracing a network with `torch.export` into a `Graph`.

The exporter's optimiser is off. It would take most of the time, and would fold weights into arrays
that the model file does not have. ONNX Runtime does the same folding when it opens the graph.
"""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.errors import TracingError
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, OPSET, Graph, Node, Scalar, TensorType
from boxwood.models.letterbox import Letterbox
from boxwood.nn.checkpoint import export_weights
from boxwood.runtime.devices import torch_threads

_EXPORTER_LOCK = threading.Lock()  # the exporter keeps its state in globals
_TOLERANCE = 1e-3  # of a probability or a logit

# From a network, its inputs, and each setting by keyword as a scalar tensor, to outputs by name.
Forward = Callable[..., Mapping[str, Tensor]]


class _Traced(nn.Module):
    """A wrapper whose state dict has the same names as `export_weights` gives."""

    def __init__(self, network: nn.Module, forward: Forward) -> None:
        super().__init__()
        self.network, self._forward = network, forward

    def forward(self, inputs: list[Tensor], settings: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(self._forward(self.network, *inputs, **settings))


def trace_graph(
    network: nn.Module,
    forward: Forward,
    *,
    input_size: Letterbox,
    num_classes: int,
    checked_output: str,
    settings: Mapping[str, float] | None = None,
    inputs: Arrays | None = None,
) -> tuple[Graph, Arrays]:
    """The graph of `forward`, and the weights and constants that it reads.

    Args:
        checked_output: The output whose maximum ONNX Runtime must reproduce.
        settings: Those that stay changeable in the graph, with their present values.
        inputs: An example of each input, for a network that does not take one RGB image.

    Raises:
        TracingError: The network cannot be exported, or its graph gives other results.
    """
    module, settings = _Traced(deepcopy(network).cpu(), forward).eval(), settings or {}
    shape = 1, input_size.height, input_size.width, 3
    feed = inputs or {INPUT_NAME: np.random.default_rng(0).integers(0, 256, shape, np.uint8)}
    scalars = {name: torch.tensor(value) for name, value in settings.items()}
    example = {"inputs": [torch.from_numpy(array) for array in feed.values()], "settings": scalars}
    weights = export_weights(module.network)
    try:
        with _EXPORTER_LOCK, _silenced(), _gc_paused(), torch.no_grad(), torch_threads(1):
            expected = module(**example)
            program = torch.onnx.export(
                module,
                kwargs=example,
                input_names=[*feed, *scalars],
                output_names=list(expected),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
        assert program is not None
        nodes, constants = _convert(program.model_proto.graph, weights)
        graph = Graph(
            *input_size.size,
            num_classes,
            list(expected),
            weights={name: TensorType.of(array) for name, array in weights.items()},
            constants={name: TensorType.of(array) for name, array in constants.items()},
            settings={name: TensorType.of(value.numpy()).dtype for name, value in scalars.items()},
            nodes=nodes,
            inputs={name: TensorType.of(array) for name, array in (inputs or {}).items()},
        )
        graph = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)  # as `load` will see it
        arrays = {**weights, **constants}
        output = _run(graph, graph.tensors(arrays, settings), feed, checked_output)
    except Exception as error:  # neither library's errors share another base
        raise TracingError(str(error.__cause__ or error).strip().partition("\n")[0]) from error
    # Only the maximum is compared, since rounding may change which weak boxes pass NMS.
    if not np.isclose(output.max(), float(expected[checked_output].max()), _TOLERANCE, _TOLERANCE):
        raise TracingError("ONNX Runtime gives other results")
    return graph, arrays


def _convert(proto: Any, weights: Arrays) -> tuple[list[Node], Arrays]:
    """A GraphProto's nodes with short names for their values, and its constants as arrays."""
    from onnx.numpy_helper import to_array

    names = {name: name for name in ("", *weights)}
    names |= {value.name: value.name for value in (*proto.input, *proto.output)}
    constants: dict[str, NDArray[Any]] = {}
    by_content: dict[tuple[TensorType, bytes], str] = {}  # so that equal constants are stored once

    def add_constant(name: str, array: NDArray[Any]) -> None:
        content = TensorType.of(array), array.tobytes()
        names[name] = by_content.setdefault(content, f"graph.{len(constants)}")
        constants[names[name]] = array

    for tensor in proto.initializer:
        if tensor.name not in weights:
            add_constant(tensor.name, to_array(tensor))
    typed = *proto.input, *proto.output, *proto.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in typed}
    nodes = []
    for node in proto.node:
        if node.domain:
            raise ValueError(f"{node.op_type} is not a standard ONNX operator")
        if node.op_type == "Constant":
            add_constant(node.output[0], _constant_value(node.attribute[0]))
            continue
        sources = [names[name] for name in node.input]
        results = [names.setdefault(name, str(len(names))) for name in node.output]
        attributes = {one.name: _attribute_value(one) for one in node.attribute}
        if node.op_type == "CastLike" and (element_type := types.get(node.input[1])):
            # ONNX Runtime cannot fold CastLike, and then cannot fuse a convolution without a bias.
            nodes.append(Node("Cast", sources[:1], results, {"to": element_type}))
        else:
            nodes.append(Node(node.op_type, sources, results, attributes))
    return nodes, constants


def _constant_value(attribute: Any) -> NDArray[Any]:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.array(value, np.float32 if "float" in attribute.name else np.int64)


def _attribute_value(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        raise ValueError("it has control flow")
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
        return Scalar(TensorType.of(array).dtype, float(array.item()))
    return value.decode() if isinstance(value, bytes) else value


def _run(graph: Graph, tensors: Arrays, feed: Arrays, output: str) -> Any:
    from boxwood.io.onnx_file import to_onnx
    from boxwood.runtime.onnx_sessions import create_session

    contents = to_onnx(graph.nodes, tensors, graph.input_types, dict.fromkeys(graph.outputs))
    return create_session(contents).run([output], dict(feed))[0]


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Tracing makes so many objects that garbage collection would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter warns about its own internals. Its output is checked by running it."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
