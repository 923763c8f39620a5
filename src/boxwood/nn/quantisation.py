"""Static int8 quantisation of a `Graph`: uint8 activations, and weights with a scale per channel.

`measure_ranges` runs a graph on examples. `quantise` needs only its result and NumPy, and takes
milliseconds, so a model file stores the ranges and no second copy of its weights.
`onnxruntime.quantization` would need the onnx package and seconds for that.

The result has QuantizeLinear and DequantizeLinear pairs, which a runtime fuses into int8 kernels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Attribute, Graph, GraphBuilder, Node, TensorType
from boxwood.nn.folding import (
    Floats,
    channel_affine,
    equalise_channels,
    fold_convolutions,
    is_depthwise,
    readers_of,
)
from boxwood.runtime.onnx_sessions import create_session, has_fast_int8

_MAX_WEIGHT = 126  # rounding may add 1 to each of a pair, and 255 * 128 fits 16 bits
_MAX_BIAS = 2**30
_TO_CHANNELS_FIRST: Attribute = [0, 3, 1, 2]
_TO_CHANNELS_LAST: Attribute = [0, 2, 3, 1]
_FLOAT32 = 1  # in ONNX
_KEEPS_RANGE = "MaxPool", "Resize"
_JOINS = "Add", "Concat"
_HAS_INT8_KERNEL = "Conv", "BatchNormalization", "Relu", *_KEEPS_RANGE, *_JOINS
_LEAVES_FEATURE_MAPS = "Reshape", "Flatten", "Transpose", "Shape", "RoiAlign", "GridSample"

# For each activation by name, (3, channels): the lowest, the highest and the mean values.
Ranges = Arrays


def measure_ranges(
    graph: Graph,
    tensors: Arrays,
    examples: Iterable[Arrays],
    keep_float: Callable[[Node], bool] | None = None,
) -> Ranges:
    """The statistics of each activation that is to be quantised, over at least one example.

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
    originals = {folded.outputs[0]: node for node, folded in zip(*convolutions, strict=True)}
    kept = (
        {name for name, node in originals.items() if keep_float(node)} if keep_float else predictors
    )
    names = _activations(nodes, arrays, kept, graph.outputs)
    if not names:
        return {}
    session = create_session(to_onnx(nodes, arrays, graph.input_types, dict.fromkeys(names)))
    needed = [one.name for one in session.get_inputs()]
    by_example = [
        [_channel_statistics(one) for one in session.run(names, {k: example[k] for k in needed})]
        for example in examples
    ]
    ranges = {}
    for name, statistics in zip(names, zip(*by_example, strict=True), strict=True):
        low, high, mean = np.stack(statistics, axis=1)
        ranges[name] = np.stack([low.min(axis=0), high.max(axis=0), mean.mean(axis=0)])
    return _widen_predictors(ranges, {k: originals[k].inputs[1] for k in predictors & set(names)})


def quantise(graph: Graph, tensors: Arrays, ranges: Ranges) -> tuple[Graph, Arrays]:
    """The int8 graph, and the arrays that it reads. Its settings can still be changed."""
    nodes, arrays = fold_convolutions(graph, tensors)
    writer = _Int8Writer(graph, nodes, *equalise_channels(nodes, arrays, ranges, graph.outputs))
    for node in nodes:
        writer.add(node)
    return _with_nodes(graph, writer.builder.nodes, writer.builder.arrays)


def quantise_matrix_products(
    graph: Graph, tensors: Arrays, is_quantised: Callable[[str], bool]
) -> tuple[Graph, Arrays]:
    """The graph with its linear layers in int8, and the arrays that it reads.

    A transformer's activations vary too much for fixed ranges, so each run measures them.

    Args:
        is_quantised: Whether the layer with the weight of this name is among them.
    """
    transposed = {
        node.outputs[0]: node.inputs[0] for node in graph.nodes if node.operator == "Transpose"
    }
    arrays, nodes = dict(tensors), []
    for node in graph.nodes:
        name = transposed.get(node.inputs[1], "") if node.operator == "MatMul" else ""
        if name not in tensors or tensors[name].ndim != 2 or not is_quantised(name):
            nodes.append(node)
            continue
        largest = _largest_weight(tensors[name][..., None], depthwise=False)
        scale = np.maximum(largest / _MAX_WEIGHT, 1e-12)
        arrays[f"{name}.int8"] = np.rint(tensors[name].T / scale).astype(np.int8)
        arrays[f"{name}.scale"] = scale
        nodes += _integer_product(node.inputs[0], name, node.outputs[0])
    read = {name for node in nodes for name in node.inputs}.union(graph.outputs)
    return _with_nodes(graph, [node for node in nodes if read.intersection(node.outputs)], arrays)


def _integer_product(source: str, weight: str, output: str) -> list[Node]:
    """A matrix product in the form that ONNX Runtime fuses into one kernel."""
    parts = "bytes", "step", "zero_point", "sums", "floats", "scale"
    data, step, zero_point, sums, floats, scale = (f"{output}.{part}" for part in parts)
    return [
        Node("DynamicQuantizeLinear", [source], [data, step, zero_point], {}),
        Node("MatMulInteger", [data, f"{weight}.int8", zero_point], [sums], {}),
        Node("Cast", [sums], [floats], {"to": _FLOAT32}),
        Node("Mul", [step, f"{weight}.scale"], [scale], {}),
        Node("Mul", [floats, scale], [output], {}),
    ]


def _with_nodes(graph: Graph, nodes: list[Node], arrays: Arrays) -> tuple[Graph, Arrays]:
    """The graph with other nodes, and those of the arrays that they read."""
    needed = {name for node in nodes for name in node.inputs} - set(graph.settings)
    used = {name: array for name, array in arrays.items() if name in needed}
    types = {name: TensorType.of(array) for name, array in used.items()}
    return replace(graph, weights={}, constants=types, nodes=nodes), used


def runs_in_int8(graph: Graph, settings: Any) -> bool:
    """What the setting `precision` comes to, for this graph on this CPU."""
    precision = getattr(settings, "precision", "float32")
    if precision == "auto":
        return bool(graph.int8_holds) and has_fast_int8()
    return bool(precision == "int8")


def stays_in_int8(graph: Graph) -> bool:
    """Whether ONNX Runtime has int8 kernels for the activations between the graph's convolutions.

    With others, such as MobileNetV3's, it converts at every layer and is slower than in float32.
    """
    convolved = {node.inputs[0] for node in graph.until_nms if node.operator == "Conv"}
    return all(
        node.operator in _HAS_INT8_KERNEL
        for node in graph.nodes
        if node.outputs[0] in convolved and node.operator != "Div"  # of the input
    )


def _channel_statistics(activation: Floats) -> Floats:
    rows = activation.swapaxes(0, 1).reshape(activation.shape[1], -1)
    return np.stack([rows.min(axis=1, initial=0), rows.max(axis=1, initial=0), rows.mean(axis=1)])


def _widen_predictors(ranges: Ranges, weights: Mapping[str, str]) -> Ranges:
    """Give predictors, by output and weight name, room for objects that the examples lacked.

    A level that saw no object has only low logits and small boxes. So the levels that share a
    weight share one range, which is symmetric.
    """
    widened = {**ranges}
    for name, weight in weights.items():
        extent = max(np.abs(ranges[k]).max() for k, other in weights.items() if other == weight)
        widened[name] = ranges[name].copy()
        widened[name][:2] = [[-extent], [extent]]
    return widened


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


class _Weights(NamedTuple):
    """A convolution's operands in integers."""

    weight: NDArray[np.int8]
    bias: NDArray[np.int32]
    scale: Floats  # (outputs,) of the weight


def _round_weights(
    weight: Floats, bias: Floats, input_mean: Floats, input_scale: float, depthwise: bool
) -> _Weights:
    """Round so that errors cancel, since in a MobileNet's first layers they would add up.

    Neighbouring pixels are alike, so each kernel keeps its sum (Guo and others, SQuant, ICLR 2022).
    The bias makes up for the mean of the error that is left (Nagel and others, ICCV 2019).
    """
    kernels = weight.reshape(*weight.shape[:2], -1)
    scale = _largest_weight(kernels, depthwise) / _MAX_WEIGHT
    # A channel whose weights are all but zero must still hold its bias.
    scale = np.maximum(scale, np.maximum(np.abs(bias) / input_scale / _MAX_BIAS, 1e-12))
    exact = kernels / scale[:, None, None]
    rounded = np.rint(exact)
    if kernels.shape[2] > 1:
        missing = np.rint((exact - rounded).sum(axis=2, keepdims=True))
        ranks = ((rounded - exact) * np.sign(missing)).argsort(axis=2).argsort(axis=2)
        rounded = rounded + np.sign(missing) * (ranks < np.abs(missing))
    by_group = input_mean.reshape(-1, weight.shape[1], 1)
    errors = (exact - rounded).sum(axis=2).reshape(len(by_group), -1, weight.shape[1])
    steps = (bias / scale + (errors @ by_group).ravel()) / input_scale
    return _Weights(
        rounded.astype(np.int8).reshape(weight.shape), np.rint(steps).astype(np.int32), scale
    )


def _largest_weight(kernels: Floats, depthwise: bool) -> Floats:
    """(outputs,) what must fit 8 bits in (outputs, inputs, taps) kernels, for any CPU to agree.

    Without VNNI, x86 adds the products of two neighbouring input channels in 16 bits, which
    saturate. So the sum of such a pair of weights must fit too. Depthwise kernels widen first.
    """
    largest = np.abs(kernels).max(axis=(1, 2))
    if depthwise:
        return largest
    if kernels.shape[1] % 2:  # the pairs then run across taps
        return 2 * largest
    return np.maximum(largest, np.abs(kernels[:, ::2] + kernels[:, 1::2]).max(axis=(1, 2)))


class _Pixels(NamedTuple):
    """How a value is computed from an input of (1, H, W, 3) bytes, by channel."""

    image: str
    gain: Floats
    shift: Floats


class _Int8Writer:
    """Copies nodes, with a quantise and dequantise pair after each value that has a range."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], arrays: Arrays, ranges: Ranges) -> None:
        self.builder = GraphBuilder(replace(graph, nodes=[]), arrays)
        self._graph, self._ranges = graph, dict(ranges)
        self._readers = readers_of(nodes)
        self._writers = {name: node for node in nodes for name in node.outputs}
        self._quantised: dict[str, str] = {}  # the names of each activation's two forms
        self._dequantised: dict[str, str] = {}
        for name in graph.input_types.keys() & ranges.keys():
            self._add_pair(name)

    def add(self, node: Node) -> None:
        source, output = next(iter(node.inputs), ""), node.outputs[0]
        is_int8 = source in self._dequantised
        if is_int8 and node.operator == "Conv" and self._result(node) in self._ranges:
            self._add_convolution(node)
        elif is_int8 and self._is_doubling(node):
            self._add_doubling(node)
        else:
            inputs = [self._dequantised.get(name, name) for name in node.inputs]
            self.builder.nodes.append(replace(node, inputs=inputs))
        if is_int8 and node.operator in _KEEPS_RANGE and output not in self._graph.outputs:
            self._ranges[output] = self._ranges[source]
        if output in self._ranges and output not in self._dequantised:
            self._add_pair(output)

    def _result(self, node: Node) -> str:
        return _after_relu(node.outputs[0], self._readers)

    def _parameters(self, name: str) -> tuple[Floats, NDArray[np.uint8]]:
        """An activation's scale and zero point."""
        low, high = float(self._ranges[name][0].min()), float(self._ranges[name][1].max())
        scale = (high - low) / 255 or 1
        return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)

    def _add_pair(self, name: str) -> None:
        self._set_quantised(
            name, self.builder.add_node("QuantizeLinear", name, *self._parameters(name))
        )

    def _set_quantised(self, name: str, quantised: str) -> None:
        dequantised = self.builder.add_node("DequantizeLinear", quantised, *self._parameters(name))
        self._quantised[name], self._dequantised[name] = quantised, dequantised

    def _is_doubling(self, node: Node) -> bool:
        """Whether this is a feature pyramid's nearest-neighbour upsampling."""
        if node.operator != "Resize" or node.attributes.get("mode") != "nearest":
            return False
        scales = self.builder.arrays.get(node.inputs[2], ())
        return list(scales) == [1, 1, 2, 2] and node.outputs[0] not in self._graph.outputs

    def _add_doubling(self, node: Node) -> None:
        """Copy whole pixels, then whole rows. ONNX Runtime's Resize would copy byte by byte."""
        op, source, output = self.builder.add_node, node.inputs[0], node.outputs[0]
        level = op("Transpose", self._quantised[source], perm=_TO_CHANNELS_LAST)
        wide = op("Concat", level, level, axis=3)
        shape = op("Mul", op("Shape", level), np.array([1, 2, 2, 1], np.int64))
        doubled = op("Reshape", op("Concat", wide, wide, axis=2), shape)
        self._ranges[output] = self._ranges[source]
        self._set_quantised(output, op("Transpose", doubled, perm=_TO_CHANNELS_FIRST))

    def _add_convolution(self, node: Node) -> None:
        source = node.inputs[0]
        weight, bias = (self.builder.arrays[name] for name in node.inputs[1:])
        if (pixels := self._pixels_behind(source)) and node.attributes.get("group", 1) == 1:
            self._add_stem(node, pixels, weight, bias)
            return
        input_scale = float(self._parameters(source)[0])
        weights = _round_weights(
            weight, bias, self._ranges[source][2], input_scale, is_depthwise(node, weight)
        )
        inputs = [self._dequantised[source], *self._add_weights(weights, input_scale)]
        self.builder.nodes.append(replace(node, inputs=inputs))

    def _add_weights(self, weights: _Weights, input_scale: float) -> list[str]:
        operands = (weights.weight, weights.scale), (weights.bias, weights.scale * input_scale)
        return [
            self.builder.add_node(
                "DequantizeLinear", array, scale, np.zeros(len(array), array.dtype), axis=0
            )
            for array, scale in operands
        ]

    def _add_stem(self, node: Node, pixels: _Pixels, weight: Floats, bias: Floats) -> None:
        """Add the first convolution, which reads the image's bytes and normalises them itself."""
        op, (image, gain, shift) = self.builder.add_node, pixels
        # Padding reads as the zero point, so that is the grey nearest to the mean colour.
        grey = np.array(np.clip(np.mean(-shift / gain), 0, 255).round(), np.uint8)
        bias = bias + weight.sum(axis=(2, 3)) @ np.broadcast_to(
            grey * gain + shift, weight.shape[1]
        )
        mean = (self._ranges[node.inputs[0]][2] - shift) / gain - grey
        weights = _round_weights(weight * gain[:, None, None], bias, mean, 1.0, False)
        attributes, channels = node.attributes, len(weight)
        is_packed = self._graph.width % 4 == 0 and _is_packable(node, weight)
        if is_packed:
            image = op("Reshape", image, np.array([0, 0, -1, 4 * weight.shape[1]], np.int64))
            twice = np.tile(weights.bias, 2), np.tile(weights.scale, 2)
            weights = _Weights(_packed_weight(weights.weight), *twice)
            attributes = {"strides": [2, 1], "pads": [1, 1, 1, 0]}
        features = op("DequantizeLinear", op("Transpose", image, perm=_TO_CHANNELS_FIRST), 1, grey)
        operands = [features, *self._add_weights(weights, 1.0)]
        self.builder.nodes.append(Node("Conv", operands, node.outputs, attributes))
        if is_packed:
            result = self._result(node)
            parameters = self._parameters(result)
            packed = op("QuantizeLinear", node.outputs[0], *parameters)  # which is also its ReLU
            rows = op("Transpose", packed, perm=_TO_CHANNELS_LAST)
            rows = op("Reshape", rows, np.array([0, 0, -1, channels], np.int64))
            self._set_quantised(result, op("Transpose", rows, perm=_TO_CHANNELS_FIRST))

    def _pixels_behind(self, name: str) -> _Pixels | None:
        """The input that this value is a normalisation of, if it is one."""
        gain: Floats = np.ones(1, np.float32)
        shift: Floats = np.zeros(1, np.float32)
        permutations = []
        while node := self._writers.get(name):
            if affine := channel_affine(node, self.builder.arrays, 4):
                gain, shift = gain * affine[0], shift + gain * affine[1]
            elif node.operator == "Transpose":
                permutations.append(node.attributes["perm"])
            elif node.operator != "Cast":
                return None
            name = node.inputs[0]
        image = self._graph.input_types.get(name)
        is_image = image and image.dtype == "uint8" and permutations == [_TO_CHANNELS_FIRST]
        return _Pixels(name, gain, shift) if is_image else None


def _is_packable(node: Node, weight: Floats) -> bool:
    """Whether this is the usual first convolution: 3 x 3, with a stride of 2."""
    expected = {"strides": [2, 2], "pads": [1, 1, 1, 1], "dilations": [1, 1]}
    return weight.shape[2:] == (3, 3) and all(
        node.attributes.get(k) == expected[k] for k in expected
    )


def _packed_weight(weight: NDArray[np.int8]) -> NDArray[np.int8]:
    """The kernel that takes four neighbouring pixels as channels, and gives two.

    ONNX Runtime's direct int8 convolution needs a multiple of four input channels. With three, it
    falls back to one that is five times as slow. A row of pixels can be regrouped at no cost.

    Returns:
        (2 * outputs, 4 * inputs, 3, 2) for an (outputs, inputs, 3, 3) kernel.
    """
    outputs, inputs = weight.shape[:2]
    wide = np.zeros((2, outputs, inputs, 3, 8), np.int8)  # over the group before, and this one
    wide[0, ..., 3:6] = wide[1, ..., 5:8] = weight
    by_group = wide.reshape(2 * outputs, inputs, 3, 2, 4)
    return by_group.transpose(0, 4, 1, 2, 3).reshape(2 * outputs, 4 * inputs, 3, 2)
