"""The process around a command: signals, and standard streams that may fail."""

import errno
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TextIO

from boxwood.api.frontend import interrupt, stop_gracefully, use_own_cache

INTERRUPTED = 128 + signal.SIGINT

_REPEAT_SECONDS = 2.0
_EXIT_SECONDS = 1.0


def run_process(command: Callable[[], object]) -> NoReturn:
    """Run `command`, which may raise `SystemExit`, and exit."""
    use_own_cache()
    sys.stdout = stdout = _GuardedStream(sys.stdout)
    sys.stderr = _GuardedStream(sys.stderr)
    handler = SignalHandler()
    for number in signal.SIGINT, *termination_signals():
        signal.signal(number, handler)
    status: int | str | None = 0
    try:
        command()
    except SystemExit as request:
        status = request.code
    except KeyboardInterrupt:
        status = INTERRUPTED
    if status == INTERRUPTED and handler.termination:
        status = 128 + handler.termination
    stdout.flush()
    if stdout.error and not _is_closed_pipe(stdout.error):  # as after `| head`
        cause = stdout.error.strerror
        print(f"error: standard output: cannot be written ({cause}).", file=sys.stderr)
    sys.exit(status or (1 if stdout.error else 0))


def termination_signals() -> list[signal.Signals]:
    """SIGTERM, and SIGHUP unless `nohup` has turned it off. Windows has Ctrl-Break in its place."""
    if sys.platform == "win32":
        return [signal.SIGTERM, signal.SIGBREAK]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGTERM]
    return [signal.SIGTERM, signal.SIGHUP]


def command_arguments() -> list[str]:
    """The command's arguments. On Windows, whose shells do not, this expands a leading `~`.

    Typer would expand patterns and variables there too: `track "frames/*.png"` would get many
    inputs, and `$$` in a password would become `$`.
    """
    if sys.platform == "win32":
        return [os.path.expanduser(argument) for argument in sys.argv[1:]]  # noqa: PTH111
    return sys.argv[1:]


def stdout_has_failed() -> bool:
    """Whether what is printed is lost, so that a command with no other output can stop."""
    return isinstance(sys.stdout, _GuardedStream) and sys.stdout.error is not None


def limit_exit_time() -> None:
    """End the process soon, with status 0, even if a thread is still on an abandoned request."""
    if isinstance(sys.stdout, _GuardedStream):  # otherwise the process is another program's
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()


def _is_closed_pipe(error: OSError) -> bool:
    is_windows_code = sys.platform == "win32" and error.errno == errno.EINVAL
    return isinstance(error, BrokenPipeError) or is_windows_code


class SignalHandler:
    """Ends a live run or a server normally. Any other command is interrupted, and cleans up."""

    def __init__(self) -> None:
        self.termination: int | None = None  # the last signal other than Ctrl-C
        self._received = 0.0
        # A shell turns Ctrl-C off for a script's background jobs.
        self._ignores_ctrl_c = signal.getsignal(signal.SIGINT) == signal.SIG_IGN

    def __call__(self, number: int, _frame: object) -> None:
        """Handle one signal."""
        if stop_gracefully():
            return
        if number == signal.SIGINT:
            if not self._ignores_ctrl_c:
                interrupt()
        # `timeout` and a closing terminal send theirs twice, which must not cut the cleanup short.
        elif not self.termination or time.monotonic() - self._received >= _REPEAT_SECONDS:
            self.termination, self._received = number, time.monotonic()
            interrupt()


class _GuardedStream:
    """A standard stream that records its first error, and discards what is written after it."""

    def __init__(self, stream: TextIO | None) -> None:
        """`stream` is None if the process was started with it closed."""
        self._stream = stream or Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
