"""Whether a network would run on a GPU, found out without importing PyTorch where possible."""

import ctypes
import sys
from importlib.util import find_spec
from pathlib import Path


def uses_gpu(device: str | None) -> bool:
    """Whether `device` names something other than the CPU; for None, whether a GPU works."""
    if device is not None:
        return device != "cpu"
    if not _may_have_gpu():
        return False
    from boxwood.runtime.devices import get_device  # loads PyTorch

    return get_device(None).type != "cpu"


def _may_have_gpu() -> bool:
    """False without PyTorch, with its CPU build, or with its CUDA build but no driver."""
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        return False
    libraries = Path(torch.origin).with_name("lib")
    if any(libraries.glob("*torch_hip*")):
        return True
    if not any(libraries.glob("*torch_cuda*")):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
