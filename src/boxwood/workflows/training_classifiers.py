"""From folders of pictures to a calibrated classifier."""

import logging
import time
from dataclasses import replace

import numpy as np

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.families import families
from boxwood.data.fingerprints import fingerprint
from boxwood.data.names import some
from boxwood.data.splits import folds_of
from boxwood.errors import DataError
from boxwood.learning.selection import calibrate_classes
from boxwood.machine.threads import limited_to
from boxwood.media.pictures import white_level
from boxwood.metrics.classification import ClassificationScores
from boxwood.model.card import Card, facts_of
from boxwood.model.classifier import Classifier
from boxwood.model.examples import Examples
from boxwood.model.family import Job
from boxwood.workflows.classification import run_classifier
from boxwood.workflows.dividing import Split, named_parts
from boxwood.workflows.pictures import over_pictures, with_white
from boxwood.workflows.tying import tie_classes

log = logging.getLogger(__name__)

_MANY = 2000  # pictures, from which on three folds are as telling as five
_CROSS_VALIDATED = (
    "These are training pictures, each judged by a fit that left it out. They also chose the "
    "settings and the calibration, so expect a little less on new ones, above all in a rare class."
)


def train_classifier(
    data: Dataset,
    split: Split | None,
    val: Split | Dataset | None,
    method: Method,
    settings: object,
    job: Job,
) -> Classifier:
    """Every training picture is learnt from: choices and calibration come from cross-validation."""
    started = time.monotonic()
    learnt, given = named_parts(data, split, val)
    white = white_level(sample.path for sample in learnt)
    learnt, listed = over_pictures(with_white(learnt, white), fingerprint, "Reading", job.threads)
    learnt, prints = _with_learnable_classes(learnt), np.stack(listed)
    if given:
        tie_classes(learnt.classes, given)  # so that a mismatch stops it now, and not at the end
    labels = np.array([sample.label for sample in learnt], np.int64)
    groups = families(learnt, prints)
    folds = folds_of(labels, groups, 5 if len(labels) < _MANY else 3, job.seed)
    log.info("Training on %d pictures of %d classes.", len(learnt), len(learnt.classes))
    learning = replace(job, deadline=job.deadline.share(0.95))  # the rest is for calibration
    with limited_to(1):
        recogniser, logits, history, note = method.classifying.train(
            Examples(learnt, labels, folds, len(given or ())), settings, learning
        )
        unseen = ~np.isnan(logits[:, 0])
        fits = calibrate_classes(logits[unseen], labels[unseen])
        card = Card(method.name, learnt.classes, fits, "classify", white)
        model = Classifier(recogniser, card, job.threads, prints)
        if given:
            scores = run_classifier(model, given).scores
        else:
            answers = model.calibrated(logits[unseen]).argmax(axis=1)
            notes = [*learnt.caveats, _CROSS_VALIDATED, note or ""]
            if len(set(zip(groups, folds, strict=True))) > len(set(groups)):
                notes.append("Most of a class's pictures are near copies, which flatters it more.")
            scores = ClassificationScores.of(labels[unseen], answers, learnt.classes)
            scores = replace(scores, notes=tuple(notes))
    scores = replace(scores, notes=tuple(filter(None, [history.cut_short, *scores.notes])))
    if job.deadline.left < -5:
        log.warning(
            "This took %.0f s more than --minutes gave, which was too little to read every image "
            "and learn from two of each class.",
            -job.deadline.left,
        )
    training = facts_of(learnt, job, history, started)
    return replace(model, card=replace(card, training=training, validation=scores.as_dict()))


def _with_learnable_classes(data: Dataset) -> Dataset:
    counts = data.counts_by_name()
    if single := [name for name, count in counts.items() if count == 1]:
        raise DataError(
            f"{data.root}: {some(single)} has only one picture to train on, so none is left to "
            "check it by. Add pictures (10 or more is a start), or remove the folder."
        )
    present = [name for name, count in counts.items() if count]
    if len(present) < 2:
        raise DataError(
            f"{data.root}: only {present[0]} has pictures to train on, and a classifier needs two "
            "classes. Add a folder of pictures that are not of it."
        )
    if absent := [name for name in counts if name not in present]:
        log.warning("Not learnt, with no picture to train on: %s.", some(absent))
    return data.with_classes(present)
