"""Data-parallel training: each worker learns from its own part of every batch.

Every worker must make the same collective calls in the same order. So whatever steers the training
and could differ between workers, such as the time, goes through `all_reduce_mean` first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from boxwood.models.context import DistributedContext

LossFunction = Callable[[Any, Any], dict[str, Tensor]]


@contextmanager
def process_group(workers: DistributedContext, rendezvous: Path) -> Iterator[None]:
    """Connect the workers through a shared file. A TCP store would listen to anyone."""
    store = distributed.FileStore(str(rendezvous), workers.size)  # type: ignore[attr-defined]
    distributed.init_process_group("gloo", store=store, rank=workers.rank, world_size=workers.size)
    yield
    distributed.destroy_process_group()


def all_reduce_mean(workers: DistributedContext, value: float) -> float:
    """The mean of the workers' values, the same to the bit for all of them."""
    if workers.size == 1:
        return value
    total = torch.tensor(float(value), dtype=torch.float64)
    distributed.all_reduce(total)
    return total.item() / workers.size


def average_state(workers: DistributedContext, network: nn.Module) -> None:
    """Average weights and batch statistics, which differ between workers and unlike CPUs."""
    if workers.size == 1:
        return
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            total = tensor.contiguous()
            distributed.all_reduce(total)
            tensor.copy_(total / workers.size)


def data_parallel_loss(workers: DistributedContext, network: Any) -> LossFunction:
    """`network.loss`, whose gradients are averaged over the workers."""
    if workers.size == 1:
        return network.loss
    # A frozen backbone, or a box head in a batch without objects, gets no gradient.
    return DistributedDataParallel(
        _LossModule(network), broadcast_buffers=False, find_unused_parameters=True
    )


class _LossModule(nn.Module):
    """DistributedDataParallel sees only what is computed in `forward`."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Any, targets: Any) -> dict[str, Tensor]:
        # A worker whose loss used no parameter would leave the others waiting for its gradients.
        last = [one for one in self.parameters() if one.requires_grad][-1]
        return self.network.loss(images, targets) | {"zero": 0 * last.sum()}
