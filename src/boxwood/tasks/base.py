"""What every task provides: splitting, training, evaluating, and how its scores are shown."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxBackend
from boxwood.catalog import Method
from boxwood.data.dataset import Dataset, Problem
from boxwood.data.label_checks import absent_classes, leaked_images, similar_names
from boxwood.data.phash import MAX_DISTANCE
from boxwood.io.images import ImageLike, Rgb
from boxwood.metrics import Scores
from boxwood.metrics.anomaly import AnomalyScores
from boxwood.metrics.classification import ClassificationScores
from boxwood.metrics.multi_label import MultiLabelScores
from boxwood.metrics.segmentation import SegmentationScores
from boxwood.models.card import training_facts
from boxwood.models.context import History, TrainContext
from boxwood.models.model import Model
from boxwood.runtime.threads import limit_blas_threads
from boxwood.structures.detections import Detections
from boxwood.tasks.audit import Audit, AuditRequest
from boxwood.tasks.splits import SplitRequest, Splits

# Another tool's results: a file or, for detection, the detections of each image by its path.
Predictions = str | os.PathLike[str] | Mapping[str, Detections] | Mapping[Path, Detections]


@dataclass(frozen=True, slots=True)
class ScoreTable:
    """Scores as text, for a front end to lay out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str]


class Evaluation(ABC):
    """Labelled images and the predictions for them, with the same class list on both sides."""

    data: Dataset
    notes: tuple[str, ...]  # caveats to show with the scores

    @abstractmethod
    def scores(
        self, protocol: str = "coco", iou: float | None = None
    ) -> Scores | ClassificationScores | MultiLabelScores | AnomalyScores | SegmentationScores:
        """The task's metrics. `protocol` and `iou` apply where boxes are matched."""

    @abstractmethod
    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        """Each of the task's `metrics` as (resamples,), from (images, resamples) weights."""

    def other_scores(self) -> dict[str, float]:
        """Those of the task's `other_metrics` that the predictions and the labels allow."""
        return {}

    @abstractmethod
    def write_report(self, path: Path, title: str, model: Model | None, scores: Any) -> None:
        """Write an HTML report. `scores` is what this evaluation's `scores` returned."""


class Task(ABC):
    """Everything that differs between kinds of models, other than the methods themselves."""

    model_type: ClassVar[type[Model]]
    onnx_backend: ClassVar[type[OnnxBackend]]  # runs its graphs and exports
    model_noun: ClassVar[str]  # such as "detector"
    command: ClassVar[str]  # the command that runs such a model
    label_noun: ClassVar[str]  # what its data is labelled with, such as "boxes"
    wrong_data_remedy: ClassVar[str]  # for a user who gave it another task's data
    wrong_model_remedy: ClassVar[str] = ""  # in its place, where that data is this task's
    default_methods: ClassVar[tuple[str, ...]]  # "auto" takes the first that is installed
    few_shot_method: ClassVar[str | None] = None  # "auto" measures it where images are few
    fewest_examples: ClassVar[int] = 1  # of a class, to train on it and hold some out
    compared_methods: ClassVar[tuple[str, ...]]  # the default of `compare`
    metrics: ClassVar[Mapping[str, str]]  # the titles of those that rank models, the default first
    other_metrics: ClassVar[Mapping[str, str]] = {}  # of those that only some models have
    record_fields: ClassVar[Mapping[str, Any]]  # the JSON Schema of `predict_record`'s own keys
    folders_are_classes: ClassVar[bool] = False  # if so, no output may go inside the data set
    needs_labels: ClassVar[bool] = True  # if not, it trains on a bare folder of images
    duplicate_distance: ClassVar[int] = MAX_DISTANCE  # the most bits between two copies' hashes

    def adapt(self, data: Dataset) -> Dataset:
        """Another task's data set as one of this task, where its labels allow that."""
        return data

    def label_problems(self, data: Dataset) -> list[Problem]:
        """The reader's problems, and those that show across the data set. No image is decoded."""
        return [*data.problems, *similar_names(data), *self.split_problems(data)]

    def split_problems(self, data: Dataset) -> list[Problem]:
        """What the labels and the names show to be wrong with a data set's splits."""
        return [*absent_classes(data), *leaked_images(data)]

    @abstractmethod
    def split(self, request: SplitRequest, context: TrainContext) -> Splits:
        """Choose the images to train and to validate on."""

    @abstractmethod
    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[Model, History, Evaluation]:
        """Train a method, then calibrate and validate it."""

    def optimise(
        self, model: Model, evaluation: Evaluation, splits: Splits, context: TrainContext
    ) -> tuple[Model, Evaluation]:
        """A fitted model in the precision that it is to run in, and its validation in that."""
        return model, evaluation

    def train(self, splits: Splits, method: Method, settings: Any, context: TrainContext) -> Model:
        """`fit` a model, and record its training and its validation scores in its card."""
        started = time.monotonic()
        with limit_blas_threads(1):  # the work is spread over images and trees instead
            model, history, evaluation = self.fit(splits, method, settings, context)
            if context.distributed.rank == 0:  # the only worker whose model is kept
                model, evaluation = self.optimise(model, evaluation, splits, context.with_margin())
        scores = evaluation.scores()
        if history.cut_short:
            scores = replace(scores, notes=(history.cut_short, *scores.notes))
        facts = training_facts(splits.train, context, history, started)
        return replace(model, card=replace(model.card, training=facts, validation=scores.as_dict()))

    @abstractmethod
    def audit(self, request: AuditRequest) -> Audit:
        """Find the labels that out-of-fold predictions disagree with."""

    @abstractmethod
    def chance_level_score(self, model: Model) -> str | None:
        """The model's validation score in words if it is no better than chance, else None."""

    @abstractmethod
    def predict_record(
        self, model: Model, image: ImageLike, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        """The `.jsonl` line of the task's command, for one image or the frames of one clip."""

    @abstractmethod
    def evaluate_model(self, model: Model, data: Dataset) -> Evaluation:
        """Run a model on the images that can be read."""

    @abstractmethod
    def evaluate_predictions(self, predictions: Predictions, data: Dataset) -> Evaluation:
        """Match another tool's predictions to the images."""

    @abstractmethod
    def evaluate_covered_splits(
        self, file: Path, data: Dataset, splits: Mapping[str, Dataset]
    ) -> Mapping[str, Evaluation]:
        """Evaluate a file of predictions for `data` on each of its splits that the file covers."""

    @abstractmethod
    def describe_labels(self, data: Dataset) -> str:
        """How many labels a data set has, in a few words."""

    @abstractmethod
    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        """Lay out the `as_dict()` of its scores. `images` says how many were scored, and which."""

    @abstractmethod
    def count_agreement(self, original: Model, exported: Model, rgb: Rgb) -> tuple[int, int]:
        """The number of results that two models give for an image, and how many of them match."""


def format_score(score: float | None) -> str:
    """A score with three decimals, or a dash where it is undefined."""
    return "-" if score is None else f"{score:.3f}"
