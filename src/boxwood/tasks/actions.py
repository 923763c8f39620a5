"""The action recognition task: from clips with one class each to a calibrated clip classifier."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxClipClassifier
from boxwood.catalog import Method
from boxwood.data.dataset import SAMPLE_KINDS, Dataset, Problem, Sample
from boxwood.data.formats.class_results import SEGMENT_FIELDS
from boxwood.data.label_checks import absent_classes, leaked_recordings
from boxwood.data.loading import map_readable
from boxwood.data.phash import Hashes, Indices, has_near_duplicate, phash
from boxwood.data.recordings import clip_hashes, group_recordings, recording_of
from boxwood.data.splits import stratified_folds
from boxwood.errors import DataError, PictureError, UsageError
from boxwood.io.source import skip_failures
from boxwood.io.video.clips import WHOLE, Span, probe, read_clip, span_frames
from boxwood.io.video.stillness import Stillness, stillness_of, thumbnail
from boxwood.models.card import ModelCard
from boxwood.models.clip_classifier import ClipClassifier
from boxwood.models.clip_data import CacheBudget, ClipCache, ClipData
from boxwood.models.context import History, TrainContext
from boxwood.models.model import Model
from boxwood.models.settings import ClipSettings
from boxwood.results import Segment
from boxwood.runtime.events import Failure, track
from boxwood.runtime.text import plural
from boxwood.runtime.threads import ordered_map
from boxwood.tasks.audit import Audit, AuditRequest
from boxwood.tasks.class_mapping import map_classes, scoring_notes
from boxwood.tasks.classification import (
    ClassificationEvaluation,
    ClassificationTask,
    drop_absent_classes,
    labels_of,
)
from boxwood.tasks.splits import SplitRequest, Splits, named_splits

log = logging.getLogger(__name__)

_FEWEST_FOLDS, _MOST_FOLDS = 3, 5
_STILL_SHARE = 0.2  # of a class's clips; if fewer lack motion, they are taken as faulty
_PART_WINDOWS = 8  # a longer clip is cut into parts, so that no one array is large
_MAX_PARTS = 16  # of one clip, evenly spaced
_SHORT_MARGIN = 1.5  # times the longest training clip: up to this, a video gets one answer
_LONGEST_SHORT_CLIP = 20.0  # seconds
_HELD_OUT = (
    "These are scores on training clips that were held out by recording. They also chose the "
    "settings and the calibration, so expect lower scores on new clips."
)
_SHARED_RECORDING = "All clips of a class are of one recording, so it scores too high."


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClipSplits(Splits):
    """The clips of one training."""

    groups: Indices  # (N,) of the training clips; those of one recording share an id


class ActionTask(ClassificationTask):
    """Give each clip one class."""

    model_type = ClipClassifier
    onnx_backend = OnnxClipClassifier
    model_noun = "clip classifier"
    item_noun = SAMPLE_KINDS["actions"].noun
    record_fields = SEGMENT_FIELDS
    label_noun = "one class for each clip"
    wrong_data_remedy = "Give a folder of videos for each class, or a CSV file of segments."
    default_methods = ("two-stream",)
    compared_methods = "frame-pool", "lstm", "two-stream", "i3d"

    def adapt(self, data: Dataset) -> Dataset:
        return data

    def split_problems(self, data: Dataset) -> list[Problem]:
        return [*absent_classes(data), *leaked_recordings(data)]

    def split(self, request: SplitRequest, context: TrainContext) -> ClipSplits:
        """No clip is held out unless that is asked for, since the methods hold out folds."""
        if request.negatives is not None:
            raise UsageError("--negatives is for detectors. For clips, make them a class.")
        train, val = named_splits(request)
        train, rows = map_readable(train, clip_hashes, "Reading", context.threads)
        train = drop_absent_classes(train)
        stacked = np.stack(rows)
        hashes, scenes = stacked[:, 0].copy(), stacked[:, 1:].copy()
        groups = group_recordings(train, hashes, scenes)
        if val:
            map_classes(train.classes, val)  # refuses a mismatch before training
            val, _ = map_readable(val, len, "Reading", context.threads)
        elif request.needs_val:
            is_val = _validation_clips(train, groups, context.seed)
            train, val = (train.subset(compress(train, side)) for side in (~is_val, is_val))
            hashes, groups = hashes[~is_val], groups[~is_val]
        val = val or train.subset(())
        notes = _shared_recording_notes(train, val)
        return ClipSplits(train, val, hashes, None, notes, groups=groups)

    def fit(
        self, splits: Splits, method: Method, settings: Any, context: TrainContext
    ) -> tuple[Model, History, ClassificationEvaluation]:
        from boxwood.learning.selection import calibrate_classes

        assert isinstance(splits, ClipSplits)
        train, groups, labels = splits.train, splits.groups, labels_of(splits.train)
        folds = _folds(labels, groups, context.seed)
        log.info("Training on %d clips of %d classes.", len(train), len(train.classes))
        spans = [_measured_span(sample) for sample in train]
        stillness: dict[int, Stillness | None] = {}
        clips, clip_rows = _cache_parts(train.samples, spans, settings, stillness)
        data = ClipData(
            clips,
            labels[clip_rows],
            groups[clip_rows],
            folds[clip_rows],
            len(train.classes),
            train.digest(),
            len(splits.val),
        )
        backend, part_logits, history, note = method.module.train(data, settings, context)
        logits = _mean_by_clip(part_logits, clip_rows)
        has_logits = ~np.isnan(logits[:, 0])  # from a fit that did not see the clip
        calibrations = calibrate_classes(logits[has_logits], labels[has_logits])
        longest = max(settings.window / settings.fps, *(end - start for start, end in spans))
        seconds = round(min(_SHORT_MARGIN * longest, _LONGEST_SHORT_CLIP), 2)
        card = ModelCard(method.name, train.classes, calibrations, "actions", clip_seconds=seconds)
        card = replace(card, still_classes=_still_classes(stillness, data.labels, train.classes))
        model = ClipClassifier(backend, card, context.threads, splits.train_hashes)
        if splits.val:
            evaluation = self.evaluate_model(model, splits.val)
            return model, history, replace(evaluation, notes=(*splits.notes, *evaluation.notes))
        notes = [_HELD_OUT, note] if note else [_HELD_OUT]
        if len(set(zip(groups, folds, strict=True))) > len(set(groups)):  # a group spans folds
            notes.append(_SHARED_RECORDING)
        probabilities = card.class_probabilities(logits[has_logits])
        scored = train.subset(compress(train, has_logits))
        return model, history, ClassificationEvaluation.of(scored, probabilities, notes)

    def audit(self, request: AuditRequest) -> Audit:
        return Audit(notes=("Clips are not audited. `boxwood eval --report` shows mistakes.",))

    def predict_record(
        self, model: Model, frames: Any, file_name: str | None, threshold: float | None
    ) -> dict[str, Any]:
        assert isinstance(model, ClipClassifier)
        if threshold is not None:
            model = model.with_threshold(threshold)
        return replace(model.classify(frames), source=file_name).to_dict()

    def evaluate_model(self, model: Model, data: Dataset) -> ClassificationEvaluation:
        assert isinstance(model, ClipClassifier)
        classes, notes = map_classes(model.classes, data)
        data = data.with_classes(classes)

        def classify(sample: Sample) -> tuple[Sample, tuple[Segment, Hashes] | Failure]:
            try:
                result = model.classify(span_frames(sample.path, sample.span or WHOLE))
                return sample, (result, phash(sample.read()))
            except PictureError as error:
                return sample, Failure(sample.name, PictureError(str(error)))

        outputs = track(ordered_map(classify, data, model.threads), "Classifying", len(data))
        found = dict(skip_failures(outputs))
        if not found:
            raise DataError(
                f"{data.root}: no clip of the model's classes can be read. Check the files."
            )
        results, hashes = zip(*found.values(), strict=True)
        notes += scoring_notes(data, has_near_duplicate(np.stack(hashes), model.train_hashes))
        predicted = np.array([result.label for result in results])
        probabilities = np.array([result.probability for result in results])
        return ClassificationEvaluation(data.subset(found), predicted, probabilities, tuple(notes))


def _folds(labels: NDArray[np.int64], groups: Indices, seed: int) -> NDArray[np.int64]:
    """Fewer folds where a class has few recordings, so that most folds hold every class."""
    recordings = min(len(set(groups[labels == label])) for label in set(labels))
    count = min(max(recordings, _FEWEST_FOLDS), _MOST_FOLDS)
    folds = stratified_folds(labels, groups, count, seed, keep_groups=True)
    return np.unique(folds, return_inverse=True)[1]


def _validation_clips(data: Dataset, groups: Indices, seed: int) -> NDArray[np.bool_]:
    """(N,) the fold with the most classes, of those that leave two clips of each to train on."""
    labels, classes = labels_of(data), len(data.classes)
    folds = _folds(labels, groups, seed)
    masks = [folds == fold for fold in np.unique(folds)]
    masks = [mask for mask in masks if np.bincount(labels[~mask], minlength=classes).min() >= 2]
    if not masks:
        raise DataError(f"{data.root}: has too few clips to validate on. Add some to each class.")
    return np.asarray(max(masks, key=lambda mask: (len(set(labels[mask])), -mask.sum())))


def _shared_recording_notes(train: Dataset, val: Dataset) -> tuple[str, ...]:
    recordings = {recording_of(sample, train.classes) for sample in train} - {None}
    shared = sum(recording_of(sample, val.classes) in recordings for sample in val)
    if not shared:
        return ()
    return (
        f"Training used the recordings of {shared} of the {plural(len(val), 'validation clip')}, "
        "so the score is too high.",
    )


def _measured_span(sample: Sample) -> Span:
    start, end = sample.span or WHOLE
    return Span(start, probe(sample.path).seconds if end == math.inf else end)


def _cache_parts(
    samples: Sequence[Sample],
    spans: Sequence[Span],
    settings: ClipSettings,
    stillness: dict[int, Stillness | None],
) -> tuple[ClipCache, Indices]:
    """The preprocessed frames of each part of each clip, and the row of each part's clip.

    Decoding a part also records in `stillness` whether it is blank or frozen.
    """
    longest = _PART_WINDOWS * max(settings.window, 16) / settings.fps
    parts: list[tuple[int, Span]] = []
    for row, span in enumerate(spans):
        edges = np.linspace(*span, max(math.ceil((span.end - span.start) / longest), 1) + 1)
        pieces = [Span(*pair) for pair in pairwise(edges.tolist())]
        parts += [(row, piece) for piece in pieces[:: math.ceil(len(pieces) / _MAX_PARTS)]]

    def decode(index: int) -> NDArray[np.uint8]:
        row, span = parts[index]
        frames = list(read_clip(samples[row].path, size=settings.size, fps=settings.fps, span=span))
        if index not in stillness:
            stillness[index] = stillness_of(map(thumbnail, frames))
        return np.stack(list(settings.preprocess(iter(frames))))

    clip_rows = np.array([row for row, _ in parts])
    return ClipCache(len(parts), decode, CacheBudget(settings.memory)), clip_rows


def _still_classes(
    stillness: dict[int, Stillness | None], labels: NDArray[np.int64], classes: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """For `blank` and for `frozen`, the classes whose clips are often so."""
    still: dict[str, tuple[str, ...]] = {}
    for label, name in enumerate(classes):
        kinds = [kind for part, kind in stillness.items() if labels[part] == label]
        for kind in sorted(filter(None, set(kinds))):
            if kinds.count(kind) >= _STILL_SHARE * len(kinds):
                still[kind] = (*still.get(kind, ()), name)
    return still


def _mean_by_clip(logits: NDArray[np.float32], clip_rows: Indices) -> NDArray[np.float32]:
    """(clips, classes) the mean of each clip's parts that have logits; NaN where none has."""
    has_logits = ~np.isnan(logits[:, 0])
    totals = np.zeros((clip_rows[-1] + 1, logits.shape[1]), np.float32)
    np.add.at(totals, clip_rows[has_logits], logits[has_logits])
    counts = np.bincount(clip_rows[has_logits], minlength=len(totals))
    return np.asarray(totals / np.where(counts, counts, np.nan)[:, None], np.float32)
