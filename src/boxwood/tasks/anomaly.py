"""The anomaly task: from good images to a detector of whatever is unlike them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxAnomalyDetector
from boxwood.catalog import Method
from boxwood.data.dataset import Dataset, Problem
from boxwood.data.formats.inspection_results import INSPECTION_FIELDS, read_inspection_scores
from boxwood.data.formats.mvtec import GOOD, is_good_name, read_defect_mask
from boxwood.data.label_checks import leaked_images
from boxwood.data.loading import map_samples
from boxwood.data.phash import nearest_duplicates, phash
from boxwood.data.shots import group_shots, hold_out_groups
from boxwood.data.synthetic_defects import with_synthetic_defects
from boxwood.errors import DataError, PictureError, UsageError
from boxwood.io.images import ImageLike, Rgb
from boxwood.io.source import skip_failures
from boxwood.learning.thresholds import highest_likely_rate
from boxwood.metrics.anomaly import AnomalyScores, PixelCounts, resampled_auroc
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.context import History, TrainContext
from boxwood.models.model import Model
from boxwood.runtime.events import Failure, report_failure
from boxwood.runtime.text import abbreviate, plural
from boxwood.tasks.anomaly_examples import choose_examples
from boxwood.tasks.anomaly_training import HELD_OUT_SHARE, train_detector
from boxwood.tasks.anomaly_update import add_good_images
from boxwood.tasks.audit import Audit, AuditRequest
from boxwood.tasks.base import Evaluation, Predictions, ScoreTable, Task, format_score
from boxwood.tasks.class_mapping import rows_of, scoring_notes
from boxwood.tasks.classification import labels_of
from boxwood.tasks.splits import SplitRequest, Splits, named_splits, read_training_images

log = logging.getLogger(__name__)

_NO_DEFECTS = "There are no defective images, so recall is not known."
_SYNTHETIC = (
    "There are no defective images outside `test`, so methods are ranked on patches pasted into "
    "held-out good images. Put real ones in val/KIND/ to rank on those."
)


@dataclass(frozen=True, eq=False)
class AnomalyEvaluation(Evaluation):
    """Good and defective images, and the score and the verdict of each."""

    data: Dataset
    image_scores: NDArray[np.float64]  # (N,)
    is_rejected: NDArray[np.bool_]  # (N,)
    notes: tuple[str, ...] = ()
    pixels: PixelCounts = field(default_factory=PixelCounts)
    suspects: tuple[str, ...] = ()

    def scores(self, protocol: str = "coco", iou: float | None = None) -> AnomalyScores:
        labels, classes = labels_of(self.data), self.data.classes
        scores = AnomalyScores.of(labels, self.image_scores, self.is_rejected, self.pixels, classes)
        notes = (*self.data.caveats, *self.notes, *([] if scores.kinds else [_NO_DEFECTS]))
        return replace(scores, notes=notes, suspects=self.suspects)

    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        values = resampled_auroc(self.image_scores, labels_of(self.data) > 0, weights)
        return {"auroc": np.nan_to_num(values, nan=0.5)}  # a resample may have only one class

    def write_report(self, path: Path, title: str, model: Model | None, scores: Any) -> None:
        from boxwood.report.anomaly import write_anomaly_page  # loads Matplotlib

        detector = model if isinstance(model, AnomalyDetector) else None
        write_anomaly_page(
            path, title, self.data, self.image_scores, self.is_rejected, scores, detector
        )


class AnomalyTask(Task):
    """Tell defective images from good ones, having seen only good ones."""

    model_type = AnomalyDetector
    onnx_backend = OnnxAnomalyDetector
    model_noun = "anomaly detector"
    command = "inspect"
    record_fields = INSPECTION_FIELDS
    label_noun = "a folder of good images"
    wrong_data_remedy = "Put the images without defects in a folder named good."
    default_methods = ("patchcore",)
    compared_methods = "patchcore", "flow", "vae", "gan"
    metrics: ClassVar[Mapping[str, str]] = {"auroc": "image AUROC"}
    folders_are_classes = True
    needs_labels = False
    duplicate_distance = 2  # different parts of one design are often as alike as edited copies

    def adapt(self, data: Dataset) -> Dataset:
        """Of classified images with a good class, every other class is a kind of defect."""
        good = [name for name in data.classes if is_good_name(name)]
        if data.task != "classify" or not good:
            return data
        data = data.rename_classes(dict.fromkeys(good, GOOD))
        classes = [GOOD, *(name for name in data.classes if name != GOOD)]
        return replace(data.with_classes(classes), task="inspect")

    def split_problems(self, data: Dataset) -> list[Problem]:
        """Defects are not learnt, so no split needs every kind."""
        return [*leaked_images(data)]

    def split(self, request: SplitRequest, context: TrainContext) -> Splits:
        """Only good images are trained on. Defective ones outside `test` join the validation."""
        if request.negatives is not None:
            raise UsageError("--negatives is for detectors. Add those images to the good ones.")
        if isinstance(request.val, Dataset):
            request = replace(request, val=self.adapt(request.val))
        named, val = named_splits(request)
        is_good = labels_of(named) == 0
        if not is_good.any():
            raise DataError(f"{named.root}: has no good images to train on. Put some in good/.")
        good = named.subset(compress(named, is_good))
        train, hashes, white = read_training_images(good, context.threads)
        val = named.subset([*(val or ()), *compress(named, ~is_good)]).with_white(white)
        if not request.needs_val:
            return Splits(train, val, hashes, white)
        if not val.object_counts()[0]:
            count = round(HELD_OUT_SHARE * len(train)) or 1
            is_held = hold_out_groups(group_shots(train, hashes), count, context.seed)
            val = val.subset([*compress(train, is_held), *val])
            train, hashes = train.subset(compress(train, ~is_held)), hashes[~is_held]
        if labels_of(val).any():
            return Splits(train, val, hashes, white)
        return Splits(
            train, with_synthetic_defects(val, context.seed), hashes, white, (_SYNTHETIC,)
        )

    def train(self, splits: Splits, method: Method, settings: Any, context: TrainContext) -> Model:
        """With the setting `start`, add the images to that model, in place of a `fit`."""
        if getattr(settings, "start", None):
            return add_good_images(splits, method, settings, context)
        return super().train(splits, method, settings, context)

    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[AnomalyDetector, History, AnomalyEvaluation]:
        trained = train_detector(splits, method, settings, context)
        rate, good = settings.false_positive_rate, int(trained.scored.object_counts()[0])
        notes = [
            f"These images set the threshold, to reject {100 * rate:g}% of good parts. With {good} "
            f"good ones, the true rate may be up to {highest_likely_rate(rate, good):.0%}."
        ]
        if suspects := trained.suspects:
            notes.append(
                f"{plural(len(suspects), 'image')} among the good ones may be defective: "
                f"{abbreviate(suspects, 10)}. Remove any that are, and train again."
            )
            log.warning("%s", notes[-1])
        is_rejected = trained.scores >= trained.model.threshold
        evaluation = AnomalyEvaluation(
            trained.scored, trained.scores, is_rejected, tuple(notes), suspects=suspects
        )
        # Neither a suspect nor a blank frame is to be shown as good.
        passed = {sample.name for sample in splits.train} - set(suspects)
        passed -= {sample.name for sample in compress(trained.scored, is_rejected)}
        shown = splits.train.subset(sample for sample in splits.train if sample.name in passed)
        examples = choose_examples(shown, settings.examples, context.threads)
        model = replace(trained.model, card=replace(trained.model.card, examples=examples))
        return model, trained.history, evaluation

    def audit(self, request: AuditRequest) -> Audit:
        return Audit(notes=("`boxwood train` names the good images that look defective.",))

    def chance_level_score(self, model: Model) -> str | None:
        """A few defective examples, or none, cannot show that a model is useless."""
        return None

    def predict_record(
        self, model: Model, image: ImageLike, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        assert isinstance(model, AnomalyDetector)
        return replace(
            model.inspect(image, threshold=threshold, keep_image=False), source=file_name
        ).to_dict()

    def evaluate_model(self, model: Model, data: Dataset) -> AnomalyEvaluation:
        assert isinstance(model, AnomalyDetector)
        data, pixels, rows = data.with_white(model.card.white), PixelCounts(), []
        has_masks = any(sample.masks for sample in data)
        results = map_samples(
            data,
            lambda rgb: (model.inspect(rgb, keep_image=False), phash(rgb)),
            "Inspecting",
            model.threads,
        )
        for sample, (result, image_hash) in skip_failures(results):
            rows.append((sample, result.score, not result.is_good, image_hash))
            if has_masks and (sample.masks or sample.label == 0):
                try:
                    pixels.add(sample.label or 0, result.full_heat(), read_defect_mask(sample))
                except PictureError as error:
                    report_failure(Failure(sample.name, error))
        if not rows:
            raise DataError(f"{data.root}: no image can be read, of {len(data)}. Check the files.")
        samples, scores, is_rejected, hashes = zip(*rows, strict=True)
        copies = nearest_duplicates(np.stack(hashes), model.train_hashes, self.duplicate_distance)
        notes = scoring_notes(data, copies >= 0)
        return AnomalyEvaluation(
            data.subset(samples), np.array(scores), np.array(is_rejected), tuple(notes), pixels
        )

    def evaluate_predictions(self, predictions: Predictions, data: Dataset) -> AnomalyEvaluation:
        if isinstance(predictions, Mapping):
            raise DataError(f"{data.root}: has no boxes. Give a CSV file with file_name and score.")
        by_name = read_inspection_scores(Path(predictions), data)
        rows = rows_of(data, by_name, predictions, "Inspect")
        is_rejected = [verdict != GOOD if verdict else score >= 0.5 for score, verdict in rows]
        has_verdicts = all(verdict for _, verdict in rows)
        notes = [] if has_verdicts else ["Without a verdict, 0.5 is the threshold."]
        scores = np.array([score for score, _ in rows])
        return AnomalyEvaluation(data, scores, np.array(is_rejected), tuple(notes))

    def evaluate_covered_splits(
        self, file: Path, data: Dataset, splits: Mapping[str, Dataset]
    ) -> dict[str, AnomalyEvaluation]:
        by_name = read_inspection_scores(file, data)
        covered = [name for name, split in splits.items() if all(s.name in by_name for s in split)]
        return {name: self.evaluate_predictions(file, splits[name]) for name in covered or splits}

    def describe_labels(self, data: Dataset) -> str:
        good = int(data.object_counts()[0])
        return f"{good} good and {len(data) - good} defective"

    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        titles = {
            "auroc": "image AUROC",
            "pixel_auroc": "pixel AUROC",
            "recall": "recall",
            "false_positive_rate": "false-positive rate",
        }
        known = [f"{titles[key]} {scores[key]:.3f}" for key in titles if scores[key] is not None]
        header = ["kind", "images", "rejected", "share", "image AUROC", "pixel AUROC"]
        rate = format_score(scores["false_positive_rate"])
        rows = [[GOOD, scores["good"], scores["false_positives"], rate, "-", "-"]]
        for name, row in scores["kinds"].items():
            figures = (format_score(row[key]) for key in ("recall", "auroc", "pixel_auroc"))
            rows.append([name, row["images"], row["found"], *figures])
        return ScoreTable(f"On {images}: {', '.join(known)}", header, rows, scores["notes"])

    def count_agreement(self, original: Model, exported: Model, rgb: Rgb) -> tuple[int, int]:
        assert isinstance(original, AnomalyDetector)
        assert isinstance(exported, AnomalyDetector)
        results = original.inspect(rgb), exported.inspect(rgb)
        first, second = (np.append(result.heat, result.score) for result in results)
        return len(first), int(np.isclose(first, second, atol=0.01).sum())
