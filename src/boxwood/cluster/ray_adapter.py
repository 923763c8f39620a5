"""The only place that touches Ray's private names.

Ray has no public option for these three things. They can change in any release, so pyproject.toml
pins the minor version that the tests ran on. If a name is gone, the error stops the job before Ray
starts, so the guarantee that a local cluster stays on loopback is never dropped silently.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ray._private import ray_constants, worker

log = logging.getLogger(__name__)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block, and for the processes that it starts."""
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Stop Ray from finding this machine's address by routing to a public DNS server.

    The variable is enough for new processes, but this one read it when Ray was imported.
    """
    with (
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def messages_to_log() -> AbstractContextManager[None]:
    """Log Ray's errors, such as a worker's death. It would print them among the results."""

    def log_lines(batch: dict[str, Any], *_: object) -> None:
        for line in batch["lines"]:
            log.warning("Ray: %s", first_sentence(line))

    return _replaced(worker, "print_worker_logs", log_lines)


def without_sigint_handler(trainer: object) -> AbstractContextManager[None]:
    """Keep Ctrl-C an exception. Ray Train's handler exits with status 0, and is never removed."""
    return _replaced(trainer, "_register_sigint_handler", lambda controller: None)


def first_sentence(message: str) -> str:
    """The start of one of Ray's messages, without its advice and its traceback."""
    return message.strip().partition("\n")[0].partition(". ")[0]


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
