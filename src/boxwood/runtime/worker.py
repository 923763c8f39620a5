"""A background process of low priority, which runs long jobs in turn and ends with its parent.

Jobs and their replies are pickled over the process's own pipes. `multiprocessing` would run the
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
from collections.abc import Callable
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
_PROGRAM = "import sys; from boxwood.runtime.worker import serve; serve(*sys.argv[1:])"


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


class _Process:
    """The parent's end of the background process."""

    def __init__(self, niceness: int) -> None:
        self._scratch = tempfile.mkdtemp(prefix="boxwood-")  # a killed job leaves its files here
        options: dict[str, Any] = {"process_group": 0}  # Ctrl-C is for the parent to handle
        if sys.platform == "win32":
            priority = subprocess.BELOW_NORMAL_PRIORITY_CLASS if niceness else 0
            options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | priority}
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, str(niceness), self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": self._scratch},
            **options,
        )

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def run(self, job: Job[Any]) -> _Outcome:
        """Send a job, and record its progress until it ends."""
        assert self._popen.stdin
        assert self._popen.stdout
        stages: dict[str, Progress] = {}
        try:
            _send(self._popen.stdin, pickle.dumps(job.call))
            while isinstance(reply := pickle.load(self._popen.stdout), Progress):
                stages[reply.stage] = reply
                if reply.is_finished:
                    del stages[reply.stage]
                job.progress = next(reversed(stages.values()), None)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill()
            raise TrainingError(
                f"The background process ended with status {self._popen.wait()}. It may have run "
                "out of memory: close other programs, and try again."
            ) from None
        assert isinstance(reply, _Outcome)
        return reply

    def kill(self) -> None:
        self._popen.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._popen:  # closes the pipes, and waits
            pass
        shutil.rmtree(self._scratch, ignore_errors=True)


def serve(niceness: str, scratch: str) -> None:
    """The background process: run the jobs from standard input, until that closes."""
    if hasattr(os, "nice"):
        os.nice(int(niceness))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a library's prints must not mix with the replies
    downloads.log.setLevel(logging.INFO)  # a download is announced, as in any command
    downloads.log.addHandler(logging.StreamHandler())
    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(requests, calls, scratch), daemon=True).start()

    def forward(event: Event) -> None:
        if isinstance(event, Progress):
            _send(replies, event)

    with suppress(BrokenPipeError):
        while call := calls.get():
            try:
                with listening(forward):
                    outcome = _Outcome(pickle.loads(call)())
            except BrokenPipeError:
                raise
            except Exception as error:
                outcome = _Outcome(error=_as_boxwood_error(error))
            _send(replies, outcome)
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


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _as_boxwood_error(error: Exception) -> BoxwoodError:
    """An error of the same kind that holds only its message, and so can be pickled."""
    if isinstance(error, BoxwoodError):
        return type(error)(str(error))
    traceback.print_exception(error)
    return BoxwoodError(f"{type(error).__name__}: {error}")
