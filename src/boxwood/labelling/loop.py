"""The model in the loop: when the studio trains, and for which images it makes proposals."""

import logging
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from boxwood.data.dataset import TaskName
from boxwood.errors import BoxwoodError, Cancelled, DataError, NotFoundError, UsageError
from boxwood.io.files import reporting_write_errors
from boxwood.io.names import safe_name
from boxwood.labelling import rounds as training
from boxwood.labelling.held_out import Sides
from boxwood.labelling.project import Project
from boxwood.labelling.proposal_queue import ProposalQueue, spread_first_images
from boxwood.labelling.rounds import FinalModel, Round
from boxwood.labelling.rounds import LoopSettings as LoopSettings
from boxwood.models.time_budget import limit_seconds
from boxwood.runtime.text import plural
from boxwood.runtime.worker import Job
from boxwood.tasks import TASKS

log = logging.getLogger(__name__)

Result = TypeVar("Result")

FINAL_MINUTES = 5.0
_HISTORY_KEY = "loop"
_FEW_IMAGES = 20  # below this, too few labels for a first model is no failure
_POOL = 200  # untouched images that have proposals of the latest model, and are ordered
_SLOW_POOL = 32  # the most for the few-shot method, which takes ten times as long
_SPARE_IMAGES = 6  # of those, to label while the next round trains
_KEPT_BYTES = 200 * 10**6  # of earlier rounds' models, which are scored again


@dataclass(frozen=True, slots=True)
class _History:
    """What the project's file keeps of the loop."""

    task: TaskName
    rounds: tuple[Round, ...] = ()
    sides: Sides = Sides()  # noqa: RUF009 - frozen
    tried_at: int = 0  # the labelled images when a round last ended, well or not
    error: str | None = None  # of that round, or of later work
    final: FinalModel | None = None

    @property
    def last(self) -> Round | None:
        return self.rounds[-1] if self.rounds else None


class Loop:
    """Trains as a project's labels grow, and writes proposals. It runs until the project closes.

    One thread decides what is next, and waits while the project's background process does it.
    """

    def __init__(self, project: Project, settings: LoopSettings | None = None) -> None:
        self.project, self.settings = project, settings or LoopSettings()
        self._store, self._folder = project.store, project.store.folder / training.FOLDER
        project.worker.niceness = self.settings.niceness
        stored = self._store.get_value(_HISTORY_KEY, {"task": self._store.task})
        self._history = msgspec.convert(stored, _History)
        self._queue: ProposalQueue | None = None
        rounds = self._history.rounds
        self._to_rescore = [one for one in rounds if one.held_out != rounds[-1].held_out]
        self._tried_classes: set[int] | None = None
        self._revision = 0
        self._changed = threading.Condition()  # guards the fields below
        self._job: Job[Any] | None = None
        self._final_minutes: float | None = None  # asked for, and not yet done
        self._opened_image: int | None = None
        self._is_round_wanted = self._is_closed = False
        self._is_paused = not self.settings.automatic
        self._has_news = self._is_working = True
        self._reset_queue()
        if self.settings.automatic and not self._history.rounds:
            spread_first_images(self._store)
        self._thread = threading.Thread(target=self._run, name="loop", daemon=True)
        self._thread.start()
        project.on_edit.append(self._wake)
        project.on_close.append(self.close)

    def status(self) -> dict[str, Any]:
        """What is happening, the held-out score of each round, and the final model."""
        with self._changed:
            job, is_busy = self._job, self._has_news or self._is_working
            is_final_wanted = self._final_minutes is not None
            history = self._history
        labelled, running = self._store.count("labelled"), self.project.worker.running
        task = TASKS[history.task]
        job_name = None
        if is_final_wanted:
            state, job_name, message = "training", "final", "Training the final model."
        elif (job and job.name == "round") or self._is_round_due():
            state, job_name = "training", "round"
            message = f"Training round {len(history.rounds) + 1}. You can go on labelling."
        elif is_busy and self._queue:
            state, message = "proposing", "Making proposals for the next images."
        else:
            state, message = self._resting_state(labelled)
        stage = job.progress if job and job_name else None
        return {
            "state": state,
            "job": job_name or ("audit" if running and running is not job else None),
            "message": message,
            "progress": stage
            and {
                "stage": stage.stage,
                "fraction": stage.done / stage.total if stage.total else None,
            },
            "error": history.error,
            "labelled": labelled,
            "next_round_at": self._next_round_at(),
            "method": history.last.method if history.last else None,
            "metric": task.metrics[training.metric_of(history.task)],
            "curve": list({one.images: one.describe() for one in history.rounds}.values()),
            "revision": self._revision,
            "final": self._describe_final(),
        }

    def train(self) -> None:
        """Start a round now, and go on with automatic ones if they were paused."""
        self._require_labels()
        with self._changed:
            self._is_round_wanted, self._is_paused = True, not self.settings.automatic
            self._wake()

    def train_final(self, minutes: float = FINAL_MINUTES) -> None:
        """Start to train the final model and to write its report, ahead of any round."""
        limit_seconds(minutes)  # refuses a bad value
        self._require_labels()
        with self._changed:
            if self._final_minutes is not None:
                raise UsageError("The final model is being trained. Wait for it, or cancel it.")
            self._final_minutes = minutes
            if self._job:
                self._job.cancel()
            self._wake()

    def cancel(self) -> None:
        """Stop training. No round starts until `train` is called; the last model still proposes."""
        with self._changed:
            self._is_paused, self._is_round_wanted, self._final_minutes = True, False, None
            if self._job and self._job.name in ("round", "final"):
                self._job.cancel()

    def propose_next(self, image_id: int) -> None:
        """Make this image's proposals before any other's, since a person is looking at it."""
        self._store.image(image_id)  # refuses an unknown id
        with self._changed:
            self._opened_image = image_id
            self._wake()

    def final_files(self) -> tuple[Path, Path]:
        """The final model's file and its HTML report."""
        if final := self._history.final:
            paths = final.model_path(self._folder), final.report_path(self._folder)
            if all(path.is_file() for path in paths):
                return paths
        raise NotFoundError("There is no final model. Train one first.")

    @property
    def download_name(self) -> str:
        """The name to save the final model under."""
        return f"{safe_name(self._store.folder.name.removesuffix('-studio'))}.boxwood"

    def close(self) -> None:
        """Stop. A round that is cut short starts again when the project is next opened."""
        with self._changed:
            self._is_closed = True
            if self._job:
                self._job.cancel()
            self._wake()
        self._thread.join()

    def _wake(self) -> None:
        with self._changed:
            self._has_news = True
            self._changed.notify()

    def _require_labels(self) -> None:
        if self._store.count("labelled") < 2:
            raise UsageError("Training needs at least two finished images. Label some first.")

    def _resting_state(self, labelled: int) -> tuple[str, str]:
        more = plural(max(self._next_round_at() - labelled, 1), "more image")
        if self._history.error:
            return "failed", "Training failed. You can go on labelling."
        if self._is_paused:
            return "paused", "Training is paused."
        if not self._store.count("todo"):
            return "idle", "No image is left to make proposals for."
        if self._history.rounds:
            return "idle", f"The next round starts after {more}."
        return "waiting", f"Label {more}, and training starts."

    def _describe_final(self) -> dict[str, Any] | None:
        if not (final := self._history.final):
            return None
        try:
            size = final.model_path(self._folder).stat().st_size
        except OSError:
            return None
        return {
            "method": final.method,
            "images": final.images,
            "score": final.score,
            "bytes": size,
            "file_name": self.download_name,
            "is_stale": final.changes != self._store.changes,
        }

    def _next_round_at(self) -> int:
        history = self._history
        if not history.tried_at:
            return self.settings.first_round
        # After a failure a few more images may be all that was missing.
        growth = self.settings.growth ** (1 if history.rounds and not history.error else 0.5)
        return max(math.ceil(history.tried_at * growth), history.tried_at + 2)

    def _is_round_due(self) -> bool:
        if self._is_round_wanted:
            return True
        if self._is_paused or not self._store.count("todo"):
            return False
        if self._store.count("labelled") >= self._next_round_at():
            return True
        last, class_ids = self._history.last, self._class_ids()
        return bool(last and not self._is_usable(last) and class_ids != self._tried_classes)

    def _class_ids(self) -> set[int]:
        return {one.id for one in self._store.classes()}

    def _is_usable(self, done: Round) -> bool:
        """Whether a round's model is on the disk, and none of its classes has been merged away."""
        has_classes = self._class_ids().issuperset(done.class_ids.values())
        return has_classes and done.model_path(self._folder).is_file()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_working = False
                self._changed.wait_for(lambda: self._has_news)
                if self._is_closed:
                    return
                self._has_news, self._is_working = False, True
            try:
                if self._step():
                    self._wake()
            except Cancelled:
                self._wake()
            except Exception as error:  # such as a full disk; the next edit tries again
                log.error(
                    "Training failed: %s", error, exc_info=not isinstance(error, BoxwoodError)
                )
                self._history = replace(self._history, error=str(error))

    def _step(self) -> bool:
        """Do the most urgent piece of work, and return whether there was any."""
        if self._history.task != self._store.task:
            self._save(_History(self._store.task))
            self._reset_queue()
        if (minutes := self._final_minutes) is not None:
            self._train_final(minutes)
        elif self._is_round_due():
            self._train_round()
        elif self._queue and (ids := self._queue.next_batch(self._pool(), self._opened_image)):
            self._propose(self._queue, ids)
        elif self._to_rescore:
            self._rescore(self._to_rescore.pop())
        else:
            return False
        return True

    def _call(self, name: str, function: Callable[..., Result], *arguments: object) -> Result:
        """Run a job in the background process, unless its reason has gone in the meantime."""
        with self._changed:
            is_withdrawn = name == "round" and self._is_paused and not self._is_round_wanted
            is_out_of_turn = (name == "final") != (self._final_minutes is not None)
            if self._is_closed or is_withdrawn or is_out_of_turn:
                raise Cancelled
            job = self.project.worker.submit(name, function, *arguments)
            self._job = job
        try:
            return job.future.result()
        finally:
            with self._changed:
                self._job = None

    def _train_round(self) -> None:
        history, labelled = self._history, self._store.count("labelled")
        class_ids = self._class_ids()
        arguments = self._store.folder, history.sides, history.last, self.settings
        try:
            done, sides = self._call("round", training.train_round, *arguments)
        except BoxwoodError as error:
            is_early = not history.rounds and labelled < _FEW_IMAGES and not self._is_round_wanted
            if not (is_early and isinstance(error, DataError)):
                log.warning("Training failed: %s", error)
                history = replace(history, error=str(error))
        else:
            self._to_rescore = list(history.rounds)
            history = replace(history, rounds=(*history.rounds, done), sides=sides, error=None)
        with self._changed:
            self._history = replace(history, tried_at=labelled)
            self._tried_classes, self._is_round_wanted = class_ids, False
            self._reset_queue()
        self._save(self._history)
        self._remove_old_models()

    def _train_final(self, minutes: float) -> None:
        history = self._history
        number = history.final.number + 1 if history.final else 1
        settings = self.settings
        if history.last and self._is_few_shot():  # with many images, "auto" would not try it
            settings = replace(settings, method=history.last.method)
        arguments = self._store.folder, history.sides, number, minutes, settings
        try:
            final, sides = self._call("final", training.train_final, *arguments)
        except BoxwoodError as error:
            log.warning("Training failed: %s", error)
            history = replace(history, error=str(error))
        else:
            history = replace(history, final=final, sides=sides, error=None)
        with self._changed:
            self._history, self._final_minutes = history, None
        self._save(history)
        self._remove_old_models()

    def _is_few_shot(self) -> bool:
        last = self._history.last
        return last is not None and last.method == TASKS[self._history.task].few_shot_method

    def _pool(self) -> int:
        if not self._is_few_shot():
            return _POOL
        until_round = max(self._next_round_at() - self._store.count("labelled"), 0)
        return min(until_round + _SPARE_IMAGES, _SLOW_POOL)

    def _reset_queue(self) -> None:
        last = self._history.last
        self._queue = None
        if last and last.model_path(self._folder).is_file():
            self._queue = ProposalQueue(self._store, list(last.class_ids.values()), last.number)

    def _propose(self, queue: ProposalQueue, ids: list[int]) -> None:
        assert self._history.last
        model, paths = self._history.last.model_path(self._folder), map(self._store.path, ids)
        try:
            results = self._call(
                "proposals", training.propose_images, model, list(paths), self.settings.threads
            )
        except BoxwoodError:
            self._queue = None  # until the next round
            raise
        queue.record(dict(zip(ids, results, strict=True)))
        self._revision += 1

    def _rescore(self, earlier: Round) -> None:
        """Score an earlier model on today's held-out images, so that the curve is comparable."""
        if not self._is_usable(earlier):
            return
        history = self._history
        arguments = self._store.folder, history.sides, earlier, self.settings.threads
        try:
            scored = self._call("score", training.rescore, *arguments)
        except BoxwoodError as error:
            log.info("Round %d keeps its score: %s", earlier.number, error)
            return
        rounds = tuple(scored if one is earlier else one for one in history.rounds)
        self._save(replace(history, rounds=rounds))

    def _save(self, history: _History) -> None:
        self._history = history
        self._store.set_value(_HISTORY_KEY, history)

    def _remove_old_models(self) -> None:
        """Keep the final model, the last round's, and those before it that fit the limit."""
        history = self._history
        paths = [one.model_path(self._folder) for one in history.rounds]
        with reporting_write_errors(self._folder):
            earlier_bytes = 0
            for path in filter(Path.is_file, reversed(paths[:-1])):
                earlier_bytes += path.stat().st_size
                if earlier_bytes > _KEPT_BYTES:
                    path.unlink()
            if history.final:
                replaced = replace(history.final, number=history.final.number - 1)
                replaced.model_path(self._folder).unlink(missing_ok=True)
                replaced.report_path(self._folder).unlink(missing_ok=True)
