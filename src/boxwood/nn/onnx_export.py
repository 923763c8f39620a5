"""Exporting a network as one ONNX graph, from an image's bytes to calibrated results."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from boxwood.learning.calibration import PlattScaling
from boxwood.models.letterbox import Letterbox
from boxwood.models.model import Model

_OPSET = 18


class OnnxSpec(NamedTuple):
    """What to export: a module that takes (1, H, W, 3) RGB bytes."""

    module: nn.Module
    input_size: Letterbox
    output_names: Sequence[str]


class Exportable(Protocol):
    """A backend that can be exported to ONNX."""

    def onnx_spec(self, calibrations: Sequence[PlattScaling]) -> OnnxSpec: ...


class CalibratedNetwork(nn.Module):
    """A network, and the slope and the bias that calibrate each class's logit."""

    slopes: Tensor
    biases: Tensor

    def __init__(self, network: Any, calibrations: Sequence[PlattScaling]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("slopes", torch.tensor([float(one.slope) for one in calibrations]))
        self.register_buffer("biases", torch.tensor([float(one.bias) for one in calibrations]))


def copy_to_cpu(model: Model) -> Model:
    """A copy of a network's model, from which an export is made and with which it is compared."""
    backend: Any = model.backend
    return replace(model, backend=replace(backend, network=deepcopy(backend.network).cpu()))


def to_onnx(model: Model, metadata: Mapping[str, str]) -> bytes:
    """The contents of an ONNX file. The model must be on the CPU."""
    spec = cast(Exportable, model.backend).onnx_spec(model.card.calibrations)
    with silenced(), torch.no_grad():
        program = torch.onnx.export(
            spec.module.eval(),
            (torch.zeros(1, spec.input_size.height, spec.input_size.width, 3, dtype=torch.uint8),),
            input_names=["picture"],
            output_names=spec.output_names,
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # The exporter notes where each part came from, with the paths of this computer.
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        del part.metadata_props[:]
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
    return bytes(proto.SerializeToString())


@contextmanager
def silenced() -> Iterator[None]:
    """The exporter warns about its own internals. Its output is checked by running it."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
