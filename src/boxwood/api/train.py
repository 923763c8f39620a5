"""Training a model of any task, and saving it."""

import logging
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import cast

from boxwood.api.load import AnyModel
from boxwood.cluster import connect, temporary_folder_near
from boxwood.data.dataset import Dataset
from boxwood.data.label_checks import unused_labels
from boxwood.errors import NothingLearntError, UsageError
from boxwood.labelling.from_names import BareImages
from boxwood.labelling.student import as_student, train_fast_model
from boxwood.labelling.teacher import zero_shot_source
from boxwood.models.model import Model
from boxwood.models.own_threshold import THRESHOLD, Threshold, parse_threshold
from boxwood.models.queries import Find
from boxwood.models.settings import apply_changes
from boxwood.runtime.events import EventHandler, listening
from boxwood.structures.roi import PolygonSpecs, RegionOfInterest
from boxwood.tasks import TASKS
from boxwood.tasks.auto import method_to_continue
from boxwood.tasks.loading import as_detector, load_model
from boxwood.tasks.splits import SplitName, SplitRequest
from boxwood.tasks.training import (
    TrainOptions,
    TrainOutput,
    check_cluster_options,
    check_learnt,
    choose_method,
    paths_among,
    read_for_method,
)

log = logging.getLogger(__name__)


def train(
    data: Dataset | str | os.PathLike[str],
    method: str = "auto",
    *,
    find: Find | None = None,
    model: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    split: SplitName | None = None,
    val: SplitName | Dataset | None = None,
    negatives: str | os.PathLike[str] | None = None,
    regions: PolygonSpecs = (),
    ignore: PolygonSpecs = (),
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
        data: A data set, or a path that `read_dataset` opens. With `find`, bare images or video.
        method: A name from `boxwood methods`, or "auto". With few images and no settings, "auto"
            measures `owl-vit` against the default detector, within the same `minutes`.
        find: Names, as for `load`. A zero-shot detector labels the images within `minutes`, and
            the method learns from it. The labels are kept in NAME-labels, beside `out`.
        model: That zero-shot detector, if not the default.
        out: A file to save the model in, or a folder in which it is named after the data. It is
            checked before training starts. A model that is unfinished or learnt nothing replaces
            no other, and gets a numbered name. The model's `files` say where it went.
        split: The images to train on, as a split's name or a text file that lists them.
            By default `train`, or else all that are in neither `val` nor `test`.
        val: The images that set thresholds and give the model's own scores. By default the
            split `val`, or else a share of `split` that is held out.
        negatives: A folder of further images that hold none of the objects.
        regions: For an anomaly detector, polygons as `inspect` takes them. The model keeps them.
        ignore: Likewise, polygons that it never inspects.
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
            `threshold` replaces the one that training chooses, as `Model.with_threshold` does.

    Raises:
        NothingLearntError: If the model scores no better than chance. Its `model` is that model.
    """
    with listening(on_event), ExitStack() as cleanup:
        zero_shot, start = zero_shot_source(find, model), settings.get("start")
        if zero_shot and (split or not isinstance(val, Dataset | None)):
            raise UsageError("--find starts from bare images. Leave out --split and --val.")
        threshold = cast(Threshold | None, settings.pop(THRESHOLD, None))
        images = BareImages.find(data) if zero_shot else None
        data = images.placeholder if images else read_for_method(data, method)
        is_unconstrained = method == "auto" and not (settings or resume or checkpoint or cluster)
        chosen = choose_method(method_to_continue(start) if method == "auto" else method, data)
        for problem in unused_labels(data, chosen.name):
            log.warning("%s", problem)
        task, request = TASKS[chosen.task], SplitRequest(data, split, val, negatives)
        if threshold is not None:  # a wrong one is refused before training
            names = [query.name for query in zero_shot.queries] if zero_shot else data.classes
            parse_threshold(threshold, chosen.task, names)
        roi = RegionOfInterest.parse(regions, ignore)
        if roi and chosen.task != "inspect":
            raise UsageError(
                f"Only an anomaly detector keeps --region and --ignore, and {chosen.name} is none. "
                "Give them to `detect` or `track`."
            )
        check_cluster_options(chosen, cluster, workers)
        output = TrainOutput.choose(data, chosen, out, checkpoint, force)
        output.check(chosen, request, start, resume=resume)
        if isinstance(start, Model):
            # Its own file may have changed since it was loaded, and workers must reach the copy.
            near = (output.checkpoint or Path()) if cluster else Path(gettempdir())
            copy = cleanup.enter_context(temporary_folder_near(near)) / "start.boxwood"
            start.save(copy)
            settings["start"] = copy
        chosen_settings = apply_changes(chosen.defaults, settings)

        options = TrainOptions(seed, minutes, steps, threads, device)
        if images and zero_shot:
            # A run that was stopped while it labelled has no checkpoint yet.
            resume = resume and bool(output.checkpoint and output.checkpoint.is_file())
            options.start(chosen)  # refuses bad options before a download, which is not timed
            teacher = as_detector(load_model(replace(zero_shot, device=device), threads))
        context, started = options.start(chosen, output.checkpoint, resume), time.monotonic()
        if images:
            beside = out or cleanup.enter_context(TemporaryDirectory(prefix="boxwood-"))
            data, notes = images.label(teacher, Path(beside).expanduser(), context)
            request = replace(request, data=data)
        with connect(cluster, device) as nodes:
            splits = replace(task.split(request, context), roi=roi)
            if is_unconstrained and not images:
                trained = train_fast_model(splits, chosen, context, data.unlabelled)
            elif nodes is None:
                trained = task.train(splits, chosen, chosen_settings, context)
            else:
                from boxwood.cluster.training import train_on_cluster  # loads Ray Train

                starts = paths_among(settings.get("start"))
                nodes.require_shared([splits.train.samples[0].path, *starts])
                train_one = partial(task.train, splits, chosen, chosen_settings)
                trained = train_on_cluster(nodes, train_one, context, workers, threads)
        if images:
            trained = as_student(trained, teacher.name, started, notes)
        if threshold is not None:
            trained = trained.with_threshold(threshold)
        try:
            check_learnt(trained, data)
        except NothingLearntError as error:
            error.model = output.save(trained, may_replace=False)
            raise
        return cast(AnyModel, output.save(trained, may_replace=not trained.card.is_unfinished))
