"""A network as one ONNX graph, from a picture's bytes to calibrated detections."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from boxwood.learning.calibration import Calibration
from boxwood.neural.network import Network

_OPSET = 18


class _Whole(nn.Module):
    fits: Tensor

    def __init__(self, network: Network, calibrations: Sequence[Calibration]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("fits", torch.tensor([(c.slope, c.bias) for c in calibrations]))

    def forward(self, picture: Tensor) -> tuple[Tensor, ...]:
        boxes, scores, labels, masks = self.network.find(picture)
        held, fits = scores.clamp(1e-7, 1 - 1e-7), self.fits[labels]
        scores = (fits[:, 0] * (held / (1 - held)).log() + fits[:, 1]).sigmoid()
        return (boxes, scores, labels) if masks is None else (boxes, scores, labels, masks)


def as_onnx(
    network: Network, calibrations: Sequence[Calibration], metadata: Mapping[str, str]
) -> bytes:
    """The file's contents. The network must be on the CPU."""
    frame = network.plan.frame
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Whole(network, calibrations).eval(),
            (torch.zeros(1, frame.height, frame.width, 3, dtype=torch.uint8),),
            input_names=["picture"],
            output_names=["boxes", "scores", "labels", *["masks"] * network.NEEDS_MASKS],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter notes where each part came from, with the paths of this computer.
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        del part.metadata_props[:]
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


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
