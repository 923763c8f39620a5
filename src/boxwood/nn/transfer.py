"""Reading saved weights into a detection network: those of any release, and those of `start`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError, ModelError
from boxwood.io.model_file import Arrays, read_model_file
from boxwood.models.settings import Settings, apply_changes
from boxwood.nn.checkpoint import saved_weights
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.settings import ARCHITECTURE_SETTINGS
from boxwood.runtime.text import abbreviate

log = logging.getLogger(__name__)

# Released files name their layers without the neck or head that they are in.
_NECK_LAYERS = "scaling extra reduce convs connected deep passthrough joined routes blocks heads"
_BOX_HEAD_LAYERS = (
    "tower class_tower box_tower classes context_classes objectness sides offsets boxes rpn"
)
_RENAMED = {
    "pyramid.": "neck.",
    "output.": "box_head.",
    "head.convs.": "box_head.tower.convs.",
    "head.norms.": "box_head.tower.norms.",
    "head.": "box_head.classifier.",
    "mask_head.": "object_heads.masks.convs.",
    "masks.": "object_heads.masks.logits.",
    **{f"{name}.": f"neck.{name}." for name in _NECK_LAYERS.split()},
    **{f"{name}.": f"box_head.{name}." for name in _BOX_HEAD_LAYERS.split()},
}


def current_name(name: str) -> str:
    """The name that a detection network has for a weight that any release saved."""
    for old, new in _RENAMED.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def detector_weights(arrays: Arrays) -> Arrays:
    """The weights among a model file's arrays, under a detection network's names."""
    return {current_name(name): array for name, array in saved_weights(arrays).items()}


@dataclass(frozen=True, slots=True, eq=False)
class StartModel:
    """The model that a training starts from."""

    path: str
    classes: list[str]
    trained_classes: list[str]  # those that it saw objects of
    settings: dict[str, Any]
    weights: Arrays
    hidden_classes: tuple[str, ...] = ()  # see `NetworkConfig`

    @classmethod
    def read(cls, path: str) -> Self:
        """Read a network's model file."""
        arrays, metadata = read_model_file(Path(path).expanduser())
        if "backbone" not in metadata.get("settings", ()):
            raise ModelError(f"{path}: holds no network. start= takes a neural .boxwood model.")
        card = metadata["card"]
        counts = card["training"].get("objects", {})
        trained = [name for name in card["classes"] if counts.get(name) != 0]
        hidden = tuple(metadata["structure"].get("plan", {}).get("hidden_classes", ()))
        weights = detector_weights(arrays)
        return cls(path, card["classes"], trained, metadata["settings"], weights, hidden)

    @property
    def all_classes(self) -> list[str]:
        """The classes of its predictors, in their order."""
        return [*self.classes, *self.hidden_classes]

    def require_classes(self, data: Dataset) -> None:
        """Refuse data without boxes of one of this model's classes, which it would forget."""
        counts = data.counts_by_name()
        if missing := [name for name in self.trained_classes if not counts.get(name)]:
            raise DataError(
                f"{data.root}: the training images have no boxes of {abbreviate(missing)}, which "
                f"{self.path} detects and would forget. Add labelled images of every such class, "
                "such as those it was trained on, and label them in the new images too. "
                "To give them up, add --set drop_classes=true."
            )

    def with_architecture(self, settings: Settings) -> Settings:
        """`settings`, with this model's values for those that shape the layers."""
        changes = {}
        for key in ARCHITECTURE_SETTINGS:
            if hasattr(settings, key) and key in self.settings:
                changes[key] = self.settings[key]
                if changes[key] != getattr(settings, key):
                    log.info("Taking %s=%s from the earlier model.", key, changes[key])
        return apply_changes(settings, changes)

    def copy_weights(self, network: nn.Module, classes: Sequence[str]) -> None:
        """Copy each weight that has the same name and shape. Classes are paired by their names."""
        weights = network.state_dict()
        if any(name.startswith("backbone.") and name not in self.weights for name in weights):
            raise ModelError(
                f"{self.path}: lacks layers of its backbone that training needs. "
                "Train without start=."
            )
        for prefix, layer in network.named_modules():
            if isinstance(layer, ClassPredictor):
                for name in f"{prefix}.weight", f"{prefix}.bias":
                    self._copy_by_class(name, weights.pop(name), layer.values, classes)
        for name, tensor in weights.items():
            if name in self.weights and self.weights[name].shape == tensor.shape:
                tensor.copy_(torch.tensor(self.weights[name]))

    def _copy_by_class(
        self, name: str, tensor: torch.Tensor, outputs: int, classes: Sequence[str]
    ) -> None:
        background = [None] * (outputs - len(classes))
        old, new = [*self.all_classes, *background], [*classes, *background]
        blocks, saved = tensor.chunk(outputs), self.weights.get(name)
        if saved is not None and saved.size == len(old) * blocks[0].numel():
            saved_blocks = torch.tensor(saved).chunk(len(old))
            for label, block in zip(new, blocks, strict=True):
                if label in old:
                    block.copy_(saved_blocks[old.index(label)].view(block.shape))
