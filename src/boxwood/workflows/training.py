"""From a data set to a calibrated model."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxwood.catalog import Method, method_named
from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import fingerprint
from boxwood.errors import TrainingError, UsageError
from boxwood.learning.calibration import Calibration, calibrate
from boxwood.machine.extras import is_installed, need
from boxwood.machine.threads import limited_to, thread_count
from boxwood.metrics import match, score
from boxwood.model.card import Card, facts_of
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Deadline, Hardware, Job
from boxwood.results import Detections
from boxwood.settings import changed
from boxwood.workflows.dividing import Parts, Split, as_dataset, divide, need_task
from boxwood.workflows.loading import load_with
from boxwood.workflows.pictures import over_pictures
from boxwood.workflows.training_classifiers import train_classifier
from boxwood.workflows.tying import caveats

log = logging.getLogger(__name__)

_LEARNING = 0.95  # of the time; the rest is for calibration
_MINUTES = 5.0  # for a network
_DEFAULTS = {"detect": ("boxes", "anchor-free", "acf"), "classify": ("class folders", "cnn", "bow")}


def train(
    data: Dataset | str | os.PathLike[str],
    method: str = "auto",
    *,
    split: Split | None = None,
    val: Split | Dataset | None = None,
    negatives: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    **settings: object,
) -> Detector | Classifier:
    """Train a detector on boxes, or a classifier on a folder a class.

    Args:
        data: A data set, or a path that `read_dataset` opens.
        method: A name from `boxwood methods`, or "auto".
        split: The pictures to learn from, as a split's name or a text file that lists them.
            By default `train`, or else all that are in neither `val` nor `test`.
        val: The pictures that set thresholds and give the model's own scores. By default the
            split `val`, or else a share of `split` that is held out.
        negatives: A folder of further pictures that hold none of the objects.
        minutes: The most time to take, by the clock; a network takes all of it, 5 by default.
            A run that the clock ends is not repeatable.
        steps: Train a network for this many steps, in place of `minutes`.
        checkpoint: A file in which a network's training keeps its state. It stays afterwards.
        resume: Go on from `checkpoint`. The other arguments must be as they were.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
        settings: Changes to the method's settings.
    """
    data = as_dataset(data)
    chosen, chosen_settings = choose_method(method, settings, data)
    hardware = Hardware(thread_count(threads), device)
    job = job_for(
        chosen, hardware, seed, minutes, steps, Path(checkpoint) if checkpoint else None, resume
    )
    return train_by(chosen, chosen_settings, data, split, val, negatives, job)


def train_by(
    method: Method,
    settings: object,
    data: Dataset,
    split: Split | None,
    val: Split | Dataset | None,
    negatives: str | os.PathLike[str] | None,
    job: Job,
) -> Detector | Classifier:
    if method.task == "detect":
        parts = divide(data, split, val, negatives, job)
        if start := getattr(settings, "start", None):
            parts = _continuing(parts, Path(start).expanduser(), job)
        return train_on(parts, method, settings, job)
    if negatives is not None:
        raise UsageError("--negatives is for detectors. Give a classifier those as a class folder.")
    return train_classifier(data, split, val, method, settings, job)


def _continuing(parts: Parts, start: Path, job: Job) -> Parts:
    """What an earlier model has seen, the one that continues from it has seen too."""
    earlier = load_with(start, {}, job.threads, "cpu").fingerprints
    _, prints = over_pictures(parts.val, fingerprint, "Reading", job.threads)
    notes = (*parts.notes, *caveats(np.stack(prints), earlier, len(prints)))
    return replace(
        parts, fingerprints=np.unique(np.vstack([parts.fingerprints, earlier]), axis=0), notes=notes
    )


def choose_method(name: str, changes: Mapping[str, object], data: Dataset) -> tuple[Method, object]:
    """A method that suits the data, and its settings with `changes`."""
    if name == "auto":
        labels, network, other = _DEFAULTS[data.task]
        name, why = (network, "") if is_installed("neural") else (other, " without [neural]")
        log.info("Method: %s, the default for %s%s.", name, labels, why)
    method = method_named(name)
    need_task(data, method.task)
    need(method.extra, f"The method {method.name}")
    return method, changed(method.defaults, changes)


def job_for(
    method: Method,
    hardware: Hardware,
    seed: int,
    minutes: float | None,
    steps: int | None = None,
    checkpoint: Path | None = None,
    resume: bool = False,
) -> Job:
    """The time starts now."""
    if method.extra != "neural":
        if steps is not None or resume:
            raise UsageError(
                f"--steps and --resume are for networks, and {method.name} is none. "
                "Bound its training with --minutes."
            )
        return Job(seed, hardware, Deadline.after(minutes))
    if minutes is not None and steps is not None:
        raise UsageError("Give either --minutes or --steps.")
    if resume and checkpoint and not checkpoint.is_file():
        raise TrainingError(
            f"{checkpoint}: does not exist, so there is nothing to resume. "
            "Give the earlier run's --out, or start again without --resume."
        )
    deadline = Deadline.after(_MINUTES if minutes is None and steps is None else minutes)
    return Job(seed, hardware, deadline, steps, checkpoint, resume)


def train_on(parts: Parts, method: Method, settings: object, job: Job) -> Detector:
    started = time.monotonic()
    classes = parts.train.classes
    with limited_to(1):  # the work is spread over pictures and trees, not inside BLAS
        learning = replace(job, deadline=job.deadline.share(_LEARNING))
        finder, history = method.detecting.train(parts.train, parts.val, settings, learning)
        card = Card(method.name, classes, (Calibration(),) * len(classes), white=parts.white)
        model = Detector(finder, card, job.threads, parts.fingerprints)
        val, raw = over_pictures(parts.val, model.raw, "Validating", job.threads)
        model = replace(
            model, card=replace(card, calibrations=_calibrations(model, parts, val, raw))
        )

    found = [model.calibrated(one, threshold=0) for one in raw]
    scores = score([sample.truth for sample in val], found, classes)
    training = facts_of(parts.train, job, history, started)
    notes = filter(None, [history.cut_short, *parts.notes, *scores.notes])
    validation = replace(scores, notes=tuple(notes)).as_dict()
    return replace(model, card=replace(model.card, training=training, validation=validation))


def _calibrations(
    model: Detector, parts: Parts, val: Dataset, raw: list[Detections]
) -> tuple[Calibration, ...]:
    fitted = _fit(val, raw)
    unseen = np.flatnonzero((val.object_counts() == 0) & (parts.train.object_counts() > 0))
    if len(unseen):
        log.warning(
            "No validation picture shows %s, so thresholds there come from training pictures.",
            ", ".join(model.classes[label] for label in unseen),
        )
        showing = parts.train.subset(
            s for s in parts.train if np.isin(s.truth.labels, unseen).any()
        )
        from_training = _fit(*over_pictures(showing, model.raw, "Calibrating", model.threads))
        for label in unseen:
            fitted[label] = from_training[label]
    return tuple(fitted)


def _fit(data: Dataset, raw: list[Detections]) -> list[Calibration]:
    matches = match([sample.truth for sample in data], raw, len(data.classes))
    judged = matches.hits | matches.false_alarms
    return [
        calibrate(matches.scores[rows], matches.hits[rows], int(objects))
        for label, objects in enumerate(matches.objects.sum(axis=0))
        for rows in [judged & (matches.labels == label)]
    ]
