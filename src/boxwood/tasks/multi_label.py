"""The multi-label task: classification in which an image has any number of the classes."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxMultiLabelClassifier
from boxwood.data.dataset import Dataset
from boxwood.data.formats.class_results import MULTI_LABEL_FIELDS, read_multi_label_results
from boxwood.errors import DataError
from boxwood.metrics.classification import FEW_IMAGES
from boxwood.metrics.multi_label import Flags, MultiLabelScores, Values
from boxwood.metrics.suspects import Suspect, multi_label_suspects
from boxwood.models.classifier import MultiLabelClassifier
from boxwood.models.model import Model
from boxwood.results import UNSURE
from boxwood.runtime.text import abbreviate, plural
from boxwood.tasks.audit import rarest_labels
from boxwood.tasks.base import Evaluation, Predictions, ScoreTable, format_score
from boxwood.tasks.class_mapping import predict_dataset
from boxwood.tasks.classification import ClassificationTask, spelled_as_in
from boxwood.tasks.splits import Splits

if TYPE_CHECKING:
    from boxwood.models.classifier_data import ClassifierData

log = logging.getLogger(__name__)

_MIN_IMAGES = 2  # with a class, and without it: one to learn from while the other is held out


@dataclass(frozen=True, eq=False)
class MultiLabelEvaluation(Evaluation):
    """Labelled images, and the classes that were predicted for each."""

    data: Dataset
    probabilities: Values  # (N, classes)
    predicted: Flags  # (N, classes)
    notes: tuple[str, ...] = ()
    unsure: int | None = None  # images that are unlike the training images

    def scores(self, protocol: str = "coco", iou: float | None = None) -> MultiLabelScores:
        data, notes = self.data, [*self.data.caveats, *self.notes]
        if self.unsure:
            notes.append(
                f"classify answers unsure for {self.unsure} of the {plural(len(data), 'image')}, "
                "as unlike the training images. They are scored by their probabilities."
            )
        answers = self.probabilities, self.predicted
        return MultiLabelScores(data.classes, data.presence(), *answers, tuple(notes), self.unsure)

    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return self.scores().resampled(weights)

    def write_report(self, path: Path, title: str, model: Model | None, scores: Any) -> None:
        from boxwood.report.classification import write_multi_label_page  # loads Matplotlib

        curve = model.card.training.get("curve", ()) if model else ()
        thresholds = [*model.card.thresholds.values()] if model else []
        write_multi_label_page(path, title, self.data, scores, thresholds, curve)


class MultiLabelTask(ClassificationTask):
    """Give each whole image all of its classes, by a sigmoid and a threshold for each."""

    model_type = MultiLabelClassifier
    onnx_backend = OnnxMultiLabelClassifier
    model_noun = "multi-label classifier"
    record_fields = MULTI_LABEL_FIELDS
    label_noun = "several classes for an image"
    wrong_data_remedy = "Give a table with the classes of each image."
    wrong_model_remedy = "Only cnn learns that: train with --method cnn."
    default_methods: ClassVar[tuple[str, ...]] = ("cnn",)
    compared_methods: ClassVar[tuple[str, ...]] = ("cnn",)
    metrics: ClassVar[Mapping[str, str]] = {"map": "mAP", "f1": "F1"}

    def adapt(self, data: Dataset) -> Dataset:
        """An image with one class has none of the others."""
        if data.task != "classify":
            return data
        tagged = {s.name: replace(s, label=None, tags=tuple(s.labels.tolist())) for s in data}
        return replace(data.with_samples(tagged), task="multi-label")

    def _keep_trainable(self, splits: Splits, *, was_held_out: bool) -> tuple[Dataset, Dataset]:
        """Held-out images go back to training where a class would have too few there."""
        is_rare = splits.train.object_counts() < _MIN_IMAGES
        is_returned = splits.val.presence()[:, is_rare].any(axis=1) & was_held_out
        train = splits.train.subset([*splits.train, *compress(splits.val, is_returned)])
        val = splits.val.subset(compress(splits.val, ~is_returned))
        if not val.object_counts().any():
            raise DataError(f"{train.root}: has too few images to validate on. Label more.")
        return train, val

    def _learnable_classes(self, train: Dataset) -> Dataset:
        counts = train.object_counts()
        is_learnable = np.minimum(counts, len(train) - counts) >= _MIN_IMAGES
        others = abbreviate(compress(train.classes, ~is_learnable))
        need = f"{_MIN_IMAGES} training images with it and {_MIN_IMAGES} without"
        if is_learnable.sum() < 2:
            raise DataError(
                f"{train.root}: a multi-label classifier needs two classes, and each needs {need}. "
                f"Add images (10 or more of each kind is a start) for {others or 'another class'}."
            )
        if others:
            log.warning("Not learnt, since a class needs %s: %s.", need, others)
        return train.with_classes(compress(train.classes, is_learnable))

    def _strata(self, data: Dataset) -> Flags:
        """(N, classes + 1) the classes, and whether an image has none."""
        presence = data.presence()
        return np.column_stack([presence, ~presence.any(axis=1)])

    def _examples(self, data: Dataset, folds: NDArray[np.int64]) -> "ClassifierData":
        from boxwood.models.classifier_data import MultiLabelData

        return MultiLabelData(data, rarest_labels(data), folds)

    def _evaluate_logits(
        self, model: Model, data: Dataset, logits: NDArray[np.float32], notes: list[str]
    ) -> MultiLabelEvaluation:
        assert isinstance(model, MultiLabelClassifier)
        probabilities = model.apply_calibration(logits)
        predicted = model.reaches_threshold(probabilities)
        return MultiLabelEvaluation(data, probabilities, predicted, tuple(notes))

    def _suspects(self, data: Dataset, probabilities: Values) -> list[Suspect]:
        return multi_label_suspects(data, probabilities)

    def chance_level_score(self, model: Model) -> str | None:
        scores = model.card.validation
        is_at_chance = scores["map"] <= scores["chance_map"] < 1
        return f"mAP is {scores['map']:.3f}" if is_at_chance else None

    def evaluate_model(self, model: Model, data: Dataset) -> MultiLabelEvaluation:
        assert isinstance(model, MultiLabelClassifier)
        readable, results, notes = predict_dataset(model, data, model.classify, "Classifying")
        probabilities = np.array([result.probabilities for result in results])
        predicted = model.reaches_threshold(probabilities)
        unsure = sum(result.is_novel for result in results)
        return MultiLabelEvaluation(readable, probabilities, predicted, notes, unsure)

    def evaluate_predictions(self, predictions: Predictions, data: Dataset) -> MultiLabelEvaluation:
        rows = self._rows(predictions, data)
        given = sorted({name for row in rows for name in (*row.names, *row.probabilities)})
        spellings = dict(zip(given, spelled_as_in(data, given), strict=True))
        classes = [*dict.fromkeys([*data.classes, *spellings.values()])]
        columns = {name: classes.index(spelled) for name, spelled in spellings.items()}
        predicted = np.zeros((len(rows), len(classes)), bool)
        probabilities = np.zeros(predicted.shape)
        for index, row in enumerate(rows):
            predicted[index, [columns[name] for name in row.names]] = True
            for name, probability in (dict.fromkeys(row.names, 1.0) | row.probabilities).items():
                probabilities[index, columns[name]] = probability
        notes = []
        if unknown := classes[len(data.classes) :]:
            notes.append(f"Counted as wrong, since no image has the class {abbreviate(unknown)}.")
        data = data.with_classes(classes)
        return MultiLabelEvaluation(data, probabilities, predicted, tuple(notes))

    def _read_results(self, file: Path, data: Dataset) -> Mapping[str, Any]:
        return read_multi_label_results(file, data, UNSURE)

    def describe_labels(self, data: Dataset) -> str:
        counts = data.presence().sum(axis=1)
        return (
            f"{plural(len(data.classes), 'class')}, multi-label: {(counts > 1).sum()} with several "
            f"and {(counts == 0).sum()} with none"
        )

    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        title = (
            f"mAP {scores['map']:.3f}, F1 {scores['f1']:.3f} and exact match "
            f"{scores['exact_match']:.3f} on {images}"
        )
        header = ["class", "images", "AP", "precision", "recall"]
        header += ["false positives", "false negatives", *(["threshold"] if thresholds else [])]
        rows = []
        for name, row in scores["classes"].items():
            rates = (format_score(row[key]) for key in ("ap", "precision", "recall"))
            rows.append(
                [name, row["images"], *rates, row["false_positives"], row["false_negatives"]]
            )
        for cells, threshold in zip(rows, (thresholds or {}).values(), strict=False):
            cells.append(f"{threshold:.2f}")
        notes = list(scores["notes"])
        if small := scores["small_classes"]:
            notes.append(
                f"Scores are rough for {abbreviate(small)}, with under {FEW_IMAGES} images."
            )
        return ScoreTable(title, header, rows, notes)
