"""Reserving the names of files that grow in place, so that runs at one time never share one."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from boxwood.errors import OutputError
from boxwood.io.files import numbered_name, reporting_write_errors
from boxwood.io.source import ImageSource
from boxwood.pipeline.sinks import RowSink, Sink

log = logging.getLogger(__name__)


class _ReservedError(OutputError):
    """Another run is writing a file."""


@contextmanager
def reserving_outputs(
    sinks: Sequence[Sink], source: ImageSource, growing: Sequence[Path] = ()
) -> Iterator[None]:
    """Number a live run's outputs past those of other runs. Any other run is refused if they clash.

    Args:
        growing: The files that grow in place even though the source is not live.
    """
    if source.is_live:
        with _reserve_free_number(sinks, source):
            yield
        return
    rows = [sink.destination for sink in sinks if isinstance(sink, RowSink)]
    with _reserve([path for path in rows if path in growing or _lock_file(path).exists()]):
        yield


def _reserve_free_number(sinks: Sequence[Sink], source: ImageSource) -> ExitStack:
    numbers = count(1)
    while True:
        number = next(numbers)
        for sink in sinks:
            sink.run_number = number
        with suppress(_ReservedError), _reserve(_live_name(s, source) for s in sinks) as locks:
            planned = [file for sink in sinks for file in sink.planned_files(source)]
            # Under the name that was given, `check_outputs` has allowed what is not a result.
            if any(kind.matches(path) if number == 1 else path.exists() for path, kind in planned):
                continue
            if number > 1:
                log.info("The other run's files are kept. This run's names end in -%d.", number)
            return locks.pop_all()


def _live_name(sink: Sink, source: ImageSource) -> Path:
    """A sink's file, or the name after which it calls the files in its folder."""
    if isinstance(sink, RowSink):
        return sink.destination
    return sink.path / numbered_name(source.output_names[0], sink.run_number)


def _reserve(paths: Iterable[Path]) -> ExitStack:
    with ExitStack() as locks:
        for lock_file, path in {_lock_file(path): path for path in paths}.items():
            locks.enter_context(_locked(lock_file, path))
        return locks.pop_all()


def _lock_file(path: Path) -> Path:
    return path.parent.resolve() / f".{path.name}.lock"


@contextmanager
def _locked(lock_file: Path, path: Path) -> Iterator[None]:
    """The system frees the lock of a run that is killed. A folder made only for it is removed."""
    import filelock  # slow to load, and few runs need it

    folder = lock_file.parent
    lock, is_new = filelock.FileLock(lock_file, thread_local=False), not folder.exists()
    with reporting_write_errors(path):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _ReservedError(
                f"{path}: another run is writing it. Choose another name, or end that run."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses, and filelock then removes it
            lock_file.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()
