"""The page on how well images were classified."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import PictureError
from boxwood.metrics.classification import ClassificationScores
from boxwood.report.charts import training_charts
from boxwood.report.detection import MOST_IN_MATRIX
from boxwood.report.gallery import MOST_CARDS
from boxwood.report.page import write_page
from boxwood.report.views import pixels, view

log = logging.getLogger(__name__)


def write_classification_page(
    path: Path,
    title: str,
    data: Dataset,
    answers: NDArray[np.int64],
    probabilities: NDArray[np.float64],
    scores: ClassificationScores,
    curve: Sequence[Sequence[float | None]],
) -> None:
    wrong = np.flatnonzero(answers != [sample.label for sample in data])
    cards: list[dict[str, Any]] = []
    for row in wrong[np.argsort(-probabilities[wrong], kind="stable")][:MOST_CARDS]:
        sample = data.samples[row]
        try:
            shown = view(pixels(sample))
        except PictureError as error:
            log.warning("Left out of the report: %s", error)
            continue
        cards.append(
            {
                "sample": sample,
                "view": shown,
                "answer": answers[row],
                "probability": probabilities[row],
            }
        )
    totals = scores.confusion.sum(axis=1)
    commonest = np.sort(np.argsort(-totals, kind="stable")[:MOST_IN_MATRIX])
    counts = scores.confusion[np.ix_(commonest, commonest)]
    write_page(
        path,
        "classification.html",
        title=title,
        scores=scores,
        wrong=len(wrong),
        cards=cards,
        charts=training_charts(curve, "Balanced accuracy"),
        names=[scores.names[label] for label in commonest],
        counts=counts.tolist(),
        shares=(counts / np.maximum(totals[commonest, None], 1)).tolist(),
        choices=list(enumerate(scores.names)),
        chance=totals.max() / totals.sum(),
    )
