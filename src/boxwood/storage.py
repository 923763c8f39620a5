"""Writing files safely: whole or not at all, and never over an input."""

import hashlib
import itertools
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boxwood.errors import OutputError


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
