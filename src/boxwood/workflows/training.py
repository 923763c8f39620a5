"""From a data set to a calibrated model."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from boxwood.catalog import Method, method_named
from boxwood.data.dataset import Dataset
from boxwood.learning.calibration import Calibration, calibrate
from boxwood.machine.threads import limited_to, thread_count
from boxwood.metrics import match, score
from boxwood.model.card import Card
from boxwood.model.detector import Detector
from boxwood.model.family import Deadline, Job
from boxwood.results import Detections
from boxwood.settings import changed
from boxwood.workflows.dividing import Parts, Split, as_dataset, divide
from boxwood.workflows.pictures import over_pictures

log = logging.getLogger(__name__)

_LEARNING = 0.95  # of the time; the rest is for calibration


def train(
    data: Dataset | str | os.PathLike[str],
    method: str = "auto",
    *,
    split: Split | None = None,
    val: Split | Dataset | None = None,
    negatives: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    **settings: object,
) -> Detector:
    """Train a detector.

    Args:
        data: A data set, or a path that `read_dataset` opens.
        method: A name from `boxwood methods`, or "auto".
        split: The pictures to learn from, as a split's name or a text file that lists them.
            By default `train`, or else all that are in neither `val` nor `test`.
        val: The pictures that set thresholds and give the model's own scores. By default the
            split `val`, or else a share of `split` that is held out.
        negatives: A folder of further pictures that hold none of the objects.
        minutes: The most time to take, by the clock. A run that this cuts short is not repeatable.
        threads: Cores to use; all of them if not given. The model does not depend on it.
        settings: Changes to the method's settings.
    """
    chosen, chosen_settings = choose_method(method, settings)
    job = Job(seed, thread_count(threads), Deadline.after(minutes))
    parts = divide(as_dataset(data), split, val, negatives, job)
    return train_on(parts, chosen, chosen_settings, job)


def choose_method(name: str, changes: Mapping[str, object]) -> tuple[Method, object]:
    """A method, and its settings with `changes`."""
    method = method_named("acf" if name == "auto" else name)
    settings = changed(method.defaults, changes)
    if name == "auto":
        log.info("Method: %s, the default for boxes.", method.name)
    return method, settings


def train_on(parts: Parts, method: Method, settings: object, job: Job) -> Detector:
    started = time.monotonic()
    classes = parts.train.classes
    with limited_to(1):  # the work is spread over pictures and trees, not inside BLAS
        learning = replace(job, deadline=job.deadline.share(_LEARNING))
        finder = method.module.train(parts.train, parts.val, settings, learning)
        card = Card(method.name, classes, (Calibration(),) * len(classes), white=parts.white)
        model = Detector(finder, card, job.threads, parts.fingerprints)
        val, raw = over_pictures(parts.val, model.raw, "Validating", job.threads)
        model = replace(
            model, card=replace(card, calibrations=_calibrations(model, parts, val, raw))
        )

    found = [model.calibrated(one, threshold=0) for one in raw]
    scores = score([sample.truth for sample in val], found, classes)
    training = {
        "data": parts.train.root.name,
        "images": len(parts.train),
        "objects": dict(zip(classes, parts.train.object_counts().tolist(), strict=True)),
        "seed": job.seed,
        "seconds": round(time.monotonic() - started, 1),
    }
    validation = replace(scores, notes=(*parts.notes, *scores.notes)).as_dict()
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
