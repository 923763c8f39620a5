"""The folder of a pretrained model of the transformers library. This loads no PyTorch."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path

from boxwood.errors import ModelError
from boxwood.runtime.downloads import fetch, find_cached

WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"
_PROCESSORS = "preprocessor_config.json", "processor_config.json"
_FILES = ["config.json", *_PROCESSORS, WEIGHTS, _SHARDS, "model-*.safetensors"]
_TOKENIZER_FILES = [
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
]
_CHUNK_BYTES = 2**20


def download(repository: str, *, reads_text: bool = False) -> Path:
    """Fetch OWNER/NAME from the hub, unless it is cached, and return its folder.

    `reads_text` says that the model has a tokenizer too.
    """
    return fetch(
        repository,
        *_wanted(reads_text),
        "Check the name and the connection and run this again, or save its files in a folder and "
        "give that as the model.",
    )


def downloaded_revision(repository: str, *, reads_text: bool = False) -> str | None:
    """The commit of OWNER/NAME that `download` gives without the network, if there is one."""
    folder = find_cached(repository, *_wanted(reads_text))
    return folder.name if folder else None


def folder_revision(folder: Path) -> str:
    """A checksum of the model's files, which stands in for the commit that a folder lacks."""
    checksum = 0
    for path in sorted(
        path for pattern in _FILES + _TOKENIZER_FILES for path in folder.glob(pattern)
    ):
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    checksum = zlib.crc32(chunk, checksum)
        except OSError as error:
            raise ModelError(f"{path}: cannot be read ({error}). Copy it again.") from error
    return f"crc32:{checksum:08x}"


def require_whole(folder: Path, name: str, *, reads_text: bool = False) -> None:
    """Refuse a folder that lacks one of a model's files. `name` is for the message."""
    if missing_file := _find_missing_file(folder, reads_text):
        raise ModelError(f"{name}: has no {missing_file}")


def _wanted(reads_text: bool) -> tuple[list[str], Callable[[Path], bool]]:
    """The files to download, and a test of whether a folder has them."""
    patterns = _FILES + _TOKENIZER_FILES if reads_text else _FILES
    return patterns, lambda folder: _find_missing_file(folder, reads_text) is None


def _find_missing_file(folder: Path, reads_text: bool) -> str | None:
    """What a folder lacks and the remedy, or None if it is complete."""
    if not (folder / "config.json").is_file():
        return "config.json. Choose a model of the transformers library."
    if not any((folder / name).is_file() for name in _PROCESSORS):
        return f"{_PROCESSORS[0]}. Save its image processor beside it."
    if reads_text and not _has_tokenizer(folder):
        return "tokenizer, so it cannot find objects by name. Choose a zero-shot detector."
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


def _has_tokenizer(folder: Path) -> bool:
    whole_sets = ["tokenizer.json"], ["vocab.txt"], ["vocab.json", "merges.txt"]
    names = {path.name for path in folder.iterdir() if path.is_file()}
    return "tokenizer_config.json" in names and any(map(names.issuperset, whole_sets))
