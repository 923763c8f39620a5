"""What the studio's background process does: short rounds of training, proposals and scores."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset, TaskName
from boxwood.data.label_checks import unused_labels
from boxwood.data.loading import map_readable
from boxwood.data.phash import phash
from boxwood.data.project.dataset import labelled_dataset
from boxwood.data.project.records import LabelsVersion
from boxwood.errors import (
    DataError,
    ModelError,
    NothingLearntError,
    PictureError,
    TrainingError,
    UsageError,
)
from boxwood.io.files import reporting_write_errors
from boxwood.io.images import read_image
from boxwood.labelling.active_learning import Proposal, propose, with_fewest_edits
from boxwood.labelling.by_name import NameSearch, needs_download
from boxwood.labelling.held_out import HeldOutSplit, extend_split
from boxwood.labelling.store import Store
from boxwood.labelling.student import train_fast_model
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.runtime.events import reporting_output_failure
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count
from boxwood.runtime.worker import NICENESS
from boxwood.tasks import TASKS, auto
from boxwood.tasks.loading import load_model
from boxwood.tasks.splits import SplitRequest
from boxwood.tasks.training import TrainOptions, check_learnt, choose_method

log = logging.getLogger(__name__)

FOLDER = "models"  # within the project's

_MAX_STEPS = 1000  # of a round, unless the settings ask for more
_ROUND_MINUTES = 0.5  # for methods without steps
_PROBE_MINUTES = 2.0  # only a limit: a probe ends when it has seen each image once
_THRESHOLD_IMAGES = 10  # held-out ones first; few, since the proposals wait for them
_COMPARISON_GROWTH = 4  # methods are compared again when the images have grown this many times


@dataclass(frozen=True, slots=True)
class LoopSettings:
    """When and how the studio trains."""

    automatic: bool = True  # if not, a round starts only when it is asked for
    first_round: int = 5  # finished images, or fewer crowded ones
    growth: float = 1.6  # the next round starts with this many times the images of the last
    method: str = "auto"
    steps: int = 200  # of a network's round, which gets one more for each training image
    settings: Mapping[str, Any] = field(default_factory=dict)  # of a method that is named
    threads: int = max(thread_count(None) - 1, 1)
    niceness: int = NICENESS  # of the background process; 0 is the normal priority

    @classmethod
    def parse(cls, changes: Mapping[str, Any]) -> Self:
        """The defaults with the changes in `run_studio`'s `training`, which are checked."""
        known = [one.name for one in fields(cls)]
        if unknown := sorted(changes.keys() - known):
            raise UsageError(f"training has no key {unknown[0]}. Choose from {', '.join(known)}.")
        try:
            parsed = msgspec.convert(changes, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"training is not valid: {error}.") from None
        if options := parsed.settings.keys() & {one.name for one in fields(TrainOptions)}:
            key = min(options)
            remedy = f'Give training={{"{key}": ...}}.' if key in known else "Leave it out."
            raise UsageError(f"{key} is not a setting of a method. {remedy}")
        return parsed


@dataclass(frozen=True, slots=True)
class Round:
    """One training, and its model."""

    number: int  # from 1
    images: int  # finished ones, the held-out ones included
    method: str
    class_ids: dict[str, int]  # by the names that the classes had then
    score: float | None
    held_out: int  # the images that `score` is from
    seconds: float
    compared_at: int  # `images` when the method was last chosen by measuring; 0 if never
    scored_on: str | None = None  # a digest of the images and labels that `score` is from
    labels_version: LabelsVersion | None = None  # of the project, when it was trained

    def is_comparable(self, other: Self) -> bool:
        return (self.held_out, self.scored_on) == (other.held_out, other.scored_on)

    def model_path(self, folder: Path) -> Path:
        return folder / f"round-{self.number}.boxwood"


@dataclass(frozen=True, slots=True)
class FinalModel:
    """The model that the user downloads."""

    number: int  # from 1
    images: int
    method: str
    score: float | None
    changes: int  # the project's count of edits when it was trained
    labels_version: LabelsVersion | None = None

    def model_path(self, folder: Path) -> Path:
        return folder / f"final-{self.number}.boxwood"

    def report_path(self, folder: Path) -> Path:
        return folder / f"final-{self.number}.html"


def train_round(
    project: Path, split: HeldOutSplit, last: Round | None, settings: LoopSettings
) -> tuple[Round, HeldOutSplit]:
    """Train on the finished images, continuing from the last round, and save the model."""
    started, folder = time.monotonic(), _models_folder(project)
    data, class_ids, _, version = _read_labels(project)
    split, training, held_out = _split_data(data, split, settings.threads)
    training = _without_stray_shapes(training, settings)
    start = last.model_path(folder) if last else None
    trainer = _RoundTrainer(training, held_out, settings, last, start, _may_try_few_shot(project))
    is_comparing = trainer.may_try_few_shot and _is_comparison_due(last, len(data))
    try:
        model = trainer.train_best(is_comparing)
    except NothingLearntError:
        raise TrainingError(
            f"The model learnt nothing from {plural(len(training), 'image')}: it does no better "
            "than chance on the held-out ones. Label more, and check that the labels agree."
        ) from None
    if isinstance(model, Detector):
        model = with_fewest_edits(model, [*held_out, *training][:_THRESHOLD_IMAGES])
    compared_at = last.compared_at if last else 0
    done = Round(
        number=last.number + 1 if last else 1,
        images=len(data),
        method=model.method,
        class_ids={name: class_ids[name] for name in model.classes},
        score=model.card.validation[metric_of(model.card.task)],
        held_out=len(held_out),
        seconds=round(time.monotonic() - started, 1),
        compared_at=len(data) if is_comparing else compared_at,
        scored_on=_digest(held_out, class_ids),
        labels_version=version,
    )
    model.save(done.model_path(folder), force=True)
    return done, split


def train_final(
    project: Path,
    split: HeldOutSplit,
    number: int,
    minutes: float,
    settings: LoopSettings,
    winner: str | None = None,
) -> tuple[FinalModel, HeldOutSplit]:
    """Train a model anew as `boxwood train` does, and write its report on the held-out images.

    `winner` is the large method that the rounds have come to use, if any.
    """
    folder = _models_folder(project)
    data, _, changes, version = _read_labels(project)
    split, training, held_out = _split_data(data, split, settings.threads)
    training = _without_stray_shapes(training, settings)
    if training.common_shapes():
        winner = None  # it learns only boxes
    options = TrainOptions(minutes=minutes, threads=settings.threads)
    name = settings.method
    if name == "auto" and not (winner or _may_try_few_shot(project)):
        name = choose_method(name, training).name
    model = _train_model(training, held_out, name, options, settings.settings, winner)
    score = model.card.validation[metric_of(data.task)]
    final = FinalModel(number, len(data), model.method, score, changes, version)
    model.save(final.model_path(folder), force=True)
    evaluation = TASKS[data.task].evaluate_model(model, held_out)
    report, title = final.report_path(folder), f"{model.name} on {project.name}"
    with reporting_output_failure(report):
        evaluation.write_report(report, title, model, evaluation.scores())
    return final, split


def rescore(project: Path, split: HeldOutSplit, earlier: Round, threads: int) -> Round:
    """An earlier round, scored on the current held-out images for the classes that it knew."""
    data, class_ids, _, _ = _read_labels(project)
    _, data = split.divide(data)
    old_names = {class_id: name for name, class_id in earlier.class_ids.items()}
    data = data.with_classes(name for name in data.classes if class_ids[name] in old_names)
    digest = _digest(data, class_ids)
    data = data.rename_classes({name: old_names[class_ids[name]] for name in data.classes})
    model = load_model(ModelSource(earlier.model_path(project / FOLDER)), threads)
    scores = TASKS[data.task].evaluate_model(model, data).scores().as_dict()
    score = scores[metric_of(data.task)]
    return replace(earlier, score=score, held_out=len(data), scored_on=digest)


def propose_images(
    project: Path, done: Round, paths: Sequence[Path], threads: int
) -> list[Proposal | PictureError]:
    """A round's proposal for each image, or the reason that it cannot be read."""
    model_path = done.model_path(project / FOLDER)
    model = _load_once(model_path, model_path.stat().st_mtime_ns, threads)
    results: list[Proposal | PictureError] = []
    for path in paths:
        try:
            results.append(propose(model, read_image(path, white=model.card.white)))
        except PictureError as error:
            results.append(error)
    return results


def metric_of(task: TaskName) -> str:
    """The key of the score that a task's rounds report."""
    return next(iter(TASKS[task].metrics))


@lru_cache(maxsize=1)
def _load_once(path: Path, modified: int, threads: int) -> Model:
    """`modified` keeps the cache from answering for a file that has been replaced."""
    return load_model(ModelSource(path), threads)


def _models_folder(project: Path) -> Path:
    folder = project / FOLDER
    with reporting_write_errors(folder):
        folder.mkdir(exist_ok=True)
        for unfinished in folder.glob(".boxwood-*"):  # left by a training that was killed
            unfinished.unlink()
    return folder


def _is_comparison_due(last: Round | None, images: int) -> bool:
    """More images favour the default method, so once it has won, no time goes to its rival."""
    if not (last and last.compared_at):
        return True
    return auto.is_few_shot(last.method) and images >= _COMPARISON_GROWTH * last.compared_at


def _may_try_few_shot(project: Path) -> bool:
    """That method starts from the zero-shot detector, whose download the user must agree to."""
    with Store(project, snapshot=True) as store:
        return NameSearch.of(store) is not None or not needs_download()


class _Labels(NamedTuple):
    """One snapshot of a project."""

    data: Dataset  # the finished images
    class_ids: dict[str, int]  # by name
    changes: int  # the count of edits
    version: LabelsVersion


def _read_labels(project: Path) -> _Labels:
    with Store(project, snapshot=True) as store:
        class_ids = {one.name: one.id for one in store.classes()}
        return _Labels(labelled_dataset(store), class_ids, store.changes, store.labels_version)


def _digest(data: Dataset, class_ids: Mapping[str, int]) -> str:
    """A hash of the images' names and labels, which renaming a class does not change."""
    return data.rename_classes({name: str(class_ids[name]) for name in data.classes}).digest()


def _split_data(
    data: Dataset, split: HeldOutSplit, threads: int
) -> tuple[HeldOutSplit, Dataset, Dataset]:
    """The split extended by the new images, its training images, and its held-out images."""
    if data.splits.get("train"):  # an imported set's own splits are respected
        tested = {sample.name for sample in data.splits.get("test", ())}
        validated = {sample.name for sample in data.splits.get("val", ())}
        split = replace(split, held_out=split.held_out | (validated - split.trained))
        data = data.subset(sample for sample in data if sample.name not in tested)
    least = TASKS[data.task].fewest_examples
    data = data.with_classes(name for name, n in data.counts_by_name().items() if n >= least)
    if not data.classes:
        raise DataError(f"No class has {plural(least, 'example')} yet. Label more images.")
    data, hashes = map_readable(data, phash, "Reading", threads)
    split = extend_split(split, data, np.stack(hashes))
    return split, *split.divide(data)


def _without_stray_shapes(data: Dataset, settings: LoopSettings) -> Dataset:
    """A model would propose poor masks from a few outlines, and accepting would keep them."""
    is_asked_for = settings.method == "mask-rcnn" or "shapes" in settings.settings
    return data if is_asked_for else data.with_shapes(data.common_shapes())


def _train_model(
    training: Dataset,
    held_out: Dataset,
    name: str,
    options: TrainOptions,
    changes: Mapping[str, object],
    winner: str | None = None,
) -> Model:
    """Train the named method, or with "auto" the best one, with changes to its settings."""
    method, task = choose_method(name, training), TASKS[training.task]
    for problem in unused_labels(training, method.name):
        log.warning("%s", problem)
    settings, context = apply_changes(method.defaults, changes), options.start(method)
    splits = task.split(SplitRequest(training, val=held_out), context)
    if name == "auto" and not changes:
        model = train_fast_model(splits, method, context, training.unlabelled, winner)
    else:
        model = task.train(splits, method, settings, context)
    check_learnt(model, training)
    return model


@dataclass(frozen=True, slots=True)
class _RoundTrainer:
    training: Dataset
    held_out: Dataset
    settings: LoopSettings
    last: Round | None
    start: Path | None  # the last round's model
    may_try_few_shot: bool = True
    _models: dict[str, Model] = field(default_factory=dict)  # by method, so each is trained once

    def train_best(self, is_comparing: bool) -> Model:
        """Train the last round's method or, if `is_comparing`, the one that measures better."""
        method = choose_method(self.settings.method, self.training)
        if self.settings.method != "auto":
            return self._train(method)
        if not self.may_try_few_shot:
            return self.train(method)
        previous = self.last.method if self.last else None
        return auto.train_best(
            self, method, self.training, previous=previous, may_switch=is_comparing
        )

    def probe(self, method: Method) -> Model:
        return self._fit(method, {}, minutes=_PROBE_MINUTES)

    def trial(self, method: Method) -> Model | None:
        """A round is short already. The first has no trial, since the user is waiting for it."""
        return self.train(method) if self.last else None

    def train(self, method: Method) -> Model:
        if method.name not in self._models:
            self._models[method.name] = self._train_available(method)
        return self._models[method.name]

    def improve(self, probe: Model) -> Model:
        return probe

    def held_out_ap(self, model: Model) -> float:
        return float(model.card.validation["ap"])

    def _train_available(self, method: Method) -> Model:
        """Train the method or, if its weights cannot be downloaded, one that needs none."""
        fallback = METHODS[TASKS[method.task].default_methods[-1]]
        try:
            return self._train(method)
        except ModelError as error:
            if method is fallback:
                raise
            log.warning("Taking %s, since %s failed: %s", fallback.name, method.name, error)
            return self._train(fallback)

    def _train(self, method: Method) -> Model:
        changes = dict(self.settings.settings)
        if not method.is_network:
            return self._fit(method, changes, minutes=_ROUND_MINUTES)
        steps = self.settings.steps + len(self.training)
        if self.last and self.last.method != method.name:
            steps *= 2  # it starts afresh, without the earlier rounds' training
        elif self.start and self.start.is_file() and hasattr(method.defaults, "start"):
            changes |= {"start": self.start, "drop_classes": True}
        steps = min(steps, max(_MAX_STEPS, self.settings.steps))
        return self._fit(method, changes, steps=steps)

    def _fit(self, method: Method, changes: Mapping[str, object], **limit: Any) -> Model:
        seed = self.last.number if self.last else 0
        options = TrainOptions(seed, threads=self.settings.threads, **limit)
        return _train_model(self.training, self.held_out, method.name, options, changes)
