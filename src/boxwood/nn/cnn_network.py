"""A classifier's network: a backbone, and a linear head on its mean features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix
from boxwood.learning.selection import Floats
from boxwood.models.context import Hardware
from boxwood.models.letterbox import resize_to_square
from boxwood.nn.backbone import Backbone, hidden_layer
from boxwood.nn.checkpoint import as_arrays
from boxwood.nn.pretrained import weights_file
from boxwood.nn.settings import CnnSettings, without_paths
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.threads import threads_for_call


class Cnn(nn.Module):
    def __init__(self, backbone: Backbone, hidden: nn.Sequential, classes: int) -> None:
        """The head reads the backbone's mean features, and what a `hidden` layer makes of them."""
        super().__init__()
        self.backbone, self.hidden = backbone, hidden
        more = len(hidden.get_parameter("0.bias")) if len(hidden) else 0
        self.head = nn.Linear(backbone.channels[0] + more, classes)

    def cells(self, images: Tensor) -> Tensor:
        """(B, rows, columns, C) for (B, H, W, 3) bytes."""
        return self.backbone(images.to(self.head.weight.device))[0].permute(0, 2, 3, 1)

    def widened(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.hidden(features)], -1) if len(self.hidden) else features

    def features(self, images: Tensor) -> Tensor:
        """(B, F)"""
        return self.widened(self.cells(images).mean(dim=(1, 2)))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, classes) logits, and the (B, classes, rows, columns) logits of each cell alone."""
        cells = self.cells(images)
        maps = self.head(self.widened(cells)).permute(0, 3, 1, 2)
        return self.head(self.widened(cells.mean(dim=(1, 2)))), maps


@dataclass(frozen=True, eq=False)
class TorchClassifier:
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
        return add_prefix("network", as_arrays(self.network.state_dict())), structure

    def _run(self, network: Any, rgb: Rgb) -> list[Floats]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            outputs = network(torch.tensor(resize_to_square(rgb, self.settings.size))[None])
            return [output[0].cpu().numpy() for output in outputs]


def build(
    settings: CnnSettings,
    classes: int,
    hardware: Hardware,
    *,
    fetch: bool,
    measured_strides: bool = True,
) -> TorchClassifier:
    weights = weights_file(settings.backbone, settings.weights) if fetch else None
    backbone = Backbone(
        settings.backbone,
        (32,),
        pretrained=settings.pretrained,
        weights=weights,
        measured_strides=measured_strides,
    )
    network = Cnn(backbone, hidden_layer(settings.backbone, weights), classes).to(
        get_device(hardware.device), memory_format=torch.channels_last
    )  # type: ignore[call-overload]
    return TorchClassifier(network.eval(), without_paths(settings), hardware.threads)
