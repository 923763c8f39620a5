"""A classifier's network: a backbone, and a linear head on its mean features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.container import Arrays, under
from boxwood.learning.selection import Floats
from boxwood.machine.devices import device_named, using_cores
from boxwood.machine.threads import cores_here
from boxwood.media.pictures import Rgb
from boxwood.model.family import Hardware
from boxwood.model.framing import stretched
from boxwood.neural.checkpoint import as_arrays
from boxwood.neural.parts.backbone import Backbone, hidden_layer
from boxwood.neural.parts.pretrained import weights_file
from boxwood.neural.settings import CnnSettings, without_paths


class Cnn(nn.Module):
    def __init__(self, backbone: Backbone, hidden: nn.Sequential, classes: int) -> None:
        """The head reads the backbone's mean features, and what a `hidden` layer makes of them."""
        super().__init__()
        self.backbone, self.hidden = backbone, hidden
        more = len(hidden.get_parameter("0.bias")) if len(hidden) else 0
        self.head = nn.Linear(backbone.channels[0] + more, classes)

    def cells(self, pictures: Tensor) -> Tensor:
        """(B, rows, columns, C) for (B, H, W, 3) bytes."""
        return self.backbone(pictures.to(self.head.weight.device))[0].permute(0, 2, 3, 1)

    def widened(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.hidden(features)], -1) if len(self.hidden) else features

    def features(self, pictures: Tensor) -> Tensor:
        """(B, F)"""
        return self.widened(self.cells(pictures).mean(dim=(1, 2)))

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """(B, classes) logits, and the (B, classes, rows, columns) logits of each cell alone."""
        cells = self.cells(pictures)
        maps = self.head(self.widened(cells)).permute(0, 3, 1, 2)
        return self.head(self.widened(cells.mean(dim=(1, 2)))), maps


@dataclass(frozen=True, eq=False)
class CnnRecogniser:
    network: Cnn
    settings: CnnSettings
    threads: int

    def logits(self, rgb: Rgb) -> Floats:
        return self._run(lambda x: [self.network.head(self.network.features(x))], rgb)[0]

    def heat(self, rgb: Rgb, label: int) -> Floats:
        maps = self._run(self.network, rgb)[1]
        return np.asarray(maps[label] - maps.mean(axis=0))

    def features(self, rgb: Rgb) -> Floats:
        return self._run(lambda x: [self.network.features(x)], rgb)[0]

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        structure = {"measured_strides": self.network.backbone.measured_strides}
        return under("network", as_arrays(self.network.state_dict())), structure

    def _run(self, network: Any, rgb: Rgb) -> list[Floats]:
        with torch.inference_mode(), using_cores(cores_here(self.threads)):
            outputs = network(torch.tensor(stretched(rgb, self.settings.size))[None])
            return [output[0].cpu().numpy() for output in outputs]


def build(
    settings: CnnSettings,
    classes: int,
    hardware: Hardware,
    *,
    fetch: bool,
    measured_strides: bool = True,
) -> CnnRecogniser:
    weights = weights_file(settings.backbone, settings.weights) if fetch else None
    backbone = Backbone(
        settings.backbone,
        (32,),
        pretrained=settings.pretrained,
        weights=weights,
        measured_strides=measured_strides,
    )
    network = Cnn(backbone, hidden_layer(settings.backbone, weights), classes).to(
        device_named(hardware.device), memory_format=torch.channels_last
    )  # type: ignore[call-overload]
    return CnnRecogniser(network.eval(), without_paths(settings), hardware.threads)
