"""Text files that grow by whole rows, and reading their first rows to recognise them."""

import csv
import io
import itertools
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from boxwood.io.files import (
    reporting_write_errors,
    rescue_path,
    save_or_rescue,
    temporary_sibling,
    write_error,
)
from boxwood.structures.fields import plain_rows

Append = Callable[[str], None]
Write = Callable[[Iterable[Any]], None]
# It takes the first cells of each row, further columns by name, and a live frame's `utc`.
WriteTable = Callable[[Sequence[list[Any]], Mapping[str, NDArray[Any]], str | None], None]

JSON_LIST_END = "\n]\n"

_SYNC_SECONDS = 5.0  # a power cut loses at most this much of a live run
_ROWS_TO_RECOGNISE = 20
_MAX_LINE_LENGTH = 2**26  # characters; a label file may be one enormous line


@contextmanager
def open_rows(path: Path, ending: str = "", *, live: bool = False) -> Iterator[Append]:
    """Yield a function that appends text. `ending` closes the file, as `]` closes a JSON list.

    The file appears when the block succeeds. A `live` one is complete after every append.
    """
    if live:
        with reporting_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a link is replaced, and not written through
            with closing(_RowFile(path, ending)) as file:
                yield file.append_durably
        return

    failure: OSError | None = None
    with (
        temporary_sibling(path) as temporary,
        ExitStack() as rescue,
        closing(_RowFile(temporary, ending)) as file,
    ):

        def append(text: str) -> None:
            nonlocal failure
            try:
                file.append(text)
            except OSError as error:
                if failure:
                    raise
                failure = error
                file.move_to(rescue.enter_context(rescue_path(path)))
                file.append(text)

        yield append
        file.close()
        if failure is None:
            save_or_rescue(path, temporary.replace)
    if failure:
        raise write_error(path, failure, saved_as=file.path)


@contextmanager
def open_records(path: Path, header: Iterable[str], *, live: bool = False) -> Iterator[Write]:
    """Yield a function that appends CSV rows or JSON objects. Only CSV uses the `header`."""
    suffix = path.suffix.lower()
    with open_rows(path, JSON_LIST_END if suffix == ".json" else "", live=live) as append:
        separators = itertools.chain(["\n"], itertools.repeat(",\n"))

        def write(records: Iterable[Any]) -> None:
            if suffix == ".csv":
                append(_csv_text(records))
                return
            lines = (json.dumps(record, ensure_ascii=False) for record in records)
            if suffix == ".json":
                append("".join(next(separators) + line for line in lines))
            else:
                append("".join(f"{line}\n" for line in lines))

        if suffix == ".csv":
            write([header])
        elif suffix == ".json":
            append("[")
        yield write


@contextmanager
def open_table(path: Path, first_columns: Sequence[str], *, live: bool) -> Iterator[WriteTable]:
    """Yield a function that appends CSV rows. The first call decides the further columns."""
    with open_rows(path, live=live) as append:
        names: list[str] | None = None

        def write(
            rows: Sequence[list[Any]], columns: Mapping[str, NDArray[Any]], utc: str | None
        ) -> None:
            nonlocal names
            if names is None:
                names = list(columns)
                append(_csv_text([with_utc([*first_columns, *names], live)]))
            for row, further in zip(rows, plain_rows(columns), strict=False):
                row.extend(map(further.get, names))
            append(_csv_text([*row, utc] if utc else row for row in rows))

        yield write
        if names is None:
            write([], {}, None)


class _RowFile:
    """An unbuffered file that holds whole rows and then its ending, even after a failed write."""

    def __init__(self, path: Path, ending: str) -> None:
        self.path = path
        self._file = path.open("wb", buffering=0)
        self._ending = ending.encode()
        self._size = 0  # bytes, without the ending
        self._synced = time.monotonic()

    def append(self, text: str) -> None:
        # A file name need not be valid Unicode, and that must not lose the results.
        rows = text.encode("utf-8", "backslashreplace")
        try:
            self._write_after_rows(rows + self._ending)
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._size + len(self._ending) if self._size else 0)
                self._write_after_rows(self._ending if self._size else b"")
            raise
        self._size += len(rows)

    def append_durably(self, text: str) -> None:
        self.append(text)
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def move_to(self, path: Path) -> None:
        self._file.close()
        shutil.copyfile(self.path, path)
        self.path.unlink()
        self.path, self._file = path, path.open("r+b", buffering=0)

    def close(self) -> None:
        self._file.close()

    def _write_after_rows(self, data: bytes) -> None:
        self._file.seek(self._size)
        while data:
            data = data[self._file.write(data) :]


def _csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def with_utc(columns: Iterable[str], live: bool) -> list[str]:
    """A file's columns or keys. Those of a live source end with `utc`."""
    return [*columns, "utc"] if live else list(columns)


def without_utc(columns: Iterable[str]) -> list[str]:
    """The columns or keys that a file would have if its source were not live."""
    names = list(columns)
    return names[:-1] if names[-1:] == ["utc"] else names


def first_csv_rows(path: Path) -> list[list[str]]:
    """The header and first rows of a CSV file, or nothing if its line endings are not ours."""
    lines = first_lines(path)
    return list(csv.reader(lines)) if lines[0].endswith("\r\n") else []


def first_json_rows(path: Path) -> list[dict[str, Any]]:
    """The first objects of a `.jsonl` file, or of a `.json` list with one object a line."""
    lines = [line.strip() for line in first_lines(path)]
    if path.suffix.lower() == ".json":
        if lines[0] not in ("[", "[]"):
            raise ValueError("not a list with one object a line")
        lines = [line.removesuffix(",") for line in lines[1:] if line != "]"]
    return [json.loads(line) for line in lines]


def first_lines(path: Path) -> list[str]:
    """The first lines of a file, with their line endings as they are."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        return list(itertools.islice(lines, _ROWS_TO_RECOGNISE))
