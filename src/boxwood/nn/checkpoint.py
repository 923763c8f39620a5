"""The state of a training, on disk, so that a killed run can go on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from boxwood.io.model_file import (
    Arrays,
    add_prefix,
    read_model_file,
    strip_prefix,
    write_model_file,
)
from boxwood.io.resuming import can_resume
from boxwood.models.context import CurvePoint


@dataclass(slots=True)
class State:
    identity: str
    step: int = 0
    done: float = 0.0  # the share of the training
    span: float | None = None  # the seconds that all of it takes, where the clock drives it
    seconds: float = 0.0  # spent so far, over all runs
    point: int = 0  # the last place of the curve that was passed
    curve: list[CurvePoint] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # of the steps since that place
    loader: dict[str, int] = field(default_factory=dict)  # the data loader's position
    best: dict[str, Any] = field(default_factory=dict)  # the weights with the best score


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def store(path: Path, state: State, model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
    arrays = add_prefix("now", as_arrays(model.state_dict())) | add_prefix(
        "best", as_arrays(state.best)
    )
    for name, parameter in model.named_parameters():
        arrays |= add_prefix(f"moments.{name}", as_arrays(optimiser.state.get(parameter, {})))
    write_model_file(path, arrays, {"state": msgspec.to_builtins(replace(state, best={}))})


def restore(path: Path, identity: str, model: nn.Module, optimiser: torch.optim.Optimizer) -> State:
    """Put what `store` wrote back into the model and the optimiser."""
    arrays, metadata = read_model_file(path, "checkpoint")
    can_resume(path, metadata.get("state", {}).get("identity"), identity)
    model.load_state_dict(as_tensors(strip_prefix(arrays, "now")))
    for name, parameter in model.named_parameters():
        for key, saved in as_tensors(strip_prefix(arrays, f"moments.{name}")).items():
            # The fused optimiser needs each moment in its parameter's own memory layout.
            like = parameter.new_empty(()) if key == "step" else torch.empty_like(parameter)
            optimiser.state[parameter][key] = like.copy_(saved.view(like.shape))
    state = msgspec.convert(metadata["state"], State)
    return replace(state, best=as_tensors(strip_prefix(arrays, "best")))
