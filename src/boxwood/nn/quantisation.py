"""Static int8 quantisation of a `Graph`: uint8 activations, and weights with a scale per channel.

`measure_ranges` runs a graph on examples. `quantise` needs only its result and NumPy, and takes
milliseconds, so a model file stores the ranges and no second copy of its weights.
`onnxruntime.quantization` would need the onnx package and seconds for that.

The result has QuantizeLinear and DequantizeLinear pairs, which a runtime fuses into int8 kernels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Graph, Node, Ranges, TensorType
from boxwood.nn.folding import channel_affine, fold_convolutions, readers_of
from boxwood.runtime.onnx_sessions import create_session

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits, which saturate beyond this.
# With it, every CPU computes the same. Depthwise kernels widen first, and can take all 8 bits.
_MAX_WEIGHT, _MAX_DEPTHWISE_WEIGHT = 64, 127
_MAX_BIAS = 2**30
_KEEPS_RANGE = "MaxPool", "Resize"
_JOINS = "Add", "Concat"
_LEAVES_FEATURE_MAPS = "Reshape", "Flatten", "Transpose", "Shape", "RoiAlign", "GridSample"


def measure_ranges(
    graph: Graph,
    tensors: Arrays,
    examples: Iterable[Arrays],
    keep_float: Callable[[Node], bool] | None = None,
) -> Ranges:
    """The lowest and the highest value of each activation that is to be quantised.

    Args:
        tensors: As `Graph.tensors` gives them.
        examples: The graph's inputs by name, for each calibration image.
        keep_float: Whether one of the graph's Conv nodes stays in float32. By default the
            predictors do, which are those whose feature maps no other convolution reads.
    """
    nodes, arrays = fold_convolutions(graph, tensors)
    convolutions = (
        [one for one in some if one.operator == "Conv"] for some in (graph.nodes, nodes)
    )
    predictors = _predictors(nodes)
    kept = {
        folded.outputs[0]
        for node, folded in zip(*convolutions, strict=True)
        if (keep_float(node) if keep_float else folded.outputs[0] in predictors)
    }
    names = _activations(nodes, arrays, kept, graph.outputs)
    if not names:
        return {}
    session = create_session(to_onnx(nodes, arrays, graph.input_types, dict.fromkeys(names)))
    needed = [one.name for one in session.get_inputs()]
    low, high = np.zeros((2, len(names)))
    for example in examples:
        values = session.run(names, {name: example[name] for name in needed})
        low = np.minimum(low, [value.min(initial=0) for value in values])
        high = np.maximum(high, [value.max(initial=0) for value in values])
    return dict(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True))


def quantise(graph: Graph, tensors: Arrays, ranges: Ranges) -> tuple[Graph, Arrays]:
    """The int8 graph, and the arrays that it reads. Its settings can still be changed."""
    nodes, arrays = fold_convolutions(graph, tensors)
    writer = _Int8Writer(nodes, arrays, ranges, graph)
    for node in nodes:
        writer.add(node)
    needed = {name for node in writer.nodes for name in node.inputs} - set(graph.settings)
    used = {name: array for name, array in arrays.items() if name in needed}
    types = {name: TensorType.of(array) for name, array in used.items()}
    return replace(graph, weights={}, constants=types, nodes=writer.nodes), used


def _predictors(nodes: Sequence[Node]) -> set[str]:
    """The outputs of the convolutions whose feature maps reach no other convolution."""
    convolved: set[str] = set()
    for node in reversed(nodes):
        passes_on = node.operator not in _LEAVES_FEATURE_MAPS and node.outputs[0] in convolved
        if node.operator == "Conv" or passes_on:
            convolved.update(node.inputs)
    return {node.outputs[0] for node in nodes if node.operator == "Conv"} - convolved


def _after_relu(name: str, readers: Mapping[str, Sequence[Node]]) -> str:
    """The output of a ReLU that alone reads this value, since quantising clips at no cost."""
    is_rectified = [reader.operator for reader in readers[name]] == ["Relu"]
    return readers[name][0].outputs[0] if is_rectified else name


def _activations(
    nodes: Sequence[Node], arrays: Arrays, kept: set[str], outputs: Sequence[str]
) -> list[str]:
    """The values that need a range of their own, for all convolutions but those `kept` in float."""
    readers = readers_of(nodes)
    names: list[str] = []
    quantised: set[str] = set()
    for node in nodes:
        result = _after_relu(node.outputs[0], readers)
        if node.outputs[0] in kept or result in outputs:
            continue
        if node.operator == "Conv" and node.inputs[1] in arrays:
            names += [name for name in (node.inputs[0], result) if name not in quantised]
            quantised.update([node.inputs[0], result])
        elif node.operator in _JOINS and quantised.issuperset(node.inputs):
            names.append(result)
            quantised.add(result)
        elif node.operator in _KEEPS_RANGE and node.inputs[0] in quantised:
            quantised.add(node.outputs[0])
    return names


class _Int8Writer:
    """Copies nodes, with a quantise and dequantise pair after each value that has a range."""

    def __init__(
        self, nodes: Sequence[Node], arrays: dict[str, NDArray[Any]], ranges: Ranges, graph: Graph
    ) -> None:
        self.nodes: list[Node] = []
        self._arrays, self._ranges, self._graph = arrays, dict(ranges), graph
        self._readers = readers_of(nodes)
        self._writers = {name: node for node in nodes for name in node.outputs}
        self._dequantised: dict[str, str] = {}
        for name in graph.input_types.keys() & ranges.keys():
            self._add_pair(name)

    def add(self, node: Node) -> None:
        source, output = next(iter(node.inputs), ""), node.outputs[0]
        inputs = [self._dequantised.get(name, name) for name in node.inputs]
        if source in self._dequantised:
            if node.operator == "Conv" and _after_relu(output, self._readers) in self._ranges:
                inputs = self._convolution_inputs(node)
            elif node.operator in _KEEPS_RANGE and output not in self._graph.outputs:
                self._ranges[output] = self._ranges[source]
        self.nodes.append(replace(node, inputs=inputs))
        if output in self._ranges:
            self._add_pair(output)

    def _add_pair(self, name: str) -> None:
        low, high = self._ranges[name]
        scale = np.float32((high - low) / 255 or 1)
        parameters = self._parameters(name, scale, np.uint8(round(-low / scale)))
        self.nodes.append(Node("QuantizeLinear", [name, *parameters], [f"{name}.int8"], {}))
        self._dequantised[name] = self._dequantise(f"{name}.int8", parameters)

    def _convolution_inputs(self, node: Node) -> list[str]:
        """Quantise a convolution's weight and bias, and return its three new inputs."""
        source, weight_name, bias_name = node.inputs
        weight, bias = self._arrays[weight_name], self._arrays[bias_name]
        features, input_scale = self._dequantised[source], self._arrays[f"{source}.scale"]
        if pixels := self._pixels_behind(source):
            name, gain, shift = pixels
            # Padding reads as the zero point, so that is the grey which is normalised to zero.
            grey = np.uint8(np.clip(np.mean(-shift / gain), 0, 255).round())
            bias = bias + (weight.sum(axis=(2, 3)) * (grey * gain + shift)).sum(axis=1)
            weight, input_scale = weight * gain[:, None, None], np.ones((), np.float32)
            features = self._dequantise(
                name, self._parameters(weight_name + ".x", input_scale, grey)
            )
        is_depthwise = weight.shape[1] == 1 and node.attributes.get("group") == len(weight) > 1
        limit = _MAX_DEPTHWISE_WEIGHT if is_depthwise else _MAX_WEIGHT
        scale = np.abs(weight).reshape(len(weight), -1).max(axis=1) / limit
        # A channel whose weights are all but zero must still hold its bias.
        scale = np.maximum(scale, np.maximum(np.abs(bias) / input_scale / _MAX_BIAS, 1e-12))
        return [
            features,
            self._quantised_array(weight_name, weight, scale, np.int8),
            self._quantised_array(bias_name, bias, scale * input_scale, np.int32),
        ]

    def _pixels_behind(self, name: str) -> tuple[str, NDArray[Any], NDArray[Any]] | None:
        """The bytes that a value is a normalisation of, with each channel's gain and shift."""
        gain, shift = np.ones(1, np.float32), np.zeros(1, np.float32)
        while (node := self._writers.get(name)) and (
            affine := channel_affine(node, self._arrays, 4)
        ):
            name, gain, shift = node.inputs[0], gain * affine[0], shift + gain * affine[1]
        if not node or node.operator != "Cast":
            return None
        transpose = self._writers.get(node.inputs[0])
        if not transpose or transpose.operator != "Transpose":
            return None
        image = self._graph.input_types.get(transpose.inputs[0])
        return (node.inputs[0], gain, shift) if image and image.dtype == "uint8" else None

    def _quantised_array(
        self, name: str, array: NDArray[Any], scale: NDArray[Any], dtype: type[np.integer[Any]]
    ) -> str:
        self._arrays[f"{name}.int8"] = np.rint(array.T / scale).T.astype(dtype)
        parameters = self._parameters(name, scale, np.zeros(len(scale), dtype))
        return self._dequantise(f"{name}.int8", parameters, axis=0)

    def _parameters(self, name: str, scale: Any, zero_point: Any) -> list[str]:
        names = [f"{name}.scale", f"{name}.zero_point"]
        self._arrays[names[0]] = np.asarray(scale, np.float32)
        self._arrays[names[1]] = np.asarray(zero_point)
        return names

    def _dequantise(self, name: str, parameters: list[str], **attributes: int) -> str:
        output = f"{parameters[0]}d"
        self.nodes.append(Node("DequantizeLinear", [name, *parameters], [output], {**attributes}))
        return output
