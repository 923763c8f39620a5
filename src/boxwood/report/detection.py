"""The HTML report on a detector's results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.learning.calibration import best_f1_threshold
from boxwood.metrics import Matches, Outcome, Scores, match
from boxwood.metrics.bootstrap import intervals
from boxwood.metrics.curves import precision_recall
from boxwood.metrics.mistakes import Kind, Mistake, confusion_matrix, counting_errors, find_mistakes
from boxwood.report.charts import Axis, Series, colour, line_chart, training_charts
from boxwood.report.gallery import detection_cards
from boxwood.report.page import MAX_MATRIX_CLASSES, matrix_values, write_page
from boxwood.structures.detections import Detections

_MIN_FPPI, _MIN_MISS_RATE = 0.005, 0.01  # where the log axes begin


def write_detection_page(
    path: Path,
    title: str,
    data: Dataset,
    found: Sequence[Detections],
    scores: Scores,
    thresholds: NDArray[np.float64] | None,
    curve: Sequence[Sequence[float | None]],
) -> None:
    """Write the report. Curves use every detection, and the rest those that pass the thresholds.

    Args:
        found: Every detection of each image, whatever its score.
        thresholds: (classes,) the model's own. None takes those with the best F1 on these images.
        curve: A network's training, as rows of step, loss and validation score.
    """
    truths, class_count = [sample.truth for sample in data], len(data.classes)
    all_matches = match(truths, found, class_count, scores.iou)
    used = _best_thresholds(all_matches) if thresholds is None else thresholds
    kept = [one[one.scores >= used[one.labels]] for one in found]
    matches = match(truths, kept, class_count, scores.iou)
    mistakes = find_mistakes(truths, kept, matches, scores.iou)
    rows = _class_rows(data.classes, scores, used, matches, mistakes)
    confusion = confusion_matrix(truths, matches, mistakes)
    write_page(
        path,
        "detection.html",
        title=title,
        classes=data.classes,
        scores=scores,
        intervals=intervals(truths, found, class_count, scores.protocol, scores.iou),
        has_model_thresholds=thresholds is not None,
        kinds={kind: kind.name.lower().replace("_", " ") for kind in Kind},
        totals=Counter(mistake.kind for mistake in mistakes),
        rows=rows,
        charts=_charts(all_matches, rows) | training_charts(curve, "mAP"),
        matrix=_matrix(confusion, data.classes, [row["label"] for row in rows]),
        cards=detection_cards(data, kept, mistakes),
    )


def _best_thresholds(matches: Matches) -> NDArray[np.float64]:
    """(classes,) the thresholds with the best F1. Without a true positive, the overall one."""
    hits, objects = matches.hits, matches.objects.sum(axis=0)
    is_scored = hits | matches.false_alarms

    def best(rows: NDArray[np.bool_], object_count: int) -> float:
        scores = matches.scores[rows]
        return float(scores[scores >= best_f1_threshold(scores, hits[rows], object_count)].min())

    overall = best(is_scored, int(objects.sum())) if hits.any() else matches.scores.min(initial=0)
    thresholds = np.full(len(objects), overall)
    for label in np.unique(matches.labels[hits]):
        thresholds[label] = best(is_scored & (matches.labels == label), objects[label])
    return thresholds


def _class_rows(
    classes: Sequence[str],
    scores: Scores,
    thresholds: NDArray[np.float64],
    matches: Matches,
    mistakes: Sequence[Mistake],
) -> list[dict[str, Any]]:
    """The classes that have objects or mistakes, the commonest first."""
    objects = matches.objects.sum(axis=0)
    hits = np.bincount(matches.labels[matches.hits], minlength=len(classes))
    false_positives = np.bincount(matches.labels[matches.false_alarms], minlength=len(classes))
    detections = hits + false_positives
    errors, biases = counting_errors(matches)
    counts = Counter((mistake.label, mistake.kind) for mistake in mistakes)
    labels = np.flatnonzero(objects + false_positives).tolist()
    labels.sort(key=lambda label: -objects[label])
    return [
        {
            "label": label,
            "name": classes[label],
            "choice": (label, classes[label]),
            "colour": colour(number),
            "figures": scores.classes[classes[label]].figures,
            "threshold": thresholds[label],
            "objects": objects[label],
            "hits": hits[label],
            "false_positives": false_positives[label],
            "precision": hits[label] / detections[label] if detections[label] else None,
            "recall": hits[label] / objects[label] if objects[label] else None,
            "count_error": errors[label],
            "count_bias": biases[label],
            "mistakes": {kind: counts[label, kind] for kind in Kind},
        }
        for number, label in enumerate(labels)
    ]


def _charts(matches: Matches, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    images = len(matches.objects)
    precisions, misses = [], []
    for number, row in enumerate(row for row in rows if row["objects"]):
        outcomes = matches.outcomes[matches.labels == row["label"]]
        precision, recall = precision_recall(outcomes, row["objects"])
        x = np.repeat(np.append(0, recall), 2)[1:-1]
        y = np.repeat(precision, 2)
        dot = (row["recall"], row["precision"]) if row["hits"] else (0, 0)
        precisions.append(Series(number, x, y, dot))

        # A step curve: two points for each true positive, and one for the last detection.
        false_positives = np.cumsum(np.append(0, outcomes == Outcome.FALSE_POSITIVE.value))
        at_hits = false_positives[np.flatnonzero(outcomes == Outcome.TRUE_POSITIVE.value)]
        fppi = np.concatenate([[0], np.repeat(at_hits, 2), false_positives[-1:]]) / images
        missed = 1 - np.repeat(np.append(0, recall), 2)
        own_fppi = row["false_positives"] / images
        dot = max(own_fppi, _MIN_FPPI), max(1 - row["recall"], _MIN_MISS_RATE)
        misses.append(Series(number, fppi.clip(_MIN_FPPI), missed.clip(_MIN_MISS_RATE), dot))

    unit = (-0.015, 1.02)
    max_fppi = max([2.0, *(row["false_positives"] / images * 2 for row in rows)])
    min_miss_rate = min([0.1, *(line.y[-1] for line in misses)])
    return {
        "precision": line_chart("pr", precisions, Axis("Recall", unit), Axis("Precision", unit)),
        "miss": line_chart(
            "miss",
            misses,
            Axis("False positives per image", (_MIN_FPPI * 0.9, max_fppi), log=True),
            Axis("Miss rate", (min_miss_rate * 0.9, 1.1), log=True),
        ),
    }


def _matrix(
    confusion: NDArray[np.int64], classes: Sequence[str], labels: Sequence[int]
) -> dict[str, Any]:
    """The confusion matrix of the commonest classes, and the most often confused pairs of all."""
    shown = labels[:MAX_MATRIX_CLASSES]
    cells = np.argwhere(confusion[:-1, :-1])
    pairs = Counter({(i, j): confusion[i, j] for i, j in cells if i != j})
    return {
        **matrix_values(confusion, [*shown, len(classes)]),
        "names": [classes[label] for label in shown],
        "confused": [(classes[i], classes[j], count) for (i, j), count in pairs.most_common(8)],
    }
