"""The studio's training loop: a thread that runs the jobs of `LoopState`, and a `Proposer`."""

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
from boxwood.labelling.loop_state import History, LoopState, Phase, ProjectFacts
from boxwood.labelling.project import Project
from boxwood.labelling.proposal_queue import spread_first_images
from boxwood.labelling.proposer import Proposer, ProposerState
from boxwood.labelling.rounds import LoopSettings, Round
from boxwood.models.time_budget import limit_seconds
from boxwood.runtime.events import Progress
from boxwood.runtime.stepper import Stepper
from boxwood.runtime.worker import Job
from boxwood.tasks import TASKS
from boxwood.tasks.auto import is_few_shot

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FINAL_MINUTES = 5.0
_HISTORY_KEY = "loop"
_MAX_OLD_MODEL_BYTES = 200 * 10**6  # earlier rounds' models are kept to be scored again


@dataclass(frozen=True, slots=True)
class LoopStatus:
    """The loop at one moment."""

    phase: Phase
    state: LoopState
    facts: ProjectFacts
    metric: str  # the title of the held-out score
    progress: Progress | None  # of the loop's job
    is_auditing: bool  # the training process is busy with an audit
    proposer: ProposerState
    revision: int  # rises whenever proposals are written


class Loop:
    """Trains as a project's labels grow, and writes proposals. It runs until the project closes."""

    def __init__(self, project: Project, settings: LoopSettings | None = None) -> None:
        self.project, self.settings = project, settings or LoopSettings()
        self._store, self.folder = project.store, project.store.folder / rounds.FOLDER
        project.worker.niceness = self.settings.niceness
        stored = self._store.get_value(_HISTORY_KEY, {"task": self._store.task})
        history = msgspec.convert(stored, History)
        self._lock = threading.RLock()  # guards the next two fields
        self._state = LoopState(self.settings, history)
        self._running: tuple[Phase, Job[Any]] | None = None
        if self.settings.automatic and not history.rounds:
            spread_first_images(self._store)
        self.proposer = Proposer(self._store, self.settings, history.last)
        self.stepper = Stepper(self._step, "loop")
        self.stepper.start()
        project.on_edit += [self.proposer.stepper.wake, self.stepper.wake]
        project.on_close.append(self.close)

    def status(self) -> LoopStatus:
        """What the loop is doing, or is about to do."""
        with self._lock:
            state, (running, job) = self._state, self._running or (None, None)
        facts, task = self._facts(state), state.history.task
        phase = state.phase(facts, can_propose=self.proposer.is_busy)
        is_training = running is Phase.TRAINING_ROUND and state.allows(running)
        return LoopStatus(
            # An edit may have removed the reason for which a round started.
            phase=Phase.TRAINING_ROUND if is_training else phase,
            state=state,
            facts=facts,
            metric=TASKS[task].metrics[rounds.metric_of(task)],
            progress=job.progress if job else None,
            is_auditing=self.project.worker.running not in (None, job),
            proposer=self.proposer.state,
            revision=self.proposer.revision,
        )

    def propose_by_name(self) -> None:
        """Agree to the download of a zero-shot detector, or try again after it has failed."""
        by_name.agree(self._store)
        with self._lock:
            self.proposer.restart(self._state.history.last)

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
        """Stop. A training that is cut short starts again when the project is next opened."""
        self._apply(LoopState.close)
        self.proposer.close()
        self.stepper.close()

    def _apply(
        self,
        transition: Callable[Concatenate[LoopState, Arguments], LoopState],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        """Enter the next state, cancel a job that it does not allow, and store its history."""
        with self._lock:
            old, self._state = self._state, transition(self._state, *arguments, **options)
            if self._running and not self._state.allows(self._running[0]):
                self._running[1].cancel()
            self.stepper.wake()
            if self._state.history != old.history:
                self._store.set_value(_HISTORY_KEY, self._state.history)

    def _require_labels(self) -> None:
        if self._store.count("labelled") < 2:
            raise UsageError("Training needs at least two finished images. Label some first.")

    def _facts(self, state: LoopState) -> ProjectFacts:
        store, last = self._store, state.history.last
        with store.reading():
            return ProjectFacts(
                labelled=store.count("labelled"),
                unchecked=store.count("unchecked"),
                unfinished=store.count("unfinished"),
                proposable=store.count("proposable"),
                class_ids=store.class_ids(),
                is_model_usable=last is not None and self._is_usable(last),
                labels_version=store.labels_version,
                boxes=0 if state.history.tried_at else sum(one.count for one in store.classes()),
            )

    def _is_usable(self, done: Round) -> bool:
        """Whether a round's model is on the disk, and none of its classes has been merged away."""
        has_classes = self._store.class_ids().issuperset(done.class_ids.values())
        return has_classes and done.model_path(self.folder).is_file()

    def _step(self) -> bool:
        """Run the job of the current phase, if it has one. Each transition wakes the thread."""
        try:
            history, fresh_starts = self._state.history, self._store.get_value("fresh_starts", 0)
            if (history.task, history.fresh_starts) != (self._store.task, fresh_starts):
                self.proposer.restart(None)
                self._apply(LoopState.change_task, self._store.task, fresh_starts)
            state = self._state
            match state.phase(facts := self._facts(state)):
                case Phase.TRAINING_FINAL:
                    self._train_final(state)
                case Phase.TRAINING_ROUND:
                    self._train_round(facts)
                case Phase.RESCORING:
                    self._rescore(state.to_rescore[-1])
        except Cancelled:
            return True
        except Exception as error:  # such as a full disk; the next edit tries again
            log.error("Training failed: %s", error, exc_info=not isinstance(error, BoxwoodError))
            with self._lock:
                self._state = self._state.fail(error)
        return False

    def _call(self, phase: Phase, function: Callable[..., Result], *arguments: object) -> Result:
        """Run a job in the training process, unless the state no longer allows it."""
        with self._lock:
            if not self._state.allows(phase):
                raise Cancelled
            job = self.project.worker.submit(function, *arguments)
            self._running = phase, job
        try:
            return job.future.result()
        finally:
            with self._lock:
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
            return
        with self._lock:  # so that no status has the new model without its proposals under way
            self.proposer.restart(done)
            self._apply(LoopState.finish_round, facts, done, split)
        self._delete_old_models()

    def _train_final(self, state: LoopState) -> None:
        history, last = state.history, state.history.last
        number = history.final.number + 1 if history.final else 1
        # With many images, "auto" would not try the large method again.
        winner = last.method if last and is_few_shot(last.method) else None
        arguments = self._store.folder, history.split, number, history.final_minutes, self.settings
        try:
            final, split = self._call(Phase.TRAINING_FINAL, rounds.train_final, *arguments, winner)
        except BoxwoodError as error:
            log.warning("Training failed: %s", error)
            self._apply(LoopState.fail_final, error)
            return
        self._apply(LoopState.finish_final, final, split)
        self._delete_old_models()

    def _rescore(self, earlier: Round) -> None:
        """Score an earlier model on the current held-out images, so that scores are comparable."""
        arguments = self._store.folder, self._state.history.split, earlier, self.settings.threads
        scored = earlier
        try:
            if self._is_usable(earlier):
                scored = self._call(Phase.RESCORING, rounds.rescore, *arguments)
        except BoxwoodError as error:
            log.info("Round %d leaves the curve: %s", earlier.number, error)
        self._apply(LoopState.finish_rescore, scored)

    def _delete_old_models(self) -> None:
        """Delete the replaced final model, and earlier rounds' models past the limit."""
        history = self._state.history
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
