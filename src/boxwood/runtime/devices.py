"""PyTorch's device, threads and seeds. Importing this module imports PyTorch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from llvmlite.binding import get_host_cpu_features

from boxwood.errors import UsageError

log = logging.getLogger(__name__)


def get_device(name: str | None) -> torch.device:
    """The device called `name`. For None, a working CUDA GPU if there is one, or else the CPU."""
    requested = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(requested)
        # A GPU that is too old for this PyTorch can allocate memory, and fails only in a kernel.
        torch.ones(1, device=device).add(1).tolist()
    except (AssertionError, ImportError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].split(". ")[0]
        if name:
            raise UsageError(f"The device {name} cannot be used ({cause}). Try cpu.") from error
        log.warning("The GPU cannot be used (%s), so the CPU is used.", cause)
        return torch.device("cpu")
    return device


def half_precision(device: torch.device, *, on_cpu: bool = False) -> torch.dtype | None:
    """The type for mixed precision, or None for float32 throughout.

    Args:
        on_cpu: Use bfloat16 on a CPU too, if it has instructions for that.
    """
    if device.type == "cpu" and on_cpu and get_host_cpu_features().get("avx512bf16"):
        return torch.bfloat16
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    """Set PyTorch's number of threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch's generators for the CPU and `device`, and restore them after the block.

    `torch.manual_seed` would also seed every other GPU of the host program, for good.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if device is None or device.type == "cpu":
            yield
            return
        backend = torch.get_device_module(device)
        before = backend.get_rng_state(device)
        backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        try:
            yield
        finally:
            backend.set_rng_state(before, device)
