"""The ONNX graph that a model file holds: its nodes as JSON, and its tensors by name.

The tensors are the file's own arrays, so the weights are stored once for PyTorch and for ONNX
Runtime. The ONNX model is written from these parts when the file is opened. They cannot express a
custom operator, a subgraph or a path to external data, so a file cannot ask for any of those.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.io.model_file import Arrays

INPUT_NAME = "image"
OPSET = 18
INT8_PREFIX = "int8"  # of the constants from which a graph's int8 form is made

DataType = Literal["float32", "uint8", "int8", "int32", "int64", "bool", "float64"]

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

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(cast(DataType, array.dtype.name), array.shape)


ANY_IMAGE = TensorType("uint8", (1, -1, -1, 3))  # the input of a graph that `takes_any_size`


class Graph(msgspec.Struct, frozen=True, omit_defaults=True):
    """A network from (1, height, width, 3) RGB bytes to results that are not yet calibrated."""

    width: int
    height: int
    num_classes: int
    outputs: list[str]
    weights: dict[str, TensorType]  # every array of the network's state dict, used or not
    constants: dict[str, TensorType]  # the arrays that only the graph has, such as anchors
    settings: dict[str, DataType]  # scalars that take their values from the model's settings
    nodes: list[Node]  # in topological order
    inputs: dict[str, TensorType] = {}  # empty if the only input is one RGB image
    takes_any_size: bool = False  # whether the image may be smaller, by multiples of 32 pixels
    # Whether its int8 form answered as it does, on held-out images. None if it was not calibrated.
    int8_holds: bool | None = None

    @property
    def input_types(self) -> dict[str, TensorType]:
        return self.inputs or {INPUT_NAME: TensorType("uint8", (1, self.height, self.width, 3))}

    @property
    def until_nms(self) -> list[Node]:
        """The nodes up to a detector's last NMS. Those of its object heads follow."""
        rows = [row for row, node in enumerate(self.nodes) if node.operator == "NonMaxSuppression"]
        return self.nodes[: rows[-1] + 1] if rows else self.nodes

    def check(self, arrays: Arrays) -> None:
        """Raise a `ValueError` if one of the graph's arrays is missing or invalid."""
        for name, expected in (self.weights | self.constants).items():
            array = arrays.get(name)
            shape = expected.shape or (1,)  # a model file stores a scalar as one element
            if array is None or (array.dtype.name, array.shape) != (expected.dtype, shape):
                raise ValueError(f"{name} is missing, or has another type or shape")
            if np.isnan(array).any() or (name in self.weights and np.isinf(array).any()):
                raise ValueError(f"{name} is not a number")

    def tensors(self, arrays: Arrays, settings: Mapping[str, object]) -> Arrays:
        """Every value that the nodes read, but for the inputs, in the shape that they expect."""
        types = self.weights | self.constants
        stored = {name: arrays[name].reshape(kind.shape) for name, kind in types.items()}
        return stored | {name: np.array(settings[name], t) for name, t in self.settings.items()}


class GraphBuilder:
    """Appends nodes to a copy of a graph."""

    def __init__(self, graph: Graph, arrays: Arrays) -> None:
        self.outputs, self.nodes, self.arrays = graph.outputs, list(graph.nodes), {**arrays}

    def add_node(self, operator: str, *inputs: str | ArrayLike, **attributes: Attribute) -> str:
        """The name of the new node's output. An input is a name or a constant."""
        sources = [one if isinstance(one, str) else self._add_constant(one) for one in inputs]
        name = f"added.{len(self.nodes)}"
        self.nodes.append(Node(operator, sources, [name], attributes))
        return name

    def rename(self, names: Mapping[str, str]) -> None:
        """Give values new names, all at once."""
        for index, node in enumerate(self.nodes):
            inputs = [names.get(name, name) for name in node.inputs]
            outputs = [names.get(name, name) for name in node.outputs]
            self.nodes[index] = Node(node.operator, inputs, outputs, node.attributes)

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"constant.{len(self.nodes)}.{len(self.arrays)}"  # unique among several builders
        self.arrays[name] = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return name
