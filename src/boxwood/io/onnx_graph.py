"""The ONNX graph that a model file holds: its nodes as JSON, and its tensors by name.

The tensors are the file's own arrays, so the weights are stored once for PyTorch and for ONNX
Runtime. The ONNX model is written from these parts when the file is opened. They cannot express a
custom operator, a subgraph or a path to external data, so a file cannot ask for any of those.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays

INPUT_NAME = "image"
OPSET = 18
_IR_VERSION = 8  # the one that came with that opset

DataType = Literal["float32", "uint8", "int32", "int64", "bool", "float64"]
_ONNX_TYPES = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float64": 11}
_FLOAT, _INT, _STRING, _TENSOR, _FLOATS, _INTS = 1, 2, 3, 4, 6, 7  # ONNX's attribute types

_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Scalar(msgspec.Struct, frozen=True):
    """A tensor of one element, as the operator ConstantOfShape takes it."""

    dtype: DataType
    value: float


Attribute = _Int64 | float | str | list[_Int64 | float] | Scalar


class Node(msgspec.Struct, frozen=True, array_like=True):
    """One standard ONNX operator. An optional input that is left out is named ""."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute]


class TensorType(msgspec.Struct, frozen=True, array_like=True):
    """The type and the shape that an array must have."""

    dtype: DataType
    shape: tuple[int, ...]


class Graph(msgspec.Struct, frozen=True, omit_defaults=True):
    """A network from (1, height, width, 3) RGB bytes to results that are not yet calibrated."""

    width: int
    height: int
    num_classes: int
    outputs: list[str]
    weights: dict[str, TensorType]  # every array of the network's state dict, used or not
    constants: dict[str, TensorType]  # the arrays that only the graph has, such as anchors
    settings: dict[str, DataType]  # scalars that take their values from the model's settings
    nodes: list[Node]  # each after those that it reads
    inputs: dict[str, TensorType] = {}  # what it takes in place of one RGB image, if anything

    def check(self, arrays: Arrays) -> None:
        """Raise a `ValueError` if one of the graph's arrays is missing or unfit."""
        for name, expected in (self.weights | self.constants).items():
            array = arrays.get(name)
            shape = expected.shape or (1,)  # a model file stores a scalar as one element
            if array is None or (array.dtype.name, array.shape) != (expected.dtype, shape):
                raise ValueError(f"{name} is missing, or has another type or shape")
            if np.isnan(array).any() or (name in self.weights and np.isinf(array).any()):
                raise ValueError(f"{name} is not a number")

    def to_onnx(self, arrays: Arrays, settings: object, outputs: Sequence[str]) -> bytes:
        """The contents of an ONNX file with only the nodes that these outputs need."""
        nodes, needed = [], set(outputs)
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(filter(None, node.inputs))
        tensors = {
            name: arrays[name].reshape(expected.shape)
            for name, expected in (self.weights | self.constants).items()
        }
        for name, dtype in self.settings.items():
            tensors[name] = np.array(getattr(settings, name), dtype)
        used = {name: tensor for name, tensor in tensors.items() if name in needed}
        inputs = {name: kind for name, kind in self.inputs.items() if name in needed}
        image = {INPUT_NAME: TensorType("uint8", (1, self.height, self.width, 3))}
        return _model_proto(nodes[::-1], used, inputs or image, outputs)


# The messages of onnx.proto, by their field numbers. The onnx package could write them too, but it
# would add a third to the size of a run-only install.


def _model_proto(
    nodes: Iterable[Node], tensors: Arrays, inputs: Mapping[str, TensorType], outputs: Iterable[str]
) -> bytes:
    graph = [
        _repeated(1, map(_node_proto, nodes)),
        _field(2, "boxwood"),
        _repeated(5, map(_tensor_proto, tensors, tensors.values())),
        _repeated(11, map(_input_proto, inputs, inputs.values())),
        _repeated(12, (_field(1, name) for name in outputs)),
    ]
    return _field(1, _IR_VERSION) + _field(8, _field(2, OPSET)) + _field(7, b"".join(graph))


def _input_proto(name: str, kind: TensorType) -> bytes:
    shape = b"".join(_field(1, _field(1, side)) for side in kind.shape)
    tensor_type = _field(1, _ONNX_TYPES[kind.dtype]) + _field(2, shape)
    return _field(1, name) + _field(2, _field(1, tensor_type))


def _node_proto(node: Node) -> bytes:
    attributes = _repeated(5, map(_attribute_proto, node.attributes, node.attributes.values()))
    wiring = _repeated(1, node.inputs) + _repeated(2, node.outputs)
    return wiring + _field(4, node.operator) + attributes


def _attribute_proto(name: str, value: Attribute) -> bytes:
    match value:
        case float():
            kind, content = _FLOAT, _field(2, value)
        case int():
            kind, content = _INT, _field(3, value)
        case str():
            kind, content = _STRING, _field(4, value)
        case Scalar():
            tensor = _tensor_proto("", np.array([value.value], value.dtype))
            kind, content = _TENSOR, _field(5, tensor)
        case [float(), *_]:
            kind, content = _FLOATS, _repeated(7, value)
        case _:
            kind, content = _INTS, _repeated(8, value)
    return _field(1, name) + _field(20, kind) + content


def _tensor_proto(name: str, array: NDArray[Any]) -> bytes:
    header = _repeated(1, array.shape) + _field(2, _ONNX_TYPES[array.dtype.name]) + _field(8, name)
    return header + _field(9, array.tobytes())


def _repeated(number: int, values: Iterable[int | float | str | bytes]) -> bytes:
    return b"".join(_field(number, value) for value in values)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    """One field of a message in protobuf's wire format."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
