"""Active learning: a model's proposals for an image, and which images to label first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Sample, TaskName
from boxwood.data.phash import HASH_BYTES, Hashes, hamming_distances, phash
from boxwood.io.images import Rgb
from boxwood.learning.calibration import logistic, logit, normalised_entropy
from boxwood.metrics import match
from boxwood.models.classifier import Classifier
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.zero_shot import demote_nested
from boxwood.structures.detections import Detections
from boxwood.structures.nms import nms
from boxwood.structures.numpy_nms import is_kept_rotated
from boxwood.tasks.auto import is_few_shot

_MIN_SCORE = 0.1  # weaker detections are background, and add no uncertainty
_THRESHOLD_MARGIN = 0.01  # above the score of a wrong proposal
_FEW_SHOT_THRESHOLDS = 0.3, 0.5  # the lowest and the highest, before calibration
_SAME_OBJECT_IOU = 0.6
_DROPOUT_PASSES = 30
_UNCERTAINTY_FLOOR = 0.25  # added, so that novelty counts where the model is confident
_UNRELATED_BITS = 4 * HASH_BYTES  # the hashes of unrelated images differ in half of their bits

_Prediction = tuple[Detections, int | None, float | None, float]  # a `Proposal`'s first fields


@dataclass(frozen=True, slots=True, eq=False)
class Proposal:
    """A model's prediction for one image. Labels index the model's classes."""

    found: Detections  # those that pass the thresholds; none from a classifier
    label: int | None  # a classifier's class, and its probability
    score: float | None
    uncertainty: float  # from 0 to 1
    hash: NDArray[np.uint8]  # (32,) the image's perceptual hash
    novelty: float  # from 0 for a copy of a training image, to 1 for one unlike any


def propose(model: Model, rgb: Rgb) -> Proposal:
    """Run the model on one image."""
    image_hash = phash(rgb)
    novelty = float(_dissimilarity(model.train_hashes, image_hash).min(initial=1))
    return Proposal(*_PREDICTORS[model.card.task](model, rgb), image_hash, novelty)


def _propose_class(model: Classifier, rgb: Rgb) -> _Prediction:
    """The class, its probability, and the uncertainty: by Monte Carlo dropout, if it has any.

    The probabilities of an image unlike the training images mean little, so its uncertainty is 1.
    """
    result = model.result_of(model.backend.predict(rgb), _DROPOUT_PASSES)
    uncertainty = 1.0 if result.is_novel else result.uncertainty
    return Detections.empty(), result.label, result.probability, uncertainty


def _propose_boxes(model: Detector, rgb: Rgb) -> _Prediction:
    """The detections to propose, and the mean entropy of their scores and of weaker ones.

    A sum would favour crowded images, which also take the longest to label.
    """
    raw = model.predict_raw(rgb)
    scores = model.apply_calibration(raw, _MIN_SCORE).scores.astype(np.float64)
    entropies = normalised_entropy(np.stack([scores, 1 - scores], axis=1))
    if is_few_shot(model.method):  # its training leaves parts and groups of objects unpunished
        raw = demote_nested(raw[raw.scores >= model.min_raw_score()])
    found = _one_for_each_object(model.apply_calibration(raw, None))
    uncertainty = float(entropies.mean()) if len(scores) else 0.0
    return found, None, None, uncertainty


def _one_for_each_object(found: Detections) -> Detections:
    """NMS whatever the class. Rotated neighbours may have nearly the same upright box."""
    if found.rotated_boxes is None or not len(found):
        return found[nms(found.boxes, found.scores, _SAME_OBJECT_IOU)]
    return found[is_kept_rotated(found.rotated_boxes, found.scores, _SAME_OBJECT_IOU, "union")]


_PREDICTORS: dict[TaskName, Callable[[Any, Rgb], _Prediction]] = {
    "classify": _propose_class,
    "detect": _propose_boxes,
}


def with_fewest_edits(model: Detector, samples: Sequence[Sample]) -> Detector:
    """The model with each threshold raised as far as that saves edits on these labelled images.

    A right proposal saves one edit, and a wrong one costs one. The model's own thresholds, which
    are for the best F1 on a few images, admit more wrong ones than that allows. None is lowered,
    and each is raised no further than needed, since unseen objects score lower than learnt ones.
    """
    if is_few_shot(model.method) and model.card.training["chosen"]["penalty"]:
        return _with_bounded_thresholds(model)
    found = [model.detect(sample.read(), keep_image=False) for sample in samples]
    matches = match([sample.truth for sample in samples], found, len(model.classes))
    savings = matches.hits.astype(int) - matches.false_alarms
    chosen = {}
    for label, (name, own) in enumerate(model.thresholds.items()):
        scores, saved = matches.scores[matches.labels == label], savings[matches.labels == label]
        above = np.minimum(np.unique(scores[saved < 0]) + _THRESHOLD_MARGIN, 1)
        thresholds = np.append(own, above)
        chosen[name] = float(thresholds[((scores >= thresholds[:, None]) @ saved).argmax()])
    return model.with_threshold(chosen)


def _with_bounded_thresholds(model: Detector) -> Detector:
    """A refined few-shot model, whose thresholds stay near even odds by its own scores.

    Those come from a logistic regression on all training images, and so are a better guide than
    the few held-out ones.
    """
    limits, chosen = logit(np.array(_FEW_SHOT_THRESHOLDS)), {}
    for name, fit in zip(model.classes, model.card.calibrations, strict=True):
        chosen[name] = float(np.clip(fit.threshold, *logistic(fit.slope * limits + fit.bias)))
    return model.with_threshold(chosen)


def most_informative_first(proposals: Sequence[Proposal]) -> list[int]:
    """The indices of `proposals`, greedily by uncertainty times novelty.

    An image is novel if it is unlike the training images and those that come before it.
    """
    hashes = np.array([proposal.hash for proposal in proposals])
    values = np.array([_UNCERTAINTY_FLOOR + proposal.uncertainty for proposal in proposals])
    novelties = np.array([proposal.novelty for proposal in proposals])
    order = []
    for _ in proposals:
        best = int((values * novelties).argmax())
        order.append(best)
        novelties = np.minimum(novelties, _dissimilarity(hashes, hashes[best]))
        novelties[best] = -1
    return order


def _dissimilarity(hashes: Hashes, one: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.minimum(hamming_distances(hashes, one[None]) / _UNRELATED_BITS, 1)
