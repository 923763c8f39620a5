"""A run's outputs as a whole: checking them, locking their names, and writing rows to them."""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from boxwood.errors import OutputError
from boxwood.io.files import check_outputs, holding_lock, numbered_name
from boxwood.io.source import ImageSource
from boxwood.pipeline.sinks import Item, RowSink, Sink
from boxwood.runtime.events import Event, Failure, listening

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Outputs:
    """The sinks of a run, and the files that they may not replace."""

    sinks: Sequence[Sink] = ()
    protected: Sequence[Path] = ()  # inputs other than the source's files, such as the model
    force: bool = False  # replace files that are not an earlier output of the same kind

    def check(self, source: ImageSource) -> None:
        """Refuse outputs that would destroy a file, or that have the wrong extension."""
        planned = [file for sink in self.sinks for file in sink.planned_files(source)]
        inputs = [*self.protected, *(file.path for file in source.files)]
        check_outputs(planned, inputs, force=self.force)
        for sink in self._row_sinks:
            sink.check_name(sink.path)

    def write(
        self, items: Generator[Item, None, None], source: ImageSource
    ) -> Generator[Item, None, None]:
        """Write each item to the row sinks and pass it on. Stop if every sink has failed."""
        row_sinks, unread = self._row_sinks, _UnreadFiles(source, self.sinks)
        has_only_rows = 0 < len(row_sinks) == len(self.sinks)
        with self._reserve_names(source), ExitStack() as stack:
            for sink in row_sinks:
                stack.enter_context(sink.open(source))
            for item in unread.watch(stack.enter_context(closing(items))):
                unread.write_before(item.source)
                for sink in row_sinks:
                    sink.write(item)
                yield item
                if has_only_rows and all(sink.has_failed for sink in row_sinks):
                    return
            unread.write_rest()

    @property
    def _row_sinks(self) -> list[RowSink[Any, Any]]:
        return [sink for sink in self.sinks if isinstance(sink, RowSink)]

    def _reserve_names(self, source: ImageSource) -> ExitStack:
        """Lock the files that grow in place. On a clash, only a live run takes other names."""
        if source.is_live:
            return _reserve_free_number(self.sinks, source)
        return _reserve(
            sink.destination
            for sink in self._row_sinks
            if sink.grows_in_place or _lock_file(sink.destination).exists()
        )


class _UnreadFiles:
    """Tells the sinks of the files that failed and gave no result, in the source's order."""

    def __init__(self, source: ImageSource, sinks: Sequence[Sink]) -> None:
        self._files, self._sinks = source.files, sinks
        self._positions = {Path(file.name): row for row, file in enumerate(source.files)}
        self._positions |= {file.path: row for row, file in enumerate(source.files)}
        self._failed: set[int | None] = set()  # a video may also have none of the chosen frames
        self._next = 0

    def watch(self, results: Iterator[Item]) -> Iterator[Item]:
        while True:
            with listening(self._note_failure):
                result = next(results, None)
            if result is None:
                return
            yield result

    def _note_failure(self, event: Event) -> None:
        if isinstance(event, Failure):
            self._failed.add(self._positions.get(Path(event.source)))

    def write_before(self, name: str | None) -> None:
        if name and (position := self._positions.get(Path(name))) is not None:
            self._write_until(position)

    def write_rest(self) -> None:
        self._write_until(len(self._files))

    def _write_until(self, position: int) -> None:
        for row in range(self._next, position):
            if row in self._failed:
                for sink in self._sinks:
                    sink.write_unread(self._files[row])
        self._next = max(self._next, position + 1)


class _ReservedError(OutputError):
    """Another run is writing a file."""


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
    """The path to lock: a sink's file, or the base name of the files in its folder."""
    if isinstance(sink, RowSink):
        return sink.destination
    return sink.path / numbered_name(source.output_names[0], sink.run_number)


def _reserve(paths: Iterable[Path]) -> ExitStack:
    with ExitStack() as locks:
        for lock_file, path in {_lock_file(path): path for path in paths}.items():
            message = f"{path}: another run is writing it. Choose another name, or end that run."
            locks.enter_context(holding_lock(lock_file, path, _ReservedError(message)))
        return locks.pop_all()


def _lock_file(path: Path) -> Path:
    return path.parent.resolve() / f".{path.name}.lock"
