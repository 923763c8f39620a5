"""A second opinion on a detector's suspects: linear models on frozen features of crops.

They give each labelled box a class and a correction, as R-CNN's do, and tell labelled objects from
the detector's false positives. They are cross-validated, so unlike the detector they cannot have
memorised a mistake, and their errors are not the detector's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Sample
from boxwood.io.images import Rgb
from boxwood.learning.calibration import logistic, logit
from boxwood.learning.linear import Floats, fit_ridge
from boxwood.metrics.suspects import Suspect, SuspectKind
from boxwood.models.context import TrainContext
from boxwood.runtime.events import track
from boxwood.structures.boxes import Boxes, sizes
from boxwood.tasks.audit import cross_validated_probabilities

Encoder = Callable[[Rgb, Boxes], Floats]

_JITTERED_COPIES, _JITTER = 2, 0.3  # each side moves by up to this share of the box
_PROJECTION_CROPS, _DIMENSIONS = 6000, 256
_LENGTH = 3  # of a typical feature vector before projection, which sets the classifiers' penalty
_RIDGE_FOLDS, _RIDGE_PENALTY = 5, 0.1
_MAX_MISSING = 600  # suspects of this kind that get a second opinion; the rest are dropped
# In log odds, set on planted mistakes. The offsets make scores comparable between kinds.
_OBJECT_WEIGHT, _MISSING_OFFSET = 0.5, -3.0
_AGREEMENT_WEIGHT, _LOOSE_OFFSET = 0.75, -3.0


class _Crops(NamedTuple):
    """One image's labelled boxes, and then copies of them whose sides were moved at random."""

    sample: Sample
    features: Floats  # (copies + 1, labels, F)
    corrections: NDArray[np.float64]  # (copies + 1, labels, 4) that lead back to the labels


@dataclass(frozen=True, slots=True, eq=False)
class CropModels:
    """What the crops say of each label. Rows follow the labels of `data`, image by image."""

    data: Dataset  # the images that there was time for
    encode: Encoder  # gives projected features
    features: Floats  # (labels, D)
    corrections: NDArray[np.float64]  # (labels, 4) of each side, in units of their spread

    @classmethod
    def fit(cls, data: Dataset, encoder: Encoder, context: TrainContext) -> Self:
        """Encode as many images as time allows. At least one must have a label."""
        crops, first = _encode_labels(data, encoder, context), list[_Crops]()
        for one in crops:
            first.append(one)
            if sum(each.corrections[..., 0].size for each in first) >= _PROJECTION_CROPS:
                break
        project = _fit_projection(np.vstack([copy for one in first for copy in one.features]))
        done = {
            one.sample: one._replace(features=project(one.features)) for one in chain(first, crops)
        }
        examined = data.subset(one for one in data if one in done or not len(one.truth))
        ordered = [done[sample] for sample in examined if sample in done]
        features = np.concatenate([one.features for one in ordered], axis=1)
        corrections = np.concatenate([one.corrections for one in ordered], axis=1)
        return cls(
            examined,
            lambda rgb, boxes: project(encoder(rgb, boxes)),
            features[0],
            _predict_corrections(features, corrections),
        )

    def features_of(self, data: Dataset) -> list[Floats]:
        """For each image of a subset of `self.data`, the (labels, D) features."""
        ends = np.cumsum([len(sample.truth) for sample in self.data])
        by_sample = dict(zip(self.data, np.split(self.features, ends[:-1]), strict=True))
        return [by_sample[sample] for sample in data]

    def rescore(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        """The ranked suspects, with the crops' evidence on missing objects and loose boxes."""
        by_kind = defaultdict(list)
        for suspect in suspects:
            by_kind[suspect.kind].append(suspect)
        missing, loose = by_kind[SuspectKind.MISSING][:_MAX_MISSING], by_kind[SuspectKind.LOOSE]
        return [
            *by_kind[SuspectKind.WRONG_CLASS],
            *_add_log_odds(missing, _OBJECT_WEIGHT * self._objectness(missing) + _MISSING_OFFSET),
            *_add_log_odds(loose, _AGREEMENT_WEIGHT * self._agreement(loose) + _LOOSE_OFFSET),
        ]

    def _objectness(self, missing: Sequence[Suspect]) -> NDArray[np.float64]:
        """(N,) how much more than the others each looks like a labelled object, in log odds."""
        if not missing:
            return np.zeros(0)
        boxes, files = np.array([one.box for one in missing]), np.array([s.file for s in missing])
        features = np.zeros((len(missing), self.features.shape[1]), np.float32)
        for sample in self.data:
            if (rows := files == sample.name).any():
                features[rows] = self.encode(sample.read(), boxes[rows])
        is_object = np.concatenate([sample.truth.is_object for sample in self.data])
        features = np.vstack([features, self.features[is_object]])
        labels = (np.arange(len(features)) >= len(missing)).astype(np.int64)
        probabilities = cross_validated_probabilities(
            features, labels, np.ones_like(labels, bool), 2
        )
        log_odds = logit(probabilities[: len(missing), 1])
        return np.asarray(log_odds - np.median(log_odds))

    def _agreement(self, loose: Sequence[Suspect]) -> NDArray[np.float64]:
        """(N,) how far each label's correction goes the way that the detector would move it."""
        ends = np.cumsum([len(sample.truth) for sample in self.data])
        rows = zip(self.data, np.split(self.corrections, ends[:-1]), strict=True)
        by_name = {sample.name: (sample.truth.boxes, own) for sample, own in rows}
        agreement = np.zeros(len(loose))
        for row, suspect in enumerate(loose):
            boxes, corrections = by_name[suspect.file]
            box = np.array(suspect.box)
            correction = corrections[np.abs(boxes - box).sum(axis=1).argmin()]
            move = _corrections(box, np.array(suspect.suggested_box))
            agreement[row] = correction @ move / (np.linalg.norm(move) or 1)
        return agreement


def _encode_labels(data: Dataset, encoder: Encoder, context: TrainContext) -> Iterator[_Crops]:
    """The images that have labels, in random order, until the time is up."""
    rng, labelled = np.random.default_rng(context.seed), [one for one in data if len(one.truth)]
    for index in track(rng.permutation(len(labelled)), "Encoding", len(labelled)):
        sample = labelled[index]
        boxes = sample.truth.boxes
        moves = rng.uniform(-_JITTER, _JITTER, (_JITTERED_COPIES + 1, *boxes.shape))
        moves[0] = 0
        moved = boxes + moves * np.tile(sizes(boxes), 2)
        features = encoder(sample.read(), moved.reshape(-1, 4))
        yield _Crops(sample, features.reshape(*moved.shape[:2], -1), _corrections(moved, boxes))
        if context.is_out_of_time():
            return


def _corrections(boxes: Boxes, targets: Boxes) -> NDArray[np.float64]:
    """(..., 4) how far each side must move to reach its target, as a share of the box."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 1)
    return np.asarray((targets - boxes) / np.tile(sides, 2))


def _fit_projection(features: Floats) -> Callable[[Floats], Floats]:
    """A function that standardises (..., F) features, and keeps their principal components."""
    from sklearn.utils.extmath import randomized_svd

    mean = features.mean(axis=0)
    scale = _LENGTH / ((features.std(axis=0) + 1e-3) * features.shape[1] ** 0.5)
    _, _, axes = randomized_svd((features - mean) * scale, _DIMENSIONS, n_iter=2, random_state=0)
    return lambda rows: ((rows - mean) * scale) @ axes.T


def _predict_corrections(features: Floats, corrections: NDArray[np.float64]) -> NDArray[np.float64]:
    """(labels, 4) by ridge regression on the other labels' crops, in units of their spread."""
    predicted = np.zeros(corrections.shape[1:])
    if len(predicted) < _RIDGE_FOLDS:
        return predicted
    for fold in range(_RIDGE_FOLDS):
        is_tested = np.arange(len(predicted)) % _RIDGE_FOLDS == fold
        samples = features[:, ~is_tested].reshape(-1, features.shape[2])
        targets = corrections[:, ~is_tested].reshape(-1, 4)
        weights, bias = fit_ridge(samples, targets, _RIDGE_PENALTY)
        predicted[is_tested] = features[0, is_tested] @ weights + bias
    predicted -= predicted.mean(axis=0)
    return predicted / (predicted.std() or 1)


def _add_log_odds(suspects: Sequence[Suspect], log_odds: NDArray[np.float64]) -> list[Suspect]:
    scores = logistic(logit(np.array([one.score for one in suspects])) + log_odds).tolist()
    return [replace(one, score=score) for one, score in zip(suspects, scores, strict=True)]
