"""HOTA, the CLEAR metrics and IDF1, as TrackEval computes them.

HOTA: Luiten et al., IJCV 2021. MOTA: Bernardin and Stiefelhagen, 2008. IDF1: Ristani et al., 2016.
Only pairs of boxes that overlap are stored, so no table has a cell for every pair of ids.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from boxwood.structures.boxes import iou
from boxwood.structures.tracks import Tracks

_Floats = NDArray[np.float64]
_Indices = NDArray[np.intp]

HOTA_THRESHOLDS = np.arange(0.05, 0.99, 0.05)  # the 19 IoU thresholds that HOTA is averaged over
MATCH_IOU = 0.5  # of the CLEAR metrics, of IDF1 and of distractors
_EPSILON = float(np.finfo(np.float64).eps)
_CONTINUITY_BONUS = 1000  # outweighs any IoU, so a match that still holds is kept
_MOSTLY_TRACKED, _MOSTLY_LOST = 0.8, 0.2  # fractions of a true track's boxes that are matched
_UNMATCHED = -1


class _Totals(NamedTuple):
    """The counts from which the scores are computed. Each can be summed over sequences."""

    true_boxes: int
    predicted_boxes: int
    true_tracks: int
    predicted_tracks: int
    hota_matches: _Floats  # (19,) at each of HOTA_THRESHOLDS
    association: _Floats  # (19,) the sum, over those matches, of the Jaccard index of their tracks
    hota_iou: _Floats  # (19,) the sum of their IoUs
    matches: int
    matched_iou: float
    id_switches: int
    fragmentations: int
    mostly_tracked: int
    mostly_lost: int
    id_matches: int


@dataclass(frozen=True, slots=True)
class TrackingScores:
    """How well predicted tracks follow the true ones. Every score is at most 1."""

    hota: float  # the geometric mean of detection and association accuracy
    mota: float  # 1 - (false negatives + false positives + id switches) / true boxes
    idf1: float  # F1 of the boxes, when each true track has one predicted track throughout
    deta: float  # HOTA's detection accuracy
    assa: float  # HOTA's association accuracy
    loca: float  # HOTA's localisation accuracy
    motp: float  # the mean IoU of matched boxes
    precision: float
    recall: float
    id_switches: int
    fragmentations: int  # times that a true track is matched again after a gap
    false_positives: int
    false_negatives: int
    mostly_tracked: int  # true tracks with over 80% of their boxes matched
    mostly_lost: int  # and with under 20%
    true_tracks: int
    predicted_tracks: int
    true_boxes: int
    _totals: _Totals = field(repr=False, compare=False)
    sequences: Mapping[str, "TrackingScores"] = field(default_factory=dict, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The scores as JSON values, with those of each sequence if several were combined."""
        scores = {one.name: getattr(self, one.name) for one in fields(self) if one.repr}
        if self.sequences:
            scores["sequences"] = {name: one.as_dict() for name, one in self.sequences.items()}
        return scores


def score_tracks(truth: Tracks, predicted: Tracks) -> TrackingScores:
    """Score one sequence. Rows may be in any order, but an id may have only one in a frame."""
    for name, tracks in (("true", truth), ("predicted", predicted)):
        if (row := tracks.first_repeat()) is not None:
            raise ValueError(
                f"The {name} track {tracks.ids[row]} has two boxes in frame {tracks.frames[row]}."
            )
    overlaps = _Overlaps(truth, predicted)
    sizes = len(truth), len(predicted), len(overlaps.true_lengths), len(overlaps.predicted_lengths)
    totals = (*sizes, *_hota_totals(overlaps), *_clear_totals(overlaps), _id_matches(overlaps))
    return _scores(_Totals._make(totals))


def combine_sequences(sequences: Mapping[str, TrackingScores]) -> TrackingScores:
    """The scores of several sequences together, in which each box counts once."""
    columns = zip(*(scores._totals for scores in sequences.values()), strict=True)
    return replace(_scores(_Totals._make(map(sum, columns))), sequences=dict(sequences))


def remove_distractors(
    predicted: Tracks, labelled: Tracks, is_distractor: NDArray[np.bool_]
) -> Tracks:
    """Leave out the predicted boxes that match a distractor, such as a reflection.

    Args:
        labelled: Every labelled box, scored or not. All of them compete for the predicted boxes.
        is_distractor: (N,) for each row of `labelled`.
    """
    kept = np.ones(len(predicted), bool)
    if is_distractor.any():
        for true_rows, predicted_rows in _shared_frames(labelled, predicted):
            ious = iou(labelled.boxes[true_rows], predicted.boxes[predicted_rows])
            rows, columns = _assign(np.where(ious < MATCH_IOU - _EPSILON, 0, ious))
            kept[predicted_rows[columns[is_distractor[true_rows[rows]]]]] = False
    return predicted[kept]


def _shared_frames(truth: Tracks, predicted: Tracks) -> Iterator[tuple[_Indices, _Indices]]:
    """The rows of both, for each frame in which both have any."""
    predicted_rows = predicted.rows_by_frame()
    for frame, true_rows in truth.rows_by_frame().items():
        if frame in predicted_rows:
            yield true_rows, predicted_rows[frame]


def _assign(scores: _Floats) -> tuple[_Indices, _Indices]:
    """Rows and columns of the matching with the highest total, without pairs that score 0."""
    rows, columns = linear_sum_assignment(-scores)
    kept = scores[rows, columns] > 0
    return rows[kept], columns[kept]


class _Overlaps:
    """Every true and predicted box that overlap in a frame, in order of frame.

    Tracks are numbered from 0. A pair is a true track and a predicted track that ever overlap.
    """

    def __init__(self, truth: Tracks, predicted: Tracks) -> None:
        _, true_tracks, self.true_lengths = np.unique(
            truth.ids, return_inverse=True, return_counts=True
        )
        _, predicted_tracks, self.predicted_lengths = np.unique(
            predicted.ids, return_inverse=True, return_counts=True
        )
        none = np.empty(0, np.intp)
        parts = [(none, none, none, np.empty(0))]
        self._shapes: list[tuple[int, int]] = []
        for true_rows, predicted_rows in _shared_frames(truth, predicted):
            ious = iou(truth.boxes[true_rows], predicted.boxes[predicted_rows])
            cells = np.flatnonzero(ious)
            rows, columns = np.divmod(cells, len(predicted_rows))
            parts.append((cells, true_rows[rows], predicted_rows[columns], ious.ravel()[cells]))
            self._shapes.append((len(true_rows), len(predicted_rows)))
        self._bounds = np.cumsum([len(part[0]) for part in parts]).tolist()
        self._cells, self.true_rows, self.predicted_rows, self.ious = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.true_tracks = true_tracks[self.true_rows]
        self.predicted_tracks = predicted_tracks[self.predicted_rows]
        keys = self.true_tracks * len(self.predicted_lengths) + self.predicted_tracks
        _, first, self.pairs = np.unique(keys, return_index=True, return_inverse=True)
        self.pair_true, self.pair_predicted = self.true_tracks[first], self.predicted_tracks[first]

    def frames(self) -> Iterator[tuple[int, slice]]:
        """The index and the overlaps of each frame that has both true and predicted boxes."""
        return enumerate(slice(start, stop) for start, stop in pairwise(self._bounds))

    def match(self, frame: int, scores: _Floats) -> _Indices:
        """The overlaps of the best one-to-one matching in a frame, given a score for each."""
        start, shape = self._bounds[frame], self._shapes[frame]
        cells = self._cells[start : start + len(scores)]
        table = np.zeros(shape)  # with every box, so that ties are settled as TrackEval does
        table.ravel()[cells] = scores
        rows, columns = _assign(table)
        return np.asarray(start + np.searchsorted(cells, rows * shape[1] + columns))

    def per_pair(self, chosen: _Indices | NDArray[np.bool_]) -> _Indices:
        """How many of the chosen overlaps each pair has."""
        return np.bincount(self.pairs[chosen], minlength=len(self.pair_true))


def _hota_totals(overlaps: _Overlaps) -> tuple[_Floats, _Floats, _Floats]:
    """Match boxes by IoU times the alignment of their whole tracks; sum at each threshold."""
    ious = overlaps.ious
    row_sums = np.bincount(overlaps.true_rows, ious)[overlaps.true_rows]
    column_sums = np.bincount(overlaps.predicted_rows, ious)[overlaps.predicted_rows]
    shared = np.bincount(overlaps.pairs, ious / np.maximum(column_sums + row_sums - ious, _EPSILON))
    lengths = (
        overlaps.true_lengths[overlaps.pair_true]
        + overlaps.predicted_lengths[overlaps.pair_predicted]
    )
    scores = (shared / (lengths - shared))[overlaps.pairs] * ious
    by_frame = [overlaps.match(frame, scores[span]) for frame, span in overlaps.frames()]
    matched = np.concatenate([np.empty(0, np.intp), *by_frame])

    matches, association, iou_sums = np.zeros((3, len(HOTA_THRESHOLDS)))
    for index, threshold in enumerate(HOTA_THRESHOLDS):
        matched = matched[ious[matched] >= threshold - _EPSILON]
        counts = overlaps.per_pair(matched)
        matches[index] = len(matched)
        association[index] = np.sum(counts * counts / (lengths - counts))
        iou_sums[index] = ious[matched].sum()
    return matches, association, iou_sums


def _clear_totals(overlaps: _Overlaps) -> tuple[int, float, int, int, int, int]:
    """Match frame by frame, keeping the matches of the frame before where they still hold."""
    count = len(overlaps.true_lengths)
    partner = np.full(count, _UNMATCHED)  # the predicted track that each true track last matched
    last_frame = np.full(count, -2)  # and when
    matches = np.zeros(count, np.int64)
    matched_iou, switches, starts = 0.0, 0, 0
    for frame, span in overlaps.frames():
        tracks, ious = overlaps.true_tracks[span], overlaps.ious[span]
        holds = partner[tracks] == overlaps.predicted_tracks[span]
        holds &= last_frame[tracks] == frame - 1
        scores = np.where(ious < MATCH_IOU - _EPSILON, 0, _CONTINUITY_BONUS * holds + ious)
        matched = overlaps.match(frame, scores)
        tracks, partners = overlaps.true_tracks[matched], overlaps.predicted_tracks[matched]
        before = partner[tracks]
        switches += int(np.count_nonzero((before != _UNMATCHED) & (before != partners)))
        starts += int(np.count_nonzero(last_frame[tracks] != frame - 1))
        matched_iou += float(overlaps.ious[matched].sum())
        partner[tracks], last_frame[tracks] = partners, frame
        matches[tracks] += 1
    tracked = matches / overlaps.true_lengths
    return (
        int(matches.sum()),
        matched_iou,
        switches,
        starts - int(np.count_nonzero(matches)),
        int(np.count_nonzero(tracked > _MOSTLY_TRACKED)),
        int(np.count_nonzero(tracked < _MOSTLY_LOST)),
    )


def _id_matches(overlaps: _Overlaps) -> int:
    """The most boxes that can match when tracks are paired one to one for the whole sequence."""
    counts = overlaps.per_pair(overlaps.ious >= MATCH_IOU)
    used = counts > 0
    if not used.any():
        return 0
    # Every true track must be paired, so each gets a spare column. Weights cannot be 0.
    shape = len(overlaps.true_lengths), len(overlaps.predicted_lengths)
    cells = overlaps.pair_true[used], overlaps.pair_predicted[used]
    weights = sparse.coo_array((counts[used] + 1.0, cells), shape)
    graph = sparse.hstack([weights, sparse.eye_array(shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    return int(graph[rows, columns].sum()) - shape[0]


def _scores(totals: _Totals) -> TrackingScores:
    boxes, matches = totals.true_boxes + totals.predicted_boxes, totals.hota_matches
    detection = matches / np.maximum(boxes - matches, 1)
    association = totals.association / np.maximum(matches, 1)
    localisation = np.where(matches > 0, totals.hota_iou / np.maximum(matches, 1), 1)
    false_positives = totals.predicted_boxes - totals.matches
    return TrackingScores(
        hota=float(np.sqrt(detection * association).mean()),
        mota=_ratio(totals.matches - false_positives - totals.id_switches, totals.true_boxes),
        idf1=_ratio(2 * totals.id_matches, boxes),
        deta=float(detection.mean()),
        assa=float(association.mean()),
        loca=float(localisation.mean()),
        motp=_ratio(totals.matched_iou, totals.matches),
        precision=_ratio(totals.matches, totals.predicted_boxes),
        recall=_ratio(totals.matches, totals.true_boxes),
        id_switches=totals.id_switches,
        fragmentations=totals.fragmentations,
        false_positives=false_positives,
        false_negatives=totals.true_boxes - totals.matches,
        mostly_tracked=totals.mostly_tracked,
        mostly_lost=totals.mostly_lost,
        true_tracks=totals.true_tracks,
        predicted_tracks=totals.predicted_tracks,
        true_boxes=totals.true_boxes,
        _totals=totals,
    )


def _ratio(part: float, whole: int) -> float:
    return part / whole if whole else 0.0
