"""The ONNX exporter: tracing a network into a `Graph`.

This uses PyTorch's TorchScript exporter, although it is deprecated. It takes about a second, where
the `torch.export` one takes four to seven even with its optimiser off.
"""

import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.errors import TracingError
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import ANY_IMAGE, INPUT_NAME, OPSET, Graph, Node, Scalar, TensorType
from boxwood.models.letterbox import SIZE_DIVISOR, Letterbox
from boxwood.nn.checkpoint import export_weights
from boxwood.runtime.devices import torch_threads

_EXPORTER_LOCK = threading.Lock()  # the exporter keeps its state in globals
_TOLERANCE = 1e-3  # of a probability or a logit
_ROW_TOLERANCE = 0.05  # of a logit, a pixel or a degree

Outputs = Mapping[str, Tensor]
# From a network, its inputs, and each setting by keyword as a scalar tensor, to outputs by name.
Forward = Callable[..., Outputs]


class _Traced(nn.Module):
    """A wrapper whose state dict has the same names as `export_weights` gives."""

    def __init__(self, network: nn.Module, forward: Forward, settings: Sequence[str]) -> None:
        super().__init__()
        self.network, self._forward, self._settings = network, forward, settings

    def outputs(self, *values: Tensor) -> Outputs:
        """The outputs by name, for the inputs followed by the settings."""
        count = len(values) - len(self._settings)
        settings = dict(zip(self._settings, values[count:], strict=True))
        return self._forward(self.network, *values[:count], **settings)

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(*values).values())


class _Check(NamedTuple):
    """What a graph must reproduce. Rounding may change which weak boxes pass NMS."""

    maximum_of: str
    first_row_of: Sequence[str]

    def passes(self, graph: Graph, tensors: Arrays, feed: Arrays, expected: Outputs) -> bool:
        results = _run(graph, tensors, feed, [self.maximum_of, *self.first_row_of])
        for name in self.first_row_of:
            is_close = np.isclose(results[name], expected[name][0], _TOLERANCE, _ROW_TOLERANCE)
            if not is_close.reshape(len(is_close), -1).all(axis=1).any():
                return False
        maxima = results[self.maximum_of].max(), float(expected[self.maximum_of].max())
        return bool(np.isclose(*maxima, _TOLERANCE, _TOLERANCE))


def trace_graph(
    network: nn.Module,
    forward: Forward,
    *,
    input_size: Letterbox,
    num_classes: int,
    checked_output: str,
    checked_rows: Sequence[str] = (),
    settings: Mapping[str, float] | None = None,
    inputs: Arrays | None = None,
    any_size: bool = False,
) -> tuple[Graph, Arrays]:
    """The graph of `forward`, and the weights and constants that it reads.

    Args:
        checked_output: The output whose maximum ONNX Runtime must reproduce.
        checked_rows: Outputs with a row for each detection, of which it must reproduce the first.
        settings: Those that stay changeable in the graph, with their present values.
        inputs: An example of each input, for a network that does not take one RGB image.
        any_size: Let the graph take smaller images too, if it then proves right on one.

    Raises:
        TracingError: The network cannot be exported, or its graph gives other results.
    """
    settings, check = settings or {}, _Check(checked_output, checked_rows)
    module = _Traced(deepcopy(network).cpu(), forward, list(settings)).eval()
    shape = 1, input_size.height, input_size.width, 3
    feed = inputs or {INPUT_NAME: np.random.default_rng(0).integers(0, 256, shape, np.uint8)}
    scalars = {name: torch.tensor(value) for name, value in settings.items()}
    tensors = {name: torch.from_numpy(array) for name, array in feed.items()}
    # Tracing with another image and other settings lets the check find any that became fixed.
    example = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    example |= {name: v / 2 if v.is_floating_point() else v + 1 for name, v in scalars.items()}
    weights = export_weights(module.network)
    try:
        with _EXPORTER_LOCK, _silenced(), torch.no_grad(), torch_threads(1):
            expected = module.outputs(*tensors.values(), *scalars.values())
            nodes, constants = _convert(_export(module, example, list(expected), any_size))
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
        is_right = check.passes(graph, graph.tensors(arrays, settings), feed, expected)
    except Exception as error:  # neither library's errors share another base
        raise TracingError(str(error).strip().partition("\n")[0]) from error
    if not is_right:
        raise TracingError("ONNX Runtime gives other results")
    if any_size and _runs_on_smaller_image(module, graph, arrays, settings, check):
        graph = msgspec.structs.replace(graph, takes_any_size=True)
    return graph, arrays


def _runs_on_smaller_image(
    module: _Traced, graph: Graph, arrays: Arrays, settings: Mapping[str, float], check: _Check
) -> bool:
    """Whether the trace follows its input's size. Some backbones fix theirs."""
    shape = 1, 2 * SIZE_DIVISOR, 3 * SIZE_DIVISOR, 3
    feed = {INPUT_NAME: np.random.default_rng(0).integers(0, 256, shape, np.uint8)}
    graph = msgspec.structs.replace(graph, inputs={INPUT_NAME: ANY_IMAGE})
    try:
        with torch.no_grad(), torch_threads(1):
            expected = module.outputs(*map(torch.tensor, {**feed, **settings}.values()))
        return check.passes(graph, graph.tensors(arrays, settings), feed, expected)
    except Exception:  # neither library's errors share another base
        return False


def _export(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], any_size: bool
) -> bytes:
    file: Any = io.BytesIO()
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        output_names=outputs,
        opset_version=OPSET,
        dynamo=False,
        dynamic_axes={INPUT_NAME: {1: "height", 2: "width"}} if any_size else None,
        # Together, these leave each weight as an input under its name, unfolded and unmerged.
        export_params=False,
        do_constant_folding=False,
        keep_initializers_as_inputs=True,
    )
    return bytes(file.getvalue())


def _convert(contents: bytes) -> tuple[list[Node], Arrays]:
    """An ONNX model's nodes with short names for their values, and its constants as arrays."""
    import onnx

    traced = onnx.load_from_string(contents).graph
    names = {value.name: value.name for value in (*traced.input, *traced.output)} | {"": ""}
    constant_names: dict[bytes, str] = {}  # by content, so that equal constants are stored once
    constants: dict[str, NDArray[Any]] = {}
    nodes = []
    for node in traced.node:
        if node.op_type == "Constant":
            tensor = node.attribute[0].t
            name = constant_names.setdefault(tensor.SerializeToString(), f"graph.{len(constants)}")
            names[node.output[0]], constants[name] = name, onnx.numpy_helper.to_array(tensor)
            continue
        if node.domain:
            raise ValueError(f"{node.op_type} is not a standard ONNX operator")
        sources = [names[name] for name in node.input]
        if node.op_type == "GridSample":  # the exporter can promote its grid to float64
            grid = names[f"{node.name}.grid"] = str(len(names))
            nodes.append(Node("Cast", sources[1:], [grid], {"to": onnx.TensorProto.FLOAT}))
            sources[1] = grid
        results = [names.setdefault(name, str(len(names))) for name in node.output]
        attributes = {one.name: _attribute_value(one) for one in node.attribute}
        nodes.append(Node(node.op_type, sources, results, attributes))
    return _computing_nans(nodes, constants)


def _computing_nans(nodes: list[Node], constants: Arrays) -> tuple[list[Node], Arrays]:
    """Compute a constant's NaNs as 0 / 0, since a model file that holds one counts as damaged."""
    stored, divisions = dict(constants), []
    for name, array in constants.items():
        if (is_nan := np.isnan(array)).any():
            operands = [f"{name}.numerator", f"{name}.denominator"]
            stored[operands[0]] = np.where(is_nan, 0, stored.pop(name))
            stored[operands[1]] = np.array(~is_nan, array.dtype)
            divisions.append(Node("Div", operands, [name], {}))
    return divisions + nodes, stored


def _attribute_value(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        raise ValueError("it has control flow")
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
        return Scalar(TensorType.of(array).dtype, float(array.item()))
    return value.decode() if isinstance(value, bytes) else value


def _run(graph: Graph, tensors: Arrays, feed: Arrays, outputs: list[str]) -> Arrays:
    from boxwood.io.onnx_file import to_onnx
    from boxwood.runtime.onnx_sessions import create_session

    contents = to_onnx(graph.nodes, tensors, graph.input_types, dict.fromkeys(graph.outputs))
    return dict(zip(outputs, create_session(contents).run(outputs, dict(feed)), strict=True))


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
