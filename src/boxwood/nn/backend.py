"""A trained network, as a detector's finder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox, network_tiling
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.backbone import Backbone
from boxwood.nn.checkpoint import as_arrays
from boxwood.nn.network import Network, Plan
from boxwood.nn.settings import NeuralSettings
from boxwood.nn.weights import fill
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling


@dataclass(frozen=True, eq=False)
class TorchDetector:
    network: Network
    settings: NeuralSettings
    threads: int

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    @property
    def frame(self) -> Letterbox:
        return self.network.plan.frame

    @property
    def trained_scale(self) -> TrainedScale | None:
        return self.network.plan.trained_scale

    def predict(self, rgb: Rgb, scope: SizeRange) -> Detections:
        return self.frame.find(self._run, rgb, self.settings)

    def _run(self, framed: Rgb) -> list[NDArray[Any]]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            found = self.network.find(
                torch.from_numpy(framed).to(self.network.backbone.mean.device)
            )
            return [part.cpu().numpy() for part in found if part is not None]

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return add_prefix("network", as_arrays(self.network.state_dict())), {
            "plan": self.network.plan
        }


def build(
    kind: type[Network], plan: Plan, settings: NeuralSettings, classes: int, weights: Path | None
) -> Network:
    backbone = Backbone(
        settings.backbone,
        kind.STRIDES,
        pretrained=settings.pretrained,
        weights=weights,
        measured_strides=plan.measured_strides,
    )
    return kind(backbone, plan, settings, classes).to(memory_format=torch.channels_last)


def load_network(
    kind: type[Network],
    arrays: Arrays,
    structure: dict[str, Any],
    settings: NeuralSettings,
    classes: int,
    hardware: Hardware,
) -> TorchDetector:
    plan = msgspec.convert(structure["plan"], Plan)
    if plan.trained_scale:
        plan.trained_scale.check(classes)
    with seeded(0), torch_threads(hardware.threads):
        network = build(kind, plan, settings, classes, None)
        fill(network, strip_prefix(arrays, "network"))
    return TorchDetector(network.to(get_device(hardware.device)).eval(), settings, hardware.threads)
