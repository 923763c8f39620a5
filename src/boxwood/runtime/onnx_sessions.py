"""ONNX Runtime sessions on the CPU. Importing this module imports ONNX Runtime."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import onnxruntime

from boxwood.runtime.privacy import ONNX_RUNTIME_STARTED_WITH_TELEMETRY

log = logging.getLogger(__name__)

_ONLY_FATAL_ERRORS = 4  # every other error is raised too

onnxruntime.disable_telemetry_events()  # for Windows' event tracing, which ignores the variable
if ONNX_RUNTIME_STARTED_WITH_TELEMETRY:
    log.warning(
        "onnxruntime was imported before boxwood, so it may send telemetry to Microsoft. "
        "Import boxwood first, or set ORT_DISABLE_TELEMETRY=1 before Python starts."
    )


class Sessions:
    """The sessions of one ONNX model: one for each thread count, created on first use."""

    def __init__(self, contents: Callable[[], bytes]) -> None:
        """`contents` gives the bytes of the ONNX model."""
        self._contents = contents
        self._by_threads: dict[int, Any] = {}
        self._lock = threading.Lock()

    def get(self, threads: int) -> Any:
        """The `InferenceSession` that runs on this many threads."""
        with self._lock:
            if threads not in self._by_threads:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.log_severity_level = _ONLY_FATAL_ERRORS
                self._by_threads[threads] = onnxruntime.InferenceSession(
                    self._contents(), options, ["CPUExecutionProvider"], enable_fallback=False
                )
            return self._by_threads[threads]
