"""From pictures with boxes to a calibrated detector."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import fingerprint
from boxwood.data.names import some
from boxwood.learning.calibration import Calibration, calibrate
from boxwood.machine.threads import limited_to
from boxwood.metrics import match, score
from boxwood.model.card import Card, facts_of
from boxwood.model.detector import Detector
from boxwood.model.family import Job
from boxwood.model.timing import affordable
from boxwood.results import Detections
from boxwood.workflows.dividing import Parts
from boxwood.workflows.loading import load
from boxwood.workflows.pictures import over_pictures
from boxwood.workflows.tying import caveats

log = logging.getLogger(__name__)

_LEARNING = 0.95  # of the time; the rest is for calibration


def train_detector(parts: Parts, method: Method, settings: object, job: Job) -> Detector:
    started = time.monotonic()
    if start := getattr(settings, "start", None):
        parts = _continuing(parts, Path(start).expanduser(), job)
    classes = parts.train.classes
    with limited_to(1):  # the work is spread over pictures and trees, not inside BLAS
        learning = replace(job, deadline=job.deadline.share(_LEARNING))
        finder, history = method.detecting.train(parts.train, parts.val, settings, learning)
        identity = (Calibration(),) * len(classes)
        card = Card(method.name, classes, identity, white=parts.white, held_out=parts.held_out)
        model = Detector(finder, card, job.threads, parts.fingerprints)
        val = affordable(parts.val, model.raw, job.deadline.share(0.8), job.threads)
        if len(val) < len(parts.val):
            note = f"--minutes left time for only {len(val)} of {len(parts.val)} validation images."
            log.warning("%s", note)
            parts = replace(parts, notes=(*parts.notes, note))
        val, raw = over_pictures(val, model.raw, "Validating", job.threads)
        model = replace(
            model, card=replace(card, calibrations=_calibrations(model, parts, val, raw, job))
        )

    found = [model.calibrated(one, threshold=0) for one in raw]
    scores = score([sample.truth for sample in val], found, classes)
    training = facts_of(parts.train, job, history, started)
    notes = filter(None, [history.cut_short, *parts.val.caveats, *parts.notes, *scores.notes])
    validation = replace(scores, notes=tuple(notes)).as_dict()
    return replace(model, card=replace(model.card, training=training, validation=validation))


def _continuing(parts: Parts, start: Path, job: Job) -> Parts:
    """What an earlier model has seen, the one that continues from it has seen too."""
    earlier = load(start, threads=job.threads, device="cpu").fingerprints
    _, prints = over_pictures(parts.val, fingerprint, "Reading", job.threads)
    notes = (*parts.notes, *caveats(np.stack(prints), earlier, len(prints)))
    return replace(
        parts, fingerprints=np.unique(np.vstack([parts.fingerprints, earlier]), axis=0), notes=notes
    )


def _calibrations(
    model: Detector, parts: Parts, val: Dataset, raw: list[Detections], job: Job
) -> tuple[Calibration, ...]:
    """From `val`; for a class that it lacks, from training images; or else from all classes."""
    fitted = _fit(val, raw, np.flatnonzero(val.object_counts()))
    unseen = np.flatnonzero((val.object_counts() == 0) & (parts.train.object_counts() > 0))
    if len(unseen):
        log.warning(
            "No validation image shows %s, so those thresholds are less sure.",
            some([model.classes[label] for label in unseen]),
        )
        showing = parts.train.subset(
            s for s in parts.train if np.isin(s.truth.labels, unseen).any()
        )
        if not job.deadline.passed:
            showing = affordable(showing, model.raw, job.deadline.share(0.5), job.threads)
            showing, found = over_pictures(showing, model.raw, "Calibrating", model.threads)
            fitted |= _fit(showing, found, unseen[showing.object_counts()[unseen] > 0])
    if rest := [label for label in unseen.tolist() if label not in fitted]:
        matches = match([sample.truth for sample in val], raw, len(model.classes))
        rows = (matches.hits | matches.false_alarms) & ~np.isin(matches.labels, rest)
        pooled = calibrate(matches.scores[rows], matches.hits[rows], int(matches.objects.sum()))
        fitted |= dict.fromkeys(rest, pooled)
    return tuple(fitted.get(label, Calibration()) for label in range(len(model.classes)))


def _fit(data: Dataset, raw: list[Detections], labels: NDArray[np.intp]) -> dict[int, Calibration]:
    matches = match([sample.truth for sample in data], raw, len(data.classes))
    judged, objects, fitted = matches.hits | matches.false_alarms, matches.objects.sum(axis=0), {}
    for label in labels.tolist():
        rows = judged & (matches.labels == label)
        fitted[label] = calibrate(matches.scores[rows], matches.hits[rows], int(objects[label]))
    return fitted
