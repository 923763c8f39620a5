"""Which method "auto" takes where images are few: the task's default, or its few-shot method.

Two or three held-out images are too few to decide alone. So a quick run of the few-shot method,
the probe, is also cross-validated on the training images. If it does well there, the default gets
only a short trial, and must match the probe's better score. Otherwise the default is trained in
full, and is taken unless the mean of the probe's scores is clearly higher.
"""

import logging
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Protocol

from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset
from boxwood.errors import ModelError, NothingLearntError
from boxwood.io.model_file import read_model_file
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.models.queries import parse_queries
from boxwood.models.source import ModelSource
from boxwood.models.time_budget import Share
from boxwood.runtime.extras import is_installed
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS
from boxwood.tasks.loading import load_model
from boxwood.tasks.splits import Splits

log = logging.getLogger(__name__)

_FEW_IMAGES = 40  # training images with objects
_MIN_SECONDS = 20.0  # with less, only the default is trained
_MIN_RUN_SECONDS = 5.0
_MIN_COMPARED_IMAGES = 4  # where validation has that many
_PROMISING_AP = 0.55  # cross-validated; from here on the default gets only a trial
_MARGIN = 0.02  # of AP, by which the probe must win otherwise, since it is far larger and slower


class Runs(Protocol):
    """How a caller trains the candidates: by the clock, or by steps as the studio does."""

    def probe(self, method: Method) -> Model:
        """Train the few-shot method briefly."""

    def trial(self, method: Method) -> Model | None:
        """Train the default briefly. None takes a promising probe without a comparison."""

    def train(self, method: Method) -> Model:
        """Train a method in full."""

    def improve(self, probe: Model) -> Model:
        """The model to keep once the probe has beaten the trial."""

    def held_out_ap(self, model: Model) -> float:
        """The default's AP on the images that validated the probe."""


def train_best(
    runs: Runs,
    default: Method,
    train: Dataset,
    *,
    previous: str | None = None,
    may_switch: bool = True,
) -> Model:
    """Train the default or the few-shot method, whichever measures better.

    Args:
        previous: The method that an earlier call took, which competes however many images there
            now are.
        may_switch: If not, that method is kept without a comparison.
    """
    if not (name := _rival_of(default, train)):
        return runs.train(default)
    images = len(_with_objects(train))
    was_few_shot = previous is not None and is_few_shot(previous)
    if not was_few_shot and not (may_switch and images <= _FEW_IMAGES):
        return runs.train(default)
    if may_switch:
        count = plural(images, "training image")
        log.info("With %s, %s is measured against %s.", count, name, default.name)
    try:
        probe = runs.probe(METHODS[name])
    except (ModelError, NothingLearntError) as error:
        log.warning("Taking %s, since %s failed: %s", default.name, name, error)
        return runs.train(default)
    try:
        return _compare(runs, default, probe) if may_switch else probe
    except NothingLearntError:
        return probe


def will_compare(default: Method, train: Dataset, context: TrainContext) -> bool:
    """Whether `train_best_in_time` would measure a large method against the default."""
    is_few = len(_with_objects(train)) <= _FEW_IMAGES
    return is_few and bool(_rival_of(default, train)) and _has_time_to_compare(context)


def _rival_of(default: Method, train: Dataset) -> str | None:
    """The few-shot method, if it can be used. It learns only boxes."""
    name = TASKS[default.task].few_shot_method
    is_available = name and default.is_network and is_installed(METHODS[name].extra)
    return name if is_available and not train.common_shapes() else None


def _has_time_to_compare(context: TrainContext) -> bool:
    return not context.steps and context.with_margin().seconds_left() >= _MIN_SECONDS


def _compare(runs: Runs, default: Method, probe: Model) -> Model:
    scores = {"held-out": probe.card.validation["ap"]}
    if (ap := probe.card.training["chosen"].get("cross_validated_ap")) is not None:
        scores["cross-validated"] = ap  # a single image has none

    def announce(winner: str, default_score: str) -> None:
        own = " and ".join(f"{kind} AP {ap:.2f}" for kind, ap in scores.items())
        message = "Taking %s: %s has held-out AP %s, and %s has %s."
        log.info(message, winner, default.name, default_score, probe.method, own)

    if scores.get("cross-validated", 0) >= _PROMISING_AP:
        if (trial := runs.trial(default)) is None:
            return probe
        if trial.card.is_interrupted:
            raise KeyboardInterrupt  # neither model is the one that was asked for
        if (ap := runs.held_out_ap(trial)) < max(scores.values()):
            announce(probe.method, f"{ap:.2f} after a short trial")
            return runs.improve(probe)
    model = runs.train(default)
    if model.card.is_interrupted:
        return model
    ap = runs.held_out_ap(model)
    winner = probe if fmean(scores.values()) > ap + _MARGIN else model
    announce(winner.method, f"{ap:.2f}")
    return winner


def is_few_shot(method: str) -> bool:
    """Whether this is a large method for few images. No other method can continue its models."""
    return method in METHODS and METHODS[method].is_few_shot


def method_to_continue(start: object) -> str:
    """The method of the model or the file `start`, if only that can continue it; else "auto"."""
    method = start.method if isinstance(start, Model) else ""
    if isinstance(start, str | os.PathLike) and Path(start).expanduser().is_file():
        method = read_model_file(Path(start).expanduser())[1].get("card", {}).get("method")
    return method if is_few_shot(method) else "auto"


def train_best_in_time(splits: Splits, default: Method, context: TrainContext) -> Model:
    """`train_best`, with all of its runs inside one time limit."""
    if not _has_time_to_compare(context):
        return TASKS[default.task].train(splits, default, default.defaults, context)
    started = time.monotonic()
    model = train_best(_TimedRuns(splits, default, context), default, splits.train)
    facts = model.card.training | {"seconds": round(time.monotonic() - started, 1)}
    return replace(model, card=replace(model.card, training=facts))


@dataclass(slots=True)
class _TimedRuns:
    """Runs that each take a share of the time that is left."""

    splits: Splits
    default: Method
    context: TrainContext

    def probe(self, method: Method) -> Model:
        from boxwood.models.pretrained import PretrainedFiles  # loads ONNX Runtime

        source = ModelSource(method.defaults.start, queries=parse_queries("object"))
        if not PretrainedFiles(source).is_downloaded:  # downloading and converting do not count
            seconds = self.context.seconds_left()
            try:
                load_model(source, self.context.threads)
            finally:
                self.context = self.context.lasting(seconds)
        return self._run(method, self._compared_splits(), Share.PROBE)

    def trial(self, method: Method) -> Model:
        return self._run(method, self._compared_splits(), Share.TRIAL)

    def train(self, method: Method) -> Model:
        return self._run(method, self.splits, 1.0)

    def improve(self, probe: Model) -> Model:
        facts = probe.card.training
        saw_every_image = facts["chosen"]["images"] >= len(_with_objects(self.splits.train))
        is_complete = saw_every_image and len(self._compared_splits().val) == len(self.splits.val)
        has_time = self.context.seconds_left() > 1.5 * facts["seconds"]
        return self.train(METHODS[probe.method]) if has_time and not is_complete else probe

    def held_out_ap(self, model: Model) -> float:
        evaluation = TASKS[self.default.task].evaluate_model(model, self._compared_splits().val)
        return float(evaluation.scores().as_dict()["ap"])

    def _run(self, method: Method, splits: Splits, share: float) -> Model:
        context = self.context.lasting(max(share * self.context.seconds_left(), _MIN_RUN_SECONDS))
        if method is not self.default or share < 1:  # "auto" resumes as the default's full run
            context = replace(context, checkpoint=None)
        return TASKS[method.task].train(splits, method, method.defaults, context)

    def _compared_splits(self) -> Splits:
        """With only a few validation images, since the few-shot method is slow."""
        train, val = _with_objects(self.splits.train), _with_objects(self.splits.val)
        count = min(max(len(train) // 4, _MIN_COMPARED_IMAGES), len(val))
        chosen = val.subset(val.samples[n * len(val) // count] for n in range(count))
        return replace(self.splits, val=chosen)


def _with_objects(data: Dataset) -> Dataset:
    return data.subset(sample for sample in data if len(sample.object_labels))
