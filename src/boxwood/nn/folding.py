"""Moving per-channel scales and shifts into convolutions' weights. The results stay the same."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Graph, Node
from boxwood.runtime.onnx_sessions import create_session

_ARITHMETIC = "Add", "Sub", "Mul", "Div"
_AFFINE = (*_ARITHMETIC, "BatchNormalization")
_COMMUTES_WITH_GAIN = "Relu", "Add", "MaxPool", "Resize"
_MIN_CHANNEL_RANGE = 1 / 256  # of the widest channel's

Floats = NDArray[np.floating[Any]]


def readers_of(nodes: Sequence[Node]) -> defaultdict[str, list[Node]]:
    """The nodes that read each value."""
    readers = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    return readers


def fold_convolutions(graph: Graph, tensors: Arrays) -> tuple[list[Node], dict[str, NDArray[Any]]]:
    """The graph with each convolution's weight and bias as arrays, and its batch norm in them.

    A convolution's output takes the name of the last value that was folded into it.
    """
    arrays = {**tensors, **_constant_operands(graph, tensors)}
    readers = readers_of(graph.nodes)
    nodes, folded = [], set()
    for node in graph.nodes:
        if node.outputs[0] in folded or node.outputs[0] in arrays:
            continue
        if node.operator != "Conv" or not all(name in arrays for name in node.inputs[1:]):
            nodes.append(node)
            continue
        weight, output = arrays[node.inputs[1]], node.outputs[0]
        bias = arrays[node.inputs[2]] if node.inputs[2:] else np.zeros(len(weight), np.float32)
        while len(readers[output]) == 1 and output not in graph.outputs:
            if not (affine := channel_affine(readers[output][0], arrays, weight.ndim)):
                break
            gain, shift = affine
            weight, bias = (weight.T * gain).T, bias * gain + shift
            folded.add(output := readers[output][0].outputs[0])
        names = f"{output}.weight", f"{output}.bias"
        arrays.update(zip(names, (weight, bias), strict=True))
        nodes.append(replace(node, inputs=[node.inputs[0], *names], outputs=[output]))
    return nodes, arrays


def channel_affine(node: Node, arrays: Arrays, ndim: int) -> tuple[Floats, Floats] | None:
    """The (channels or 1,) gain and shift that a node applies to its first input, if any."""
    if node.operator not in _AFFINE or not all(name in arrays for name in node.inputs[1:]):
        return None
    operands = [arrays[name] for name in node.inputs[1:]]
    if node.operator == "BatchNormalization":
        weight, bias, mean, variance = operands
        gain = weight / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return gain, bias - gain * mean
    (operand,) = operands
    shape = (1,) * (ndim - operand.ndim) + operand.shape
    if len(shape) != ndim or shape[1] != operand.size:
        return None
    values = operand.ravel()
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    match node.operator:
        case "Add":
            return ones, values
        case "Sub":
            return ones, -values
        case "Mul":
            return values, zeros
    return 1 / values, zeros


def is_depthwise(node: Node, weight: Floats) -> bool:
    """Whether each output channel of a convolution reads only the same channel of its input."""
    return weight.shape[1] == 1 and node.attributes.get("group") == len(weight) > 1


def equalise_channels(
    nodes: Sequence[Node], arrays: Arrays, ranges: Arrays, outputs: Sequence[str]
) -> tuple[Arrays, Arrays]:
    """The arrays of folded nodes and their activations' ranges, with channels of more even range.

    All channels of an activation share 256 levels, and a MobileNet's differ a hundredfold. So a
    narrow channel is amplified where it is written, and its readers' weights shrink to match. The
    square root leaves half of the imbalance in the activation, as in SmoothQuant (Xiao and others,
    ICML 2023).
    """
    arrays, ranges, readers = {**arrays}, {**ranges}, readers_of(nodes)
    writers = {name: node for node in nodes for name in node.outputs}

    def passes_gain(node: Node) -> bool:
        return node.operator in _COMMUTES_WITH_GAIN

    def takes_gain(node: Node) -> bool:
        if node.operator != "Conv" or (weight := arrays.get(node.inputs[1])) is None:
            return False
        return node.attributes.get("group", 1) == 1 or is_depthwise(node, weight)

    for group in _tied_values(nodes):
        measured = [name for name in group if name in ranges]
        if not measured or not all(name in writers and name not in outputs for name in group):
            continue
        before = [writers[name] for name in group]
        after = [node for name in group for node in readers[name] if node.operator != "Shape"]
        if not all(passes_gain(node) or takes_gain(node) for node in (*before, *after)):
            continue
        extent = np.abs([ranges[name][:2] for name in measured]).max(axis=(0, 1))
        gain = np.maximum(extent / (extent.max() or 1), _MIN_CHANNEL_RANGE) ** -0.5
        ranges |= {name: ranges[name] * gain for name in measured}
        for node in filter(takes_gain, before):
            arrays |= {name: (arrays[name].T * gain).T for name in node.inputs[1:]}
        for node in filter(takes_gain, after):
            weight = arrays[node.inputs[1]]
            axis = 0 if is_depthwise(node, weight) else 1
            arrays[node.inputs[1]] = (weight.swapaxes(axis, -1) / gain).swapaxes(axis, -1)
    return arrays, ranges


def _tied_values(nodes: Sequence[Node]) -> list[list[str]]:
    """The groups of values that need the same gain, such as those along a residual connection."""
    groups: dict[str, list[str]] = {}
    for node in nodes:
        tied = [node.outputs[0]]
        if node.operator in _COMMUTES_WITH_GAIN:
            tied += node.inputs if node.operator == "Add" else node.inputs[:1]
        merged = sorted({member for name in tied for member in groups.get(name, [name])})
        groups |= dict.fromkeys(merged, merged)
    return [group for name, group in groups.items() if name == group[0]]


def _constant_operands(graph: Graph, tensors: Arrays) -> dict[str, NDArray[Any]]:
    """The operands of convolutions, resizes and arithmetic that are computed from weights alone."""
    constant = {"", *tensors} - set(graph.settings)
    wanted: dict[str, None] = {}
    for node in graph.nodes:
        if constant.issuperset(node.inputs):
            constant.update(node.outputs)
        elif node.operator in ("Conv", "Resize", *_AFFINE):
            computed = (name for name in node.inputs[1:] if name and name not in tensors)
            wanted |= dict.fromkeys(name for name in computed if name in constant)
    if not wanted:
        return {}
    session = create_session(to_onnx(graph.nodes, tensors, {}, wanted), optimise=False)
    return dict(zip(wanted, session.run(None, {}), strict=True))
