"""Filling a network from a model file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError, ModelError
from boxwood.io.model_file import Arrays, read_model_file, strip_prefix
from boxwood.nn.layers import ClassPredictor
from boxwood.runtime.text import abbreviate


def fill(model: nn.Module, arrays: Arrays) -> None:
    """Give every weight its saved value. One that is missing or unfit raises ValueError."""
    for name, tensor in model.state_dict().items():
        saved = arrays.get(name)
        shape = tuple(tensor.shape) or (1,)  # as the container stores a scalar
        if saved is None or np.atleast_1d(saved).shape != shape or not np.isfinite(saved).all():
            raise ValueError(f"{name} is missing, has another shape, or is not a number")
        tensor.copy_(torch.tensor(saved).view(tensor.shape))


@dataclass(frozen=True, slots=True, eq=False)
class Earlier:
    """A model to continue from."""

    path: str
    classes: list[str]
    trained_classes: list[str]  # those that it saw objects of
    settings: dict[str, Any]
    weights: Arrays

    @classmethod
    def read(cls, path: str) -> Self:
        arrays, metadata = read_model_file(Path(path).expanduser())
        if "backbone" not in metadata.get("settings", ()):
            raise ModelError(f"{path}: holds no network. start= takes a neural .boxwood model.")
        classes, counts = (
            metadata["card"]["classes"],
            metadata["card"]["training"].get("objects", {}),
        )
        trained = [name for name in classes if counts.get(name) != 0]
        return cls(path, classes, trained, metadata["settings"], strip_prefix(arrays, "network"))

    def need_classes_in(self, data: Dataset) -> None:
        """A network forgets a class that it is no longer shown, even if its outputs are kept."""
        counts = data.counts_by_name()
        if missing := [name for name in self.trained_classes if not counts.get(name)]:
            raise DataError(
                f"{data.root}: the training images have no boxes of {abbreviate(missing)}, which "
                f"{self.path} detects and would forget. Add labelled images of every such class, "
                "such as those it was trained on, and label them in the new images too. "
                "To give them up, add --set drop_classes=true."
            )

    def pass_on(self, model: nn.Module, classes: Sequence[str]) -> None:
        """Copy each weight that has the same name and shape. Classes are paired by their names."""
        weights = model.state_dict()
        if any(name.startswith("backbone.") and name not in self.weights for name in weights):
            raise ModelError(
                f"{self.path}: lacks layers of its backbone that training needs. "
                "Train without start=."
            )
        for prefix, layer in model.named_modules():
            if isinstance(layer, ClassPredictor):
                for name in f"{prefix}.weight", f"{prefix}.bias":
                    self._pass_by_class(name, weights.pop(name), layer.values, classes)
        for name, tensor in weights.items():
            if name in self.weights and self.weights[name].shape == tensor.shape:
                tensor.copy_(torch.tensor(self.weights[name]))

    def _pass_by_class(
        self, name: str, tensor: torch.Tensor, values: int, classes: Sequence[str]
    ) -> None:
        background = [None] * (values - len(classes))
        before, now = [*self.classes, *background], [*classes, *background]
        blocks, saved = tensor.chunk(values), self.weights.get(name)
        if saved is not None and saved.size == len(before) * blocks[0].numel():
            for label, block in zip(before, torch.tensor(saved).chunk(len(before)), strict=True):
                if label in now:
                    blocks[now.index(label)].copy_(block.view(blocks[0].shape))
