"""Arrays laid out for vector loads."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

CACHE_LINE = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: type[Scalar]) -> NDArray[Scalar]:
    """An array that starts on a cache line: a load across two lines costs twice as much."""
    return _aligned(np.empty, shape, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: type[Scalar]) -> NDArray[Scalar]:
    return _aligned(np.zeros, shape, dtype)


def _aligned(
    allocate: Callable[..., NDArray[np.uint8]], shape: tuple[int, ...], dtype: type[Scalar]
) -> NDArray[Scalar]:
    block = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    start = -block.__array_interface__["data"][0] % CACHE_LINE
    return np.ndarray(shape, dtype, block, start)
