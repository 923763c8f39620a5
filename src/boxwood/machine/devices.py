"""Where PyTorch runs. Only those who need PyTorch may import this."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from boxwood.errors import UsageError


def device_named(name: str | None) -> torch.device:
    """`name`, or for None a CUDA GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).tolist()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise UsageError(f"The device {name} cannot be used ({cause}). Try cpu.") from error
    return device


def half_precision(device: torch.device) -> torch.dtype | None:
    """The type for mixed precision, which only GPUs gain from."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


@contextmanager
def using_cores(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """PyTorch's random numbers, fixed within a block and given back to the caller after it."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
