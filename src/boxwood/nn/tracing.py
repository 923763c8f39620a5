"""Tracing a network into the graph that its model file holds.

This uses PyTorch's TorchScript exporter, which takes about a second where the `torch.export` one
takes ten, and leaves each weight under its name. PyTorch has deprecated it. If it is gone, or
cannot trace some backbone, the model is saved without a graph and runs on PyTorch.
"""

import io
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from types import SimpleNamespace
from typing import Any, cast

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, OPSET, DataType, Graph, Node, Scalar, TensorType
from boxwood.models.letterbox import Letterbox
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.onnx_export import silenced
from boxwood.runtime.devices import torch_threads

log = logging.getLogger(__name__)

_EXPORTER_LOCK = threading.Lock()  # the exporter keeps its state in globals
_TOLERANCE = 1e-3  # of a probability or a logit

# From a network, (1, H, W, 3) RGB bytes or other inputs, and each setting by keyword, to outputs.
Forward = Callable[..., Sequence[Tensor]]


class _Traced(nn.Module):
    """Its state dict has the names that `export_weights` gives the network's weights."""

    def __init__(self, network: nn.Module, forward: Forward, settings: Sequence[str]) -> None:
        super().__init__()
        self.network, self._forward, self._settings = network, forward, settings

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        count = len(values) - len(self._settings)
        settings = dict(zip(self._settings, values[count:], strict=True))
        return tuple(self._forward(self.network, *values[:count], **settings))


def trace_graph(
    network: nn.Module,
    forward: Forward,
    *,
    input_size: Letterbox,
    num_classes: int,
    outputs: Sequence[str],
    checked_output: str,
    settings: Mapping[str, float],
    inputs: Arrays | None = None,
) -> tuple[Graph, Arrays] | None:
    """The graph of `forward`, and its constants; or None, with a warning, if it cannot be made.

    Args:
        checked_output: The output whose maximum ONNX Runtime must reproduce.
        settings: Those that stay changeable in the graph, with their present values.
        inputs: An example of each input, for a network that does not take one RGB image.
    """
    module = _Traced(deepcopy(network).cpu(), forward, list(settings)).eval()
    shape = 1, input_size.height, input_size.width, 3
    feed = inputs or {INPUT_NAME: np.random.default_rng(0).integers(0, 256, shape, np.uint8)}
    tensors = {name: torch.from_numpy(array) for name, array in feed.items()}
    scalars = {name: torch.tensor(value) for name, value in settings.items()}
    # Tracing with another image and other settings lets the check find any that became fixed.
    example = {name: v / 2 if v.is_floating_point() else v + 1 for name, v in scalars.items()}
    example = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()} | example
    weights = export_weights(module.network)
    try:
        with _EXPORTER_LOCK, silenced(), torch.no_grad(), torch_threads(1):
            nodes, constants = _trace(module, example, outputs)
            results = module(*tensors.values(), *scalars.values())
        expected = results[outputs.index(checked_output)].numpy()
        graph = Graph(
            *input_size.size,
            num_classes,
            list(outputs),
            weights={name: _type_of(array) for name, array in weights.items()},
            constants={name: _type_of(array) for name, array in constants.items()},
            settings={name: _type_of(value.numpy()).dtype for name, value in scalars.items()},
            nodes=nodes,
            inputs={name: _type_of(array) for name, array in (inputs or {}).items()},
        )
        graph = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)  # as `load` will see it
        contents = graph.to_onnx({**weights, **constants}, SimpleNamespace(**settings), outputs)
        _check_output(contents, feed, checked_output, expected)
    except Exception as error:  # neither library's errors share another base
        cause = str(error).strip().partition("\n")[0]
        log.warning("This model will need PyTorch to run, since it cannot be traced (%s).", cause)
        return None
    return graph, constants


def _trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> tuple[list[Node], Arrays]:
    """The nodes, with each Constant taken out as an array and other values given short names."""
    import onnx

    file: Any = io.BytesIO()
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=OPSET,
        dynamo=False,
        # Together, these leave each weight as an input under its name, unfolded and unmerged.
        export_params=False,
        do_constant_folding=False,
        keep_initializers_as_inputs=True,
    )
    traced = onnx.load_from_string(file.getvalue()).graph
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
        results = [names.setdefault(name, str(len(names))) for name in node.output]
        attributes = {one.name: _attribute_value(one) for one in node.attribute}
        nodes.append(Node(node.op_type, sources, results, attributes))
    return nodes, constants


def _attribute_value(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        raise ValueError("it has control flow")
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
        return Scalar(_type_of(array).dtype, float(array.item()))
    return value.decode() if isinstance(value, bytes) else value


def _type_of(array: NDArray[Any]) -> TensorType:
    return TensorType(cast(DataType, array.dtype.name), array.shape)


def _check_output(contents: bytes, feed: Arrays, name: str, expected: NDArray[Any]) -> None:
    """Only the maximum is compared, since rounding may change which weak boxes pass NMS."""
    from boxwood.runtime.onnx_sessions import Sessions

    (output,) = Sessions(lambda: contents).get(1).run([name], dict(feed))
    if not np.isclose(output.max(), expected.max(), rtol=_TOLERANCE, atol=_TOLERANCE):
        raise ValueError("ONNX Runtime gives other results")
