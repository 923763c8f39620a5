"""A network as one ONNX graph, from an image's bytes to calibrated results."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from boxwood.learning.calibration import NEAR_ONE, NEAR_ZERO, Calibration
from boxwood.models.model import Model
from boxwood.nn.backend import TorchDetector
from boxwood.nn.cnn_network import Cnn, TorchClassifier
from boxwood.nn.network import Network

_OPSET = 18


class _Calibrated(nn.Module):
    fits: Tensor

    def __init__(self, network: Network | Cnn, calibrations: Sequence[Calibration]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("fits", torch.tensor([(c.slope, c.bias) for c in calibrations]))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        if isinstance(self.network, Cnn):
            logits, maps = self.network(image)
            probabilities = (self.fits[:, 0] * logits[0] + self.fits[:, 1]).softmax(dim=0)
            return probabilities, maps[0] - maps[0].mean(dim=0)
        boxes, scores, labels, masks = self.network.find(image)
        raw = scores.clamp(min=NEAR_ZERO).log() - (1 - scores).clamp(min=NEAR_ONE).log()
        scores = (self.fits[labels, 0] * raw + self.fits[labels, 1]).sigmoid()
        return (boxes, scores, labels) if masks is None else (boxes, scores, labels, masks)


def on_cpu(model: Model) -> Model:
    """A copy, which is what an exported file is made from and compared with."""
    learnt = model.backend
    assert isinstance(learnt, TorchDetector | TorchClassifier)
    moved: Any = replace(learnt, network=deepcopy(learnt.network).cpu())  # type: ignore[arg-type]
    return replace(model, backend=moved)


def as_onnx(model: Model, metadata: Mapping[str, str]) -> bytes:
    """The file's contents. The model must be on the CPU."""
    assert isinstance(model.backend, TorchDetector | TorchClassifier)
    network = model.backend.network
    if isinstance(network, Cnn):
        (width, height), outputs = [model.settings.size] * 2, ["probabilities", "heat"]
    else:
        width, height = network.plan.frame.size
        outputs = ["boxes", "scores", "labels", *["masks"] * network.NEEDS_MASKS]
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Calibrated(network, model.card.calibrations).eval(),
            (torch.zeros(1, height, width, 3, dtype=torch.uint8),),
            input_names=["picture"],
            output_names=outputs,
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
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own insides. What it makes is checked by running it."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
