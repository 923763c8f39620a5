"""A network's weights in a model file, and checkpoints from which a killed training resumes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from boxwood.io.model_file import (
    Arrays,
    add_prefix,
    read_model_file,
    strip_prefix,
    write_model_file,
)
from boxwood.io.resuming import can_resume
from boxwood.models.context import CurvePoint

# Layers as the first release named them in its files, and their names now.
_RENAMED = {"backbone.spread": "backbone.std", "proposing.": "rpn.", "drawing.": "mask_head."}


@dataclass(slots=True)
class TrainState:
    """Where a training stands."""

    run_id: str  # a digest of its data, settings and seed
    step: int = 0
    progress: float = 0.0  # the fraction of the training that is done
    duration: float | None = None  # the seconds that all of it takes, if the clock drives it
    seconds: float = 0.0  # spent so far, over all runs
    curve_index: int = 0  # the last of the curve's evenly spaced points that was passed
    curve: list[CurvePoint] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # of the steps since that point
    loader: dict[str, int] = field(default_factory=dict)  # the data loader's position
    replica_loaders: list[dict[str, int]] = field(default_factory=list)  # those of child processes
    best: dict[str, Any] = field(default_factory=dict)  # the weights with the best score


def export_weights(network: nn.Module) -> Arrays:
    """A network's weights as the arrays of a model file."""
    return add_prefix("network", _as_arrays(network.state_dict()))


def saved_weights(arrays: Arrays) -> Arrays:
    """The weights among a model file's arrays, under the names of the network's state dict."""
    weights = {}
    for name, array in strip_prefix(arrays, "network").items():
        for old, new in _RENAMED.items():
            if name.startswith(old):
                name = new + name.removeprefix(old)
        weights[name] = array
    return weights


def load_weights(network: nn.Module, weights: Arrays) -> None:
    """Give every weight its saved value. One that is missing or unfit raises ValueError."""
    for name, tensor in network.state_dict().items():
        saved = weights.get(name)
        shape = tuple(tensor.shape) or (1,)  # a model file stores a scalar as one element
        if saved is None or np.atleast_1d(saved).shape != shape or not np.isfinite(saved).all():
            raise ValueError(f"{name} is missing, has another shape, or is not a number")
        tensor.copy_(torch.tensor(saved).view(tensor.shape))


def save_checkpoint(
    path: Path, state: TrainState, network: nn.Module, optimizers: Sequence[Optimizer]
) -> None:
    """Write the weights, the optimizers' moments and `state` to one file."""
    arrays = {**export_weights(network), **add_prefix("best", _as_arrays(state.best))}
    names: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}
    for optimizer in optimizers:
        for parameter, moments in optimizer.state.items():
            arrays |= add_prefix(f"moments.{names[parameter]}", _as_arrays(moments))
    write_model_file(path, arrays, {"state": msgspec.to_builtins(replace(state, best={}))})


def load_checkpoint(
    path: Path, run_id: str, network: nn.Module, optimizers: Sequence[Optimizer]
) -> TrainState:
    """Undo `save_checkpoint`. A checkpoint of another run is refused."""
    arrays, metadata = read_model_file(path, "checkpoint")
    can_resume(path, metadata.get("state", {}).get("run_id"), run_id)
    load_weights(network, saved_weights(arrays))
    owners = {p: one for one in optimizers for group in one.param_groups for p in group["params"]}
    for name, parameter in network.named_parameters():
        for key, saved in _as_tensors(strip_prefix(arrays, f"moments.{name}")).items():
            # The fused optimizer needs each moment in its parameter's own memory layout.
            moment = parameter.new_empty(()) if key == "step" else torch.empty_like(parameter)
            owners[parameter].state[parameter][key] = moment.copy_(saved.view(moment.shape))
    state = msgspec.convert(metadata["state"], TrainState)
    return replace(state, best=_as_tensors(strip_prefix(arrays, "best")))


def _as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
