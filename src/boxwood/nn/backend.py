"""The detector backend that runs a network in PyTorch, and building and loading such networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.learning.calibration import NEAR_ONE, NEAR_ZERO, PlattScaling
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox, network_tiling
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.backbone import Backbone
from boxwood.nn.checkpoint import export_weights, load_weights, saved_weights
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.onnx_export import CalibratedNetwork, OnnxSpec
from boxwood.nn.settings import MIN_PROPOSALS, NeuralSettings, RpnSettings
from boxwood.nn.tracing import trace_graph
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

    def onnx_spec(self, calibrations: Sequence[PlattScaling]) -> OnnxSpec:
        module = CalibratedDetector(self.network, calibrations)
        return OnnxSpec(module, self.letterbox, self._output_names)

    def export_graph(self) -> tuple[Graph, Arrays] | None:
        return None if self.network.selective_search else self._graph

    @cached_property
    def _graph(self) -> tuple[Graph, Arrays] | None:
        settings = {"overlap": float(self.settings.overlap)}
        if isinstance(self.settings, RpnSettings):
            settings["proposals"] = self.settings.proposals or MIN_PROPOSALS
        return trace_graph(
            self.network,
            _predict_with,
            input_size=self.letterbox,
            num_classes=self.network.num_classes,
            outputs=self._output_names,
            checked_output="scores",
            settings=settings,
        )

    @property
    def _output_names(self) -> list[str]:
        names = ["boxes", "scores", "labels"]
        return [*names, "masks"] if self.network.HAS_MASKS else names

    def _run(self, image: Rgb) -> list[NDArray[Any]]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            found = self.network.predict(torch.from_numpy(image).to(self.network.backbone.device))
            return [part.cpu().numpy() for part in found if part is not None]


def _predict_with(network: DetectionNetwork, image: Tensor, **settings: Tensor) -> list[Tensor]:
    """`predict` of a network's copy, with some settings as tensors, which a trace follows."""
    network.settings = replace(network.settings, **settings)
    return [part for part in network.predict(image) if part is not None]


class CalibratedDetector(CalibratedNetwork):
    """From an image's bytes to boxes, calibrated scores, labels and any masks."""

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        boxes, scores, labels, masks = self.network.predict(image)
        logits = scores.clamp(min=NEAR_ZERO).log() - (1 - scores).clamp(min=NEAR_ONE).log()
        scores = (self.slopes[labels] * logits + self.biases[labels]).sigmoid()
        return (boxes, scores, labels) if masks is None else (boxes, scores, labels, masks)


def build_network(
    network_type: type[DetectionNetwork],
    config: NetworkConfig,
    settings: NeuralSettings,
    num_classes: int,
    backbone_weights: Path | None,
) -> DetectionNetwork:
    """A network on the CPU, with a randomly initialised head."""
    backbone = Backbone(
        settings.backbone,
        network_type.backbone_strides(settings),
        pretrained=settings.pretrained,
        weights=backbone_weights,
        measured_strides=config.measured_strides,
    )
    network = network_type(backbone, config, settings, num_classes)
    return network.to(memory_format=torch.channels_last)


def load_network(
    network_type: type[DetectionNetwork],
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
        network = build_network(network_type, config, settings, num_classes, None)
        load_weights(network, saved_weights(arrays))
    return TorchDetector(network.to(get_device(hardware.device)).eval(), settings, hardware.threads)
