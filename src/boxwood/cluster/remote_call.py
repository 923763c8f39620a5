"""Running a function on a worker, with its log records, failures and errors sent back."""

import functools
import logging
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ray import cloudpickle

from boxwood.errors import BoxwoodError
from boxwood.runtime.events import Event, Failure, emit, listening

Item = TypeVar("Item")
Result = TypeVar("Result")


class RemoteCall(Generic[Item, Result]):
    """A function that a worker unpickles once and keeps, with any model that it has loaded."""

    def __init__(self, work: Callable[[Item], Iterable[Result]]) -> None:
        self._pickled, self._folder, self._id = cloudpickle.dumps(work), Path.cwd(), uuid.uuid4()

    def run(self, item: Item) -> Iterator[bytes]:
        """On a worker: yield results, log records and any `BoxwoodError` as pickled messages."""
        with suppress(OSError):  # only relative paths need it, and those are checked
            os.chdir(self._folder)
        records: SimpleQueue[Any] = SimpleQueue()
        log, handler = logging.getLogger("boxwood"), QueueHandler(records)
        log.setLevel(logging.INFO)
        log.addHandler(handler)

        def with_log_records(*messages: object) -> Iterator[bytes]:
            logged = [records.get() for _ in range(records.qsize())]
            return map(pickle.dumps, [*logged, *messages])

        def forward_failure(event: Event) -> None:
            if isinstance(event, Failure):
                records.put(event)

        try:
            with listening(forward_failure):
                for result in _load_function(self._pickled, self._id)(item):
                    yield from with_log_records(result)
            yield from with_log_records()
        except BoxwoodError as error:
            yield from with_log_records(error)
        finally:
            log.removeHandler(handler)

    def results(self, messages: Iterable[bytes]) -> Iterator[Result]:
        """On the driver: yield the results among `run`'s messages, and log or raise the rest."""
        for message in map(pickle.loads, messages):
            if isinstance(message, BoxwoodError):
                raise message
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).log(message.levelno, "%s", message.msg)
            elif isinstance(message, Failure):
                emit(message)
            else:
                yield message


@functools.lru_cache(maxsize=1)
def _load_function(pickled: bytes, _: uuid.UUID) -> Any:
    return pickle.loads(pickled)
