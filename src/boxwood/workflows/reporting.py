"""Turning a trial, or a check of a data set, into its HTML page."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.errors import UsageError
from boxwood.learning.calibration import best_cut
from boxwood.metrics import Matches, Scores, match
from boxwood.metrics.bootstrap import intervals
from boxwood.metrics.caltech import reshaped
from boxwood.metrics.mistakes import find_mistakes
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.report.classification import write_classification_page
from boxwood.report.dataset import write_dataset_page
from boxwood.report.detection import Analysis, write_detection_page
from boxwood.report.page import REPORT
from boxwood.storage import check_outputs
from boxwood.workflows.outputs import logging_failure

if TYPE_CHECKING:
    from boxwood.workflows.checking import Findings
    from boxwood.workflows.classification import Answers
    from boxwood.workflows.evaluation import Predictions, Trial

log = logging.getLogger(__name__)


def check_report(path: Path, data: Dataset, *others: object, force: bool = False) -> None:
    """Refuse a report that would land on a file of `data`, or on any of `others` that is a path."""
    files = [Path(other) for other in others if isinstance(other, str | os.PathLike)]
    check_outputs([(path, REPORT)], [*data.files, *files], force=force)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report is a web page. Give it a name that ends in .html.")


def report_trial(
    path: Path,
    trial: "Trial",
    scores: Scores,
    model: "Detector | Predictions",
    part: str,
    name: str = "",
) -> None:
    """Write a trial's page. `part` says which pictures were scored; `name` is the model file's."""
    if scores.protocol == "caltech" and (heights := trial.data.pedestrian_heights):
        trial = _on_pedestrians(trial, heights)
    truths, n_classes = [sample.truth for sample in trial.data], len(trial.data.classes)
    ranking = match(truths, trial.found, n_classes, scores.iou)
    if isinstance(model, Detector):
        subject, thresholds = f"{model.method} model", np.array([*model.thresholds.values()])
    else:
        subject = Path(model).name if isinstance(model, str | os.PathLike) else "Detections"
        thresholds = _best_thresholds(ranking)
    found = [one[one.scores >= thresholds[one.labels]] for one in trial.found]
    matches = match(truths, found, n_classes, scores.iou)
    analysis = Analysis(
        subject=name or subject,
        source=f"{_name(trial.data)}, {part}".removesuffix(", all pictures"),
        data=trial.data,
        scores=scores,
        intervals=intervals(truths, trial.found, n_classes, scores.protocol, scores.iou),
        ranking=ranking,
        thresholds=thresholds,
        own_thresholds=isinstance(model, Detector),
        found=found,
        matches=matches,
        mistakes=find_mistakes(truths, found, matches, scores.iou),
        curve=model.card.training.get("curve", ()) if isinstance(model, Detector) else (),
    )
    with _writing_report(path):
        write_detection_page(path, analysis)


def report_answers(
    path: Path,
    answers: "Answers",
    model: "Classifier | str | os.PathLike[str]",
    part: str,
    name: str = "",
) -> None:
    if isinstance(model, Classifier):
        subject, curve = f"{model.method} model", model.card.training.get("curve", ())
    else:
        subject, curve = Path(model).name, ()
    title = f"{name or subject} on {_name(answers.data)}, {part}".removesuffix(", all pictures")
    with _writing_report(path):
        write_classification_page(
            path, title, answers.data, answers.labels, answers.probabilities, answers.scores, curve
        )


def report_findings(path: Path, findings: "Findings") -> None:
    pairs = [((d.original, d.original_split), (d.sample, d.split)) for d in findings.duplicates]
    with _writing_report(path):
        write_dataset_page(
            path,
            _name(findings.data),
            findings.data,
            counts=findings.classes,
            split_counts=findings.splits,
            sizes=findings.sizes,
            problems=findings.problems,
            pairs=pairs,
        )


@contextmanager
def _writing_report(path: Path) -> Iterator[None]:
    """A report that cannot be written is logged as an error, and does not cost the scores."""
    with logging_failure(path):
        yield
        log.info("Wrote %s.", path)


def _name(data: Dataset) -> str:
    return data.root.resolve().name


def _on_pedestrians(trial: "Trial", heights: tuple[float, float]) -> "Trial":
    truths, found = reshaped([sample.truth for sample in trial.data], trial.found, heights)
    samples = (replace(s, truth=truth) for s, truth in zip(trial.data, truths, strict=True))
    return replace(trial, data=trial.data.subset(samples), found=found)


def _best_thresholds(ranking: Matches) -> NDArray[np.float64]:
    """(classes,) the least score kept at the best F1. A class with no hit takes that of all."""
    hits, objects = ranking.hits, ranking.objects.sum(axis=0)
    judged = hits | ranking.false_alarms

    def best(rows: NDArray[np.bool_], to_find: int) -> float:
        scores = ranking.scores[rows]
        return float(scores[scores >= best_cut(scores, hits[rows], to_find)].min())

    overall = best(judged, objects.sum()) if hits.any() else ranking.scores.min(initial=0)
    thresholds = np.full(len(objects), overall)
    for label in np.unique(ranking.labels[hits]):
        thresholds[label] = best(judged & (ranking.labels == label), objects[label])
    return thresholds
