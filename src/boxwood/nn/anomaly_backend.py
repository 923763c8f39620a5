"""The PyTorch backend that all anomaly networks share: running, saving and exporting one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.learning.calibration import PlattScaling
from boxwood.learning.thresholds import to_unit_scale
from boxwood.models.backends import ANOMALY_OUTPUTS, AnomalyMap
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import AnomalySettings
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.onnx_export import OnnxSpec
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import torch_threads
from boxwood.runtime.threads import threads_for_call


@dataclass(frozen=True, eq=False)
class TorchAnomalyBackend:
    """An `AnomalyBackend` on PyTorch.

    The network, in eval mode, has `predict(images)`: from (B, size, size, 3) RGB bytes to (B,)
    scores and (B, rows, columns) maps. That is traced into the graph that runs without PyTorch,
    so all that it reads, such as a memory bank, must be a parameter or a buffer.
    """

    network: Any
    settings: AnomalySettings
    threads: int = 1
    structure: dict[str, Any] = field(default_factory=dict)  # what `load` needs to rebuild it

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        device = next(iter(self.network.state_dict().values())).device
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            scores, maps = self.network.predict(torch.tensor(rgb[None], device=device))
        return AnomalyMap(float(scores[0]), maps[0].float().cpu().numpy())

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return export_weights(self.network), self.structure

    def export_graph(self) -> tuple[Graph, Arrays] | None:
        return trace_graph(
            self.network,
            lambda network, image: network.predict(image),
            input_size=self._input_size,
            num_classes=2,  # good and defective
            outputs=ANOMALY_OUTPUTS,
            checked_output="scores",
            settings={},
        )

    def onnx_spec(self, calibrations: Sequence[PlattScaling]) -> OnnxSpec:
        return OnnxSpec(
            _Calibrated(self.network, calibrations[-1]), self._input_size, ANOMALY_OUTPUTS
        )

    @property
    def _input_size(self) -> Letterbox:
        return Letterbox(self.settings.size, self.settings.size)


class _Calibrated(nn.Module):
    """A network whose scores and maps are on the scale that Boxwood reports."""

    def __init__(self, network: Any, calibration: PlattScaling) -> None:
        super().__init__()
        self.network, self.calibration = network, calibration

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scores, maps = self.network.predict(images)
        return to_unit_scale(scores, self.calibration), to_unit_scale(maps, self.calibration)
