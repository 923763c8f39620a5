"""Writing files safely, and the container that holds a model."""

import hashlib
import itertools
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boxwood.errors import ModelError, OutputError

FORMAT_VERSION = 1
_METADATA_KEY = "boxwood"

Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` if the block ends well.

    An error or Ctrl-C in the block removes the temporary file and leaves `path` as it was.
    """
    draft = path.parent / f".boxwood-{secrets.token_hex(6)}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise OutputError(
            f"{path}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, files that cannot be written or would land on an input."""
    planned: set[Path] = set()
    existing: dict[tuple[int, int], Path] = {}
    for output in filter(None, outputs):
        if output.is_dir():
            raise OutputError(f"{output}: is a folder. Give the name of a file.")
        resolved = output.resolve()
        folder = next(parent for parent in resolved.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise OutputError(f"{output}: cannot be written in {folder}. Choose another place.")
        if resolved in planned:
            raise OutputError(f"{output}: two results would share this file. Rename one.")
        planned.add(resolved)
        if output.exists():
            existing[_identity(output)] = output
    for source in inputs if existing else ():
        if source.exists() and (clash := existing.get(_identity(source))):
            raise OutputError(f"{clash}: would overwrite an input. Choose another name.")


def unused_name(path: Path, will_do: Callable[[Path], bool] = lambda _: False) -> Path:
    """`path`, or the first numbered form of it that is free or `will_do` as it is."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(
        name for name in itertools.chain([path], numbered) if not name.exists() or will_do(name)
    )


def _identity(path: Path) -> tuple[int, int]:
    # Links and case-blind file systems give one file several names.
    status = path.stat()
    return status.st_dev, status.st_ino


def digest(*values: object) -> str:
    """Stands for plain values, so that work is taken up again only where they are the same."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()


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


def load_container(path: Path) -> tuple[Arrays, dict[str, Any]]:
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
            f"{path}: is not a whole Boxwood model ({error}). Copy it again, or train it again."
        ) from error
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: has format version {version}, and this Boxwood reads up to "
            f"{FORMAT_VERSION}. Upgrade Boxwood."
        )
    return arrays, metadata
