"""ONNX files: writing a graph as one, reading a header, and the checksum of an export.

The onnx package would add a tenth to a run-only install and slow its start, so this gives protobuf
the part of onnx.proto that is needed. That part has no external data, domains or subgraphs.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from boxwood.errors import ModelError
from boxwood.io.files import OutputKind
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import OPSET, Attribute, Node, Scalar, TensorType

METADATA_KEY = "boxwood"
_IR_VERSION = 8  # the one that came with `OPSET`
_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float64": 11,
}
_FLOAT, _INT, _STRING, _TENSOR, _FLOATS, _INTS = 1, 2, 3, 4, 6, 7  # attribute types

# The fields of each message, as "number name type". A type that ends in [] is repeated.
_SCHEMA = {
    "Model": "1 ir_version int64, 7 graph Graph, 8 opset_import Opset[], 14 metadata_props Entry[]",
    "Opset": "2 version int64",
    "Entry": "1 key string, 2 value string",
    "Graph": "1 node Node[], 2 name string, 5 initializer Tensor[], 11 input Value[], "
    "12 output Value[]",
    "Node": "1 input string[], 2 output string[], 4 op_type string, 5 attribute Attribute[]",
    "Attribute": "1 name string, 2 f float, 3 i int64, 4 s string, 5 t Tensor, 7 floats float[], "
    "8 ints int64[], 20 type int32",
    "Tensor": "1 dims int64[], 2 data_type int32, 8 name string, 9 raw_data bytes",
    "Value": "1 name string, 2 type Type",
    "Type": "1 tensor_type TensorType",
    "TensorType": "1 elem_type int32, 2 shape Shape",
    "Shape": "1 dim Dimension[]",
    "Dimension": "1 dim_value int64",
}


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if kind.endswith("[]") else "LABEL_OPTIONAL"
            kind = kind.removesuffix("[]")
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=int(number), label=label, **typed)
    return message_factory.GetMessages([file])["Model"]


ModelProto = _model_class()


def to_onnx(
    nodes: Sequence[Node],
    tensors: Arrays,
    inputs: Mapping[str, TensorType],
    outputs: Mapping[str, TensorType | None],
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """The contents of an ONNX file with only the nodes that these outputs need.

    Args:
        tensors: The weights and constants, as `Graph.tensors` gives them.
        outputs: Each one's type, which ONNX Runtime can do without. A side of -1 varies.
    """
    kept, needed = [], set(outputs)
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    model = ModelProto(ir_version=_IR_VERSION, opset_import=[{"version": OPSET}])
    model.graph.name = "boxwood"
    for node in reversed(kept):
        model.graph.node.add(**_node(node))
    for name, array in tensors.items():
        if name in needed:
            model.graph.initializer.add(name=name, **_tensor(array))
    for name, kind in inputs.items():
        if name in needed:
            model.graph.input.add(name=name, type=_type(kind))
    for name, output in outputs.items():
        model.graph.output.add(name=name, type=_type(output) if output else None)
    for key, value in (metadata or {}).items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def _node(node: Node) -> dict[str, Any]:
    attributes = [{"name": name, **_attribute(value)} for name, value in node.attributes.items()]
    wiring = {"input": node.inputs, "output": node.outputs}
    return {"op_type": node.operator, "attribute": attributes, **wiring}


def _attribute(value: Attribute) -> dict[str, Any]:
    match value:
        case float():
            return {"type": _FLOAT, "f": value}
        case int():
            return {"type": _INT, "i": value}
        case str():
            return {"type": _STRING, "s": value}
        case Scalar():
            return {"type": _TENSOR, "t": _tensor(np.array([value.value], value.dtype))}
        case [float(), *_]:
            return {"type": _FLOATS, "floats": value}
        case _:
            return {"type": _INTS, "ints": value}


def _tensor(array: NDArray[Any]) -> dict[str, Any]:
    data_type = _ELEMENT_TYPES[array.dtype.name]
    return {"dims": array.shape, "data_type": data_type, "raw_data": array.tobytes()}


def _type(kind: TensorType) -> dict[str, Any]:
    sides = [{"dim_value": side} if side >= 0 else {} for side in kind.shape]
    return {"tensor_type": {"elem_type": _ELEMENT_TYPES[kind.dtype], "shape": {"dim": sides}}}


class Header(NamedTuple):
    """What an ONNX file says about its graph."""

    input_shapes: dict[str, list[int]]
    outputs: tuple[str, ...]
    metadata: dict[str, str]


def read_header(path: Path) -> tuple[bytes, Header]:
    """The contents of an ONNX file, and its header."""
    try:
        model = ModelProto.FromString(contents := path.read_bytes())
    except (DecodeError, OSError) as error:
        raise ModelError(
            f"{path}: is not a whole ONNX file ({error}). Copy it again, or export it again."
        ) from error
    return contents, Header(
        {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input},
        tuple(value.name for value in model.graph.output),
        {entry.key: entry.value for entry in model.metadata_props},
    )


def export_kind(task: str) -> OutputKind:
    """The kind of output that an export for this task may replace."""

    def recognise(path: Path) -> bool:
        saved = read_header(path)[1].metadata[METADATA_KEY]
        return bool(json.loads(saved)["card"]["task"] == task)

    return OutputKind(f"an ONNX export for the task '{task}'", recognise)


def with_checksum(contents: bytes) -> bytes:
    """Add a last metadata entry that holds the length and the CRC-32 of everything before it."""
    return contents + _checksum_entry(contents)  # protobuf merges concatenated messages


def verify_checksum(path: Path, contents: bytes) -> None:
    """Refuse an export that was damaged in place.

    A file of another length was rewritten by a tool, such as a quantiser, and is not checked.
    """
    length = len(_checksum_entry(b""))
    stored, expected = contents[-length:], _checksum_entry(memoryview(contents)[:-length])
    if stored[:-8] == expected[:-8] and stored != expected:
        raise ModelError(
            f"{path}: is damaged, since its contents do not match its checksum. "
            "Copy it again, or export it again."
        )


def _checksum_entry(contents: bytes | memoryview) -> bytes:
    value = f"bytes:{len(contents):012} crc32:{zlib.crc32(contents):08x}"
    entry = {"key": "boxwood_checksum", "value": value}
    return bytes(ModelProto(metadata_props=[entry]).SerializeToString())
