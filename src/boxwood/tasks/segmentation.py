"""The task of semantic segmentation: from masks or outlines to a model that labels each pixel."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxBackend
from boxwood.backends.onnx_semantic import OnnxSemanticSegmenter
from boxwood.catalog import Method
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.region_results import REGION_FIELDS, predicted_masks
from boxwood.data.label_maps import read_label_map
from boxwood.data.phash import has_near_duplicate, phash
from boxwood.errors import DataError, PictureError, UsageError
from boxwood.io.images import ImageLike, Rgb
from boxwood.io.pixels import resize
from boxwood.io.source import skip_failures
from boxwood.learning.calibration import PlattScaling
from boxwood.metrics.segmentation import PixelCounts, SegmentationScores, resampled_miou
from boxwood.models.card import ModelCard
from boxwood.models.context import History, TrainContext
from boxwood.models.model import Model
from boxwood.models.semantic_segmenter import SemanticSegmenter
from boxwood.models.trained_view import TrainedView, scaled_side, texture
from boxwood.runtime.events import Failure, track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import ordered_map
from boxwood.structures.detections import count_lacking
from boxwood.structures.label_maps import BACKGROUND, MAX_CLASSES, LabelMap
from boxwood.tasks.audit import Audit, AuditRequest
from boxwood.tasks.base import Evaluation, Predictions, ScoreTable, Task, format_score
from boxwood.tasks.class_mapping import map_classes, scoring_notes
from boxwood.tasks.splits import SplitRequest, Splits, named_splits, split_with_validation

log = logging.getLogger(__name__)

_CHANCE_IOU = 0.01
_TEXTURE_IMAGES = 12


@dataclass(frozen=True, eq=False)
class SegmentationEvaluation(Evaluation):
    """Labelled images, and how each one's pixels were predicted."""

    data: Dataset
    counts: Sequence[PixelCounts]
    predict: Callable[[Sample], LabelMap]  # again, for the report; label maps are too large to keep
    notes: tuple[str, ...] = ()

    def scores(self, protocol: str = "coco", iou: float | None = None) -> SegmentationScores:
        notes = *self.data.caveats, *self.notes
        return SegmentationScores.of(self.counts, self.data.classes, notes)

    def bootstrap(self, weights: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return {"miou": resampled_miou(self.counts, weights)}

    def write_report(self, path: Path, title: str, model: Model | None, scores: Any) -> None:
        from boxwood.report.segmentation import write_segmentation_page  # loads Matplotlib

        curve = model.card.training.get("curve", ()) if model else ()
        write_segmentation_page(path, title, self.data, self.counts, self.predict, scores, curve)


class SegmentationTask(Task):
    """Give each pixel a class."""

    model_type: ClassVar[type[Model]] = SemanticSegmenter
    onnx_backend: ClassVar[type[OnnxBackend]] = OnnxSemanticSegmenter
    model_noun = "semantic segmenter"
    command = "segment"
    record_fields = REGION_FIELDS
    label_noun = "masks or polygons"
    wrong_data_remedy = "Export those too; for mask images beside boxes, add --format masks."
    default_methods: ClassVar[tuple[str, ...]] = ("unet",)
    compared_methods = default_methods
    metrics: ClassVar[Mapping[str, str]] = {"miou": "mean IoU"}

    def adapt(self, data: Dataset) -> Dataset:
        """All masks or polygons of a class are its region."""
        if data.task != "detect" or "masks" not in data.shape_counts():
            return data
        classes = [name for name in data.classes if name.strip("_").lower() != BACKGROUND]
        if len(classes) > MAX_CLASSES:
            raise DataError(
                f"{data.root}: has {len(classes)} classes, and semantic segmentation takes at most "
                f"{MAX_CLASSES}. Join or drop some with `boxwood convert`."
            )
        return replace(data.with_classes(classes), task="segment")

    def split(self, request: SplitRequest, context: TrainContext) -> Splits:
        if request.negatives is not None:
            raise UsageError("--negatives is for detectors. Give such images empty masks.")
        if isinstance(request.val, Dataset):
            request = replace(request, val=self.adapt(request.val))
        splits = split_with_validation(request, *named_splits(request), context)
        train, is_present = splits.train, splits.train.object_counts() > 0
        if absent := list(compress(train.classes, ~is_present)):
            log.warning("Not learnt, for lack of training images: %s.", abbreviate(absent))
        if lacking := count_lacking((s.truth for s in train if not s.mask_files), "masks"):
            log.warning("Void, for lack of a mask: the boxes of %s.", plural(lacking, "object"))
        classes = list(compress(train.classes, is_present))
        val = splits.val.with_classes(classes)
        return replace(splits, train=train.with_classes(classes), val=val)

    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[Model, History, Evaluation]:
        backend, history = method.module.train(splits.train, splits.val, settings, context)
        classes, view = splits.train.classes, _trained_view(splits.train, backend.settings)
        backend = replace(backend, settings=replace(backend.settings, tile=settings.tile))
        card = ModelCard(
            method.name,
            classes,
            (PlattScaling(),) * len(classes),
            "segment",
            splits.white,
            held_out=splits.held_out,
            view=view,
        )
        model = SemanticSegmenter(backend, card, context.threads, splits.train_hashes)
        if context.distributed.rank == 0:  # the only worker whose model is kept
            from boxwood.tasks.segmentation_precision import with_int8  # loads ONNX Runtime

            model = with_int8(model, splits.train, splits.val, context.with_margin())
        evaluation = self.evaluate_model(model, splits.val)
        if settings.tile is None:
            history = replace(history, chosen={"tile": view.tile})
        return model, history, replace(evaluation, notes=splits.notes)

    def audit(self, request: AuditRequest) -> Audit:
        note = "Regions are not audited. `boxwood eval --report` shows the worst images."
        return Audit(notes=(note,))

    def chance_level_score(self, model: Model) -> str | None:
        rows = model.card.validation["classes"]
        best = max(rows[name]["iou"] or 0 for name in model.classes)
        return f"IoU is at most {best:.3f}" if best < _CHANCE_IOU else None

    def predict_record(
        self, model: Model, image: ImageLike, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        assert isinstance(model, SemanticSegmenter)
        if threshold is not None:
            model = model.with_threshold(threshold)
        return replace(model.segment(image, keep_image=False), source=file_name).to_dict()

    def evaluate_model(self, model: Model, data: Dataset) -> SegmentationEvaluation:
        assert isinstance(model, SemanticSegmenter)
        classes, notes = map_classes(model.classes, data)
        data = data.with_classes(classes).with_white(model.card.white)

        def predict(rgb: Rgb) -> LabelMap:
            return model.segment(rgb, keep_image=False).labels

        def score(sample: Sample) -> tuple[Sample, tuple[PixelCounts, Any] | Failure]:
            try:
                rgb = sample.read()
            except PictureError as error:
                return sample, Failure(str(sample.path), error)
            counts = PixelCounts.of(read_label_map(sample), predict(rgb), len(classes))
            return sample, (counts, phash(rgb))

        scored = track(ordered_map(score, data, model.threads), "Segmenting", len(data))
        if not (results := dict(skip_failures(scored))):
            raise DataError(f"{data.root}: no image can be read, of {len(data)}. Check the files.")
        counts, hashes = zip(*results.values(), strict=True)
        notes += scoring_notes(data, has_near_duplicate(np.stack(hashes), model.train_hashes))
        readable = data.subset(results)
        return SegmentationEvaluation(readable, counts, lambda s: predict(s.read()), tuple(notes))

    def evaluate_predictions(
        self, predictions: Predictions, data: Dataset
    ) -> SegmentationEvaluation:
        if isinstance(predictions, Mapping) or not Path(predictions).is_dir():
            raise UsageError("Regions are scored from a folder of PNG masks, one for each image.")
        predict = predicted_masks(Path(predictions), data)
        counts = [
            PixelCounts.of(read_label_map(sample), predict(sample), len(data.classes))
            for sample in track(data, "Reading masks", len(data))
        ]
        return SegmentationEvaluation(data, counts, predict)

    def evaluate_covered_splits(
        self, file: Path, data: Dataset, splits: Mapping[str, Dataset]
    ) -> dict[str, SegmentationEvaluation]:
        stems = {path.stem for path in file.rglob("*.png")}
        covered = [name for name, part in splits.items() if {s.path.stem for s in part} <= stems]
        return {name: self.evaluate_predictions(file, splits[name]) for name in covered or splits}

    def describe_labels(self, data: Dataset) -> str:
        return f"regions of {plural(len(data.classes), 'class')}"

    def score_table(
        self, scores: Mapping[str, Any], images: str, thresholds: Mapping[str, float] | None
    ) -> ScoreTable:
        title = (
            f"Mean IoU {scores['miou']:.3f} and pixel accuracy {scores['pixel_accuracy']:.3f} "
            f"on {images}"
        )
        total = max(sum(row["pixels"] for row in scores["classes"].values()), 1)
        keys = "iou", "dice", "precision", "recall"
        rows = [
            [name, f"{row['pixels'] / total:.2%}", *(format_score(row[key]) for key in keys)]
            for name, row in scores["classes"].items()
        ]
        header = ["class", "pixels", "IoU", "Dice", "precision", "recall"]
        return ScoreTable(title, header, rows, scores["notes"])

    def count_agreement(self, original: Model, exported: Model, rgb: Rgb) -> tuple[int, int]:
        assert isinstance(original, SemanticSegmenter)
        assert isinstance(exported, SemanticSegmenter)
        image = resize(rgb, exported.backend.letterbox.size)
        first, second = (model.backend.logits(image) for model in (original, exported))
        return first.size, int(np.isclose(first, second, rtol=0.02, atol=0.05).sum())


def _trained_view(train: Dataset, settings: Any) -> TrainedView:
    def scale_of(sample: Sample) -> float:
        return float(settings.size / (settings.tile or scaled_side((sample.width, sample.height))))

    some = train.samples[:: len(train) // _TEXTURE_IMAGES + 1]
    textures = [texture(sample.read(), scale_of(sample)) for sample in some]
    return TrainedView.of(settings.tile, [(s.width, s.height) for s in train], textures)
