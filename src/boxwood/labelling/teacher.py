"""Pseudo-labelling: selecting images, running a teacher model on them, and writing a data set."""

import logging
import os
import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.cluster import connect
from boxwood.cluster.detection import detect_on_cluster
from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.io.images import read_image
from boxwood.io.inputs import InputFile
from boxwood.io.resuming import run_identity
from boxwood.io.source import EVERY_FRAME, ImageSource, Inputs, find_files, input_names
from boxwood.io.video.sources import is_camera_or_stream
from boxwood.labelling.journal import Journal, lock_folder
from boxwood.labelling.output import write_labelled_set
from boxwood.labelling.selection import SelectedImage, save_diverse_images
from boxwood.learning.name_thresholds import MIN_SCORE, Verdict, choose_thresholds
from boxwood.learning.pseudo_labels import (
    IGNORE_SCORE_RATIO,
    PseudoLabels,
    confidence_thresholds,
)
from boxwood.models.context import TrainContext
from boxwood.models.detector import Detector
from boxwood.models.queries import Find, parse_queries
from boxwood.models.source import ZERO_SHOT_MODEL, ModelSource
from boxwood.models.time_budget import Share
from boxwood.pipeline.detection import DetectOptions
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.detections import Detections
from boxwood.tasks.finding import choose_tiling, needs_fitting, report_verdicts

log = logging.getLogger(__name__)

_PRETRAINED_THRESHOLD = 0.5
_MIN_IMAGES = 10  # that are labelled even if the time is up
_LABELS = "annotations.xml"  # a folder that was written with `force` may hold other labels too

_Found = dict[SelectedImage, Detections]


@dataclass(frozen=True, slots=True)
class LabelOptions:
    """What to label, and how; `boxwood.label` describes most of the fields."""

    classes: Sequence[str] | None = None
    most: int = 150
    threshold: float | None = None
    frames: range = EVERY_FRAME
    cluster: str | None = None
    threads: int | None = None
    force: bool = False
    needs_every_name: bool = False  # refuse a name that a zero-shot teacher does not find
    context: TrainContext = field(default_factory=TrainContext)  # its deadline ends the labelling


def zero_shot_source(find: Find | None, model: str | os.PathLike[str] | None) -> ModelSource | None:
    """The zero-shot detector that these arguments ask for, if any. Nothing is loaded."""
    if find is None:
        if model is not None:
            raise UsageError("--model names the zero-shot detector of --find. Add --find NAMES.")
        return None
    source = ModelSource(model or ZERO_SHOT_MODEL, queries=parse_queries(find))
    source.check_exists()
    return source


def input_files(inputs: Inputs, out: Path | None = None) -> list[InputFile]:
    """The inputs, without the images that an earlier run has put in `out`."""
    if any(map(is_camera_or_stream, input_names(inputs))):
        raise UsageError("Frames are chosen from a whole recording. Record a clip, and give that.")
    if out is None:
        return find_files(inputs)
    folder = out.resolve()
    files = [
        file
        for file in find_files(inputs)
        if not Path(os.path.realpath(file.path)).is_relative_to(folder)
    ]
    if not files:
        raise OutputError(f"{out}: holds the inputs themselves. Choose a new folder.")
    return files


def labelling_identity(teacher: Detector, files: Sequence[InputFile], options: LabelOptions) -> str:
    """A digest of all that decides the labels, by which a run recognises its own folder."""
    stamps = [_file_stamp(path) for path in [*teacher.files, *(file.path for file in files)]]
    model = teacher.name, teacher.settings, teacher.card.calibrations, *_queries(teacher)
    choices = _asked_labels(teacher, options), options.most, options.threshold, options.frames
    return run_identity(model, stamps, *choices)


def label_images(
    teacher: Detector, files: Sequence[InputFile], out: Path, options: LabelOptions
) -> Dataset:
    """Label the most varied images and frames of `files`, and write them as a data set in `out`.

    It continues an earlier run with the same arguments, or leaves its finished labels alone.
    """
    identity = labelling_identity(teacher, files, options)
    source = ImageSource(files, None, options.frames, teacher.card.white, teacher.threads)
    source.check_frames()
    with lock_folder(out):
        journal = Journal(out, identity, options.force)
        if journal.is_finished:
            log.info("%s: is labelled already, and is left as it is.", out)
            return read_dataset(out)
        found = _run_teacher(teacher, source, journal, options)
        try:
            found, thresholds, unsure = _apply_thresholds(teacher, found, options)
            labels = _classes_to_write(teacher, found, thresholds, options)
        except DataError:
            journal.discard()
            raise
        pseudo_labels = {
            image: PseudoLabels.of(_keep_classes(detections, labels), thresholds[labels])
            for image, detections in found.items()
        }
        names = tuple(teacher.classes[label] for label in labels)
        write_labelled_set(
            out,
            journal.images,
            pseudo_labels,
            names,
            teacher.name,
            skeleton=teacher.card.skeleton,
            replace=journal.replaces_files,
        )
        journal.finish(unsure)
    return read_dataset(out / _LABELS if journal.replaces_files else out)


def _queries(teacher: Detector) -> tuple[object, ...]:
    return teacher.source.queries if teacher.source else ()


def _asked_labels(teacher: Detector, options: LabelOptions) -> list[int]:
    if options.classes is None:
        return list(range(len(teacher.classes)))
    return teacher.labels_of(options.classes)


def _file_stamp(path: Path) -> tuple[str, int, int] | None:
    """Values that change when the file does. A file that cannot be read is reported later."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, int(status.st_mtime)


def _known_thresholds(teacher: Detector, threshold: float | None) -> NDArray[np.float64]:
    """(classes,) the thresholds that hold before the teacher's scores have been seen."""
    if threshold is None and teacher.card.validation:
        return np.array(list(teacher.thresholds.values()))
    return np.full(len(teacher.classes), threshold or _PRETRAINED_THRESHOLD)


def _run_teacher(
    teacher: Detector, source: ImageSource, journal: Journal, options: LabelOptions
) -> _Found:
    """Select images, and run the teacher on those that the journal has no detections for."""
    lowest = IGNORE_SCORE_RATIO * _known_thresholds(teacher, options.threshold)
    if _queries(teacher) and options.threshold is None:
        lowest[:] = MIN_SCORE
    detecting, context = DetectOptions(float(lowest.min())), options.context

    with connect(options.cluster, teacher.device) as nodes:
        if not journal.selected:
            with journal.starting():
                journal.selected = save_diverse_images(
                    source, options.most, journal.images, context.phase(Share.SELECTION).deadline
                )
        names = [image.file for image in journal.selected if not journal.has_detections(image.file)]
        if len(names) < len(journal.selected):
            log.info(
                "Resuming, with %d of %s to do.", len(names), plural(len(journal.selected), "image")
            )
        if context.has_time_limit:
            random.Random(0).shuffle(names)  # so that whichever are labelled in time are varied
        files = [InputFile(journal.images / name, name, Path(name)) for name in names]
        remaining = ImageSource(files, white=teacher.card.white, threads=teacher.threads)
        if names and needs_fitting(teacher):
            paths = [journal.images / image.file for image in journal.selected]
            teacher = choose_tiling(teacher, [partial(read_image, path) for path in paths])
        if nodes is None:
            results = detecting.pipeline(teacher).run(remaining)
        else:
            results = detect_on_cluster(nodes, [teacher], detecting, remaining, options.threads)
        with closing(results):
            for done, result in enumerate(results, start=1):
                journal.record(str(result.source), result[result.scores >= lowest[result.labels]])
                if context.is_out_of_time() and _MIN_IMAGES <= done < len(names):
                    log.info("--minutes left time to label %d of %d images.", done, len(names))
                    break
    return journal.detections()


def _apply_thresholds(
    teacher: Detector, found: _Found, options: LabelOptions
) -> tuple[_Found, NDArray[np.float64], list[str]]:
    """Choose the thresholds that the teacher lacks, from its scores.

    Returns:
        The detections that are not background; (classes,) the score from which one is an object;
        and the names that a zero-shot teacher is unsure of.
    """
    thresholds = _known_thresholds(teacher, options.threshold)
    if options.threshold is not None or teacher.card.validation:
        return found, thresholds, []
    if not _queries(teacher):
        return found, confidence_thresholds(list(found.values()), thresholds), []
    chosen = choose_thresholds(list(found.values()), len(teacher.classes))
    verdicts = dict(zip(teacher.classes, (one.verdict for one in chosen), strict=True))
    absent = [name for name, verdict in verdicts.items() if verdict is Verdict.ABSENT]
    if len(absent) == len(chosen) or (absent and options.needs_every_name):
        raise DataError(
            f"{teacher.name}: found no {' and no '.join(map(repr, absent))} in "
            f"{plural(len(found), 'image')}, so nothing was written. Check the name, or describe "
            'it, as in --find "cap=black plastic cap". If the model is blind to such images, '
            "label a few in `boxwood studio`."
        )
    report_verdicts(teacher.classes, chosen)
    doubtful = np.array([one.doubtful for one in chosen])
    kept = {image: one[one.scores >= doubtful[one.labels]] for image, one in found.items()}
    unsure = [name for name, verdict in verdicts.items() if verdict is Verdict.UNSURE]
    return kept, np.array([one.threshold for one in chosen]), unsure


def _classes_to_write(
    teacher: Detector, found: _Found, thresholds: NDArray[np.float64], options: LabelOptions
) -> list[int]:
    """The labels that were asked for, or else those that were found. Refuses an empty result."""
    asked_for, labels = options.classes, _asked_labels(teacher, options)
    joined = Detections.join(list(found.values()))
    seen = set(joined.labels[joined.scores >= thresholds[joined.labels]].tolist())
    if seen.isdisjoint(labels):
        missing = f"no {' and no '.join(asked_for)}" if asked_for else "nothing"
        names = abbreviate(teacher.classes[label] for label in sorted(seen))
        others = f" It did find {names}." if seen else ""
        raise DataError(
            f"{teacher.name}: found {missing} in {plural(len(found), 'image')}, so no data set was "
            f"written.{others} Try a lower --threshold, or another teacher."
        )
    if asked_for is None:
        return sorted(seen)
    if unseen := [teacher.classes[label] for label in labels if label not in seen]:
        log.warning("The teacher found no %s.", " and no ".join(unseen))
    return labels


def _keep_classes(found: Detections, labels: list[int]) -> Detections:
    """Keep the classes in `labels`, renumber them from 0, and round boxes to 0.01 pixels."""
    found = found[np.isin(found.labels, labels)]
    new_labels = np.array([labels.index(label) for label in found.labels], np.int64)
    return replace(found, boxes=found.boxes.round(2), labels=new_labels)
