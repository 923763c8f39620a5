"""The folder of a pretrained model of the transformers library. This loads no PyTorch."""

import json
import zlib
from pathlib import Path

from boxwood.errors import ModelError
from boxwood.runtime.downloads import fetch, find_cached

WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"
_PROCESSORS = "preprocessor_config.json", "processor_config.json"
_FILES = ["config.json", *_PROCESSORS, WEIGHTS, _SHARDS, "model-*.safetensors"]
_CHUNK_BYTES = 2**20


def download(repository: str) -> Path:
    """Fetch OWNER/NAME from the hub, unless it is cached, and return its folder."""
    return fetch(
        repository,
        _FILES,
        _is_whole,
        "Check the name and the connection, or save its files in a folder and give that.",
    )


def downloaded_revision(repository: str) -> str | None:
    """The commit of OWNER/NAME that `download` gives without the network, if there is one."""
    folder = find_cached(repository, _FILES, _is_whole)
    return folder.name if folder else None


def folder_revision(folder: Path) -> str:
    """A checksum of the model's files, which stands in for the commit that a folder lacks."""
    checksum = 0
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    checksum = zlib.crc32(chunk, checksum)
        except OSError as error:
            raise ModelError(f"{path}: cannot be read ({error}). Copy it again.") from error
    return f"crc32:{checksum:08x}"


def require_whole(folder: Path, name: str) -> None:
    """Refuse a folder that lacks one of a model's files. `name` is for the message."""
    if missing_file := _find_missing_file(folder):
        raise ModelError(f"{name}: has no {missing_file}")


def _is_whole(folder: Path) -> bool:
    return _find_missing_file(folder) is None


def _find_missing_file(folder: Path) -> str | None:
    """What a folder lacks and the remedy, or None if it is complete."""
    if not (folder / "config.json").is_file():
        return "config.json. Choose a model of the transformers library."
    if not any((folder / name).is_file() for name in _PROCESSORS):
        return f"{_PROCESSORS[0]}. Save its image processor beside it."
    if (folder / "adapter_config.json").exists():
        return "weights of its own, but an adapter. Merge that into its model, and save it again."
    try:
        weights = set(json.loads((folder / _SHARDS).read_bytes())["weight_map"].values())
    except (OSError, LookupError, ValueError):
        weights = {WEIGHTS}
    for name in sorted(weights):
        if not (name.endswith(".safetensors") and (folder / name).is_file()):
            return (
                f"{WEIGHTS}, and weights of other kinds are never opened, since they can run "
                "code. Choose a model that has it."
            )
    return None
