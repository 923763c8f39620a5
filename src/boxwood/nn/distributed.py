"""Data-parallel training: each worker learns from its own part of a batch, and all step alike.

Every worker must make the same calls here in the same order. So whatever steers the training and
could differ between them, such as the time, goes through `all_reduce_mean` first.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

from boxwood.models.context import DistributedContext


@contextmanager
def joined(crew: DistributedContext, meeting: Path) -> Iterator[None]:
    """The workers find each other through a shared file. A TCP store would listen to anyone."""
    store = distributed.FileStore(str(meeting), crew.size)  # type: ignore[attr-defined]
    distributed.init_process_group("gloo", store=store, rank=crew.rank, world_size=crew.size)
    yield
    distributed.destroy_process_group()


def all_reduce_mean(crew: DistributedContext, value: float) -> float:
    """The mean of the workers' values, the same to the bit for all of them."""
    if crew.size == 1:
        return value
    _average(crew, [mean := torch.tensor(float(value), dtype=torch.float64)])
    return mean.item()


def average_gradients(crew: DistributedContext, model: nn.Module) -> None:
    """A layer that only some workers used, for want of objects, has no gradient for the rest."""
    if crew.size == 1:
        return
    parameters = list(model.parameters())
    _average(crew, [used := torch.tensor([float(one.grad is not None) for one in parameters])])
    for one, share in zip(parameters, used.tolist(), strict=True):
        if share and one.grad is None:
            one.grad = torch.zeros_like(one)
    _average(crew, [one.grad for one in parameters if one.grad is not None])


def average_weights(crew: DistributedContext, model: nn.Module) -> None:
    """Running statistics differ between workers, and so does the rounding of unlike CPUs."""
    if crew.size > 1:
        _average(crew, [one for one in model.state_dict().values() if one.is_floating_point()])


def _average(crew: DistributedContext, tensors: Sequence[Tensor]) -> None:
    if not tensors:
        return
    flat = torch.cat([one.reshape(-1) for one in tensors])
    distributed.all_reduce(flat)
    means = (flat / crew.size).split([one.numel() for one in tensors])
    for one, mean in zip(tensors, means, strict=True):
        one.copy_(mean.view(one.shape))
