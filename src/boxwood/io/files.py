"""Writing files safely: atomically, and never over an input or a file of another kind."""

import itertools
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from boxwood.errors import OutputError

DRAWING_MARKER = "Boxwood drawing"  # in its metadata, so that a later run may replace the file


@dataclass(frozen=True, slots=True)
class OutputKind:
    """A kind of file that Boxwood writes. Each is defined beside its writer."""

    name: str  # as in "is not a drawing"
    recognise: Callable[[Path], bool]  # by contents; may raise on a file that it cannot parse

    def matches(self, path: Path) -> bool:
        """Whether `path` is a file that Boxwood wrote as this kind of output."""
        try:
            return path.is_file() and self.recognise(path)
        except Exception:  # a parser may raise anything on another program's file
            return False


def check_outputs(
    outputs: Iterable[tuple[Path | None, OutputKind]],
    inputs: Iterable[Path] = (),
    *,
    force: bool = False,
) -> None:
    """Refuse, before any work, outputs that cannot be written or would destroy a file.

    An output may replace an empty file, or one that Boxwood wrote as the same kind of output.
    With `force` it may replace any file but an input. A path of None is skipped.
    """
    planned: set[Path] = set()
    existing: dict[tuple[int, int], tuple[Path, OutputKind]] = {}
    for output, kind in outputs:
        if output is None:
            continue
        with reporting_write_errors(output):
            check_writable(output)
            if (resolved := output.resolve()) in planned:
                raise OutputError(f"{output}: two results would share this file. Rename one.")
            planned.add(resolved)
            if output.exists():
                existing[_file_id(output)] = output, kind
    if not existing:
        return
    for source in inputs:
        if source.exists() and (clash := existing.get(_file_id(source))):
            raise OutputError(f"{clash[0]}: would overwrite an input. Choose another name.")
    if force:
        return
    for output, kind in existing.values():
        if output.stat().st_size and not kind.matches(output):
            raise OutputError(
                f"{output}: exists, and is not {kind.name} that Boxwood wrote. "
                "Choose another name, or replace it with --force (in Python, force=True)."
            )


def optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    """An argument that may be left out, as a `Path`."""
    return None if path is None else Path(path)


def expand_home(path: str) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, this accepts a name such as `~draft.jpg`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_writable(path: Path) -> None:
    """Refuse a path at which no regular file can be written."""
    if path.is_dir():
        raise OutputError(f"{path}: is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        raise OutputError(f"{path}: is a device or a pipe. Give the name of a file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OutputError(f"{path}: cannot be written in {folder}. Choose another place.")


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Report an `OSError` in the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from error


def write_error(path: Path, error: OSError, saved_as: Path | None = None) -> OutputError:
    """The error for a file that could not be written, with its cause and a remedy."""
    remedy = "Choose another place."
    if isinstance(error, PermissionError):
        remedy = "If another program has it open, close it there, or choose another place."
    return OutputError(f"{path}: cannot be written ({error.strerror or error}). {remedy}", saved_as)


@contextmanager
def temporary_sibling(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`. A file that is left there is removed afterwards."""
    temporary = path.parent / f".boxwood-{secrets.token_hex(6)}{path.suffix}"
    try:
        with reporting_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    An error or Ctrl-C in the block removes the temporary file and leaves `path` as it was.
    """
    with temporary_sibling(path) as temporary:
        yield temporary
        temporary.replace(path)


def save_or_rescue(path: Path, save: Callable[[Path], object]) -> None:
    """Call `save(path)`, and if that fails, save the finished work in another place.

    A locked file gets a numbered name beside it, and a full disk gets the temporary folder.

    Raises:
        OutputError: If `path` was not written. Its `saved_as` is the other place, if one worked.
    """
    try:
        with reporting_write_errors(path):
            save(path)
    except OutputError as error:
        with suppress(OutputError, OSError):
            beside = unused_name(path, first=2)
            save(beside)
            error.saved_as = beside
        if error.saved_as is None:
            with suppress(OutputError, OSError), rescue_path(path) as elsewhere:
                save(elsewhere)
                error.saved_as = elsewhere
        raise


@contextmanager
def rescue_path(path: Path) -> Iterator[Path]:
    """Yield `path`'s name in a new temporary folder, which stays unless the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="boxwood-rescued-"))
    try:
        yield folder / path.name
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def move_files(source: Path, target: Path) -> None:
    """Move a folder's files to the same places under `target`, replacing any of the same name."""
    for file in [path for path in source.rglob("*") if path.is_file()]:
        destination = target / file.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.replace(destination)


def unused_name(
    path: Path, is_reusable: Callable[[Path], bool] = lambda _: False, *, first: int = 1
) -> Path:
    """`path`, or the first numbered form of it that does not exist or `is_reusable`."""
    names = (numbered_name(path, number) for number in itertools.count(first))
    return next(name for name in names if not name.exists() or is_reusable(name))


def numbered_name(path: Path, number: int) -> Path:
    """`found.csv` for 1, `found-2.csv` for 2, and so on."""
    return path if number == 1 else path.with_stem(f"{path.stem}-{number}")


def _file_id(path: Path) -> tuple[int, int]:
    # Device and inode, since links and case-insensitive names can refer to one file.
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def holding_lock(lock_file: Path, output: Path, when_busy: OutputError) -> Iterator[None]:
    """Hold an OS file lock, which a killed run loses. A folder made only for it is removed."""
    import filelock  # slow to load, and few runs need it

    folder = lock_file.parent
    lock, is_new = filelock.FileLock(lock_file, thread_local=False), not folder.exists()
    with reporting_write_errors(output):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise when_busy from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses, and filelock then removes it
            lock_file.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()
