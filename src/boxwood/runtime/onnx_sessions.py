"""ONNX Runtime sessions on the CPU. Importing this module imports ONNX Runtime."""

import threading
from collections.abc import Callable
from typing import Any

import onnxruntime

_ONLY_FATAL_ERRORS = 4  # every other error is raised too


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
                onnxruntime.disable_telemetry_events()
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.log_severity_level = _ONLY_FATAL_ERRORS
                self._by_threads[threads] = onnxruntime.InferenceSession(
                    self._contents(), options, ["CPUExecutionProvider"], enable_fallback=False
                )
            return self._by_threads[threads]
