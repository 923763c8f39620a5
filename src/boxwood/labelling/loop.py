"""The studio's training loop: a thread that runs the job of each phase of `LoopState`."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from boxwood.errors import BoxwoodError, Cancelled, NotFoundError, UsageError
from boxwood.io.files import reporting_write_errors
from boxwood.io.names import safe_name
from boxwood.labelling import by_name, rounds
from boxwood.labelling.by_name import NameSearch
from boxwood.labelling.loop_state import History, LoopState, Phase, ProjectFacts
from boxwood.labelling.project import Project
from boxwood.labelling.proposal_queue import ProposalQueue, spread_first_images
from boxwood.labelling.rounds import LoopSettings, Round
from boxwood.models.time_budget import limit_seconds
from boxwood.runtime.events import Progress
from boxwood.runtime.worker import Job
from boxwood.tasks import TASKS
from boxwood.tasks.auto import is_few_shot

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FINAL_MINUTES = 5.0
_HISTORY_KEY = "loop"
_POOL_SIZE = 200  # untouched images that get the latest model's proposals, and are ranked
_FEW_SHOT_POOL_SIZE = 32  # at most, since that method is ten times as slow
_SPARE_IMAGES = 6  # in its pool, to label while the next round trains
_MAX_OLD_MODEL_BYTES = 200 * 10**6  # earlier rounds' models are kept to be scored again


@dataclass(frozen=True, slots=True)
class ByNameState:
    """Proposals by class name, which serve until the first round has given a model."""

    search: NameSearch | None = None  # None while they are off
    sample: tuple[Path, ...] = ()  # the images that set the thresholds
    unclear: tuple[str, ...] | None = None  # names that were not clearly found; None until known
    error: str | None = None


@dataclass(frozen=True, slots=True)
class LoopStatus:
    """The loop at one moment."""

    phase: Phase
    state: LoopState
    labelled: int  # images
    metric: str  # the title of the held-out score
    progress: Progress | None  # of the loop's job
    is_auditing: bool  # the background process is busy with an audit
    revision: int  # rises whenever proposals are written
    by_name: ByNameState | None  # None where they cannot be had, or are no longer needed


class Loop:
    """Trains as a project's labels grow, and writes proposals. It runs until the project closes."""

    def __init__(self, project: Project, settings: LoopSettings | None = None) -> None:
        self.project, self.settings = project, settings or LoopSettings()
        self._store, self.folder = project.store, project.store.folder / rounds.FOLDER
        project.worker.niceness = self.settings.niceness
        stored = self._store.get_value(_HISTORY_KEY, {"task": self._store.task})
        history = msgspec.convert(stored, History)
        self._to_rescore = [r for r in history.rounds if r.held_out != history.rounds[-1].held_out]
        self._revision = 0
        self._by_name = ByNameState()
        self._changed = threading.Condition()  # guards the fields below
        self._state = LoopState(self.settings, history, is_paused=not self.settings.automatic)
        self._running: tuple[Phase, Job[Any]] | None = None
        self._opened_image: int | None = None
        self._is_woken = self._is_working = True
        self._queue = self._new_queue()
        if self.settings.automatic and not history.rounds:
            spread_first_images(self._store)
        self._thread = threading.Thread(target=self._run, name="loop", daemon=True)
        self._thread.start()
        project.on_edit.append(self._wake)
        project.on_close.append(self.close)

    def status(self) -> LoopStatus:
        """What the loop is doing, or is about to do."""
        with self._changed:
            state, (running, job) = self._state, self._running or (None, None)
            can_propose = self._queue is not None and (self._is_woken or self._is_working)
        facts, task = self._facts(state), state.history.task
        phase = state.phase(facts, can_propose=can_propose)
        if running is Phase.TRAINING_ROUND and phase is not Phase.TRAINING_FINAL:
            phase = running  # an edit may have removed the reason for which it started
        metric = TASKS[task].metrics[rounds.metric_of(task)]
        is_auditing = self.project.worker.running not in (None, job)
        progress = job.progress if job else None
        names = self._by_name if not state.history.last and by_name.can_offer(self._store) else None
        return LoopStatus(
            phase, state, facts.labelled, metric, progress, is_auditing, self._revision, names
        )

    def propose_by_name(self) -> None:
        """Agree to the download of a zero-shot detector, or try again after it has failed."""
        by_name.agree(self._store)
        with self._changed:
            self._by_name = ByNameState()
            self._follow_class_names()
            self._wake()

    def train(self) -> None:
        """Start a round now, and go on with automatic ones if they were paused."""
        self._require_labels()
        self._apply(LoopState.request_round)

    def train_final(self, minutes: float = FINAL_MINUTES) -> None:
        """Start to train the final model and to write its report, ahead of any round."""
        limit_seconds(minutes)  # refuses a bad value
        self._require_labels()
        self._apply(LoopState.request_final, minutes)

    def cancel(self) -> None:
        """Stop training. No round starts until `train` is called; the last model still proposes."""
        self._apply(LoopState.cancel)

    def propose_next(self, image_id: int) -> None:
        """Make this image's proposals before any other's, since a person is looking at it."""
        self._store.image(image_id)  # refuses an unknown id
        self._opened_image = image_id
        self._wake()

    def final_files(self) -> tuple[Path, Path]:
        """The final model's file and its HTML report."""
        if final := self._state.history.final:
            paths = final.model_path(self.folder), final.report_path(self.folder)
            if all(path.is_file() for path in paths):
                return paths
        raise NotFoundError("There is no final model. Train one first.")

    @property
    def download_name(self) -> str:
        """The name to save the final model under."""
        return f"{safe_name(self._store.folder.name.removesuffix('-studio'))}.boxwood"

    def close(self) -> None:
        """Stop. A round that is cut short starts again when the project is next opened."""
        self._apply(LoopState.close)
        self._thread.join()

    def _apply(
        self,
        transition: Callable[Concatenate[LoopState, Arguments], LoopState],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        """Enter the next state, and cancel a job that it does not allow."""
        with self._changed:
            self._state = transition(self._state, *arguments, **options)
            if self._running and not self._state.allows(self._running[0]):
                self._running[1].cancel()
            self._wake()

    def _wake(self) -> None:
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def _require_labels(self) -> None:
        if self._store.count("labelled") < 2:
            raise UsageError("Training needs at least two finished images. Label some first.")

    def _facts(self, state: LoopState) -> ProjectFacts:
        store, last = self._store, state.history.last
        is_usable = last is not None and self._is_usable(last)
        return ProjectFacts(
            store.count("labelled"), store.count("todo"), store.class_ids(), is_usable
        )

    def _is_usable(self, done: Round) -> bool:
        """Whether a round's model is on the disk, and none of its classes has been merged away."""
        has_classes = self._store.class_ids().issuperset(done.class_ids.values())
        return has_classes and done.model_path(self.folder).is_file()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_working = False
                self._changed.wait_for(lambda: self._is_woken)
                if self._state.is_closed:
                    return
                self._is_woken, self._is_working = False, True
            try:
                self._step()
            except Cancelled:
                self._wake()
            except Exception as error:  # such as a full disk; the next edit tries again
                is_expected = isinstance(error, BoxwoodError)
                log.error("Training failed: %s", error, exc_info=not is_expected)
                with self._changed:
                    self._state = self._state.fail(error)

    def _step(self) -> None:
        """Run the job of the current phase, if it has one."""
        if self._state.history.task != self._store.task:
            self._apply(LoopState.change_task, self._store.task)
            self._queue = None
            self._save()
        self._follow_class_names()
        state = self._state
        facts, batch = self._facts(state), []
        if self._queue:
            batch = self._queue.next_batch(self._pool_size(facts), self._opened_image)
        match state.phase(facts, can_propose=bool(batch), can_rescore=bool(self._to_rescore)):
            case Phase.TRAINING_FINAL:
                self._train_final(state)
            case Phase.TRAINING_ROUND:
                self._train_round(facts)
            case Phase.PROPOSING if state.history.last:
                self._propose(batch)
            case Phase.PROPOSING:
                self._propose_by_name(batch)
            case Phase.RESCORING:
                self._rescore(self._to_rescore.pop())
            case _:
                return
        self._wake()

    def _call(self, phase: Phase, function: Callable[..., Result], *arguments: object) -> Result:
        """Run a job in the background process, unless the state no longer allows it."""
        with self._changed:
            if not self._state.allows(phase):
                raise Cancelled
            job = self.project.worker.submit(function, *arguments)
            self._running = phase, job
        try:
            return job.future.result()
        finally:
            with self._changed:
                self._running = None

    def _train_round(self, facts: ProjectFacts) -> None:
        history = self._state.history
        arguments = self._store.folder, history.split, history.last, self.settings
        try:
            done, split = self._call(Phase.TRAINING_ROUND, rounds.train_round, *arguments)
        except BoxwoodError as error:
            self._apply(LoopState.fail_round, facts, error)
            if self._state.history.error:
                log.warning("Training failed: %s", error)
            self._queue = self._new_queue()
        else:
            self._to_rescore = list(history.rounds)
            with self._changed:  # so that no status has the new model without its queue
                self._apply(LoopState.finish_round, facts, done, split)
                self._queue = self._new_queue()
        self._save()

    def _train_final(self, state: LoopState) -> None:
        history, settings = state.history, self.settings
        number = history.final.number + 1 if history.final else 1
        # With many images, "auto" would not try the large method again.
        winner = history.last.method if history.last and self._is_few_shot() else None
        arguments = self._store.folder, history.split, number, state.final_minutes, settings
        try:
            final, split = self._call(Phase.TRAINING_FINAL, rounds.train_final, *arguments, winner)
        except BoxwoodError as error:
            log.warning("Training failed: %s", error)
            self._apply(LoopState.fail_final, error)
        else:
            self._apply(LoopState.finish_final, final, split)
        self._save()

    def _is_few_shot(self) -> bool:
        history = self._state.history
        return bool(history.last and is_few_shot(history.last.method))

    def _pool_size(self, facts: ProjectFacts) -> int:
        if self._state.history.last and not self._is_few_shot():
            return _POOL_SIZE
        until_round = max(self._state.next_round_at - facts.labelled, 0)
        return min(until_round + _SPARE_IMAGES, _FEW_SHOT_POOL_SIZE)

    def _new_queue(self) -> ProposalQueue | None:
        last = self._state.history.last
        if last and last.model_path(self.folder).is_file():
            return ProposalQueue(self._store, list(last.class_ids.values()), last.number)
        if not last and self._by_name.search and not self._by_name.error:
            return ProposalQueue(self._store, self._by_name.search.class_ids, number=0)
        return None

    def _follow_class_names(self) -> None:
        """Before the first round, propose anew whenever a class is added, renamed or removed."""
        with self._changed:
            if self._state.history.last:
                return
            if (search := NameSearch.of(self._store)) != self._by_name.search:
                self._by_name = ByNameState(search, by_name.threshold_images(self._store))
                self._queue = self._new_queue()

    def _propose_by_name(self, ids: list[int]) -> None:
        with self._changed:
            names, queue = self._by_name, self._queue
        paths = [self._store.path(id) for id in ids]
        arguments = names.search, names.sample, paths, self.settings.threads
        try:
            results, unclear = self._call(Phase.PROPOSING, by_name.propose_by_name, *arguments)
        except BoxwoodError as error:
            log.warning("Proposing by name failed: %s", error)
            self._by_name, self._queue = replace(names, error=str(error)), None
            return
        if queue:
            queue.record(dict(zip(ids, results, strict=True)))
        self._by_name = replace(names, unclear=tuple(unclear))
        self._revision += 1

    def _propose(self, ids: list[int]) -> None:
        last, queue = self._state.history.last, self._queue
        assert last
        assert queue
        paths = [self._store.path(id) for id in ids]
        arguments = last.model_path(self.folder), paths, self.settings.threads
        try:
            results = self._call(Phase.PROPOSING, rounds.propose_images, *arguments)
        except BoxwoodError:
            self._queue = None  # until the next round
            raise
        queue.record(dict(zip(ids, results, strict=True)))
        self._revision += 1

    def _rescore(self, earlier: Round) -> None:
        """Score an earlier model on the current held-out images, so that scores are comparable."""
        if not self._is_usable(earlier):
            return
        arguments = self._store.folder, self._state.history.split, earlier, self.settings.threads
        try:
            scored = self._call(Phase.RESCORING, rounds.rescore, *arguments)
        except BoxwoodError as error:
            log.info("Round %d keeps its score: %s", earlier.number, error)
            return
        self._apply(LoopState.finish_rescore, scored)
        self._save()

    def _save(self) -> None:
        """Store the history, and delete the replaced final model and old rounds past the limit."""
        history = self._state.history
        self._store.set_value(_HISTORY_KEY, history)
        paths = [one.model_path(self.folder) for one in history.rounds]
        with reporting_write_errors(self.folder):
            earlier_bytes = 0
            for path in filter(Path.is_file, reversed(paths[:-1])):
                earlier_bytes += path.stat().st_size
                if earlier_bytes > _MAX_OLD_MODEL_BYTES:
                    path.unlink()
            if history.final:
                replaced = replace(history.final, number=history.final.number - 1)
                replaced.model_path(self.folder).unlink(missing_ok=True)
                replaced.report_path(self.folder).unlink(missing_ok=True)
