"""The detector backend that runs a network in PyTorch, and loading such networks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import msgspec
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox, network_tiling
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.checkpoint import export_weights, load_weights
from boxwood.nn.heads.base import OneStageHead
from boxwood.nn.network import Builder, DetectionNetwork, NetworkConfig, NetworkSpec
from boxwood.nn.settings import NeuralSettings, RpnSettings
from boxwood.nn.tracing import Forward, trace_graph
from boxwood.nn.transfer import detector_weights
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling


@dataclass(frozen=True, eq=False)
class TorchDetector:
    """A `DetectorBackend` on PyTorch."""

    network: DetectionNetwork
    settings: NeuralSettings
    threads: int

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    @property
    def letterbox(self) -> Letterbox:
        return self.network.config.letterbox

    @property
    def trained_scale(self) -> TrainedScale | None:
        return self.network.config.trained_scale

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        return self.letterbox.predict(self._run, rgb, self.settings)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return export_weights(self.network), {"plan": self.network.config}

    @property
    def saves_graph(self) -> bool:
        return not self.network.selective_search

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._graph

    @cached_property
    def _graph(self) -> tuple[Graph, Arrays]:
        settings = {"overlap": float(self.settings.overlap)}
        if isinstance(self.settings, RpnSettings):
            settings["proposals"] = self.settings.num_proposals
        return trace_graph(
            self.network,
            _predict_with,
            input_size=self.letterbox,
            num_classes=self.network.num_classes,
            checked_output="scores",
            any_size=self.network.box_head.takes_any_size,
            checked_rows=list(self.network.object_heads),
            settings=settings,
        )

    @property
    def min_score(self) -> float:
        return cast(OneStageHead, self.network.box_head).min_score

    def candidates(self, image: Rgb) -> dict[str, NDArray[Any]]:
        return self._call(self.network.candidates, image)

    def candidates_graph(self) -> tuple[Graph, Arrays]:
        return trace_graph(
            self.network,
            DetectionNetwork.candidates,
            input_size=self.letterbox,
            num_classes=self.network.num_classes,
            checked_output="scores",
        )

    def _run(self, image: Rgb) -> dict[str, NDArray[Any]]:
        return self._call(self.network.predict, image)

    def _call(self, forward: Forward, image: Rgb) -> dict[str, NDArray[Any]]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            found = forward(torch.from_numpy(image).to(self.network.backbone.device))
            return {name: output.cpu().numpy() for name, output in found.items()}


def _predict_with(network: DetectionNetwork, image: Tensor, **scalars: Tensor) -> dict[str, Tensor]:
    """`predict`, with some settings as tensors, which become inputs of the graph."""
    network.settings = replace(network.settings, **scalars)
    return network.predict(image)


def load_network(
    build: Builder,
    arrays: Arrays,
    structure: dict[str, Any],
    settings: NeuralSettings,
    num_classes: int,
    hardware: Hardware,
) -> TorchDetector:
    """Undo `TorchDetector.export`."""
    config = msgspec.convert(structure["plan"], NetworkConfig)
    if config.trained_scale:
        config.trained_scale.check(num_classes)
    with seeded(0), torch_threads(hardware.threads):
        network = build(NetworkSpec(config, settings, num_classes))
        load_weights(network, detector_weights(arrays))
    return TorchDetector(network.to(get_device(hardware.device)).eval(), settings, hardware.threads)
