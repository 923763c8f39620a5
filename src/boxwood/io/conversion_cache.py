"""The cache of pretrained models that were converted to graphs. It may be deleted at any time."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from boxwood.errors import ModelError, OutputError, TracingError
from boxwood.io.model_file import Arrays, read_model_file, write_model_file
from boxwood.runtime.privacy import cache_folder

log = logging.getLogger(__name__)

Contents = tuple[Arrays, Mapping[str, Any]]  # arrays, and metadata that msgspec can encode


@dataclass(frozen=True, slots=True)
class CachedConversion:
    """One file of the cache. The conversion of another revision of the model replaces it."""

    model: str  # OWNER/NAME, or a folder's absolute path
    variant: str  # all else that decides the result, such as the converter's version

    def read(self, revision: str | None) -> Contents | None:
        """The conversion of this revision, or for None of any. A damaged file counts as none.

        Raises:
            TracingError: The conversion has failed before, with the libraries that are installed.
        """
        try:
            arrays, stored = read_model_file(self._path)
        except (ModelError, RuntimeError):
            return None
        if "revision" not in stored or revision not in (None, stored["revision"]):
            return None
        if "failure" not in stored:
            return arrays, stored["conversion"]
        if stored["libraries"] == _library_versions():
            raise TracingError(stored["failure"])
        return None

    def read_or_convert(self, revision: str, convert: Callable[[], Contents]) -> Contents:
        """`read`, or else call `convert` and store its result. Other processes wait for that."""
        if cached := self.read(revision):
            return cached
        with ExitStack() as stack:
            with suppress(OSError, RuntimeError):  # `_write` reports a cache that cannot be written
                stack.enter_context(self._lock())
            if cached := self.read(revision):
                return cached
            log.info("Converting %s for this CPU. That is done once.", self.model)
            try:
                arrays, metadata = convert()
            except TracingError as error:
                failure = {"failure": str(error), "libraries": _library_versions()}
                self._write({}, {"revision": revision, **failure})
                raise
            metadata = msgspec.to_builtins(metadata)
            self._write(arrays, {"revision": revision, "conversion": metadata})
            return arrays, metadata

    @property
    def _path(self) -> Path:
        label = re.sub(r"[^\w.-]", "_", Path(self.model).name, flags=re.ASCII)[:64]
        digest = hashlib.sha256(ascii((self.model, self.variant)).encode()).hexdigest()[:16]
        return cache_folder() / "converted" / f"{label}-{digest}.safetensors"

    def _lock(self) -> Any:
        from filelock import FileLock, Timeout  # slow to load, and reading needs no lock

        lock = FileLock(self._path.with_suffix(".lock"))
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another process to convert %s.", self.model)
            return lock.acquire()

    def _write(self, arrays: Arrays, metadata: Mapping[str, Any]) -> None:
        try:
            write_model_file(self._path, arrays, metadata)
        except (OutputError, RuntimeError) as error:
            log.warning(
                "The conversion cannot be kept (%s), so each start repeats it. "
                "Set BOXWOOD_CACHE to a folder that can be written.",
                error.__cause__ or error,
            )


def _library_versions() -> list[str]:
    """Those that decide whether a network can be traced."""
    from importlib.metadata import distributions  # slow to load

    names = "torch", "transformers", "onnxruntime"
    return [found.version for name in names for found in distributions(name=name)]
