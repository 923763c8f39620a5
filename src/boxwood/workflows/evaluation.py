"""Scoring a model, or detections from anywhere, on a data set."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.data.names import some
from boxwood.errors import DataError, UsageError
from boxwood.formats import read_predictions
from boxwood.metrics import PROTOCOLS, Scores, score
from boxwood.metrics.caltech import PEDESTRIAN_ASPECT, score_caltech
from boxwood.metrics.classification import ClassificationScores
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.trained import Model
from boxwood.results import Detections
from boxwood.workflows.classification import answers_in, run_classifier
from boxwood.workflows.dividing import Split, as_dataset, need_task, part_to_score
from boxwood.workflows.tying import run_tied

log = logging.getLogger(__name__)

Predictions = Mapping[str, Detections] | Mapping[Path, Detections] | str | os.PathLike[str]


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    """Pictures and what was found in them, with the same class list on both sides."""

    data: Dataset
    found: Sequence[Detections]  # one a picture: every detection, whatever its score
    notes: tuple[str, ...] = ()

    def scores(self, protocol: str = "coco", iou: float | None = None) -> Scores:
        truths = [sample.truth for sample in self.data]
        if protocol == "caltech" and (heights := self.data.pedestrian_heights):
            scores = score_caltech(
                truths,
                self.found,
                self.data.classes,
                iou=iou,
                truth_aspect=PEDESTRIAN_ASPECT,
                found_aspect=PEDESTRIAN_ASPECT,
                min_height=heights[0],
                max_height=heights[1],
            )
        else:
            scores = score(truths, self.found, self.data.classes, protocol=protocol, iou=iou)
        return replace(scores, notes=(*self.data.caveats, *self.notes, *scores.notes))


def evaluate(
    model: Detector | Classifier | Predictions,
    data: Dataset | str | os.PathLike[str],
    *,
    split: Split | None = None,
    protocol: str = "coco",
    iou: float | None = None,
    report: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Scores | ClassificationScores:
    """Score a classifier's answers, or every detection whatever the model's thresholds.

    Args:
        model: A model, a predictions file, or detections by picture path. The labels of those
            index the data set's classes; the other two are tied to it by class name.
        split: The pictures to score. By default `test`, else `val`, else those that the
            model's training held out, else all. "all" names every one.
        protocol: "coco", "voc07", "voc12" or "caltech".
        iou: A further overlap to score at, as `ap_at_iou`; for "caltech", in place of 0.5.
        report: An HTML file to write, with curves, errors by kind and the worst mistakes.
        force: Replace that file even if it is not a report.
    """
    if protocol not in PROTOCOLS:
        raise UsageError(f"There is no protocol {protocol!r}. Use one of {', '.join(PROTOCOLS)}.")
    data = as_dataset(data)
    page = None if report is None else Path(report)
    return score_on(model, data, split, protocol, iou, page, force=force)


def score_on(
    model: Detector | Classifier | Predictions,
    data: Dataset,
    split: Split | None,
    protocol: str = "coco",
    iou: float | None = None,
    report: Path | None = None,
    name: str = "",
    *,
    force: bool = False,
) -> Scores | ClassificationScores:
    """`evaluate`, where the report calls the model by `name`."""
    if report:
        from boxwood.workflows import reporting  # loads Matplotlib

        reporting.check_report(report, data, model, split, force=force)
    if isinstance(model, Detector | Mapping):
        need_task(data, "detect")
    data, part = part_to_score(data, split, model if isinstance(model, Model) else None)
    log.info("Scoring %s (%d).", part, len(data))
    if isinstance(model, Classifier) or data.task == "classify":
        need_task(data, "classify")
        assert not isinstance(model, Detector | Mapping)
        answers = (
            run_classifier(model, data)
            if isinstance(model, Classifier)
            else answers_in(model, data)
        )
        if report:
            reporting.report_answers(report, answers, model, part, name)
        return answers.scores
    trial = run_trial(model, data)
    scores = trial.scores(protocol, iou)
    if report:
        reporting.report_trial(report, trial, scores, model, part, name)
    return scores


def run_trial(model: Detector | Predictions, data: Dataset) -> Trial:
    data = _in_order_of_ids(data)
    if isinstance(model, Detector):
        return Trial(*run_tied(model, data, partial(model.detect, threshold=0), "Detecting"))
    if isinstance(model, Mapping):
        return _from_mapping({os.fspath(name): found for name, found in model.items()}, data)
    by_name, classes = read_predictions(model, data)
    return Trial(data.with_classes(classes), [by_name[sample.name] for sample in data])


def _in_order_of_ids(data: Dataset) -> Dataset:
    """pycocotools ranks detections with equal scores by image id, whatever the file's order."""
    if {type(sample.source_id) for sample in data} not in ({int}, {str}):
        return data
    return replace(data, samples=tuple(sorted(data, key=attrgetter("source_id"))))


def _from_mapping(by_path: Mapping[str, Detections], data: Dataset) -> Trial:
    by_name: dict[str, Detections] = {}
    for path, found in by_path.items():
        if sample := data.find(path):
            if sample.name in by_name:
                raise DataError(f"{path}: is the second entry for {sample.name}. Give it once.")
            by_name[sample.name] = found
    if by_path and not by_name:
        raise DataError(f"{data.root}: has none of the pictures {some(list(by_path))}.")
    absent = len(data) - len(by_name)
    notes = (f"{absent} pictures have no entry, so their objects count as missed.",) * bool(absent)
    return Trial(data, [by_name.get(sample.name, Detections.empty()) for sample in data], notes)
