"""The HTML report on an anomaly detector's results."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.formats.mvtec import read_defect_mask
from boxwood.errors import BoxwoodError, PictureError
from boxwood.io.drawing import tint_anomalies
from boxwood.metrics.anomaly import AnomalyScores, operating_points
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.report.charts import Axis, Series, legend, line_chart
from boxwood.report.gallery import read_images
from boxwood.report.page import write_page
from boxwood.report.thumbnails import Outline, Thumbnail, to_thumbnail

log = logging.getLogger(__name__)

_MAX_CARDS = 24  # of each gallery
_GENERATED = 4  # samples; and reconstructions of good images, and of defective ones
_BINS = 40
_MAX_CHOICES = 200  # rows of the table of thresholds


@dataclass(frozen=True, slots=True)
class _Card:
    thumbnail: Thumbnail
    title: str
    detail: str = ""
    file: str = ""


class _Choice(NamedTuple):
    threshold: str
    found: int  # defective images that are rejected
    false_rejects: int
    is_current: bool


class _Tradeoff(NamedTuple):
    curve: Markup
    rates: Markup
    legend: list[dict[str, str]]
    choices: list[_Choice]


def write_anomaly_page(
    path: Path,
    title: str,
    data: Dataset,
    image_scores: NDArray[np.float64],
    is_rejected: NDArray[np.bool_],
    scores: AnomalyScores,
    model: AnomalyDetector | None,
) -> None:
    """Write the report, from each image's (N,) score and (N,) verdict."""
    is_good = np.array([sample.label == 0 for sample in data])
    rising = np.argsort(image_scores, kind="stable")
    missed = rising[(~is_good & ~is_rejected)[rising]]
    false_positives = rising[(is_good & is_rejected)[rising]][::-1]
    suspects = model.card.validation.get("suspects", []) if model else []
    by_name = {sample.name: sample for sample in data.whole or data.samples}
    suspected = data.subset(by_name[name] for name in suspects[:_MAX_CARDS] if name in by_name)
    write_page(
        path,
        "anomaly.html",
        title=title,
        scores=scores,
        chart=_distributions(image_scores, is_good, model.threshold if model else None),
        legend=legend(["good", "defective", "threshold"] if model else ["good", "defective"]),
        tradeoff=_tradeoff(image_scores, is_good, model.threshold if model else None),
        missed=_cards(data, missed, image_scores, model),
        false_positives=_cards(data, false_positives, image_scores, model),
        suspects=suspects,
        suspect_cards=[
            _Card(to_thumbnail(rgb), "labelled good", file=sample.name)
            for _, sample, rgb in read_images(suspected, range(len(suspected)))
        ],
        generated=_generated(data, is_good, model) if model and model.settings.GENERATES else [],
    )


def _distributions(
    scores: NDArray[np.float64], is_good: NDArray[np.bool_], threshold: float | None
) -> Markup:
    """Normalised histograms of the scores of good and of defective images."""
    edges = np.histogram_bin_edges(scores, _BINS, (min(scores.min(), 0), max(scores.max(), 1)))
    lines = []
    for number, side in enumerate([scores[is_good], scores[~is_good]]):
        shares = np.histogram(side, edges)[0] / max(len(side), 1)
        lines.append(Series(number, edges.repeat(2), np.r_[0, shares.repeat(2), 0]))
    top = 1.05 * max(line.y.max() for line in lines)
    if threshold is not None:
        lines.append(Series(2, np.full(2, threshold), np.array([0, top])))
    x = Axis("Score", (edges[0], edges[-1]))
    return line_chart("scores", lines, x, Axis("Share of images", (0, top)))


def _tradeoff(
    scores: NDArray[np.float64], is_good: NDArray[np.bool_], threshold: float | None
) -> _Tradeoff | None:
    """Recall against false rejects at every threshold, if there are both kinds of image."""
    if is_good.all() or not is_good.any():
        return None
    levels, rejected, found = operating_points(scores, ~is_good).T
    false_rate, recall = np.r_[0, rejected / rejected[-1]], np.r_[0, found / found[-1]]
    share, current = (-0.01, 1.02), None
    lines = [
        Series(number, levels.repeat(2), rates.repeat(2)[1:-1])
        for number, rates in enumerate([false_rate, recall])
    ]
    if threshold is not None:
        row = int((levels >= threshold).sum())
        current = false_rate[row], recall[row]
        lines.append(Series(2, np.full(2, threshold), np.array(share)))
    curve = Series(1, false_rate, recall, current)
    return _Tradeoff(
        line_chart("roc", [curve], Axis("False rejects", share), Axis("Recall", share)),
        line_chart("rates", lines, Axis("Threshold"), Axis("Share rejected", share)),
        legend(["false rejects", "recall", "threshold"][: len(lines)]),
        _choices(scores, is_good, threshold),
    )


def _choices(
    scores: NDArray[np.float64], is_good: NDArray[np.bool_], current: float | None
) -> list[_Choice]:
    """The model's threshold, and each one that finds the most for its false rejects."""
    levels, rejected, found = operating_points(scores, ~is_good).T
    is_best = (np.diff(found, prepend=0) > 0) & (np.diff(rejected, append=np.inf) > 0)
    rows = np.flatnonzero(is_best)
    rows = rows[:: math.ceil(len(rows) / _MAX_CHOICES) or 1]
    below = np.append(levels[1:], levels[-1] - 0.01)
    thresholds = {_shortest_between(below[row], levels[row]) for row in rows}
    thresholds |= set() if current is None else {current}
    return [
        _Choice(
            str(one),
            int((scores[~is_good] >= one).sum()),
            int((scores[is_good] >= one).sum()),
            one == current,
        )
        for one in sorted(thresholds, reverse=True)
    ]


def _shortest_between(low: float, high: float) -> float:
    """A number of few digits that is above `low` and at most `high`, for a user to type."""
    rounded = (round(float(low + high) / 2, digits) for digits in range(2, 17))
    return next((one for one in rounded if low < one <= high), float(high))


def _cards(
    data: Dataset,
    rows: NDArray[np.intp],
    scores: NDArray[np.float64],
    model: AnomalyDetector | None,
) -> list[_Card]:
    """These images under their heat maps, with the boxes found and a box around the true mask."""
    cards = []
    for row, sample, rgb in read_images(data, rows[:_MAX_CARDS].tolist()):
        outlines, detail = [], f"score {scores[row]:.2f}"
        try:
            ys, xs = read_defect_mask(sample).nonzero()
        except PictureError:  # scoring has reported it
            ys = xs = np.empty(0, np.intp)
        if len(xs):
            outlines.append(Outline((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1), "truth"))
        if model:
            result = model.inspect(rgb)
            outlines += [Outline(box, "found") for box in result.defects.boxes]
            rgb = tint_anomalies(rgb, result.heat)
            detail = f"{detail}, {result.reason}" if result.reason else detail
        kind = data.classes[sample.label or 0]
        cards.append(_Card(to_thumbnail(rgb, outlines), kind, detail, sample.name))
    return cards


def _generated(data: Dataset, is_good: NDArray[np.bool_], model: AnomalyDetector) -> list[_Card]:
    """Samples, and then pairs of an image and its reconstruction."""
    try:
        cards = [
            _Card(to_thumbnail(np.asarray(image)), "sample") for image in model.sample(_GENERATED)
        ]
    except BoxwoodError as error:
        log.info("The report has no samples: %s", error)
        return []
    rows = []
    for side in np.flatnonzero(is_good), np.flatnonzero(~is_good):
        rows += side[:: max(len(side) // _GENERATED, 1)][:_GENERATED].tolist()
    for _, sample, rgb in read_images(data, rows):
        cards.append(_Card(to_thumbnail(rgb), data.classes[sample.label or 0], file=sample.name))
        cards.append(_Card(to_thumbnail(np.asarray(model.reconstruct(rgb))), "its reconstruction"))
    return cards
