"""The PyTorch backend that all anomaly networks share: running, saving and tracing one."""

from dataclasses import dataclass, field
from typing import Any

import torch

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.models.backends import ANOMALY_OUTPUTS, AnomalyMap
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import AnomalySettings
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import torch_threads
from boxwood.runtime.threads import threads_for_call


@dataclass(frozen=True, eq=False)
class TorchAnomalyBackend:
    """An `AnomalyBackend` on PyTorch.

    The network, in eval mode, has `predict(images)`: from (B, size, size, 3) RGB bytes to (B,)
    scores and (B, rows, columns) maps. That is traced into the graph that runs without PyTorch,
    so every array that it reads, such as a memory bank, must be a parameter or a buffer.
    """

    saves_graph = True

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

    def export_graph(self) -> tuple[Graph, Arrays]:
        return trace_graph(
            self.network,
            lambda network, image: dict(zip(ANOMALY_OUTPUTS, network.predict(image), strict=True)),
            input_size=Letterbox(self.settings.size, self.settings.size),
            num_classes=2,  # good and defective
            checked_output="scores",
        )
