"""Events of long jobs: progress, failures, dropped frames, reconnections and changed set-ups.

The library emits events on the thread that called it. A public function passes them to its
`on_event` argument by running inside `listening`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from boxwood.errors import BoxwoodError, Cancelled, OutputError

log = logging.getLogger(__name__)

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Progress:
    """How far one stage of a job has come. Stages can nest."""

    stage: str  # such as "Reading" or "Training"
    done: float
    total: float | None  # None where it is not known
    metrics: Mapping[str, float] = field(default_factory=dict)  # such as a training's "loss"
    is_finished: bool = False  # the stage's last event, however the stage ended


@dataclass(frozen=True, slots=True)
class Failure:
    """An input that could not be read, or an output that could not be written. The job goes on."""

    source: str  # the file, as it was given; or the name of a method that could not be trained
    error: BoxwoodError

    def __str__(self) -> str:
        return str(self.error)


@dataclass(frozen=True, slots=True)
class FramesDropped:
    """A live source has dropped more frames, to keep up."""

    source: str  # without any password
    total: int  # since the source was opened


@dataclass(frozen=True, slots=True)
class ConnectionChanged:
    """A live source was lost and is being retried, or has answered again."""

    source: str  # without any password
    is_connected: bool


@dataclass(frozen=True, slots=True)
class SetupChanged:
    """Most recent parts differ in the same way from an anomaly detector's good images."""

    source: str | None  # the image, video or stream in which it became clear
    frame: int | None
    changes: tuple[str, ...]  # such as "darker" or "further left"; none once it is as before

    def __str__(self) -> str:
        place = self.source if self.frame is None else f"{self.source}, frame {self.frame}"
        prefix = f"{place}: " if self.source else ""
        if not self.changes:
            return f"{prefix}The set-up is as it was in training again."
        return (
            f"{prefix}The set-up has changed. Most recent parts are {' and '.join(self.changes)}. "
            "Check the light and the camera, or train again."
        )


Event = Progress | Failure | FramesDropped | ConnectionChanged | SetupChanged
EventHandler = Callable[[Event], object]


@dataclass(slots=True)
class _Listener:
    handler: EventHandler
    has_cancelled: bool = False


_listeners: ContextVar[tuple[_Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(handler: EventHandler | None) -> Iterator[None]:
    """Pass the events of this block to `handler`, as well as to those of enclosing blocks."""
    added = () if handler is None else (_Listener(handler),)
    token = _listeners.set((*_listeners.get(), *added))
    try:
        yield
    finally:
        _listeners.reset(token)


def emit(event: Event) -> None:
    """Call every handler. Each can raise `Cancelled` only once, so cleanup is not interrupted."""
    for listener in _listeners.get():
        try:
            listener.handler(event)
        except Cancelled:
            if not listener.has_cancelled:
                listener.has_cancelled = True
                raise


def report_failure(failure: Failure) -> None:
    """Log a failure as an error, and emit it."""
    log.error("%s", failure)
    emit(failure)


@contextmanager
def reporting_output_failure(output: object) -> Iterator[None]:
    """Report an `OutputError` in the block as a failure of `output`, and go on after the block."""
    try:
        yield
    except OutputError as error:
        report_failure(Failure(str(output), error))


@dataclass(slots=True)
class ProgressReporter:
    """Emits the progress of one stage."""

    stage: str
    total: float | None
    done: float = 0

    def update(self, done: float, metrics: Mapping[str, float] | None = None) -> None:
        """Emit that `done` units of the total are finished."""
        self.done = done
        if _listeners.get():
            emit(Progress(self.stage, done, self.total, metrics or {}))


@contextmanager
def progress(stage: str, total: float | None) -> Iterator[ProgressReporter]:
    """Announce a stage, and its end when the block is left."""
    reporter = ProgressReporter(stage, total)
    try:
        reporter.update(0)
        yield reporter
    finally:
        emit(Progress(stage, reporter.done, total, is_finished=True))


def track(items: Iterable[Item], stage: str, total: int | None) -> Iterator[Item]:
    """Yield `items`, and emit the progress after each."""
    with progress(stage, total) as reporter:
        for done, item in enumerate(items, 1):
            yield item
            reporter.update(done)
