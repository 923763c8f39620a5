"""Results go to standard output; the log, progress bars and errors go to standard error."""

import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, ParamSpec

import typer
from rich.console import Console

from boxwood.api import frontend
from boxwood.api.frontend import BoxwoodError, Event, Failure, UsageError
from boxwood.cli.process import INTERRUPTED

if TYPE_CHECKING:
    from rich.progress import TaskID

Arguments = ParamSpec("Arguments")

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_STYLES = {logging.WARNING: ("warning: ", "yellow"), logging.ERROR: ("error: ", "red")}


def escape(text: str) -> str:
    """Escape control characters, since names from users' files must not control the terminal."""
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)


def echo(text: str = "") -> None:
    """Print a line of a result, with control characters escaped."""
    print(escape(text))


def echo_json(value: object) -> None:
    """Print a result as indented JSON."""
    print(json.dumps(value, indent=2))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """Print columns. The first `left` are aligned left, and the rest, for numbers, right."""
    from rich.cells import cell_len

    lines = [[escape(str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column < left else padding + cell)
        print("  ".join(cells).rstrip())


def echo_scores(
    task: Any,
    scores: Mapping[str, Any],
    image_noun: str,
    thresholds: Mapping[str, float] | None = None,
) -> None:
    """Print the `as_dict()` of some scores: a row for each class, and the notes."""
    table = frontend.score_table(task, scores, image_noun, thresholds)
    echo(table.title)
    echo_table(table.header, table.rows)
    for note in table.notes:
        echo(f"Note: {note}")


class _Display(logging.Handler):
    """Shows the library's log and its events while one command runs."""

    def __init__(self) -> None:
        from rich import progress

        super().__init__(logging.INFO)
        self.has_failures = False
        self._console = Console(stderr=True)
        self._bar_ids: dict[str, TaskID] = {}  # by stage
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not self._console.is_terminal,
        )

    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = _LOG_STYLES.get(record.levelno, ("", None))
        message = escape(frontend.restore_archive_paths(record.getMessage()))
        self._console.out(prefix + message, style=style, highlight=False)

    def show(self, event: Event) -> None:
        if isinstance(event, Failure):
            self.has_failures = True  # its message comes through the log
        elif self._bars.disable or not isinstance(event, frontend.Progress):
            return
        elif event.is_finished:
            self._remove_bar(event.stage)
        else:
            if event.stage not in self._bar_ids:
                self._bar_ids[event.stage] = self._bars.add_task(event.stage, total=event.total)
                self._bars.start()
            metrics = ", ".join(
                f"{name} {value}" if isinstance(value, int) else f"{name} {value:.3f}"
                for name, value in event.metrics.items()
            )
            text = f"{event.stage}: {metrics}" if metrics else event.stage
            self._bars.update(self._bar_ids[event.stage], completed=event.done, description=text)

    def close(self) -> None:
        self._bars.live.stop()
        super().close()

    def _remove_bar(self, stage: str) -> None:
        if stage in self._bar_ids:
            self._bars.remove_task(self._bar_ids.pop(stage))
        if not self._bar_ids:
            self._bars.stop()


def with_display(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Run a command with its log and progress shown, and turn its outcome into an exit status."""

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        log, display = logging.getLogger("boxwood"), _Display()
        log.setLevel(logging.INFO)
        log.addHandler(display)
        try:
            with closing(display), frontend.listening(display.show):
                command(*args, **kwargs)
        except BoxwoodError as error:
            log.error("%s", error)
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
        except ModuleNotFoundError as error:
            log.error("%s", frontend.explain_missing(error, "This command"))
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            log.info("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        finally:
            log.removeHandler(display)
        if display.has_failures:
            raise typer.Exit(1)

    return run
