"""Folding the per-channel scales and shifts around a graph's convolutions into their weights."""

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

Floats = NDArray[np.float32]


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


def _constant_operands(graph: Graph, tensors: Arrays) -> dict[str, NDArray[Any]]:
    """The operands of convolutions and of arithmetic that are computed from weights alone."""
    constant, wanted = {"", *tensors} - set(graph.settings), {}
    for node in graph.nodes:
        if constant.issuperset(node.inputs):
            constant.update(node.outputs)
        elif node.operator in ("Conv", *_AFFINE):
            computed = (name for name in node.inputs[1:] if name and name not in tensors)
            wanted |= dict.fromkeys(name for name in computed if name in constant)
    if not wanted:
        return {}
    session = create_session(to_onnx(graph.nodes, tensors, {}, wanted), optimise=False)
    return dict(zip(wanted, session.run(None, {}), strict=True))
