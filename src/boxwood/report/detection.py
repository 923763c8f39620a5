"""The page on how well images were detected."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.learning.calibration import best_f1_threshold
from boxwood.metrics import Matches, Outcome, Scores, match
from boxwood.metrics.bootstrap import intervals
from boxwood.metrics.confusion import confusion
from boxwood.metrics.counting import counting_errors
from boxwood.metrics.curves import precision_recall
from boxwood.metrics.mistakes import Kind, Mistake, find_mistakes
from boxwood.report.charts import Axis, Series, colour, line_chart, training_charts
from boxwood.report.gallery import gallery
from boxwood.report.page import write_page
from boxwood.structures.detections import Detections

MOST_IN_MATRIX = 100  # classes
_LEAST_ALARM_RATE, _LEAST_MISS_RATE = 0.005, 0.01  # where the log axes begin


@dataclass(frozen=True, slots=True, eq=False)
class Analysis:
    """All that the page shows. From `found` on, only detections that pass `thresholds` count."""

    subject: str  # what was scored, in a few words
    source: str  # and on what
    data: Dataset
    scores: Scores
    intervals: Mapping[str, tuple[float, float]]
    ranking: Matches  # every detection
    thresholds: NDArray[np.float64]  # (classes,)
    own_thresholds: bool  # they are the model's, and were not chosen on these images
    found: Sequence[Detections]
    matches: Matches
    mistakes: Sequence[Mistake]
    curve: Sequence[Sequence[float | None]] = ()  # a network's training: step, loss, score


def analyse(
    subject: str,
    source: str,
    data: Dataset,
    found: Sequence[Detections],
    scores: Scores,
    thresholds: NDArray[np.float64] | None,
    curve: Sequence[Sequence[float | None]],
) -> Analysis:
    """Work out all that the page shows.

    Args:
        found: Every detection of each image, whatever its score.
        thresholds: (classes,) the model's own. None takes those with the best F1 on these images.
    """
    truths, class_count = [sample.truth for sample in data], len(data.classes)
    ranking = match(truths, found, class_count, scores.iou)
    used = _best_thresholds(ranking) if thresholds is None else thresholds
    kept = [one[one.scores >= used[one.labels]] for one in found]
    matches = match(truths, kept, class_count, scores.iou)
    return Analysis(
        subject=subject,
        source=source,
        data=data,
        scores=scores,
        intervals=intervals(truths, found, class_count, scores.protocol, scores.iou),
        ranking=ranking,
        thresholds=used,
        own_thresholds=thresholds is not None,
        found=kept,
        matches=matches,
        mistakes=find_mistakes(truths, kept, matches, scores.iou),
        curve=curve,
    )


def _best_thresholds(ranking: Matches) -> NDArray[np.float64]:
    """(classes,) the least score kept at the best F1. A class with no hit takes that of all."""
    hits, objects = ranking.hits, ranking.objects.sum(axis=0)
    judged = hits | ranking.false_alarms

    def best(rows: NDArray[np.bool_], to_find: int) -> float:
        scores = ranking.scores[rows]
        return float(scores[scores >= best_f1_threshold(scores, hits[rows], to_find)].min())

    overall = best(judged, objects.sum()) if hits.any() else ranking.scores.min(initial=0)
    thresholds = np.full(len(objects), overall)
    for label in np.unique(ranking.labels[hits]):
        thresholds[label] = best(judged & (ranking.labels == label), objects[label])
    return thresholds


def write_detection_page(path: Path, analysis: Analysis) -> None:
    rows = _class_rows(analysis)
    write_page(
        path,
        "detection.html",
        analysis=analysis,
        scores=analysis.scores,
        kinds={kind: kind.name.lower().replace("_", " ") for kind in Kind},
        totals=Counter(mistake.kind for mistake in analysis.mistakes),
        rows=rows,
        charts=_charts(analysis, rows) | training_charts(analysis.curve, "AP"),
        matrix=_matrix(analysis, [row["label"] for row in rows]),
        cards=gallery(analysis.data, analysis.found, analysis.mistakes),
    )


def _class_rows(analysis: Analysis) -> list[dict[str, Any]]:
    """The classes that have objects or mistakes, the commonest first."""
    matches, classes = analysis.matches, analysis.data.classes
    objects = matches.objects.sum(axis=0)
    hits = np.bincount(matches.labels[matches.hits], minlength=len(classes))
    alarms = np.bincount(matches.labels[matches.false_alarms], minlength=len(classes))
    detections = hits + alarms
    errors, biases = counting_errors(matches)
    tally = Counter((mistake.label, mistake.kind) for mistake in analysis.mistakes)
    labels = sorted(np.flatnonzero(objects + alarms).tolist(), key=lambda label: -objects[label])
    return [
        {
            "label": label,
            "name": classes[label],
            "choice": (label, classes[label]),
            "colour": colour(number),
            "figures": analysis.scores.classes[classes[label]].figures,
            "threshold": analysis.thresholds[label],
            "objects": objects[label],
            "hits": hits[label],
            "alarms": alarms[label],
            "precision": hits[label] / detections[label] if detections[label] else None,
            "recall": hits[label] / objects[label] if objects[label] else None,
            "count_error": errors[label],
            "count_bias": biases[label],
            "mistakes": {kind: tally[label, kind] for kind in Kind},
        }
        for number, label in enumerate(labels)
    ]


def _charts(analysis: Analysis, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    ranking, images = analysis.ranking, len(analysis.data)
    precisions, misses = [], []
    for number, row in enumerate(row for row in rows if row["objects"]):
        outcomes = ranking.outcomes[ranking.labels == row["label"]]
        precision, recall = precision_recall(outcomes, row["objects"])
        x = np.repeat(np.append(0, recall), 2)[1:-1]
        y = np.repeat(precision, 2)
        dot = (row["recall"], row["precision"]) if row["hits"] else (0, 0)
        precisions.append(Series(number, x, y, dot))

        # A corner before and after each hit, and the end of the list.
        alarms = np.cumsum(np.append(0, outcomes == Outcome.FALSE_POSITIVE.value))
        at_hits = alarms[np.flatnonzero(outcomes == Outcome.HIT.value)]
        rate = np.concatenate([[0], np.repeat(at_hits, 2), alarms[-1:]]) / images
        missed = 1 - np.repeat(np.append(0, recall), 2)
        floors = _LEAST_ALARM_RATE, _LEAST_MISS_RATE
        dot = max(row["alarms"] / images, floors[0]), max(1 - row["recall"], floors[1])
        misses.append(Series(number, rate.clip(floors[0]), missed.clip(floors[1]), dot))

    unit = (-0.015, 1.02)
    most_alarms = max([2.0, *(row["alarms"] / images * 2 for row in rows)])
    least_missed = min([0.1, *(line.y[-1] for line in misses)])
    return {
        "precision": line_chart("pr", precisions, Axis("Recall", unit), Axis("Precision", unit)),
        "miss": line_chart(
            "miss",
            misses,
            Axis("False positives an image", (_LEAST_ALARM_RATE * 0.9, most_alarms), log=True),
            Axis("Miss rate", (least_missed * 0.9, 1.1), log=True),
        ),
    }


def _matrix(analysis: Analysis, labels: Sequence[int]) -> dict[str, Any]:
    """The confusion matrix of the commonest classes, and the commonest mix-ups of all."""
    classes = analysis.data.classes
    table = confusion([s.truth for s in analysis.data], analysis.matches, analysis.mistakes)
    shown = [*labels[:MOST_IN_MATRIX], len(classes)]
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    mixed = Counter({(i, j): table[i, j] for i, j in np.argwhere(table[:-1, :-1]) if i != j})
    return {
        "names": [classes[label] for label in shown[:-1]],
        "counts": table[np.ix_(shown, shown)].tolist(),
        "shares": shares[np.ix_(shown, shown)].tolist(),
        "mix_ups": [(classes[i], classes[j], count) for (i, j), count in mixed.most_common(8)],
    }
