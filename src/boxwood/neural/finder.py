"""A trained network, as a detector's finder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from numpy.typing import NDArray

from boxwood.container import Arrays, part_of, under
from boxwood.machine.devices import device_named, seeded, using_cores
from boxwood.machine.threads import cores_here
from boxwood.media.pictures import Rgb
from boxwood.model.family import Hardware
from boxwood.model.framing import Frame, tiles_of
from boxwood.model.scale_search import TrainedScale
from boxwood.neural.checkpoint import as_arrays
from boxwood.neural.network import Network, Plan
from boxwood.neural.parts.backbone import Backbone
from boxwood.neural.settings import NeuralSettings
from boxwood.neural.weights import fill
from boxwood.results import Detections
from boxwood.tiles import Scope, Tiling


@dataclass(frozen=True, eq=False)
class NetworkFinder:
    network: Network
    settings: NeuralSettings
    threads: int

    @property
    def tiling(self) -> Tiling:
        return tiles_of(self.settings.tile)

    @property
    def frame(self) -> Frame:
        return self.network.plan.frame

    @property
    def trained_scale(self) -> TrainedScale | None:
        return self.network.plan.trained_scale

    def find(self, rgb: Rgb, scope: Scope) -> Detections:
        return self.frame.find(self._run, rgb, self.settings)

    def _run(self, framed: Rgb) -> list[NDArray[Any]]:
        with torch.inference_mode(), using_cores(cores_here(self.threads)):
            found = self.network.find(
                torch.from_numpy(framed).to(self.network.backbone.mean.device)
            )
            return [part.cpu().numpy() for part in found if part is not None]

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return under("network", as_arrays(self.network.state_dict())), {"plan": self.network.plan}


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
) -> NetworkFinder:
    plan = msgspec.convert(structure["plan"], Plan)
    if plan.trained_scale:
        plan.trained_scale.check(classes)
    with seeded(0), using_cores(hardware.threads):
        network = build(kind, plan, settings, classes, None)
        fill(network, part_of(arrays, "network"))
    return NetworkFinder(
        network.to(device_named(hardware.device)).eval(), settings, hardware.threads
    )
