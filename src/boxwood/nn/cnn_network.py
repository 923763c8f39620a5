"""The classification network: a backbone, global average pooling and a linear head."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import Graph
from boxwood.learning.layers import Layers
from boxwood.learning.novelty import NoveltyDetector, novelty_arrays
from boxwood.learning.selection import Floats
from boxwood.models.backends import ClassifierOutput
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox, resize_to_square
from boxwood.nn.backbone import Backbone, find_weights, pre_logits_layer
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.settings import CnnSettings, without_paths
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.threads import threads_for_call

_OUTPUTS = "logits", "maps", "features"  # of `Cnn.forward`


class Cnn(nn.Module):
    """The head reads the pooled features, and the output of any pretrained layer after them."""

    def __init__(
        self, backbone: Backbone, hidden: nn.Sequential, settings: CnnSettings, num_classes: int
    ) -> None:
        super().__init__()
        self.backbone, self.hidden, self.settings = backbone, hidden, settings
        hidden_units = len(hidden.get_parameter("0.bias")) if len(hidden) else 0
        self.head = nn.Linear(backbone.channels[0] + hidden_units, num_classes)

    def embed(self, images: Tensor) -> Tensor:
        """(B, F) the head's input, for (B, H, W, 3) RGB bytes."""
        return self._append_hidden(self._feature_map(images).mean(dim=(1, 2)))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, classes) logits, (B, classes, rows, columns) class activation maps, and `embed`."""
        cells = self._feature_map(images)
        maps = self.head(self._append_hidden(cells)).permute(0, 3, 1, 2)
        features = self._append_hidden(cells.mean(dim=(1, 2)))
        return self.head(features), maps, features

    def loss(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Cross-entropy: with smoothing for (B,) labels, or binary for (B, classes) flags."""
        logits = self.head(self.embed(images)).float()
        labels = labels.to(logits.device)
        if labels.ndim == 2:
            return {"class": functional.binary_cross_entropy_with_logits(logits, labels.float())}
        return {"class": functional.cross_entropy(logits, labels, label_smoothing=0.1)}

    def param_groups(self) -> list[ParamGroup]:
        """The head's parameters and the backbone's, with their learning rates."""
        settings = self.settings
        backbone_lr = settings.rate * (settings.backbone_rate if settings.pretrained else 1)
        return [
            ParamGroup([*self.head.parameters()], settings.rate),
            ParamGroup([*self.backbone.parameters()], backbone_lr),
        ]

    def _feature_map(self, images: Tensor) -> Tensor:
        return self.backbone(images)[0].permute(0, 2, 3, 1)

    def _append_hidden(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.hidden(features)], -1) if len(self.hidden) else features


@dataclass(frozen=True, eq=False)
class TorchClassifier:
    """A `ClassifierBackend` on PyTorch."""

    saves_graph = True

    network: Cnn
    settings: CnnSettings
    threads: int
    novelty: NoveltyDetector | None = None

    @property
    def input_side(self) -> int:
        return self.settings.size

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        weight, bias = (part.detach().cpu().numpy() for part in self.network.head.parameters())
        head = Layers((weight.T,), (bias,))
        return ClassifierOutput.with_dropout(self.embed(rgb), head, self.novelty)

    def logits(self, rgb: Rgb) -> Floats:
        """(classes,) raw scores."""
        return self._run(lambda image: [self.network.head(self.network.embed(image))], rgb)[0]

    def heat(self, rgb: Rgb, label: int) -> Floats:
        maps = self.class_maps(rgb)
        return np.asarray(maps[label] - maps.mean(axis=0))

    def class_maps(self, rgb: Rgb) -> Floats:
        return self._run(self.network, rgb)[1]

    def embed(self, rgb: Rgb) -> Floats:
        """(F,) the input of the network's head."""
        return self._run(lambda image: [self.network.embed(image)], rgb)[0]

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        structure = {"measured_strides": self.network.backbone.measured_strides}
        return {**export_weights(self.network), **novelty_arrays(self.novelty)}, structure

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._graph

    @cached_property
    def _graph(self) -> tuple[Graph, Arrays]:
        return trace_graph(
            self.network,
            lambda network, image: dict(zip(_OUTPUTS, network(image), strict=True)),
            input_size=Letterbox(self.settings.size, self.settings.size),
            num_classes=self.network.head.out_features,
            checked_output="logits",
        )

    def _run(self, forward: Any, rgb: Rgb) -> list[Floats]:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            outputs = forward(torch.tensor(resize_to_square(rgb, self.settings.size))[None])
            return [output[0].cpu().numpy() for output in outputs]


def build_classifier(
    settings: CnnSettings,
    num_classes: int,
    hardware: Hardware,
    *,
    load_pretrained: bool,
    measured_strides: bool = True,
) -> TorchClassifier:
    """A classifier with a randomly initialised head."""
    weights = find_weights(settings.backbone, settings.weights) if load_pretrained else None
    backbone = Backbone(
        settings.backbone,
        (32,),
        pretrained=settings.pretrained,
        weights=weights,
        measured_strides=measured_strides,
    )
    network = Cnn(backbone, pre_logits_layer(settings.backbone, weights), settings, num_classes)
    network.to(get_device(hardware.device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return TorchClassifier(network.eval(), without_paths(settings), hardware.threads)
