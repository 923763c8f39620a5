"""Running ONNX models on the CPU. Importing this module imports ONNX Runtime."""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]
from numpy.typing import NDArray

from boxwood.errors import ModelError
from boxwood.runtime.privacy import ONNX_RUNTIME_STARTED_WITH_TELEMETRY
from boxwood.runtime.threads import threads_for_call

log = logging.getLogger(__name__)

Names = tuple[str, ...]

_ONLY_FATAL_ERRORS = 4  # every other error is raised too

onnxruntime.disable_telemetry_events()  # for Windows' event tracing, which ignores the variable
if ONNX_RUNTIME_STARTED_WITH_TELEMETRY:
    log.warning(
        "onnxruntime was imported before boxwood, so it may send telemetry to Microsoft. "
        "Import boxwood first, or set ORT_DISABLE_TELEMETRY=1 before Python starts."
    )


def create_session(contents: bytes, threads: int = 1, *, optimise: bool = True) -> Any:
    """An `InferenceSession` for the contents of an ONNX file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL_ERRORS
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        contents, options, ["CPUExecutionProvider"], enable_fallback=False
    )


def has_fast_int8() -> bool:
    """Whether this CPU is one on which ONNX Runtime convolves faster in int8 than in float32."""
    return bool(__cpu_features__.get("AVX2") or __cpu_features__.get("ASIMDDP"))


class OnnxRunner:
    """Runs an ONNX model. It has a session for each set of outputs and number of threads."""

    def __init__(self, path: Path, contents: Callable[[Names], bytes], threads: int) -> None:
        """`contents` gives an ONNX model that has the named outputs. `path` is for errors."""
        self._path, self._contents, self._threads = path, contents, threads
        self._sessions: dict[tuple[Names, int], Any] = {}
        self._lock = threading.Lock()

    def run(self, outputs: Names, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The named outputs for the named inputs."""
        session = self.session(outputs, threads_for_call(self._threads))
        try:
            return dict(zip(outputs, session.run(outputs, inputs), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise self._error(error) from error

    def session(self, outputs: Names, threads: int = 1) -> Any:
        """A session, created on first use. A pool's workers share the single-threaded one."""
        with self._lock:
            if (key := (outputs, threads)) not in self._sessions:
                try:
                    self._sessions[key] = create_session(self._contents(outputs), threads)
                except Exception as error:
                    raise self._error(error) from error
            return self._sessions[key]

    def _error(self, cause: Exception) -> ModelError:
        return ModelError(
            f"{self._path}: ONNX Runtime cannot run its graph ({cause}). "
            "Upgrade onnxruntime, or copy the file again."
        )


def simplify(contents: bytes) -> bytes:
    """An ONNX model with its constants and batch norms folded, for any CPU and any runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ONLY_FATAL_ERRORS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "simplified.onnx"))
        unwanted = ["MatMulAddFusion"]  # OpenCV cannot read the reshaping that it adds
        onnxruntime.InferenceSession(
            contents, options, ["CPUExecutionProvider"], disabled_optimizers=unwanted
        )
        return path.read_bytes()
