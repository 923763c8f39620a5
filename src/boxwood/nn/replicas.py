"""Data-parallel training on the cores of one machine.

A step is many small operations, which threads share badly. So child processes hold replicas of the
network. In each round, every process computes the gradient of a batch of its own, and the parent
takes one optimizer step with their mean. Weights and gradients pass through shared memory. Only the
parent keeps the clock, the optimizers and the checkpoints, so it can go on without its children.
"""

import gc
import io
import logging
import math
import os
import pickle
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from boxwood.errors import BoxwoodError
from boxwood.models.context import DistributedContext
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.memory import SharedMemory, total_memory
from boxwood.runtime.worker import ChildProcess, send

log = logging.getLogger(__name__)

_MAX_PROCESSES = 8  # a larger batch would add little
_MIN_SECONDS = 15.0  # a child takes about three to import PyTorch
_MIN_ROUNDS, _MIN_TIMED_ROUNDS = 250, 100  # a training needs optimizer steps as well as images
_STEP_PER_FORWARD = 2.5  # in time
_MIN_ACTIVATION_BYTES = 2**22  # a smaller step takes little longer than the exchange
_CHILD_BYTES = 2**30  # for PyTorch and a full cache of images
_MAX_PICKLED_BYTES = 2**28  # of the network, and the data that its loader holds
_MEMORY_SHARE = 0.5  # of the machine's, for all children
_ALIGNMENT = 64  # bytes

LoaderState = dict[str, int]


class Position(NamedTuple):
    """Where a batch lies in the training."""

    step: int
    progress: float


_UNFROZEN = Position(0, 1.0)  # by the end of a training, every layer that will learn does


@dataclass(frozen=True, eq=False)
class Replica:
    """A network and its data loader, which can be pickled for a child."""

    network: Any
    loader: Any
    seed: list[int]
    device: torch.device
    amp_dtype: torch.dtype | None

    @contextmanager
    def computing(self, step: int, stream: int = 0) -> Iterator[None]:
        """Mixed precision, and one of the step's streams of random numbers."""
        seed = np.random.SeedSequence([*self.seed, step]).generate_state(stream + 1)[stream]
        if not self.network.training:
            self.network.train()
        with (
            seeded(int(seed), self.device),
            torch.autocast(self.device.type, self.amp_dtype, enabled=self.amp_dtype is not None),
        ):
            yield

    def load(self, position: Position) -> tuple[Any, Any]:
        """The batch at a position."""
        self.loader.set_progress(position.progress)
        with self.computing(position.step):
            batch: tuple[Any, Any] = next(self.loader)
        return batch

    def loss(self, batch: tuple[Any, Any], step: int) -> Tensor:
        """The sum of a batch's loss terms."""
        with self.computing(step, stream=1):
            return self.total(self.network.loss(*batch))

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """The sum of loss terms. It has a gradient even if none of them does."""
        return sum(terms.values(), torch.zeros((), device=self.device, requires_grad=True))


def start_pool(
    replica: Replica, cores: int, steps: float, seconds: float, loader_states: Sequence[LoaderState]
) -> "ReplicaPool | None":
    """Start children, if they speed up a training that ends after these steps or seconds.

    Without a limit of time, their number depends only on the job and the machine.
    """
    size = int(min(cores, _MAX_PROCESSES, steps / _MIN_ROUNDS))
    if size < 2 or seconds < _MIN_SECONDS:
        return None
    try:
        pickle.dump(replica, file := _BoundedBuffer())
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        log.info("Training uses one process: %s.", error)
        return None
    size = min(size, _max_processes(file.getbuffer(), cores, seconds))
    if size < 2:
        return None
    try:
        pool = ReplicaPool(replica.network, file.getbuffer(), size, cores // size, loader_states)
    except OSError as error:
        log.warning("Training uses one process, since no other could be started: %s", error)
        return None
    log.info("Training on %d processes.", size)
    return pool


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_PICKLED_BYTES:
            raise pickle.PicklingError("its data is too large to copy to others")
        return super().write(data)


def _max_processes(pickled: memoryview, cores: int, seconds: float) -> int:
    """The limit that the memory and the time of one step set. It is measured on a copy."""
    replica: Replica = pickle.loads(pickled)
    batch, sizes = replica.load(_UNFROZEN), []
    with torch_threads(1):
        with saved_tensors_hooks(lambda tensor: sizes.append(tensor.nbytes), torch.tensor):
            replica.loss(batch, 0)
        started = time.thread_time()
        replica.loss(batch, 0)
        step_seconds = _STEP_PER_FORWARD * (time.thread_time() - started)
    if (activations := sum(sizes)) < _MIN_ACTIVATION_BYTES:
        return 1
    gradients = _slot_bytes(_trained(replica.network))
    child_bytes = _CHILD_BYTES + 2 * (len(pickled) + activations + gradients)
    by_memory = 1 + _MEMORY_SHARE * total_memory() / child_bytes
    # Where there is time for only a few rounds, the cores do more as threads that shorten them.
    by_time = cores * seconds / max(step_seconds, 1e-3) / _MIN_TIMED_ROUNDS
    return int(min(by_memory, by_time))


class _Setup(NamedTuple):
    """The first message to a child."""

    memory: SharedMemory  # the weights, each child's gradients, and then the pickled replica
    replica_offset: int
    shard: DistributedContext
    threads: int
    loader_state: LoaderState | None


class _Request(NamedTuple):
    position: Position
    upcoming: Position  # the child loads this batch while the parent's optimizers run
    weight: float  # of the loss


class _Reply(NamedTuple):
    loss: float
    rows: list[int]  # the parameters that have a gradient
    loader_state: LoaderState


class ReplicaPool:
    """The parent's end of the child processes. A method raises ChildProcessError if one died."""

    def __init__(
        self,
        network: nn.Module,
        pickled: memoryview,
        size: int,
        threads: int,
        loader_states: Sequence[LoaderState],
    ) -> None:
        """Start `size - 1` children with `threads` each, and return before they are ready."""
        self.size, self._parameters = size, _trained(network)
        offset = size * _slot_bytes(self._parameters)
        self._children: list[ChildProcess] = []
        self._working: list[ChildProcess] = []
        environment = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        with ExitStack() as stack:
            memory = SharedMemory(offset + len(pickled))
            stack.callback(memory.close)
            buffer = memory.map()
            buffer[offset:] = pickled
            weights, *self._gradients = (
                _slot(buffer, rank, self._parameters) for rank in range(size)
            )
            # The optimizers update the shared weights in place, between rounds.
            stack.callback(_unshare, self._parameters)
            for parameter, shared in zip(self._parameters, weights, strict=True):
                parameter.data = shared.copy_(parameter.data)
            readers = stack.enter_context(ThreadPoolExecutor(size - 1))
            for rank in range(1, size):
                child = ChildProcess(serve, environment=environment, descriptors=memory.descriptors)
                stack.callback(child.close)
                state = loader_states[rank - 1] if len(loader_states) == size - 1 else None
                child.send(_Setup(memory, offset, DistributedContext(rank, size), threads, state))
                self._children.append(child)
            self._started = [readers.submit(child.receive) for child in self._children]
            stack.enter_context(torch_threads(threads))
            self.close = stack.pop_all().close

    @property
    def is_ready(self) -> bool:
        """Whether `start_round` would not have to wait for a child to start."""
        return all(future.done() for future in self._started)

    def start_round(self, first: Position, upcoming: Position, batches: int) -> None:
        """Have children work on the batches that follow the parent's, which is the `first`."""
        for future in self._started:
            future.result()
        self._working = self._children[: batches - 1]
        for rank, child in enumerate(self._working, 1):
            now, later = (Position(one.step + rank, one.progress) for one in (first, upcoming))
            child.send(_Request(now, later, 1 / batches))

    def finish_round(self) -> tuple[list[float], list[LoaderState]]:
        """Add the children's gradients to the parent's. Returns their losses and positions."""
        replies: list[_Reply] = []
        for child, gradients in zip(self._working, self._gradients, strict=False):
            replies.append(reply := child.receive())
            for row in reply.rows:
                parameter = self._parameters[row]
                if parameter.grad is None:
                    parameter.grad = gradients[row].clone()
                else:
                    parameter.grad += gradients[row]
        return [reply.loss for reply in replies], [reply.loader_state for reply in replies]


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """A child process: compute gradients until the parent's pipe closes."""
    # The parent meets an error in the data itself, once it goes on alone.
    with suppress(EOFError, OSError, BoxwoodError):
        _serve(requests, replies)
    os._exit(0)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    setup: _Setup = pickle.load(requests)
    torch.set_num_threads(setup.threads)
    buffer = setup.memory.map()
    gc.disable()  # this imports libraries, during which collections are slow and free nothing
    replica: Replica = pickle.loads(memoryview(buffer)[setup.replica_offset :])
    gc.freeze()
    gc.enable()
    loader, parameters = replica.loader, _trained(replica.network)
    loader.set_shard(setup.shard)
    start = setup.loader_state or loader.state_dict()
    replica.loss(replica.load(_UNFROZEN), 0).backward()  # compiles the kernels
    loader.load_state_dict(start)
    for parameter, shared in zip(parameters, _slot(buffer, 0, parameters), strict=True):
        parameter.data = shared
    gradients = _slot(buffer, setup.shard.rank, parameters)
    send(replies, None)

    request: _Request = pickle.load(requests)
    batch = replica.load(request.position)
    while True:
        replica.network.zero_grad()
        loss = replica.loss(batch, request.position.step)
        (request.weight * loss).backward()
        rows = []
        for row, parameter in enumerate(parameters):
            if parameter.grad is not None:
                gradients[row].copy_(parameter.grad)
                rows.append(row)
        send(replies, _Reply(loss.item(), rows, loader.state_dict()))
        batch = replica.load(request.upcoming)
        request = pickle.load(requests)


def _trained(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _unshare(parameters: Sequence[Tensor]) -> None:
    for parameter in parameters:
        parameter.data = parameter.data.clone()


def _aligned(size: int) -> int:
    return _ALIGNMENT * math.ceil(size / _ALIGNMENT)


def _slot_bytes(parameters: Sequence[Tensor]) -> int:
    return sum(_aligned(parameter.nbytes) for parameter in parameters)


def _slot(buffer: Any, number: int, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Tensors in one slot of the shared memory, with the parameters' shapes and layouts."""
    tensors, offset = [], number * _slot_bytes(parameters)
    for parameter in parameters:
        flat = torch.frombuffer(
            buffer, dtype=parameter.dtype, count=parameter.numel(), offset=offset
        )
        tensors.append(flat.as_strided(parameter.shape, torch.empty_like(parameter).stride()))
        offset += _aligned(parameter.nbytes)
    return tensors
