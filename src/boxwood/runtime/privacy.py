"""Switching off the telemetry of dependencies, and keeping their caches in Boxwood's folder.

Both are done with environment variables, which native code and child processes read too. Ray's
switches are in `cluster/connection.py`, and FastAPI's in `server/hosting.py`.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

# ONNX Runtime reads its switch once, as it is imported. No later call stops its uploads.
ONNX_RUNTIME_STARTED_WITH_TELEMETRY = (
    "onnxruntime" in sys.modules and "ORT_DISABLE_TELEMETRY" not in os.environ
)


def disable_telemetry() -> None:
    """Switch off the telemetry of the libraries that have not been imported yet."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def cache_folder() -> Path:
    """Boxwood's own cache. Raises `RuntimeError` if the user has no home folder."""
    if chosen := os.environ.get("BOXWOOD_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxwood"


def use_own_cache() -> None:
    """Keep Matplotlib's and Numba's caches in `~/.cache/boxwood`, unless the user chose a folder.

    Only the command does this. In a user's program, it would hide their Matplotlib settings.
    """
    with suppress(RuntimeError):  # the user has no home folder, as in some containers
        cache = cache_folder()
        os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))
        if not os.access(Path(__file__).parent, os.W_OK):  # else kernels stay beside their source
            os.environ.setdefault("NUMBA_CACHE_DIR", str(cache / "numba"))
