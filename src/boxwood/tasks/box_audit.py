"""The audit of boxes: which detectors are trained, and how their evidence is put together.

A few hundred boxes are soon memorised, so each fold of images is examined by a model of the others.
With many boxes, such models would have too little time. The default network is then trained once on
all images, too briefly to memorise them, and `CropModels` gives a cross-validated second opinion.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.phash import no_hashes
from boxwood.errors import Cancelled, TrainingError
from boxwood.metrics import score
from boxwood.metrics.suspects import MIN_SCORE, Suspect, box_suspects, ranked
from boxwood.models.context import History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.runtime.events import track
from boxwood.structures.detections import Detections
from boxwood.tasks.audit import (
    Audit,
    AuditRequest,
    coverage_notes,
    label_probabilities,
    rare_classes,
    weak_model_note,
)
from boxwood.tasks.crop_models import CropModels
from boxwood.tasks.splits import Splits

# Trains a detector, and gives the validation images that it had time for, with their detections.
Fit = Callable[[Splits, TrainContext], tuple[History, Dataset, Sequence[Detections]]]
_Found = dict[Sample, Detections]

_FOLDS = 3  # more would leave each training too little time
_MANY_BOXES = 800
_STEPS_PER_BOX = 1.5  # at most, of a network that is to examine its own training images
_RELIABLE_AP50 = 0.5
_MIN_FIRST_SCORE = 0.02  # of a suspect that the second opinion may yet raise


def audit_boxes(request: AuditRequest, fit: Fit) -> Audit:
    """Find the missing objects, wrong classes and loose boxes of a data set."""
    data, notes = request.data, list[str]()
    if request.method.name == "anchor-free" and data.object_counts().sum() >= _MANY_BOXES:
        found, suspects = _with_one_model(request, fit)
    else:
        found, suspects, notes = _with_folds(request, fit)
    rare = rare_classes(data)
    suspects = [one for one in suspects if one.name not in rare and one.suggested_name not in rare]
    notes += coverage_notes(data, left_out=len(data) - len(found))
    if found:
        scores = score([sample.truth for sample in found], list(found.values()), data.classes)
        if (ap50 := scores.figures["ap50"] or 0) < _RELIABLE_AP50:
            notes.append(weak_model_note(f"an AP50 of only {ap50:.2f}"))
    return Audit(tuple(suspects), len(found), request.method.name, tuple(notes))


def _with_folds(request: AuditRequest, fit: Fit) -> tuple[_Found, list[Suspect], list[str]]:
    data, (folds, notes) = request.data, request.folds(_FOLDS)
    found: _Found = {}
    for fold in track(range(_FOLDS), "Auditing", _FOLDS):
        train, val = (data.subset(compress(data, rows)) for rows in (folds != fold, folds == fold))
        found |= _detect(fit, train, val, request.context.phase(1 / (_FOLDS - fold)))
    examined, detections = data.subset(found), list(found.values())
    probabilities = label_probabilities(examined, detections)
    return found, box_suspects(examined, detections, probabilities), notes


def _with_one_model(request: AuditRequest, fit: Fit) -> tuple[_Found, list[Suspect]]:
    from boxwood.nn.box_features import BoxEncoder  # loads PyTorch

    data, context = request.data, request.context
    crops = CropModels.fit(data, BoxEncoder(context.threads), context.phase(Share.AUDIT_CROPS))
    max_steps = _STEPS_PER_BOX * int(data.object_counts().sum())
    training = replace(context.phase(Share.AUDIT_TRAINING), max_steps=max_steps)
    found = _detect(fit, data, crops.data, training)
    examined, detections = data.subset(found), list(found.values())
    probabilities = label_probabilities(examined, detections, crops.features_of(examined))
    suspects = box_suspects(examined, detections, probabilities, _MIN_FIRST_SCORE)
    return found, ranked(crops.rescore(suspects))


def _detect(fit: Fit, train: Dataset, val: Dataset, context: TrainContext) -> _Found:
    """Train a model, and detect in as many images of `val` as time allows."""
    has_objects = train.object_counts().any() and val.object_counts().any()
    if context.is_out_of_time() or not has_objects:
        return {}
    try:
        history, examined, found = fit(
            Splits(train, val, no_hashes(), val.samples[0].white), context
        )
    except TrainingError:
        if not context.is_out_of_time():
            raise
        return {}
    if history.is_interrupted:
        raise Cancelled
    pairs = zip(examined, found, strict=True)
    return {sample: one[one.scores >= MIN_SCORE / 2] for sample, one in pairs}
