"""Compiling the hot loops.

Kernels release the GIL, so a thread pool spreads them over cores. They check no bounds: the
caller must validate every shape and index first.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

# Enough freedom to vectorise sums and fuse multiplies, while infinities keep their meaning.
_FAST_MATH = {"nsz", "arcp", "contract", "reassoc"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk where that is possible."""
    return _compile(function, fastmath=_FAST_MATH)


def in_place_kernel(function: Function) -> Function:
    """Like `kernel`, for a function that allocates nothing. Its slices count no references."""
    return _compile(function, fastmath=_FAST_MATH, _nrt=False)


def exact_kernel(function: Function) -> Function:
    """Like `kernel`, but rounding exactly as NumPy does."""
    return _compile(function, fastmath=False)


def step(function: Function) -> Function:
    """Compile a helper that is inlined into kernels. It cannot be called from Python."""
    compiled = numba.njit(
        function,
        fastmath=_FAST_MATH,
        forceinline=True,
        no_cpython_wrapper=True,
        _nrt=False,  # a step allocates nothing, so its arrays need no reference counts
        **_OPTIONS,
    )
    return cast(Function, compiled)


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(function, **options, **_OPTIONS)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # Numba found no writable folder
        _CompileNotice.advice = "No cache folder is writable: set NUMBA_CACHE_DIR to keep them."
    return cast(Function, dispatcher)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause when the first kernel compiles."""

    advice = "Later runs start at once."

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("boxwood."):
            self.announce()

    def on_end(self, ended: Any) -> None:
        pass

    @classmethod
    @functools.cache
    def announce(cls) -> None:
        log.info("Compiling kernels for this CPU, which takes some seconds. %s", cls.advice)


event.register("numba:compile", _CompileNotice())
