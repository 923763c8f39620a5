"""Writing several outputs so that one that fails costs neither the others nor the work."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Generic, Self, TypeVar

from boxwood.errors import OutputError

log = logging.getLogger(__name__)

Writer = TypeVar("Writer")


@contextmanager
def logging_failure(output: Path, failed: set[Path] | None = None) -> Iterator[None]:
    """Log an `OutputError` in the block as an error, add `output` to `failed`, and go on."""
    try:
        yield
    except OutputError as error:
        log.error("%s", error)
        if failed is not None:
            failed.add(output)


class Sink(Generic[Writer]):
    """An output that stays open through a run. It is opened on first use, and dropped if it fails.

    Each has an exit stack of its own, so that an error is told under its own file's name.
    """

    def __init__(
        self, output: Path, opener: AbstractContextManager[Writer], failed: set[Path]
    ) -> None:
        self._output, self._opener, self._failed = output, opener, failed
        self._stack = ExitStack()
        self._writer: Writer | None = None
        self._is_dropped = False

    def write(self, write: Callable[..., object], *args: object, **kwargs: object) -> None:
        """Call `write(writer, *args, **kwargs)`, unless this output has failed."""
        if self._is_dropped:
            return
        with logging_failure(self._output, self._failed):
            try:
                if self._writer is None:
                    self._writer = self._stack.enter_context(self._opener)
                write(self._writer, *args, **kwargs)
            except Exception:
                self._is_dropped = True
                with self._stack:  # the opener cleans up, and makes an OutputError of it
                    raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            with logging_failure(self._output, self._failed):
                self._stack.close()
        else:
            with suppress(OutputError):  # the error came from elsewhere, and goes on as it is
                self._stack.__exit__(kind, error, traceback)
