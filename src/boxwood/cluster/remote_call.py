"""Work done in another process as if it were done here: in this folder, with its remarks shown."""

import functools
import logging
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ray import cloudpickle

from boxwood.errors import BoxwoodError
from boxwood.runtime.events import Event, Failure, emit, listening

Item = TypeVar("Item")
Result = TypeVar("Result")


class RemoteCall(Generic[Item, Result]):
    """A function that a worker unpacks once, and keeps with whatever that has loaded."""

    def __init__(self, work: Callable[[Item], Iterable[Result]]) -> None:
        self._packed, self._folder, self._id = cloudpickle.dumps(work), os.getcwd(), uuid.uuid4()  # noqa: PTH109

    def run(self, item: Item) -> Iterator[bytes]:
        """On a worker: each result or remark as a message, and last any user's mistake."""
        with suppress(OSError):  # only relative paths need it, and those are checked
            os.chdir(self._folder)
        records: SimpleQueue[Any] = SimpleQueue()
        log, handler = logging.getLogger("boxwood"), QueueHandler(records)
        log.setLevel(logging.INFO)
        log.addHandler(handler)

        def after_remarks(*messages: object) -> Iterator[bytes]:
            remarks = [records.get() for _ in range(records.qsize())]
            return map(pickle.dumps, [*remarks, *messages])

        def forward_failure(event: Event) -> None:
            if isinstance(event, Failure):
                records.put(event)

        try:
            with listening(forward_failure):
                for result in _unpacked(self._packed, self._id)(item):
                    yield from after_remarks(result)
            yield from after_remarks()
        except BoxwoodError as error:
            yield from after_remarks(error)
        finally:
            log.removeHandler(handler)

    def results(self, messages: Iterable[bytes]) -> Iterator[Result]:
        """Here: undo `run`."""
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
def _unpacked(packed: bytes, _: uuid.UUID) -> Any:
    return pickle.loads(packed)
