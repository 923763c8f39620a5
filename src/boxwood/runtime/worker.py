"""Child processes that end with their parent, and one of low priority that runs long jobs in turn.

Requests and replies are pickled over a child's own pipes. `multiprocessing` would run the
user's script again in the child, and its children outlive a parent that is killed.
"""

import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import IO, Any, Generic, NamedTuple, TypeVar

from boxwood.errors import BoxwoodError, Cancelled, TrainingError
from boxwood.runtime import downloads
from boxwood.runtime.events import Event, Progress, listening

Result = TypeVar("Result")

NICENESS = 10
_PROGRAM = (
    "import gc, sys; gc.disable(); "  # collections would only slow the imports
    # The pipes are taken first, since a library may print as it is imported.
    "from boxwood.runtime.worker import parent_pipes; pipes = parent_pipes(); "
    "from {0.__module__} import {0.__name__} as main; "
    "gc.freeze(); gc.enable(); main(*pipes, *sys.argv[1:])"
)


@dataclass(eq=False)
class Job(Generic[Result]):
    """One call in the background process."""

    call: Callable[[], Result]
    worker: "Worker"
    # It holds the result, or else a `BoxwoodError` or `Cancelled`.
    future: Future[Result] = field(default_factory=Future)
    progress: Progress | None = None  # of its innermost stage
    is_cancelled: bool = False

    def cancel(self) -> None:
        """Stop the job at once, or keep it from starting."""
        self.worker.cancel(self)


class _Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None


class Worker:
    """Runs jobs in one process, which starts with the first and keeps its imports for the next."""

    def __init__(self, niceness: int = NICENESS) -> None:
        self.running: Job[Any] | None = None
        self.niceness = niceness  # of the next process that starts
        self._is_closed = False
        self._process: _Process | None = None
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run_jobs, name="worker", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Result], *arguments: object) -> Job[Result]:
        """Queue a call of a module-level function. Its arguments and result must be picklable."""
        job = Job(partial(function, *arguments), self)
        with self._lock:
            if self._is_closed:
                job.future.set_exception(Cancelled())
            else:
                self._jobs.put(job)
        return job

    def cancel(self, job: Job[Any]) -> None:
        """Cancel a job. A running one ends with its process, so no stage can delay that."""
        with self._lock:
            job.is_cancelled = True
            is_running = job is self.running
            if is_running and self._process:
                self._process.kill()
            is_queued = not (is_running or job.future.running() or job.future.done())
            if is_queued:
                job.future.set_running_or_notify_cancel()
        if is_queued:
            job.future.set_exception(Cancelled())

    def close(self) -> None:
        """Cancel every job, and end the process."""
        with self._lock:
            self._is_closed, running = True, self.running
            self._jobs.put(None)
        if running:
            running.cancel()
        self._thread.join()

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            with self._lock:
                if job.is_cancelled:
                    continue
                job.future.set_running_or_notify_cancel()
                self.running = job
            outcome = self._run(job)
            with self._lock:
                self.running = None
            if job.is_cancelled:
                self._end_process()
                job.future.set_exception(Cancelled())
            elif outcome.error:
                job.future.set_exception(outcome.error)
            else:
                job.future.set_result(outcome.result)
        self._end_process()

    def _run(self, job: Job[Any]) -> _Outcome:
        try:
            if self._process and not self._process.is_alive:
                self._end_process()
            with self._lock:
                if job.is_cancelled or self._is_closed:
                    return _Outcome(error=Cancelled())
                process = self._process = self._process or _Process(self.niceness)
            return process.run(job)
        except Exception as error:
            self._end_process()
            return _Outcome(error=_as_boxwood_error(error))

    def _end_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.close()


class ChildProcess:
    """The parent's end of a Python process. Talking to a dead one raises ChildProcessError."""

    def __init__(
        self,
        main: Callable[..., None],
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
        is_low_priority: bool = False,
    ) -> None:
        """Start a module-level function, which gets the `parent_pipes` and must end with them.

        Args:
            descriptors: Open files that the child inherits, on POSIX.
            is_low_priority: For Windows. Elsewhere a child calls `os.nice`.
        """
        # Ctrl-C is for the parent to handle.
        options: dict[str, Any] = {"process_group": 0, "pass_fds": descriptors}
        if sys.platform == "win32":
            priority = subprocess.BELOW_NORMAL_PRIORITY_CLASS if is_low_priority else 0
            options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | priority}
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM.format(main), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
            **options,
        )

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def send(self, message: object) -> None:
        assert self._popen.stdin
        try:
            send(self._popen.stdin, message)
        except OSError:
            raise self._ended() from None

    def receive(self) -> Any:
        assert self._popen.stdout
        try:
            return pickle.load(self._popen.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._ended() from None

    def kill(self) -> None:
        self._popen.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._popen:  # closes the pipes, and waits
            pass

    def _ended(self) -> ChildProcessError:
        self.kill()
        return ChildProcessError(f"ended with status {self._popen.wait()}")


class _Process(ChildProcess):
    """The parent's end of the background process."""

    def __init__(self, niceness: int) -> None:
        self._scratch = tempfile.mkdtemp(prefix="boxwood-")  # a killed job leaves its files here
        super().__init__(
            serve,
            str(niceness),
            self._scratch,
            environment={"TMPDIR": self._scratch},
            is_low_priority=bool(niceness),
        )

    def run(self, job: Job[Any]) -> _Outcome:
        """Send a job, and record its progress until it ends."""
        stages: dict[str, Progress] = {}
        try:
            self.send(pickle.dumps(job.call))
            while isinstance(reply := self.receive(), Progress):
                stages[reply.stage] = reply
                if reply.is_finished:
                    del stages[reply.stage]
                job.progress = next(reversed(stages.values()), None)
        except ChildProcessError as error:
            raise TrainingError(
                f"The background process {error}. It may have run out of memory: close other "
                "programs, and try again."
            ) from None
        assert isinstance(reply, _Outcome)
        return reply

    def close(self) -> None:
        super().close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def parent_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """In a child, the pipes of requests and of replies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a library's prints must not mix with the replies
    return requests, replies


def serve(requests: IO[bytes], replies: IO[bytes], niceness: str, scratch: str) -> None:
    """The background process: run the jobs from the parent, until its pipe closes."""
    if hasattr(os, "nice"):
        os.nice(int(niceness))
    downloads.log.setLevel(logging.INFO)  # a download is announced, as in any command
    downloads.log.addHandler(logging.StreamHandler())
    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(requests, calls, scratch), daemon=True).start()

    def forward(event: Event) -> None:
        if isinstance(event, Progress):
            send(replies, event)

    with suppress(BrokenPipeError):
        while call := calls.get():
            try:
                with listening(forward):
                    outcome = _Outcome(pickle.loads(call)())
            except BrokenPipeError:
                raise
            except Exception as error:
                outcome = _Outcome(error=_as_boxwood_error(error))
            send(replies, outcome)
    _exit(scratch)


def _receive(requests: IO[bytes], calls: SimpleQueue[bytes], scratch: str) -> None:
    """The system closes the pipe however the parent ends, even by `kill -9`."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            calls.put(pickle.load(requests))
    _exit(scratch)


def _exit(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def send(pipe: IO[bytes], message: object) -> None:
    """Write one pickled message."""
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _as_boxwood_error(error: Exception) -> BoxwoodError:
    """An error of the same kind that holds only its message, and so can be pickled."""
    if isinstance(error, BoxwoodError):
        return type(error)(str(error))
    traceback.print_exception(error)
    return BoxwoodError(f"{type(error).__name__}: {error}")
