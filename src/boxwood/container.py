"""The file that holds a model, an index or a checkpoint: arrays and JSON, as safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boxwood.errors import ModelError
from boxwood.storage import replacing

FORMAT_VERSION = 1
_METADATA_KEY = "boxwood"

Arrays = Mapping[str, NDArray[Any]]


def under(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """The arrays of a model's part, named so that they can join those of the others."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part_of(arrays: Arrays, prefix: str) -> Arrays:
    """Undo `under`."""
    start = f"{prefix}."
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def save_container(path: Path, arrays: Arrays, metadata: Mapping[str, Any]) -> None:
    """Write arrays and JSON metadata as one safetensors file."""
    header = json.dumps({"format_version": FORMAT_VERSION, **metadata})
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(contiguous, metadata={_METADATA_KEY: header}))


def load_container(path: Path, kind: str = "model") -> tuple[Arrays, dict[str, Any]]:
    """Read what `save_container` wrote. Nothing is unpickled."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            version = int(metadata.pop("format_version"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ModelError(f"{path}: cannot be read ({error}). Check the path.") from error
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: is not a whole Boxwood {kind} ({error}). Copy it again, or make it anew."
        ) from error
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: has format version {version}, and this Boxwood reads up to "
            f"{FORMAT_VERSION}. Upgrade Boxwood."
        )
    return arrays, metadata
