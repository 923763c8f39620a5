"""The HTML report on a classifier's results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.metrics.classification import ClassificationScores
from boxwood.metrics.multi_label import MultiLabelScores
from boxwood.report.charts import training_charts
from boxwood.report.gallery import MAX_CARDS, read_images
from boxwood.report.page import MAX_MATRIX_CLASSES, matrix_values, write_page
from boxwood.report.thumbnails import to_thumbnail


def write_classification_page(
    path: Path,
    title: str,
    data: Dataset,
    predicted: NDArray[np.int64],
    probabilities: NDArray[np.float64],
    scores: ClassificationScores,
    curve: Sequence[Sequence[float | None]],
) -> None:
    """Write the report, from each image's (N,) predicted label and its (N,) probability."""
    wrong = np.flatnonzero(predicted != [sample.label for sample in data])
    worst = wrong[np.argsort(-probabilities[wrong], kind="stable")][:MAX_CARDS].tolist()
    cards = [
        (sample, to_thumbnail(rgb), predicted[index], probabilities[index])
        for index, sample, rgb in read_images(data, worst)
    ]
    totals = scores.confusion.sum(axis=1)
    commonest = sorted(np.argsort(-totals, kind="stable")[:MAX_MATRIX_CLASSES].tolist())
    write_page(
        path,
        "classification.html",
        title=title,
        noun=data.noun,
        scores=scores,
        wrong=len(wrong),
        cards=cards,
        charts=training_charts(curve, "Balanced accuracy"),
        names=[scores.names[label] for label in commonest],
        matrix=matrix_values(scores.confusion, commonest),
        choices=list(enumerate(scores.names)),
        chance=totals.max() / totals.sum(),
    )


def write_multi_label_page(
    path: Path,
    title: str,
    data: Dataset,
    scores: MultiLabelScores,
    thresholds: Sequence[float],
    curve: Sequence[Sequence[float | None]],
) -> None:
    """Write the report. `thresholds` has one for each class, or none if they are not known."""
    is_wrong = scores.truth != scores.predicted
    errors = np.where(is_wrong, np.abs(scores.probabilities - scores.truth), 0)
    wrong = np.flatnonzero(is_wrong.any(axis=1))
    worst = wrong[np.argsort(-errors[wrong].max(axis=1), kind="stable")][:MAX_CARDS].tolist()
    cards = [
        (sample, to_thumbnail(rgb), index, np.flatnonzero(is_wrong[index]).tolist())
        for index, sample, rgb in read_images(data, worst)
    ]
    write_page(
        path,
        "multi_label.html",
        title=title,
        scores=scores,
        thresholds=thresholds,
        wrong=len(wrong),
        cards=cards,
        charts=training_charts(curve, "mAP"),
        choices=list(enumerate(scores.names)),
    )
