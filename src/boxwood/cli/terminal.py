"""Results to standard output; remarks, progress and errors to standard error."""

import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import ParamSpec

import typer
from rich.console import Console

from boxwood.cli.process import INTERRUPTED
from boxwood.errors import BoxwoodError, UsageError
from boxwood.machine.progress import shown_on
from boxwood.machine.scratch import as_given

Arguments = ParamSpec("Arguments")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """Print columns, the first `left` of them aligned left and the rest, for numbers, right."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            c + g if n < left else g + c for n, (c, g) in enumerate(zip(line, gaps, strict=True))
        ]
        print("  ".join(cells).rstrip())


class _Remarks(logging.Handler):
    """Shows the library's log. An error there is a file that could not be read or written."""

    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self.console, self.errors = console, 0

    def emit(self, record: logging.LogRecord) -> None:
        self.errors += record.levelno >= logging.ERROR
        prefix, style = {
            logging.WARNING: ("warning: ", "yellow"),
            logging.ERROR: ("error: ", "red"),
        }.get(record.levelno, ("", None))
        message = printable(as_given(record.getMessage()))
        self.console.out(prefix + message, style=style, highlight=False)


def reporting(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Run a command with remarks and bars shown, and turn its outcome into an exit status."""

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        from rich import progress

        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        console = Console(stderr=True)
        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not console.is_terminal,
        )
        log, remarks = logging.getLogger("boxwood"), _Remarks(console)
        log.setLevel(logging.INFO)
        log.addHandler(remarks)
        try:
            with shown_on(bars):
                command(*args, **kwargs)
        except BoxwoodError as error:
            log.error("%s", error)
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
        except KeyboardInterrupt:
            log.info("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        finally:
            log.removeHandler(remarks)
        if remarks.errors:
            raise typer.Exit(1)

    return run
