"""Scoring a model, or another tool's predictions, on a data set."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from boxwood.api.load import load, refuse_names_for_loaded
from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import as_dataset
from boxwood.errors import UsageError
from boxwood.io.model_file import model_kind
from boxwood.io.source import PathLike
from boxwood.metrics import Scores, check_protocol
from boxwood.metrics.anomaly import AnomalyScores
from boxwood.metrics.classification import ClassificationScores
from boxwood.metrics.multi_label import MultiLabelScores
from boxwood.metrics.segmentation import SegmentationScores
from boxwood.models.detector import Detector
from boxwood.models.model import FOREIGN_SUFFIXES, Model
from boxwood.models.queries import Find
from boxwood.models.source import ModelSource
from boxwood.runtime.events import EventHandler, listening, reporting_output_failure
from boxwood.tasks import TASKS
from boxwood.tasks.base import Predictions
from boxwood.tasks.finding import fit_to_dataset, needs_fitting, pair_classes
from boxwood.tasks.splits import SplitName, split_to_score
from boxwood.tasks.training import require_task

log = logging.getLogger(__name__)


def evaluate(
    model: Model | Predictions | None = None,
    data: Dataset | str | os.PathLike[str] | None = None,
    *,
    find: Find | None = None,
    split: SplitName | None = None,
    protocol: str = "coco",
    iou: float | None = None,
    report: str | os.PathLike[str] | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Scores | ClassificationScores | MultiLabelScores | AnomalyScores | SegmentationScores:
    """Score a classifier by accuracy, a detector by mAP, or an anomaly detector by AUROC.

    Args:
        model: A model, or a path or name that `load` opens; a predictions file (`.json`, `.csv`
            or `.jsonl`); or detections by image path. The labels of the last index the data
            set's classes; the others are matched to it by class name.
        find: Names for a zero-shot detector to find, as `load` takes them. Those that are not
            classes of the data set pair with its other classes in order.
        split: The images to score. By default `test`, else `val`, else those that the model's
            training held out, else all. "all" names every image.
        protocol: "coco", "voc07", "voc12" or "caltech".
        iou: A further IoU threshold to score at, as `ap_at_iou`; for "caltech", in place of 0.5.
        report: An HTML file to write, with curves, errors by kind and the worst mistakes.
        force: Replace that file even if it is not a report.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    check_protocol(protocol)
    if data is None:
        raise UsageError("Give `data`, the labelled images to score on.")
    refuse_names_for_loaded(model, find)
    is_named = isinstance(model, str | os.PathLike) and (find is not None or _names_a_model(model))
    if model is None or is_named:
        model = load(cast(PathLike | None, model), find=find)
    trained = model if isinstance(model, Model) else None
    with listening(on_event):
        data = as_dataset(data)
        if trained:
            data = TASKS[trained.card.task].adapt(data)
        elif isinstance(model, str | os.PathLike) and Path(model).is_dir():  # of masks
            data = TASKS["segment"].adapt(data)
        task = TASKS[data.task]
        if report:
            from boxwood.report.page import check_report_path

            named = [Path(one) for one in (model, split) if isinstance(one, str | os.PathLike)]
            inputs = [*data.files, *named, *(trained.files if trained else ())]
            check_report_path(Path(report), inputs, force=force)
        if trained:
            require_task(data, trained.card.task)
        scored, which = split_to_score(data, split, trained)
        log.info("Scoring %s (%d).", which or "all images", len(scored))
        if isinstance(model, Detector) and needs_fitting(model):
            classes = pair_classes(model.classes, data)
            fitted = fit_to_dataset(model, scored)
            model = trained = replace(fitted, card=replace(fitted.card, classes=classes))
        if isinstance(model, Model):
            evaluation, subject = task.evaluate_model(model, scored), model.name
        else:
            evaluation = task.evaluate_predictions(model, scored)
            subject = "Detections" if isinstance(model, Mapping) else Path(model).name
        scores = evaluation.scores(protocol, iou)
        if report:
            source = ", ".join(filter(None, [data.root.resolve().name, which]))
            with reporting_output_failure(report):
                evaluation.write_report(Path(report), f"{subject} on {source}", trained, scores)
                log.info("Wrote %s.", report)
        return scores


def _names_a_model(name: str | os.PathLike[str]) -> bool:
    """Whether a path or a name is that of a model, and not of a file of predictions."""
    source = ModelSource(name)
    if source.repository or (source.path / "config.json").is_file():
        return True
    if source.path.suffix.lower() in (".boxwood", *FOREIGN_SUFFIXES):
        return True
    return any(model_kind(task).matches(source.path) for task in TASKS)
