"""The classification task: from images with one class each to a calibrated classifier."""

import logging
import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxBackend, OnnxClassifier
from boxwood.catalog import Method
from boxwood.data.dataset import SAMPLE_KINDS, Dataset
from boxwood.data.formats.class_results import CLASS_FIELDS, read_class_results
from boxwood.data.groups import group_related, video_of
from boxwood.data.splits import stratified_folds
from boxwood.errors import DataError, UsageError
from boxwood.io.images import ImageLike, Rgb
from boxwood.metrics.classification import FEW_IMAGES, ClassificationScores
from boxwood.metrics.suspects import Suspect, class_suspects
from boxwood.models.card import ModelCard
from boxwood.models.classifier import Classifier, ImageClassifier
from boxwood.models.context import History, TrainContext
from boxwood.models.model import Model
from boxwood.results import UNSURE
from boxwood.runtime.text import abbreviate, plural
from boxwood.tasks.audit import MIN_EXAMPLES, Audit, AuditRequest, coverage_notes, weak_model_note
from boxwood.tasks.base import Evaluation, Predictions, ScoreTable, Task, format_score
from boxwood.tasks.class_mapping import map_classes, predict_dataset, rows_of
from boxwood.tasks.splits import (
    SplitRequest,
    Splits,
    named_splits,
    read_training_images,
    split_with_validation,
)

if TYPE_CHECKING:
    from boxwood.models.classifier_data import ClassifierData

log = logging.getLogger(__name__)

_THREE_FOLDS_FROM = 2000  # images; with that many, three folds are as reliable as five
_RELIABLE_SCORE = 0.7  # balanced accuracy or mAP, of the models of an audit
_IMBALANCE = 5  # a class this many times the size of any other is probably the good parts
_TOLERATED_OVERRUN = 5.0  # seconds
_CROSS_VALIDATED = (
    "These are cross-validated scores on the training images. Those images also chose the settings "
    "and the calibration, so expect lower scores on new images, above all in a rare class."
)


@dataclass(frozen=True, eq=False)
class ClassificationEvaluation(Evaluation):
    """Labelled images and the class that was predicted for each."""

    data: Dataset
    predicted: NDArray[np.int64]  # (N,) labels
    probabilities: NDArray[np.float64]  # (N,) of the predicted classes
    notes: tuple[str, ...] = ()
    is_unsure: NDArray[np.bool_] | None = None  # (N,) unlike the training images

    @classmethod
    def of(cls, data: Dataset, probabilities: NDArray[np.float64], notes: list[str]) -> Self:
        """The evaluation of (N, classes) probabilities."""
        return cls(data, probabilities.argmax(axis=1), probabilities.max(axis=1), tuple(notes))

    def scores(self, protocol: str = "coco", iou: float | None = None) -> ClassificationScores:
        scores = ClassificationScores.of(labels_of(self.data), self.predicted, self.data.classes)
        notes = [*self.data.caveats, *self.notes]
        if self.is_unsure is None:
            return replace(scores, notes=tuple(notes))
        if unsure := int(self.is_unsure.sum()):
            is_right = (self.predicted == labels_of(self.data)) & ~self.is_unsure
            notes.append(
                f"classify answers unsure for {unsure} of the {plural(scores.images, 'image')}, as "
                "unlike the training images. They are scored by their most probable class; "
                f"counted as wrong, they leave an accuracy of {is_right.mean():.3f}."
            )
        return replace(scores, notes=tuple(notes), unsure=unsure)

    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        from boxwood.metrics.bootstrap import resampled_accuracies

        return resampled_accuracies(labels_of(self.data), self.predicted, weights)

    def write_report(self, path: Path, title: str, model: Model | None, scores: Any) -> None:
        from boxwood.report.classification import write_classification_page  # loads Matplotlib

        curve = model.card.training.get("curve", ()) if model else ()
        write_classification_page(
            path, title, self.data, self.predicted, self.probabilities, scores, curve
        )


class ClassificationTask(Task):
    """Give each whole image one class."""

    model_type: ClassVar[type[Model]] = Classifier
    onnx_backend: ClassVar[type[OnnxBackend]] = OnnxClassifier
    model_noun = "classifier"
    item_noun = SAMPLE_KINDS["classify"].noun
    command = "classify"
    record_fields = CLASS_FIELDS
    label_noun = "one class for each image"
    wrong_data_remedy = "Use a detector or, if the folders are the classes, --format folders."
    default_methods: ClassVar[tuple[str, ...]] = "cnn", "bow"
    fewest_examples = 3
    compared_methods: ClassVar[tuple[str, ...]] = "knn", "svm", "mlp", "bow", "gmm", "cnn"
    metrics: ClassVar[Mapping[str, str]] = {
        "balanced_accuracy": "balanced accuracy",
        "accuracy": "accuracy",
    }
    folders_are_classes = True

    def adapt(self, data: Dataset) -> Dataset:
        """Good images and each kind of defect are classes."""
        has_defects = data.task == "inspect" and len(data.classes) > 1
        return replace(data, task="classify") if has_defects else data

    def split(self, request: SplitRequest, context: TrainContext) -> Splits:
        """No image is held out unless that is asked for, since training cross-validates."""
        if request.negatives is not None:
            raise UsageError("--negatives is for detectors. For a classifier, make them a class.")
        train, val = named_splits(request)
        notes: tuple[str, ...] = ()
        if request.needs_val:
            splits = split_with_validation(request, train, val, context)
            train, val = self._keep_trainable(splits, was_held_out=val is None)
            notes = splits.notes
        train, hashes, white = read_training_images(train, context.threads)
        train = self._learnable_classes(train)
        if val:
            map_classes(train.classes, val)  # refuses a mismatch before training
        return Splits(train, val or train.subset(()), hashes, white, notes)

    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[Model, History, Evaluation]:
        train = splits.train
        groups, has_videos = group_related(train, splits.train_hashes), any(map(video_of, train))
        folds = stratified_folds(
            self._strata(train), groups, _fold_count(train), context.seed, has_videos=has_videos
        )
        log.info("Training on %d images of %d classes.", len(train), len(train.classes))
        data = replace(self._examples(train, folds), validation_count=len(splits.val))
        backend, logits, history, note = method.module.train(data, settings, context)
        has_logits = ~np.isnan(logits[:, 0])  # from a fit that did not see the image
        calibrations = data.calibrate(logits[has_logits], has_logits)
        card = ModelCard(method.name, train.classes, calibrations, method.task, splits.white)
        model = self.model_type(backend, card, context.threads, splits.train_hashes)
        if splits.val:
            evaluation = self.evaluate_model(model, splits.val)
        else:
            notes = [_CROSS_VALIDATED, note] if note else [_CROSS_VALIDATED]
            if len(set(zip(groups, folds, strict=True))) > len(set(groups)):  # a group spans folds
                notes.append("Most images of a class are near-duplicates, so it scores too high.")
            scored = train.subset(compress(train, has_logits))
            evaluation = self._evaluate_logits(model, scored, logits[has_logits], notes)
        if (overrun := -context.with_margin().seconds_left()) > _TOLERATED_OVERRUN:
            log.warning(
                "This took %.0f s more than --minutes gave, which was too little to read every "
                "image and learn from two of each class.",
                overrun,
            )
        return model, history, evaluation

    def _keep_trainable(self, splits: Splits, *, was_held_out: bool) -> tuple[Dataset, Dataset]:
        return _keep_classes_trainable(splits, was_held_out=was_held_out)

    def _learnable_classes(self, train: Dataset) -> Dataset:
        _suggest_anomaly_detection(train)
        return drop_absent_classes(train)

    def _strata(self, data: Dataset) -> NDArray[Any]:
        """The labels that each fold should have its share of."""
        return labels_of(data)

    def _examples(self, data: Dataset, folds: NDArray[np.int64]) -> "ClassifierData":
        from boxwood.models.classifier_data import ClassifierData

        return ClassifierData(data, labels_of(data), folds)

    def _evaluate_logits(
        self, model: Model, data: Dataset, logits: NDArray[np.float32], notes: list[str]
    ) -> Evaluation:
        assert isinstance(model, Classifier)
        return ClassificationEvaluation.of(data, model.apply_calibration(logits), notes)

    def audit(self, request: AuditRequest) -> Audit:
        whole, method = request.data, request.method
        is_common = whole.object_counts() >= MIN_EXAMPLES
        if is_common.sum() < 2:
            return Audit(notes=(f"An audit needs two classes of {MIN_EXAMPLES} images or more.",))
        data = whole.with_classes(compress(whole.classes, is_common))
        kept = {sample.name for sample in data}
        hashes = request.hashes[[sample.name in kept for sample in whole]]
        folds, notes = replace(request, data=data, hashes=hashes).folds(_fold_count(data))
        examples = replace(self._examples(data, folds), needs_every_logit=True)
        backend, logits, _, _ = method.module.train(examples, request.settings, request.context)
        has_logits = ~np.isnan(logits[:, 0])
        logits, audited = logits[has_logits], data.subset(compress(data, has_logits))
        calibrations = examples.calibrate(logits, has_logits)
        model = self.model_type(backend, ModelCard(method.name, data.classes, calibrations))
        assert isinstance(model, ImageClassifier)
        probabilities = model.apply_calibration(logits)
        notes += coverage_notes(whole, left_out=len(data) - len(audited))
        if (score := examples.metric(probabilities, has_logits)) < _RELIABLE_SCORE:
            notes.append(weak_model_note(f"a {examples.METRIC} of only {score:.2f}"))
        suspects = self._suspects(audited, probabilities)
        return Audit(tuple(suspects), len(audited), method.name, tuple(notes))

    def _suspects(self, data: Dataset, probabilities: NDArray[np.float64]) -> list[Suspect]:
        return class_suspects(data, probabilities)

    def chance_level_score(self, model: Model) -> str | None:
        accuracy = model.card.validation["balanced_accuracy"]
        is_at_chance = accuracy <= 1 / len(model.classes)
        return f"balanced accuracy is {accuracy:.3f}" if is_at_chance else None

    def predict_record(
        self, model: Model, image: ImageLike, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        assert isinstance(model, ImageClassifier)
        if threshold is not None:
            model = model.with_threshold(threshold)
        record: dict[str, Any] = replace(model.classify(image), source=file_name).to_dict()
        return record

    def evaluate_model(self, model: Model, data: Dataset) -> Evaluation:
        assert isinstance(model, Classifier)
        readable, results, notes = predict_dataset(model, data, model.classify, "Classifying")
        predicted = np.array([result.label for result in results])
        probabilities = np.array([result.probability for result in results])
        is_unsure = np.array([result.is_novel for result in results])
        return ClassificationEvaluation(readable, predicted, probabilities, notes, is_unsure)

    def evaluate_predictions(self, predictions: Predictions, data: Dataset) -> Evaluation:
        given, probabilities, is_unsure = zip(*self._rows(predictions, data), strict=True)
        names = spelled_as_in(data, given)
        notes = []
        if unknown := [name for name in dict.fromkeys(names) if name not in data.classes]:
            notes.append(f"Counted as wrong, since no image has the class {abbreviate(unknown)}.")
        data = data.with_classes([*data.classes, *unknown])
        predicted = np.array([data.classes.index(name) for name in names])
        return ClassificationEvaluation(
            data, predicted, np.array(probabilities), tuple(notes), np.array(is_unsure)
        )

    def evaluate_covered_splits(
        self, file: Path, data: Dataset, splits: Mapping[str, Dataset]
    ) -> dict[str, Evaluation]:
        by_name = self._read_results(file, data)
        covered = [name for name, split in splits.items() if any(s.name in by_name for s in split)]
        return {name: self.evaluate_predictions(file, splits[name]) for name in covered or splits}

    def _read_results(self, file: Path, data: Dataset) -> Mapping[str, Any]:
        return read_class_results(file, data, UNSURE)

    def _rows(self, predictions: Predictions, data: Dataset) -> list[Any]:
        """Each image's row in a file of predictions."""
        if isinstance(predictions, Mapping):
            raise DataError(
                f"{data.root}: is labelled with {self.label_noun}, and detections need boxes to be "
                "scored against. Give a CSV file with file_name and class."
            )
        return rows_of(data, self._read_results(Path(predictions), data), predictions, "Classify")

    def describe_labels(self, data: Dataset) -> str:
        return plural(len(data.classes), "class")

    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        small = scores.get("small_classes")  # an older model's card has no intervals

        def cell(values: Mapping[str, Any], key: str) -> str:
            if not small or values[key] is None:
                return format_score(values[key])
            low, high = values[f"{key}_interval"]
            return f"{values[key]:.3f} ({low:.2f} to {high:.2f})"

        title = (
            f"Balanced accuracy {cell(scores, 'balanced_accuracy')} and accuracy "
            f"{cell(scores, 'accuracy')} on {images}"
        )
        header = [
            "class",
            f"{self.item_noun}s",
            "right",
            "recall",
            "false positives",
            "false negatives",
        ]
        rows = []
        for name, row in scores["classes"].items():
            errors = row["false_positives"], row["false_negatives"]
            rows.append([name, row["images"], row["right"], cell(row, "recall"), *errors])
        notes = list(scores["notes"])
        if small:
            notes.append(
                f"In brackets are 95% intervals, since fewer than {FEW_IMAGES} {self.item_noun}s "
                f"were scored of {abbreviate(small)}."
            )
        return ScoreTable(title, header, rows, notes)

    def count_agreement(self, original: Model, exported: Model, rgb: Rgb) -> tuple[int, int]:
        assert isinstance(original, ImageClassifier)
        assert isinstance(exported, ImageClassifier)
        first, second = (
            np.append(result.probabilities, [] if result.novelty is None else result.novelty)
            for result in (original.classify(rgb), exported.classify(rgb))
        )
        return len(first), int(np.isclose(first, second, rtol=0.02, atol=1e-6).sum())


def labels_of(data: Dataset) -> NDArray[np.int64]:
    """(N,) the class of each sample."""
    return np.array([sample.label for sample in data], np.int64)


def _fold_count(data: Dataset) -> int:
    return 5 if len(data) < _THREE_FOLDS_FROM else 3


def spelled_as_in(data: Dataset, names: Iterable[str]) -> list[str]:
    """Class names as the data set spells them, where only case or Unicode form differs."""
    spellings = {_normalise(name): name for name in data.classes}
    return [n if n in data.classes else spellings.get(_normalise(n), n) for n in names]


def _normalise(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _keep_classes_trainable(splits: Splits, *, was_held_out: bool) -> tuple[Dataset, Dataset]:
    """Train and val, such that each class has two training images and `val` has no other class."""
    counts = splits.train.object_counts()
    returned = []
    if was_held_out:
        returned = list(compress(splits.val, counts[labels_of(splits.val)] < 2))
    train = splits.train.subset([*splits.train, *returned])
    val = splits.val.subset(sample for sample in splits.val if sample not in returned)
    val = val.with_classes(compress(train.classes, train.object_counts()))
    if not val:
        raise DataError(f"{train.root}: has too few images to validate on. Add some to each class.")
    return train, val


def _suggest_anomaly_detection(data: Dataset) -> None:
    """Warn where one class is large and all the others are tiny, as good and bad parts are."""
    counts = data.object_counts()
    largest = int(counts.argmax())
    others = np.delete(counts, largest)
    if not 0 < others.max(initial=0) < FEW_IMAGES or counts[largest] < _IMBALANCE * others.max():
        return
    folder = _own_folder(data, largest)
    log.warning(
        "%s has %d images, and no other class has more than %d. If those are defects, a classifier "
        "learns only their kinds, and may pass new ones. Anomaly detection learns from the good "
        "images alone: boxwood train %s",
        data.classes[largest],
        counts[largest],
        others.max(),
        shlex.quote(str(folder)) if folder else "GOOD_FOLDER",
    )


def _own_folder(data: Dataset, label: int) -> Path | None:
    """The folder that holds all images of a class and no others. They may be on several drives."""
    own = {sample.path.parent for sample in data if sample.label == label}
    others = {sample.path.parent for sample in data if sample.label != label}
    first = min(own)
    for folder in first, *first.parents:
        if all(one.is_relative_to(folder) for one in own):
            return None if any(one.is_relative_to(folder) for one in others) else folder
    return None


def drop_absent_classes(data: Dataset) -> Dataset:
    """Keep the classes that have samples, and refuse data that is too little to train on."""
    counts, noun = data.counts_by_name(), data.noun
    if single := [name for name, count in counts.items() if count == 1]:
        raise DataError(
            f"{data.root}: {abbreviate(single)} has only one {noun} to train on, so none is left "
            f"to validate on. Add {noun}s (10 or more is a start), or remove the class."
        )
    present = [name for name, count in counts.items() if count]
    if len(present) < 2:
        raise DataError(
            f"{data.root}: only {present[0]} has {noun}s to train on, and a classifier needs two "
            f"classes. Add a folder of {noun}s of another class."
        )
    if absent := [name for name in counts if name not in present]:
        log.warning("Not learnt, for lack of training %ss: %s.", noun, abbreviate(absent))
    return data.with_classes(present)
