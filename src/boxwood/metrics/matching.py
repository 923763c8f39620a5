"""Matching detections to ground-truth boxes by IoU, which every protocol starts with."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.runtime.text import plural
from boxwood.structures.boxes import areas
from boxwood.structures.detections import EVERY_CLASS, Annotations, BoxFlag, Detections

STANDARD_IOU = 0.5
UNMATCHED = -1


class Outcome(IntEnum):
    """How a detection counts in a score."""

    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2  # on a difficult object or in an ignore region


@dataclass(frozen=True, slots=True, eq=False)
class Matches:
    """Every detection of a data set, one row each: by class, then from the highest score down."""

    pictures: NDArray[np.int64]  # (N,) index of the image
    rows: NDArray[np.int64]  # (N,) row in that image's Detections
    labels: NDArray[np.int64]  # (N,) class indices
    scores: NDArray[np.float64]  # (N,) ties keep the order of images and rows
    outcomes: NDArray[np.uint8]  # (N,) values of Outcome
    truth_rows: NDArray[np.int64]  # (N,) row in that image's Annotations; -1 for a false positive
    objects: NDArray[np.int64]  # (images, classes) the number of ground-truth objects

    @property
    def hits(self) -> NDArray[np.bool_]:
        """(N,) which detections are true positives."""
        return np.equal(self.outcomes, Outcome.TRUE_POSITIVE)

    @property
    def false_alarms(self) -> NDArray[np.bool_]:
        """(N,) which detections are false positives."""
        return np.equal(self.outcomes, Outcome.FALSE_POSITIVE)


def match(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    n_classes: int,
    iou: float = STANDARD_IOU,
) -> Matches:
    """Match by COCO's rule, with no limit on detections. Both sequences have one item per image."""
    matcher = Matcher(truths, found, n_classes)
    (matched,) = matcher.assign([iou], matcher.is_object)
    objects = np.bincount(matcher.true_groups[matcher.is_object], minlength=len(truths) * n_classes)
    return Matches(
        matcher.images,
        matcher.rows,
        matcher.labels,
        matcher.scores,
        outcomes_of(matched, matcher.is_object),
        np.append(matcher.true_rows, UNMATCHED)[matched],
        objects.reshape(len(truths), n_classes),
    )


class Matcher:
    """A data set's N detections and M ground-truth boxes in flat arrays, for repeated matching.

    Detections are in the order of `Matches`. Ground-truth boxes are ordered by group, which is one
    class in one image. An ignore region without a class is copied into each group of its image.
    """

    def __init__(self, truths: Sequence[Annotations], found: Sequence[Detections], n_classes: int):
        if len(truths) != len(found):
            raise UsageError(
                f"There are labels for {plural(len(truths), 'image')} and detections for "
                f"{len(found)}. Give Detections.empty() for an image in which nothing was found."
            )
        self.n_images, self.n_classes = len(truths), n_classes
        self._flatten_detections(found)
        self._flatten_truths(truths)
        self.starts = np.searchsorted(self.true_groups, self.groups, side="left")
        self.stops = np.searchsorted(self.true_groups, self.groups, side="right")

    def _flatten_detections(self, found: Sequence[Detections]) -> None:
        joined = Detections.join(list(found))
        _check_labels(joined.labels, self.n_classes, "A detection")
        if not np.isfinite(joined.boxes).all() or np.isnan(joined.scores).any():
            raise UsageError("A detection's box or score is not a finite number. Leave it out.")
        order = np.lexsort((-joined.scores, joined.labels))
        self.images, self.rows = (index[order] for index in _images_and_rows(found))
        self.boxes, self.scores = joined.boxes[order], joined.scores[order]
        self.labels = joined.labels[order]
        self.groups = self.images * self.n_classes + self.labels
        bounds = np.searchsorted(self.labels, np.arange(self.n_classes + 1))
        self.class_rows = [slice(start, stop) for start, stop in pairwise(bounds)]

    def _flatten_truths(self, truths: Sequence[Annotations]) -> None:
        joined = Annotations.concatenate([Annotations.of(), *truths])  # there may be no images
        labels = joined.labels
        everywhere = labels == EVERY_CLASS
        _check_labels(labels[~everywhere], self.n_classes, "A ground-truth box")
        copies = np.where(everywhere, self.n_classes, 1)
        source = np.repeat(np.arange(len(labels)), copies)
        labels = np.where(everywhere[source], _indices_within_runs(copies), labels[source])
        images, rows = _images_and_rows(truths)
        groups = images[source] * self.n_classes + labels
        order = np.argsort(groups, kind="stable")
        source = source[order]

        self.true_groups, self.true_labels = groups[order], labels[order]
        self.true_rows = rows[source]
        self.true_boxes, flags = joined.boxes[source], joined.flags[source]
        self.true_areas = areas(self.true_boxes) if joined.areas is None else joined.areas[source]
        self.is_object = np.equal(flags, BoxFlag.OBJECT)
        self.regions = np.equal(flags, BoxFlag.REGION)

    def object_counts(self, is_required: NDArray[np.bool_]) -> NDArray[np.intp]:
        """(classes,) the number of ground-truth boxes that the (M,) mask selects."""
        return np.bincount(self.true_labels[is_required], minlength=self.n_classes)

    def ranks(self) -> NDArray[np.int64]:
        """(N,) each detection's rank by score within its group, from 0."""
        ranks = np.empty_like(self.groups)
        sizes = np.unique_counts(self.groups).counts
        ranks[np.argsort(self.groups, kind="stable")] = _indices_within_runs(sizes)
        return ranks

    def assign(
        self,
        ious: Sequence[float],
        is_required: NDArray[np.bool_],
        *,
        voc_rule: bool = False,
        precomputed: NDArray[np.float64] | None = None,
    ) -> NDArray[np.int32]:
        """(len(ious), N) the ground-truth box that each detection matches, or UNMATCHED.

        Args:
            ious: The IoU thresholds. A match needs at least this overlap.
            is_required: (M,) the boxes that must be found. The others are ignored.
            voc_rule: Give a detection no second choice when its best box is taken.
            precomputed: IoUs to use instead of the boxes': each detection's with its group, flat.
        """
        from boxwood.metrics.assignment import assign  # loads Numba

        for iou in ious:
            if not 0 < iou <= 1:
                raise UsageError(f"The IoU must be above 0 and at most 1, such as 0.5; got {iou}.")
        thresholds = np.minimum(ious, 1 - 1e-10)  # so that rounding cannot spoil an exact match
        matched = np.full((len(ious), len(self.boxes)), UNMATCHED, np.int32)
        taken = np.zeros((len(ious), len(self.true_boxes)), np.bool_)
        overlaps = np.empty(len(self.true_boxes))
        assign(
            self.boxes,
            self.starts,
            self.stops,
            self.true_boxes,
            is_required,
            self.regions,
            thresholds,
            voc_rule,
            np.empty(0) if precomputed is None else precomputed,
            overlaps,
            taken,
            matched,
        )
        return matched

    def outcomes(self, ious: Sequence[float], *, voc_rule: bool = False) -> NDArray[np.uint8]:
        """(len(ious), N) each detection's `Outcome` at each IoU threshold."""
        return outcomes_of(self.assign(ious, self.is_object, voc_rule=voc_rule), self.is_object)

    def max_group_size(self) -> int:
        """The largest number of objects of one class in one image."""
        return int(np.unique_counts(self.true_groups[self.is_object]).counts.max(initial=0))


def outcomes_of(matched: NDArray[np.int32], is_required: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The Outcome of each entry of `Matcher.assign`'s result."""
    by_true_box = np.where(is_required, Outcome.TRUE_POSITIVE, Outcome.IGNORED)
    return np.append(by_true_box, Outcome.FALSE_POSITIVE).astype(np.uint8)[matched]


def _images_and_rows(
    parts: Sequence[Annotations] | Sequence[Detections],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The image that each row of the joined parts came from, and its row there."""
    lengths = np.array([len(part) for part in parts], np.int64)
    return np.repeat(np.arange(len(parts)), lengths), _indices_within_runs(lengths)


def _indices_within_runs(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count from zero along each run: lengths 2, 3 give 0, 1, 0, 1, 2."""
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    return np.asarray(np.arange(len(starts)) - starts, np.int64)


def _check_labels(labels: NDArray[np.int64], n_classes: int, owner: str) -> None:
    unknown = labels[(labels < 0) | (labels >= n_classes)]
    if unknown.size:
        raise UsageError(
            f"{owner} has class {unknown[0]}, but the class list has "
            f"{plural(n_classes, 'name')}. Labels are indices into that list, from 0."
        )
