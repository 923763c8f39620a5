"""Keeping proposals ahead of the user: by the class names, and then by the latest round's model.

They are made in a process of their own, so no training or audit holds them up.
"""

import logging
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from boxwood.errors import BoxwoodError, Cancelled
from boxwood.labelling import by_name, rounds
from boxwood.labelling.by_name import NameSearch
from boxwood.labelling.proposal_queue import ProposalQueue
from boxwood.labelling.rounds import LoopSettings, Round
from boxwood.labelling.store import Store
from boxwood.runtime.stepper import Stepper
from boxwood.runtime.worker import Worker
from boxwood.tasks.auto import is_few_shot

log = logging.getLogger(__name__)

_POOL_SIZE = 200  # untouched images that get the latest model's proposals, and are ranked
_SLOW_POOL_SIZE = 12  # for the zero-shot and few-shot models, which take many times as long


@dataclass(frozen=True, slots=True)
class ProposerState:
    """Where proposals come from, and how that is going."""

    source: Round | NameSearch | None = None
    error: str | None = None  # why it has stopped; the next source starts afresh
    sample: tuple[Path, ...] = ()  # the images that set the thresholds of a `NameSearch`
    unclear: tuple[str, ...] | None = None  # names that were not clearly found; None until known


class Proposer:
    """Writes proposals on a project's untouched images, until it is closed."""

    def __init__(self, store: Store, settings: LoopSettings, last: Round | None) -> None:
        self._store, self._threads = store, settings.threads
        self.worker = Worker(settings.niceness // 2)  # on a shared core, ahead of training
        self.stepper = Stepper(self._step, "proposer")
        self.state = ProposerState()
        self.revision = 0  # rises whenever proposals are written
        self._lock = threading.Lock()  # guards `state` and the fields below
        self._last = last
        self._queue: ProposalQueue | None = None
        self._opened_image: int | None = None
        self.stepper.start()

    @property
    def is_busy(self) -> bool:
        """Whether it is making proposals, or may be about to."""
        return self.stepper.is_busy and bool(self._last or NameSearch.of(self._store))

    def restart(self, last: Round | None) -> None:
        """Propose anew with this round's model or, without one, by name."""
        with self._lock:
            self._last, self.state, self._queue = last, ProposerState(), None
        self.stepper.wake()

    def propose_next(self, image_id: int) -> None:
        """Make this image's proposals before any other's, since a person is looking at it."""
        self._store.image(image_id)  # refuses an unknown id
        self._opened_image = image_id
        self.stepper.wake()

    def close(self) -> None:
        """Stop, and end the process."""
        self.worker.close()
        self.stepper.close()

    def _step(self) -> bool:
        """Propose on one batch of images, if any needs it."""
        state = self.state
        try:
            state, queue = self._follow_source()
            if queue is None or state.error:
                return False
            is_fast = isinstance(state.source, Round) and not is_few_shot(state.source.method)
            ids = queue.next_batch(_POOL_SIZE if is_fast else _SLOW_POOL_SIZE, self._opened_image)
            if ids:
                self._propose(state, queue, ids)
            return bool(ids)
        except Cancelled:
            return False
        except Exception as error:  # such as a full disk
            is_expected = isinstance(error, BoxwoodError)
            log.warning("Proposing failed: %s", error, exc_info=not is_expected)
            self._update(state, replace(state, error=str(error)))
            return False

    def _follow_source(self) -> tuple[ProposerState, ProposalQueue | None]:
        """Start a new pool after each round and, before the first, when the classes change."""
        with self._lock:
            source = self._last or NameSearch.of(self._store)
            if source == self.state.source:
                return self.state, self._queue
            self.state, self._queue = ProposerState(source), None
            if isinstance(source, NameSearch):
                self.state = ProposerState(source, sample=by_name.threshold_images(self._store))
                self._queue = ProposalQueue(self._store, source.class_ids, number=0)
            elif source and source.model_path(self._store.folder / rounds.FOLDER).is_file():
                class_ids = list(source.class_ids.values())
                self._queue = ProposalQueue(self._store, class_ids, source.number)
            return self.state, self._queue

    def _propose(self, state: ProposerState, queue: ProposalQueue, ids: list[int]) -> None:
        paths, submit = [self._store.path(id) for id in ids], self.worker.submit
        if isinstance(state.source, Round):
            arguments = self._store.folder, state.source, paths, self._threads
            results, done = submit(rounds.propose_images, *arguments).future.result(), state
        else:
            job = submit(by_name.propose_by_name, state.source, state.sample, paths, self._threads)
            results, unclear = job.future.result()
            done = replace(state, unclear=tuple(unclear))
        queue.record(dict(zip(ids, results, strict=True)))
        self._update(state, done)
        self.revision += 1

    def _update(self, old: ProposerState, new: ProposerState) -> None:
        """Enter a state, unless the source has been replaced meanwhile."""
        with self._lock:
            if self.state is old:
                self.state = new
