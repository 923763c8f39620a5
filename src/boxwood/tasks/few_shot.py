"""What "auto" does with few images: measuring a pretrained detector against the default method.

Two or three held-out images are too few to decide alone. So a quick linear probe of the pretrained
detector is cross-validated on the training images first, which makes one method the favourite. The
favourite gets most of the time, and loses only if the other beats it by both of the probe's scores.
"""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset
from boxwood.errors import ModelError
from boxwood.io.model_file import read_model_file
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.models.source import ModelSource
from boxwood.models.time_budget import Share
from boxwood.runtime.extras import is_installed
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS
from boxwood.tasks.splits import Splits

log = logging.getLogger(__name__)

PROBE_SETTINGS = {"views": 1, "fine_tune": False}  # one pass over the images

_FEW_IMAGES = 40  # training images with objects
_MIN_SECONDS = 20.0  # less is not worth dividing
_MIN_TRAINING_SECONDS = 5.0
_MIN_COMPARED_IMAGES = 4  # where validation has that many
_FAVOURITE_AP = 0.55  # cross-validated; from here on the pretrained detector is the favourite
_MARGIN = 0.05  # of AP, by which it must win otherwise, since it is far larger and slower


def method_of_start(start: object, data: Dataset) -> str | None:
    """The few-shot method, if `start` is a model that only it can continue from."""
    name = TASKS[data.task].few_shot_method
    if isinstance(start, Model):
        return name if start.method == name else None
    if not isinstance(start, str | os.PathLike) or not Path(start).expanduser().is_file():
        return None
    card = read_model_file(Path(start).expanduser())[1].get("card", {})
    return name if card.get("method") == name else None


def is_few_shot(splits: Splits, default: Method, context: TrainContext) -> bool:
    """Whether the task has a few-shot method, and this training is one to measure it in."""
    name = TASKS[default.task].few_shot_method
    if not (name and default.is_network and is_installed(METHODS[name].extra)):
        return False
    has_time = not context.steps and context.with_margin().seconds_left() >= _MIN_SECONDS
    return has_time and has_few_images(splits.train)


def has_few_images(train: Dataset) -> bool:
    """Whether there are few enough training images to try the few-shot method."""
    return len(_with_objects(train)) <= _FEW_IMAGES


def is_favourite(probe: Model) -> bool:
    """Whether the pretrained detector did well enough in cross-validation to be preferred."""
    return _cross_validated_ap(probe) >= _FAVOURITE_AP


def probe_wins(probe: Model, default_ap: float) -> bool:
    """Whether to take the probe over a default model with this AP on the same held-out images."""
    scores = float(probe.card.validation["ap"]), _cross_validated_ap(probe)
    if is_favourite(probe):
        return default_ap < max(scores)
    return default_ap + _MARGIN < min(scores)


def _cross_validated_ap(probe: Model) -> float:
    return float(probe.card.training["chosen"].get("cross_validated_ap") or 0.0)


def train_few_shot(splits: Splits, default: Method, context: TrainContext) -> Model:
    """Train the few-shot method or `default`, whichever measures better, within the deadline."""
    started, task = time.monotonic(), TASKS[default.task]
    model = _train_better_method(splits, default, METHODS[str(task.few_shot_method)], context)
    facts = model.card.training
    facts = facts | {"seconds": round(time.monotonic() - started, 1)}
    return replace(model, card=replace(model.card, training=facts))


def _train_better_method(
    splits: Splits, default: Method, rival: Method, context: TrainContext
) -> Model:
    task, compared = TASKS[default.task], _compared_images(splits)

    def train(method: Method, share: float = 1.0, **changes: object) -> Model:
        seconds = max(share * context.seconds_left(), _MIN_TRAINING_SECONDS)
        # "auto" resumes as the default method, so only that one's full training keeps a checkpoint.
        checkpoint = context.checkpoint if method is default and share == 1 else None
        own_context = replace(context.lasting(seconds), checkpoint=checkpoint)
        own_splits = splits if share == 1 else replace(splits, val=compared)
        return task.train(own_splits, method, replace(method.defaults, **changes), own_context)

    images = plural(len(_with_objects(splits.train)), "training image")
    log.info("With only %s, %s is measured against %s.", images, rival.name, default.name)
    try:
        context = _after_download(rival, context)
        probe = train(rival, Share.PROBE, **PROBE_SETTINGS)
    except ModelError as error:
        log.warning("Taking %s, since %s is not available: %s", default.name, rival.name, error)
        return train(default)
    held_out_ap = probe.card.validation["ap"]
    cross_validated_ap = _cross_validated_ap(probe)

    def announce(winner: Method, default_ap: float, trial: str) -> None:
        log.info(
            "Taking %s. On %s, %s has AP %.2f%s and %s %.2f; cross-validated, %s has %.2f.",
            *(winner.name, plural(len(compared), "held-out image"), default.name, default_ap),
            *(trial, rival.name, held_out_ap, rival.name, cross_validated_ap),
        )
        if winner is rival:
            log.info(
                "It is large and slow. To teach a fast student, let it label more images with "
                "`boxwood label IMAGES --model MODEL --out DIR`, then run "
                "`boxwood train DIR --method %s`.",
                default.name,
            )

    if is_favourite(probe):
        trial = train(default, Share.TRIAL)
        if trial.card.is_interrupted:
            raise KeyboardInterrupt  # neither model is the one that was asked for
        if probe_wins(probe, trial.card.validation["ap"]):
            announce(rival, trial.card.validation["ap"], " after a short trial")
            has_time = context.seconds_left() > 1.5 * probe.card.training["seconds"]
            return train(rival) if has_time else probe
    model = train(default)
    if model.card.is_interrupted:
        return model
    default_ap = task.evaluate_model(model, compared).scores().as_dict()["ap"]
    rival_wins = min(held_out_ap, cross_validated_ap) > default_ap + _MARGIN
    announce(rival if rival_wins else default, default_ap, "")
    return probe if rival_wins else model


def _after_download(method: Method, context: TrainContext) -> TrainContext:
    """Fetch the method's weights. The deadline moves by that time, which is spent only once."""
    from boxwood.nn.pretrained import download  # loads PyTorch

    seconds = context.seconds_left()
    if repository := ModelSource(method.defaults.start).repository:
        download(repository)
    return context.lasting(seconds)


def _compared_images(splits: Splits) -> Dataset:
    """Validation images for both methods: few, since the pretrained detector is slow."""
    samples = _with_objects(splits.val).samples
    count = min(max(len(_with_objects(splits.train)) // 4, _MIN_COMPARED_IMAGES), len(samples))
    return splits.val.subset(samples[n * len(samples) // count] for n in range(count))


def _with_objects(data: Dataset) -> Dataset:
    return data.subset(sample for sample in data if len(sample.object_labels))
