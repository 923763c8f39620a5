"""Training a model of any task, and saving it."""

import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import cast

from boxwood.api.load import AnyModel
from boxwood.catalog import Method
from boxwood.cluster import connect, temporary_folder_near
from boxwood.data.dataset import Dataset
from boxwood.data.label_checks import unused_labels
from boxwood.errors import NothingLearntError, OutputError, UsageError
from boxwood.io.files import check_outputs, save_or_rescue, unused_name
from boxwood.io.model_file import CHECKPOINT, model_kind
from boxwood.models.model import Model, check_model_name
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.runtime.events import EventHandler, Failure, listening, report_failure
from boxwood.tasks import TASKS
from boxwood.tasks.few_shot import is_few_shot, method_of_start, train_few_shot
from boxwood.tasks.splits import SplitName, SplitRequest
from boxwood.tasks.training import TrainOptions, check_learnt, choose_method, read_for_method

log = logging.getLogger(__name__)

_OptionalPath = str | os.PathLike[str] | None


def train(
    data: Dataset | str | os.PathLike[str],
    method: str = "auto",
    *,
    out: str | os.PathLike[str] | None = None,
    split: SplitName | None = None,
    val: SplitName | Dataset | None = None,
    negatives: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    on_event: EventHandler | None = None,
    **settings: object,
) -> AnyModel:
    """Train a detector on boxes, a classifier on classes, or an anomaly detector on good images.

    After Ctrl-C or `Cancelled`, a network returns its best weights so far, and its card says
    `is_interrupted`. Other methods have no partial result, and let the exception through.

    Args:
        data: A data set, or a path that `read_dataset` opens.
        method: A name from `boxwood methods`, or "auto". With few images and no settings, "auto"
            measures `detr` against the default detector, within the same `minutes`.
        out: A file to save the model in, or a folder in which it is named after the data. It is
            checked before training starts. A model that is unfinished or learnt nothing replaces
            no other, and gets a numbered name. The model's `files` say where it went.
        split: The images to train on, as a split's name or a text file that lists them.
            By default `train`, or else all that are in neither `val` nor `test`.
        val: The images that set thresholds and give the model's own scores. By default the
            split `val`, or else a share of `split` that is held out.
        negatives: A folder of further images that hold none of the objects.
        minutes: The wall-clock time limit; for a network, 5 by default.
            A run that the clock ends is not repeatable.
        steps: Train a network for this many steps, in place of `minutes`.
        checkpoint: A file in which a network's training keeps its state, and which stays. By
            default it is `out` with `.resume` added, which is deleted once the model is saved.
        resume: Continue from the checkpoint. The other arguments must be as they were.
        force: Replace `out` and the checkpoint even if they are files of another kind.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
        cluster: A Ray cluster on which to train a network: "HOST:PORT", "auto" or "local".
        workers: How many share each batch there, with `threads` cores each; by default one for
            each node.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        settings: Changes to the method's settings. `start` takes a model, or a model's path.

    Raises:
        NothingLearntError: If the model scores no better than chance. Its `model` is that model.
    """
    with listening(on_event), ExitStack() as cleanup:
        data = read_for_method(data, method)
        is_unconstrained = method == "auto" and not (settings or resume or checkpoint or cluster)
        if method == "auto":
            method = method_of_start(settings.get("start"), data) or method
        chosen = choose_method(method, data)
        for problem in unused_labels(data, chosen.name):
            log.warning("%s", problem)
        task, request = TASKS[chosen.task], SplitRequest(data, split, val, negatives)
        _check_cluster_options(chosen, cluster, workers)
        output = _choose_output(data, chosen, out, checkpoint, force)
        output.check(chosen, _input_files(request, settings.get("start")), resume=resume)
        if isinstance(start := settings.get("start"), Model):
            # Its own file may have changed since it was loaded, and workers must reach the copy.
            near = (output.checkpoint or Path()) if cluster else Path(gettempdir())
            copy = cleanup.enter_context(temporary_folder_near(near)) / "start.boxwood"
            start.save(copy)
            settings["start"] = copy
        chosen_settings = apply_changes(chosen.defaults, settings)

        options = TrainOptions(seed, minutes, steps, threads, device)
        context = options.start(chosen, output.checkpoint, resume)
        with connect(cluster, device) as nodes:
            splits = task.split(request, context)
            if is_unconstrained and is_few_shot(splits, chosen, context):
                model = train_few_shot(splits, chosen, context)
            elif nodes is None:
                model = task.train(splits, chosen, chosen_settings, context)
            else:
                from boxwood.cluster.training import train_on_cluster  # loads Ray Train

                starts = _paths_among(settings.get("start"))
                nodes.require_shared([splits.train.samples[0].path, *starts])
                train_one = partial(task.train, splits, chosen, chosen_settings)
                model = train_on_cluster(nodes, train_one, context, workers, threads)
        try:
            check_learnt(model, data)
        except NothingLearntError as error:
            error.model = output.save(model, may_replace=False)
            raise
        return cast(AnyModel, output.save(model, may_replace=not model.card.is_unfinished))


@dataclass(frozen=True, slots=True)
class _Output:
    """Where a training's model and checkpoint go."""

    path: Path | None
    checkpoint: Path | None
    owns_checkpoint: bool  # the caller did not name it, so it is deleted once the model is saved
    force: bool

    def check(self, method: Method, inputs: list[Path], *, resume: bool) -> None:
        """Refuse, before any training, outputs that would replace something they must not."""
        outputs = [(self.path, model_kind(method.task)), (self.checkpoint, CHECKPOINT)]
        check_outputs(outputs, inputs, force=self.force)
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


def _choose_output(
    data: Dataset, method: Method, out: _OptionalPath, checkpoint: _OptionalPath, force: bool
) -> _Output:
    path = named = None if out is None else Path(out).expanduser()
    if path and path.is_dir():
        named = path / f"{data.name or 'model'}.boxwood"
        path = unused_name(named)
    owns_checkpoint = checkpoint is None
    if owns_checkpoint and named:
        checkpoint = f"{named}.resume"
    state = Path(checkpoint) if checkpoint and method.is_network else None
    return _Output(path, state, owns_checkpoint, force)


def _check_cluster_options(method: Method, cluster: str | None, workers: int | None) -> None:
    if workers is not None and not (cluster and workers >= 1):
        raise UsageError("--workers needs --cluster, and a number from 1 up.")
    if cluster and not method.is_network:
        raise UsageError(f"--cluster is for networks, and {method.name} is not one. Leave it out.")
    if cluster and method.is_single_machine:
        raise UsageError(f"{method.name} trains on one machine. Leave out --cluster.")


def _paths_among(*arguments: object) -> list[Path]:
    return [Path(one).expanduser() for one in arguments if isinstance(one, str | os.PathLike)]


def _input_files(request: SplitRequest, start: object) -> list[Path]:
    files = request.data.files + _paths_among(request.split, request.val, start)
    if request.negatives:
        backgrounds = Path(request.negatives).rglob("*.*")
        files += [path for path in backgrounds if path.suffix not in (".boxwood", ".resume")]
    return files
