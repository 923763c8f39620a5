"""Giving each detection the true box that it found: the step that every protocol shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.runtime.jit import exact_kernel, step
from boxwood.structures.boxes import areas
from boxwood.structures.detections import EVERY_CLASS, Boxes, BoxFlag, Detections, Truth

STANDARD_IOU = 0.5
UNMATCHED = -1


class Outcome(IntEnum):
    """What became of a detection."""

    FALSE_POSITIVE = 0
    HIT = 1
    IGNORED = 2  # on a difficult object or in a region


@dataclass(frozen=True, slots=True, eq=False)
class Matches:
    """Every detection of a data set, one row each: by class, then from the highest score down."""

    pictures: NDArray[np.int64]  # (N,) index of the image
    rows: NDArray[np.int64]  # (N,) row in that image's Detections
    labels: NDArray[np.int64]  # (N,) class indices
    scores: NDArray[np.float64]  # (N,) ties keep the order of images and rows
    outcomes: NDArray[np.uint8]  # (N,) values of Outcome
    truth_rows: NDArray[np.int64]  # (N,) row in that image's Truth; -1 for a false positive
    objects: NDArray[np.int64]  # (images, classes) how many there are to find

    @property
    def hits(self) -> NDArray[np.bool_]:
        return np.equal(self.outcomes, Outcome.HIT)

    @property
    def false_alarms(self) -> NDArray[np.bool_]:
        return np.equal(self.outcomes, Outcome.FALSE_POSITIVE)


def match(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    n_classes: int,
    iou: float = STANDARD_IOU,
) -> Matches:
    """Match by COCO's rule, with no cap on detections. Both sequences hold one item an image."""
    pool = Pool(truths, found, n_classes)
    (matched,) = pool.assign([iou], pool.is_object)
    objects = np.bincount(pool.true_groups[pool.is_object], minlength=len(truths) * n_classes)
    return Matches(
        pool.images,
        pool.rows,
        pool.labels,
        pool.scores,
        outcomes_of(matched, pool.is_object),
        np.append(pool.true_rows, UNMATCHED)[matched],
        objects.reshape(len(truths), n_classes),
    )


class Pool:
    """A data set's N detections and M true boxes in flat arrays, to be matched many times over.

    Detections are in the order of `Matches`. True boxes are ordered by group, which is one class
    in one image, and a region of every class appears in each of its image's groups.
    """

    def __init__(self, truths: Sequence[Truth], found: Sequence[Detections], n_classes: int):
        if len(truths) != len(found):
            raise UsageError(
                f"There are labels for {len(truths)} images and detections for {len(found)}. "
                "Give Detections.empty() for an image in which nothing was found."
            )
        self.n_classes = n_classes
        self._pool_detections(found)
        self._pool_truths(truths)
        self.starts = np.searchsorted(self.true_groups, self.groups, side="left")
        self.stops = np.searchsorted(self.true_groups, self.groups, side="right")

    def _pool_detections(self, found: Sequence[Detections]) -> None:
        joined = Detections.join(list(found))
        _check_labels(joined.labels, self.n_classes, "A detection")
        if not np.isfinite(joined.boxes).all() or np.isnan(joined.scores).any():
            raise UsageError("A detection's box or score is not a finite number. Leave it out.")
        order = np.lexsort((-joined.scores, joined.labels))
        self.images, self.rows = (index[order] for index in _origins(found))
        self.boxes, self.scores = joined.boxes[order], joined.scores[order]
        self.labels = joined.labels[order]
        self.groups = self.images * self.n_classes + self.labels
        bounds = np.searchsorted(self.labels, np.arange(self.n_classes + 1))
        self.class_rows = [slice(start, stop) for start, stop in pairwise(bounds)]

    def _pool_truths(self, truths: Sequence[Truth]) -> None:
        parts = [Truth.of(), *truths]  # the empty one lets a set of no images concatenate
        labels = np.concatenate([part.labels for part in parts])
        everywhere = labels == EVERY_CLASS
        _check_labels(labels[~everywhere], self.n_classes, "A true box")
        copies = np.where(everywhere, self.n_classes, 1)
        source = np.repeat(np.arange(len(labels)), copies)
        labels = np.where(everywhere[source], _count_up(copies), labels[source])
        images, rows = _origins(truths)
        groups = images[source] * self.n_classes + labels
        order = np.argsort(groups, kind="stable")
        source = source[order]

        self.true_groups, self.true_labels = groups[order], labels[order]
        self.true_rows = rows[source]
        self.true_boxes = np.concatenate([part.boxes for part in parts])[source]
        self.true_areas = np.concatenate(
            [areas(part.boxes) if part.areas is None else part.areas for part in parts]
        )[source]
        marks = np.concatenate([part.flags for part in parts])[source]
        self.is_object = np.equal(marks, BoxFlag.OBJECT)
        self.regions = np.equal(marks, BoxFlag.REGION)

    def objects(self, counted: NDArray[np.bool_]) -> NDArray[np.intp]:
        """(classes,) how many of the (M,) counted true boxes each class has."""
        return np.bincount(self.true_labels[counted], minlength=self.n_classes)

    def ranks(self) -> NDArray[np.int64]:
        """(N,) each detection's place by score in its group, from 0."""
        ranks = np.empty_like(self.groups)
        sizes = np.unique_counts(self.groups).counts
        ranks[np.argsort(self.groups, kind="stable")] = _count_up(sizes)
        return ranks

    def assign(
        self,
        ious: Sequence[float],
        counted: NDArray[np.bool_],
        *,
        nearest_only: bool = False,
        given: NDArray[np.float64] | None = None,
    ) -> NDArray[np.int32]:
        """(len(ious), N) the true box that each detection takes at each threshold, or UNMATCHED.

        Args:
            ious: The least overlap that makes a match.
            counted: (M,) the true boxes that must be found.
            nearest_only: VOC's rule, which gives no second choice when the nearest box is taken.
            given: In place of the boxes' overlaps: each detection's with its group, in one row.
        """
        for iou in ious:
            if not 0 < iou <= 1:
                raise UsageError(f"The IoU must be above 0 and at most 1, such as 0.5; got {iou}.")
        thresholds = np.minimum(ious, 1 - 1e-10)  # so that rounding cannot spoil an exact match
        matched = np.full((len(ious), len(self.boxes)), UNMATCHED, np.int32)
        taken = np.zeros((len(ious), len(self.true_boxes)), np.bool_)
        overlaps = np.empty(len(self.true_boxes))
        _assign(
            self.boxes,
            self.starts,
            self.stops,
            self.true_boxes,
            counted,
            self.regions,
            thresholds,
            nearest_only,
            np.empty(0) if given is None else given,
            overlaps,
            taken,
            matched,
        )
        return matched


def outcomes_of(matched: NDArray[np.int32], counted: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The Outcome of each entry of `Pool.assign`'s result."""
    by_true_box = np.where(counted, Outcome.HIT, Outcome.IGNORED)
    return np.append(by_true_box, Outcome.FALSE_POSITIVE).astype(np.uint8)[matched]


def _origins(
    parts: Sequence[Truth] | Sequence[Detections],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The image that each row of the joined parts came from, and its row there."""
    lengths = np.array([len(part) for part in parts], np.int64)
    return np.repeat(np.arange(len(parts)), lengths), _count_up(lengths)


def _count_up(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count from zero along each run: lengths 2, 3 give 0, 1, 0, 1, 2."""
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    return np.asarray(np.arange(len(starts)) - starts, np.int64)


def _check_labels(labels: NDArray[np.int64], n_classes: int, owner: str) -> None:
    unknown = labels[(labels < 0) | (labels >= n_classes)]
    if unknown.size:
        raise UsageError(
            f"{owner} has class {unknown[0]}, but the class list has {n_classes} names. "
            "Labels are indices into that list, from 0."
        )


@exact_kernel
def _assign(
    boxes: Boxes,
    starts: NDArray[np.intp],
    stops: NDArray[np.intp],
    true_boxes: Boxes,
    counted: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    thresholds: NDArray[np.float64],
    nearest_only: bool,
    given: NDArray[np.float64],
    overlaps: NDArray[np.float64],
    taken: NDArray[np.bool_],
    matched: NDArray[np.int32],
) -> None:
    """Fill `matched` greedily. Detection `i` chooses among true boxes `starts[i]:stops[i]`."""
    used = 0
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x1 - x0) * (y1 - y0)
        start, stop = starts[i], stops[i]
        most = 0.0
        for j in range(start, stop):
            u0, v0, u1, v1 = true_boxes[j, 0], true_boxes[j, 1], true_boxes[j, 2], true_boxes[j, 3]
            width, height = min(x1, u1) - max(x0, u0), min(y1, v1) - max(y0, v0)
            overlaps[j] = 0.0
            if len(given):
                overlaps[j], used = given[used], used + 1
            elif width > 0 and height > 0:
                shared = width * height
                whole = area if regions[j] else area + (u1 - u0) * (v1 - v0) - shared
                overlaps[j] = shared / whole
            most = max(most, overlaps[j])

        for t in range(len(thresholds)):
            least = thresholds[t]
            if most < least:
                continue
            if nearest_only:
                j = _nearest(overlaps, start, stop, least, counted, regions, taken[t])
            else:
                j = _best_free(overlaps, start, stop, least, counted, regions, taken[t])
            if j != UNMATCHED:
                matched[t, i], taken[t, j] = j, True


@step
def _best_free(
    overlaps: NDArray[np.float64],
    start: int,
    stop: int,
    least: float,
    counted: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    taken: NDArray[np.bool_],
) -> int:
    """COCO's and Caltech's choice: a free object before an ignored box, the later on a tie."""
    best_object = best_ignored = UNMATCHED
    object_overlap = ignored_overlap = least
    for j in range(start, stop):
        if taken[j] and not regions[j]:
            continue
        if counted[j]:
            if overlaps[j] >= object_overlap:
                best_object, object_overlap = j, overlaps[j]
        elif overlaps[j] >= ignored_overlap:
            best_ignored, ignored_overlap = j, overlaps[j]
    return best_ignored if best_object == UNMATCHED else best_object


@step
def _nearest(
    overlaps: NDArray[np.float64],
    start: int,
    stop: int,
    least: float,
    counted: NDArray[np.bool_],
    regions: NDArray[np.bool_],
    taken: NDArray[np.bool_],
) -> int:
    """VOC's choice: the nearest object, the earlier on a tie. Failing that one, only a region."""
    nearest = region = UNMATCHED
    most = 0.0
    for j in range(start, stop):
        if overlaps[j] < least:
            continue
        if regions[j]:
            region = j
        elif overlaps[j] > most:
            nearest, most = j, overlaps[j]
    if nearest == UNMATCHED or (counted[nearest] and taken[nearest]):
        return region
    return nearest
