"""The detection task: from images with boxes to a calibrated detector and its mAP."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxDetector, StoredParts, is_int8
from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.data.formats.caltech.subsets import CaltechDataset
from boxwood.data.formats.crops import read_backgrounds
from boxwood.data.formats.predictions import read_predictions
from boxwood.data.formats.writing import DETECTION_FIELDS, detection_record
from boxwood.data.loading import map_readable
from boxwood.data.phash import has_near_duplicate, no_hashes, phash
from boxwood.errors import DataError
from boxwood.io.images import ImageLike, Rgb
from boxwood.io.model_file import read_model_file
from boxwood.learning.calibration import PlattScaling, calibrate
from boxwood.metrics import Matches, Scores, match, score
from boxwood.metrics.caltech import PEDESTRIAN_ASPECT, apply_caltech_rules, score_caltech
from boxwood.metrics.matching import Matcher
from boxwood.models.backends import HasGraph, TrainedGraph
from boxwood.models.card import ModelCard
from boxwood.models.context import History, TrainContext
from boxwood.models.detector import Detector
from boxwood.models.model import HASHES_KEY, Model
from boxwood.models.settings import settings_as_dict
from boxwood.models.time_budget import Share
from boxwood.models.timing import subset_in_time
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures import masks, rotated
from boxwood.structures.detections import Detection, Detections
from boxwood.tasks.audit import Audit, AuditRequest
from boxwood.tasks.base import Evaluation, Predictions, ScoreTable, Task, format_score
from boxwood.tasks.box_audit import audit_boxes
from boxwood.tasks.class_mapping import predict_dataset, scoring_notes
from boxwood.tasks.splits import SplitRequest, Splits, named_splits, split_with_validation

log = logging.getLogger(__name__)

_CHANCE_AP50 = 0.01
_SCORE_TOLERANCE, _BOX_TOLERANCE = 0.005, 0.5  # for ONNX exports; boxes in pixels
_MASK_TOLERANCE = 0.02  # the share of a mask's pixels that may differ
_SHAPE_METRICS = {
    "mask_ap": "mask AP",
    "mask_ap50": "mask AP50",
    "rotated_ap": "rotated AP",
    "rotated_ap50": "rotated AP50",
    "keypoint_ap": "key point AP",
    "keypoint_ap50": "key point AP50",
}


@dataclass(frozen=True, eq=False)
class DetectionEvaluation(Evaluation):
    """Labelled images and every detection in them, whatever its score."""

    data: Dataset
    found: Sequence[Detections]  # one for each image
    notes: tuple[str, ...] = ()

    def scores(self, protocol: str = "coco", iou: float | None = None) -> Scores:
        truths, classes = [sample.truth for sample in self.data], self.data.classes
        if protocol == "caltech" and isinstance(self.data, CaltechDataset):
            scores = score_caltech(
                truths,
                self.found,
                classes,
                iou=iou,
                truth_aspect=PEDESTRIAN_ASPECT,
                found_aspect=PEDESTRIAN_ASPECT,
                min_height=self.data.heights[0],
                max_height=self.data.heights[1],
            )
        else:
            skeleton = self.data.skeleton
            scores = score(
                truths, self.found, classes, protocol=protocol, iou=iou, skeleton=skeleton
            )
        return replace(scores, notes=(*self.data.caveats, *self.notes, *scores.notes))

    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        from boxwood.metrics.bootstrap import resampled_scores

        matcher = Matcher(
            [sample.truth for sample in self.data], self.found, len(self.data.classes)
        )
        figures = resampled_scores(matcher, weights, "coco", None)
        return {name: figures[name] for name in DetectionTask.metrics}

    def other_scores(self) -> dict[str, float]:
        if not any(found.has_optional_fields for found in self.found):
            return {}
        figures = self.scores().figures
        return {key: value for key in _SHAPE_METRICS if (value := figures.get(key)) is not None}

    def write_report(self, path: Path, title: str, model: Model | None, scores: Scores) -> None:
        from boxwood.report.detection import write_detection_page  # loads Matplotlib

        data, found = self.data, self.found
        if scores.protocol == "caltech" and isinstance(data, CaltechDataset):
            truths, found = apply_caltech_rules([s.truth for s in data], found, data.heights)
            pairs = zip(data, truths, strict=True)
            data = data.subset(replace(sample, truth=truth) for sample, truth in pairs)
        thresholds, curve = None, ()
        if isinstance(model, Detector):
            thresholds = np.array(list(model.thresholds.values()))
            curve = model.card.training.get("curve", ())
        write_detection_page(path, title, data, found, scores, thresholds, curve)


class DetectionTask(Task):
    """Find each object's box and class."""

    model_type = Detector
    onnx_backend = OnnxDetector
    model_noun = "detector"
    command = "detect"
    record_fields = DETECTION_FIELDS
    label_noun = "boxes"
    wrong_data_remedy = "Use a classifier, or draw boxes and export them."
    default_methods = "anchor-free", "acf"
    few_shot_method = "owl-vit"
    compared_methods = "acf", "ldcf", "hog-svm", "anchor-free", "retinanet", "faster-rcnn"
    metrics: ClassVar[Mapping[str, str]] = {"ap": "AP", "ap50": "AP50"}
    other_metrics = _SHAPE_METRICS

    def split(self, request: SplitRequest, context: TrainContext) -> Splits:
        if request.split is None:
            _check_train_split(request.data)
        train, val = named_splits(request)
        if request.negatives is not None:
            train = train.subset([*train, *read_backgrounds(request.negatives)])
        return split_with_validation(request, train, val, context)

    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[Detector, History, DetectionEvaluation]:
        start = Path(settings_as_dict(settings).get("start") or "").expanduser()
        if start.is_file():
            splits = _with_earlier_training_images(splits, start, context)
        backend, history = method.module.train(splits.train, splits.val, settings, context)
        if isinstance(backend, TrainedGraph):
            backend = _open_graph(backend, method, context.threads)
        context = context.with_margin()
        classes, notes = splits.train.classes, list(splits.notes)
        uncalibrated = (PlattScaling(),) * len(classes)
        card = ModelCard(
            method.name, classes, uncalibrated, white=splits.white, held_out=splits.held_out
        )
        model = Detector(backend, card, context.threads, splits.train_hashes)
        val, raw = _predict_in_time(
            model, splits.val, "Validating", context.phase(Share.VALIDATION)
        )
        if len(val) < len(splits.val):
            total = plural(len(splits.val), "validation image")
            notes.append(f"--minutes left time for only {len(val)} of {total}.")
            log.warning("%s", notes[-1])
        calibrations = _calibrate(model, splits.train, val, raw, context)
        skeleton = splits.train.skeleton if any(one.keypoints is not None for one in raw) else None
        model = replace(model, card=replace(card, calibrations=calibrations, skeleton=skeleton))
        found = [model.apply_calibration(detections, threshold=0) for detections in raw]
        return model, history, DetectionEvaluation(val, found, tuple(notes))

    def optimise(
        self, model: Model, evaluation: Evaluation, splits: Splits, context: TrainContext
    ) -> tuple[Model, Evaluation]:
        assert isinstance(model, Detector)
        has_graph = isinstance(model.backend, HasGraph) and model.backend.saves_graph
        if not has_graph or getattr(model.settings, "precision", "float32") == "float32":
            return model, evaluation
        from boxwood.tasks.precision import with_int8  # loads ONNX Runtime

        model = with_int8(model, splits.train, evaluation.data, context)
        if not is_int8(model.backend):
            return model, evaluation
        val, raw = _predict_in_time(model, evaluation.data, "Validating int8", context)
        if len(val) < len(evaluation.data):
            return model, evaluation
        found = [model.apply_calibration(detections, threshold=0) for detections in raw]
        return model, DetectionEvaluation(val, found, evaluation.notes)

    def audit(self, request: AuditRequest) -> Audit:
        def fit(
            splits: Splits, context: TrainContext
        ) -> tuple[History, Dataset, Sequence[Detections]]:
            _, history, evaluation = self.fit(splits, request.method, request.settings, context)
            return history, evaluation.data, evaluation.found

        return audit_boxes(request, fit)

    def chance_level_score(self, model: Model) -> str | None:
        ap50 = model.card.validation["ap50"]
        return f"AP50 is {ap50:.3f}" if ap50 < _CHANCE_AP50 else None

    def predict_record(
        self, model: Model, image: ImageLike, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        assert isinstance(model, Detector)
        found = model.detect(image, threshold=threshold, keep_image=False)
        return detection_record(model.classes, file_name, found, position={})

    def evaluate_model(self, model: Model, data: Dataset) -> DetectionEvaluation:
        assert isinstance(model, Detector)
        predict = partial(model.detect, threshold=0)
        return DetectionEvaluation(*predict_dataset(model, _sort_by_id(data), predict, "Detecting"))

    def evaluate_predictions(self, predictions: Predictions, data: Dataset) -> DetectionEvaluation:
        data = _sort_by_id(data)
        if isinstance(predictions, Mapping):
            return _match_by_path({os.fspath(k): v for k, v in predictions.items()}, data)
        by_name, classes = read_predictions(predictions, data)
        return DetectionEvaluation(data.with_classes(classes), [by_name[s.name] for s in data])

    def evaluate_covered_splits(
        self, file: Path, data: Dataset, splits: Mapping[str, Dataset]
    ) -> dict[str, DetectionEvaluation]:
        by_name, classes = read_predictions(file, data)
        evaluations = {}
        for name, split in splits.items():
            split = _sort_by_id(split)
            found = [by_name[sample.name] for sample in split]
            if not any(map(len, found)):
                continue
            notes = []
            if empty := sum(s.truth.is_object.any() and not by_name[s.name] for s in split):
                notes.append(
                    f"There is no detection in {plural(empty, 'image')} with objects. "
                    "Was the tool run on every image?"
                )
            evaluations[name] = DetectionEvaluation(
                split.with_classes(classes), found, tuple(notes)
            )
        return evaluations

    def describe_labels(self, data: Dataset) -> str:
        return plural(data.box_count, "box")

    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        titles = {
            "ap": "AP",
            "ap50": "AP50",
            "ap75": "AP75",
            **_SHAPE_METRICS,
            "ap_at_iou": f"AP at IoU {scores['iou']:g}",
            "log_average_miss_rate": "log-average miss rate",
        }
        keys = [key for key in titles if key in scores]
        header = ["class", "objects", *(titles[key] for key in keys)]
        rows = [
            [name, row["objects"], *(format_score(row[key]) for key in keys)]
            for name, row in scores["classes"].items()
        ]
        if len(rows) > 1:
            objects = sum(row["objects"] for row in scores["classes"].values())
            rows.append(["all (mAP)", objects, *(format_score(scores[key]) for key in keys)])
        if thresholds:
            header.append("threshold")
            for row in rows:
                row.append(f"{thresholds[row[0]]:.2f}" if row[0] in thresholds else "")
        title = f"{scores['protocol'].upper()} scores on {images}"
        return ScoreTable(title, header, rows, scores["notes"])

    def count_agreement(self, original: Model, exported: Model, rgb: Rgb) -> tuple[int, int]:
        assert isinstance(original, Detector)
        assert isinstance(exported, Detector)
        first, second = original.detect(rgb, threshold=0), exported.detect(rgb, threshold=0)
        matched = _count_matched(first, second) + _count_matched(second, first)
        return len(first) + len(second), matched


def _open_graph(trained: TrainedGraph, method: Method, threads: int) -> OnnxDetector:
    from boxwood.backends.onnx_files import open_stored  # loads ONNX Runtime

    graph, arrays, structure, settings = trained
    stored = StoredParts(graph, arrays, structure, load_on_pytorch=None)
    return OnnxDetector(open_stored(Path(method.name), stored, settings, threads), settings)


def _check_train_split(data: Dataset) -> None:
    samples = data.splits.get("train")
    if samples is None or any(len(sample.truth) for sample in samples):
        return
    cause = "its images or their label files are missing or empty"
    if samples:
        cause = f"the labels of its {plural(len(samples), 'image')} are empty"
    raise DataError(
        f"{data.root}: the train split holds no boxes: {cause}. Export it again, "
        "or name other images to train on with --split."
    )


def _with_earlier_training_images(splits: Splits, start: Path, context: TrainContext) -> Splits:
    """A model that continues from another has also seen that model's training images."""
    earlier = read_model_file(start)[0].get(HASHES_KEY, no_hashes())
    val, val_hashes = map_readable(splits.val, phash, "Reading", context.threads)
    return replace(
        splits,
        train_hashes=np.unique(np.vstack([splits.train_hashes, earlier]), axis=0),
        notes=(
            *splits.notes,
            *scoring_notes(val, has_near_duplicate(np.stack(val_hashes), earlier)),
        ),
    )


def _predict_in_time(
    model: Detector, data: Dataset, stage: str, context: TrainContext
) -> tuple[Dataset, list[Detections]]:
    """Raw detections for as many of the images as there is time for."""
    data = subset_in_time(data, model.predict_raw, context)
    return map_readable(data, model.predict_raw, stage, context.threads)


def _calibrate(
    model: Detector, train: Dataset, val: Dataset, raw: list[Detections], context: TrainContext
) -> tuple[PlattScaling, ...]:
    """Calibrate each class on `val`; else on training images; else on all other classes."""
    counts, val_matches = val.object_counts(), _match(val, raw)
    fitted = {
        label: _fit_calibration(val_matches, [label]) for label in np.flatnonzero(counts).tolist()
    }
    absent = np.flatnonzero((counts == 0) & (train.object_counts() > 0))
    if len(absent):
        names = abbreviate(model.classes[label] for label in absent)
        log.warning("No validation image shows %s, so those thresholds are less reliable.", names)
    if len(absent) and not context.is_out_of_time():
        examples = train.subset(s for s in train if np.isin(s.truth.labels, absent).any())
        phase = context.phase(Share.ABSENT_CLASSES)
        examples, found = _predict_in_time(model, examples, "Calibrating", phase)
        matches = _match(examples, found)
        for label in absent[examples.object_counts()[absent] > 0]:
            fitted[label] = _fit_calibration(matches, [label])
    if remaining := [label for label in absent.tolist() if label not in fitted]:
        others = np.setdiff1d(np.arange(len(counts)), remaining).tolist()
        fitted |= dict.fromkeys(remaining, _fit_calibration(val_matches, others))
    return tuple(fitted.get(label, PlattScaling()) for label in range(len(counts)))


def _match(data: Dataset, found: list[Detections]) -> Matches:
    return match([sample.truth for sample in data], found, len(data.classes))


def _fit_calibration(matches: Matches, labels: list[int]) -> PlattScaling:
    """One calibration for the detections of these classes together."""
    rows = (matches.hits | matches.false_alarms) & np.isin(matches.labels, labels)
    return calibrate(
        matches.scores[rows], matches.hits[rows], int(matches.objects[:, labels].sum())
    )


def _sort_by_id(data: Dataset) -> Dataset:
    """pycocotools ranks detections with equal scores by image id, whatever the file's order."""
    if {type(sample.source_id) for sample in data} not in ({int}, {str}):
        return data
    return replace(data, samples=tuple(sorted(data, key=attrgetter("source_id"))))


def _match_by_path(by_path: Mapping[str, Detections], data: Dataset) -> DetectionEvaluation:
    by_name: dict[str, Detections] = {}
    for path, detections in by_path.items():
        if sample := data.find(path):
            if sample.name in by_name:
                raise DataError(f"{path}: is the second entry for {sample.name}. Give it once.")
            by_name[sample.name] = detections
    if by_path and not by_name:
        raise DataError(f"{data.root}: has none of the images {abbreviate(by_path)}.")
    notes = []
    if absent := len(data) - len(by_name):
        notes.append(
            f"There is no entry for {plural(absent, 'image')}, whose objects count as missed."
        )
    found = [by_name.get(sample.name, Detections.empty()) for sample in data]
    return DetectionEvaluation(data, found, tuple(notes))


def _count_matched(first: Detections, second: Detections) -> int:
    """How many detections of `first` are in `second` too, within the tolerances of an export."""
    if [name for name, _, _ in first.fields()] != [name for name, _, _ in second.fields()]:
        return 0
    is_same = first.labels[:, None] == second.labels
    is_same &= np.abs(first.scores[:, None] - second.scores) <= _SCORE_TOLERANCE
    is_same &= np.abs(first.boxes[:, None] - second.boxes).max(axis=2) <= _BOX_TOLERANCE
    pairs = np.argwhere(is_same).tolist()
    return len({row for row, other in pairs if _have_same_shapes(first[row], second[other])})


def _have_same_shapes(first: Detection, second: Detection) -> bool:
    if first.mask and second.mask:
        size = first.mask.width, first.mask.height
        edges = masks.edges_of(first.mask, size), masks.edges_of(second.mask, size)
        total = sum(map(masks.area, edges))
        if total - 2 * masks.shared_area(*edges) > _MASK_TOLERANCE * total / 2 + 4:
            return False
    if first.rotated_box and second.rotated_box:  # by corners, since the angle wraps
        corners, others = rotated.corners(np.array([first.rotated_box, second.rotated_box]))
        if np.abs(corners[:, None] - others).max(axis=2).min(axis=1).max() > _BOX_TOLERANCE:
            return False
    if first.keypoints is None or second.keypoints is None:
        return True
    tolerances = _BOX_TOLERANCE, _BOX_TOLERANCE, _SCORE_TOLERANCE
    return bool((np.abs(first.keypoints - second.keypoints) <= tolerances).all())
