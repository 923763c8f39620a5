"""Before and after a training: its method and options, its result, and where that is saved."""

import logging
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from boxwood.catalog import METHODS, Method, get_method
from boxwood.data.dataset import Dataset, TaskName
from boxwood.data.formats.reading import read_dataset, read_training_data
from boxwood.data.regions import why_regions
from boxwood.errors import DataError, NothingLearntError, OutputError, TrainingError, UsageError
from boxwood.io.files import check_outputs, save_or_rescue, unused_name
from boxwood.io.model_file import CHECKPOINT, model_kind
from boxwood.models.context import Hardware, TrainContext
from boxwood.models.model import Model, check_model_name
from boxwood.models.source import ModelSource
from boxwood.runtime.events import Failure, report_failure
from boxwood.runtime.extras import is_installed, require_extra, require_modules
from boxwood.runtime.text import abbreviate
from boxwood.runtime.threads import thread_count
from boxwood.tasks import TASKS
from boxwood.tasks.splits import SplitRequest

log = logging.getLogger(__name__)

_NETWORK_MINUTES = 5.0
_Path = str | os.PathLike[str] | None


@dataclass(frozen=True, slots=True)
class TrainOptions:
    """The time and the hardware that a training is given; `boxwood.train` describes the fields."""

    seed: int = 0
    minutes: float | None = None
    steps: int | None = None
    threads: int | None = None
    device: str | None = None

    def start(
        self, method: Method, checkpoint: Path | None = None, resume: bool = False
    ) -> TrainContext:
        """Check that the options suit the method, and start the clock."""
        hardware, minutes = Hardware(thread_count(self.threads), self.device), self.minutes
        if not method.is_network:
            if self.steps is not None or resume:
                raise UsageError(
                    f"--steps and --resume are for networks, and {method.name} is not one. "
                    "Limit its training with --minutes."
                )
            return TrainContext(self.seed, hardware).limited_to(minutes)
        if minutes is not None and self.steps is not None:
            raise UsageError("Give either --minutes or --steps.")
        if resume and checkpoint and not checkpoint.is_file():
            raise TrainingError(
                f"{checkpoint}: does not exist, so there is nothing to resume. "
                "Give the earlier run's --out, or start again without --resume."
            )
        if minutes is None and self.steps is None:
            minutes = _NETWORK_MINUTES
        context = TrainContext(
            self.seed, hardware, steps=self.steps, checkpoint=checkpoint, resume=resume
        )
        return context.limited_to(minutes)


def read_for_method(data: Dataset | str | os.PathLike[str], name: str, **options: Any) -> Dataset:
    """A data set as the named method's task sees it. `options` are those of `read_dataset`."""
    task = None if name == "auto" else TASKS[get_method(name).task]
    if not isinstance(data, Dataset):
        read = read_dataset if task and task.needs_labels else read_training_data
        data = read(data, **options)
    if not task and (reason := why_regions(data)):
        log.info(
            "The masks mark regions and not countable things: %s. So each pixel gets a class. "
            "To detect objects, add --method %s.",
            reason,
            TASKS["detect"].default_methods[0],
        )
        task = TASKS["segment"]
    return task.adapt(data) if task else data


def choose_method(name: str, data: Dataset) -> Method:
    """The method of this name, or the default for "auto", if it is installed and suits the data."""
    # Some are first imported for the calibration, when the training would be lost.
    require_modules("Training", "numba", "scipy", "sklearn")
    if name == "auto":
        task = TASKS[data.task]
        best = METHODS[task.default_methods[0]]
        installed = (name for name in task.default_methods if is_installed(METHODS[name].extra))
        name = next(installed, best.name)
        reason = "" if name == best.name else f" without the [{best.extra}] extra"
        log.info("Method: %s, the default %s%s.", name, task.model_noun, reason)
    method = get_method(name).for_task(data.task)
    require_task(data, method.task)
    require_extra(method.extra, f"The method {method.name}")
    return method


def check_cluster_options(method: Method, cluster: str | None, workers: int | None) -> None:
    """Refuse options for a cluster that do not suit each other or the method."""
    if workers is not None and not (cluster and workers >= 1):
        raise UsageError("--workers needs --cluster, and a number from 1 up.")
    if cluster and not method.is_network:
        raise UsageError(f"--cluster is for networks, and {method.name} is not one. Leave it out.")
    if cluster and method.is_single_machine:
        raise UsageError(f"{method.name} trains on one machine. Leave out --cluster.")


def require_task(data: Dataset, name: TaskName) -> None:
    """Refuse a data set that is labelled for another task."""
    if data.task != name:
        task = TASKS[name]
        remedy = TASKS[data.task].wrong_model_remedy or task.wrong_data_remedy
        raise DataError(
            f"{data.root}: is labelled with {TASKS[data.task].label_noun} ({data.format}: "
            f"{abbreviate(data.classes)}), and {task.model_noun}s need {task.label_noun}. "
            f"{remedy}"
        )


def check_learnt(model: Model, data: Dataset) -> None:
    """Refuse a model that scores no better than chance, unless it is known to be unfinished."""
    if model.card.is_unfinished:
        return
    if score := TASKS[model.card.task].chance_level_score(model):
        raise NothingLearntError(
            f"{data.root}: the {model.method} model learnt nothing: its validation {score}. Look "
            "at the labels with `boxwood check --report`, train for longer, or try another method.",
            model,
        )


@dataclass(frozen=True, slots=True)
class TrainOutput:
    """Where a training's model and checkpoint go."""

    path: Path | None
    checkpoint: Path | None
    owns_checkpoint: bool  # the caller did not name it, so it is deleted once the model is saved
    force: bool

    @classmethod
    def choose(
        cls, data: Dataset, method: Method, out: _Path, checkpoint: _Path, force: bool
    ) -> Self:
        """The paths for the arguments of `boxwood.train`."""
        path = named = None if out is None else Path(out).expanduser()
        if path and path.is_dir():
            named = path / f"{data.name or 'model'}.boxwood"
            path = unused_name(named)
        owns_checkpoint = checkpoint is None
        if owns_checkpoint and named:
            checkpoint = f"{named}.resume"
        state = Path(checkpoint) if checkpoint and method.is_network else None
        return cls(path, state, owns_checkpoint, force)

    def check(self, method: Method, request: SplitRequest, start: object, *, resume: bool) -> None:
        """Refuse, before any training, outputs that would replace something they must not."""
        outputs = [(self.path, model_kind(method.task)), (self.checkpoint, CHECKPOINT)]
        check_outputs(outputs, _input_files(request, start), force=self.force)
        if self.path:
            check_model_name(self.path, force=self.force)
        is_unfinished = self.owns_checkpoint and self.checkpoint and self.checkpoint.exists()
        if is_unfinished and not (resume or self.force):
            raise UsageError(
                f"{self.checkpoint}: holds an unfinished training. "
                "Continue with --resume, or start again with --force."
            )

    def save(self, model: Model, *, may_replace: bool) -> Model:
        """Save the model, and return it with its file. A failure to save is only reported."""
        if self.path is None:
            return model
        path = self.path if may_replace else unused_name(self.path)
        try:
            save_or_rescue(path, partial(model.save, force=self.force))
        except OutputError as error:
            report_failure(Failure(str(path), error))
            return replace(model, source=ModelSource(error.saved_as)) if error.saved_as else model
        if self.checkpoint and self.owns_checkpoint and not model.card.is_unfinished:
            self.checkpoint.unlink(missing_ok=True)
        return replace(model, source=ModelSource(path))


def paths_among(*arguments: object) -> list[Path]:
    """Those of the arguments that are paths, as opposed to None, a model or a data set."""
    return [Path(one).expanduser() for one in arguments if isinstance(one, str | os.PathLike)]


def _input_files(request: SplitRequest, start: object) -> list[Path]:
    files = request.data.files + paths_among(request.split, request.val, start)
    if request.negatives:
        backgrounds = Path(request.negatives).rglob("*.*")
        files += [path for path in backgrounds if path.suffix not in (".boxwood", ".resume")]
    return files
