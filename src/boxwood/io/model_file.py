"""The file that holds a model, an index or a checkpoint: arrays and JSON, as safetensors."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boxwood.errors import ModelError
from boxwood.io.files import OutputKind, atomic_write

FORMAT_VERSION = 3  # the latest that can be read
FIRST_TASKS = "detect", "classify", "inspect", "actions"  # version 3 added only the other tasks
GRAPH_KEY = "graph"  # of the metadata; all that version 2 added
HALF_KEY = "half_precision"  # of the metadata; its float16 arrays are then read as float32
_METADATA_KEY = "boxwood"

Arrays = Mapping[str, NDArray[Any]]


def add_prefix(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """The arrays of one part of a model, named `prefix.NAME`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def strip_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Undo `add_prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def model_kind(task: str) -> OutputKind:
    """The kind of output that a model file of this task is."""
    return OutputKind(
        f"a model for the task '{task}'", lambda path: _read_metadata(path)["card"]["task"] == task
    )


INDEX = OutputKind("an index", lambda path: "index" in _read_metadata(path))
CHECKPOINT = OutputKind("a checkpoint", lambda path: "state" in _read_metadata(path))


def write_model_file(path: Path, arrays: Arrays, metadata: Mapping[str, Any]) -> None:
    """Write arrays and JSON metadata as one safetensors file, with a checksum of both.

    The file gets the earliest format version that can hold it, so that earlier releases open it.
    """
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    versioned = {"format_version": _earliest_version(metadata), **metadata}
    header = json.dumps({**versioned, "checksum": _checksum(contiguous, versioned)})
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(save(contiguous, metadata={_METADATA_KEY: header}))
        file.flush()
        os.fsync(file.fileno())  # or a power cut after the rename could leave zeros


def _earliest_version(metadata: Mapping[str, Any]) -> int:
    if (metadata.get("card") or {}).get("task", "detect") not in FIRST_TASKS:
        return 3
    return 2 if GRAPH_KEY in metadata else 1


def read_model_file(path: Path, kind: str = "model") -> tuple[Arrays, dict[str, Any]]:
    """Read what `write_model_file` wrote. Nothing is unpickled."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            version = int(metadata["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ModelError(f"{path}: cannot be read ({error}). Check the path.") from error
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: is not a whole Boxwood {kind} ({error}). Copy it again, or create it again."
        ) from error
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: has format version {version}, and this Boxwood reads up to "
            f"{FORMAT_VERSION}. Upgrade Boxwood."
        )
    stored = metadata.pop("checksum", None)  # files from Boxwood 0.1.0 have none
    if stored is not None and stored != _checksum(arrays, metadata):
        raise ModelError(
            f"{path}: is a damaged {kind}, since its contents do not match its checksum. "
            "Copy it again, or create it again."
        )
    del metadata["format_version"]
    if metadata.pop(HALF_KEY, False):
        arrays |= {k: v.astype(np.float32) for k, v in arrays.items() if v.dtype == np.float16}
    return arrays, metadata


def _read_metadata(path: Path) -> Any:
    with safe_open(path, framework="numpy") as file:
        return json.loads(file.metadata()[_METADATA_KEY])


def _checksum(arrays: Arrays, metadata: Mapping[str, Any]) -> str:
    """The CRC-32 of the metadata, and of each array's name, type, shape and bytes."""
    crc = zlib.crc32(json.dumps(metadata).encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.data, crc)
    return f"crc32:{crc:08x}"
