"""Running a teacher model on selected images, and choosing which of its classes to keep."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.cluster import connect
from boxwood.cluster.detection import detect_on_cluster
from boxwood.errors import DataError
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource
from boxwood.labelling.journal import Journal
from boxwood.labelling.selection import SelectedImage, save_diverse_images
from boxwood.learning.pseudo_labels import IGNORE_SCORE_RATIO, confidence_thresholds
from boxwood.models.detector import Detector
from boxwood.pipeline.detection import DetectOptions
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.detections import Detections

log = logging.getLogger(__name__)

_PRETRAINED_THRESHOLD = 0.5


def file_stamp(path: Path) -> tuple[str, int, int] | None:
    """Values that change when the file does. A file that cannot be read is reported later."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, int(status.st_mtime)


def run_teacher(
    teacher: Detector,
    source: ImageSource,
    journal: Journal,
    most: int,
    threshold: float | None,
    cluster: str | None,
    threads: int | None,
) -> tuple[dict[SelectedImage, Detections], NDArray[np.float64]]:
    """Select images and run the teacher on those that the journal has no detections for.

    Returns:
        Each image's detections, and (classes,) the score from which a detection is an object.
    """
    is_calibrated = bool(teacher.card.validation)
    if threshold is None and is_calibrated:
        thresholds = np.array(list(teacher.thresholds.values()))
    else:
        thresholds = np.full(len(teacher.classes), threshold or _PRETRAINED_THRESHOLD)
    lowest = IGNORE_SCORE_RATIO * thresholds
    options = DetectOptions(float(lowest.min()))

    with connect(cluster, teacher.device) as nodes:
        if not journal.selected:
            with journal.starting():
                journal.selected = save_diverse_images(source, most, journal.images)
        names = [image.file for image in journal.selected if not journal.has_detections(image.file)]
        if len(names) < len(journal.selected):
            log.info(
                "Resuming, with %d of %s to do.", len(names), plural(len(journal.selected), "image")
            )
        files = [InputFile(journal.images / name, name, Path(name)) for name in names]
        remaining = ImageSource(files, white=teacher.card.white, threads=teacher.threads)
        if nodes is None:
            results = options.pipeline(teacher).run(remaining)
        else:
            results = detect_on_cluster(nodes, [teacher], options, remaining, threads)
        with closing(results):
            for result in results:
                journal.record(str(result.source), result[result.scores >= lowest[result.labels]])

    found = journal.detections()
    if threshold is None and not is_calibrated:
        thresholds = confidence_thresholds(list(found.values()), thresholds)
    return found, thresholds


def classes_to_write(
    teacher: Detector,
    found: dict[SelectedImage, Detections],
    thresholds: NDArray[np.float64],
    labels: list[int],
    asked_for: Sequence[str] | None,
) -> list[int]:
    """The labels that were asked for, or else those that were found. Refuses an empty result."""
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


def keep_classes(found: Detections, labels: list[int]) -> Detections:
    """Keep the classes in `labels`, renumber them from 0, and round boxes to 0.01 pixels."""
    found = found[np.isin(found.labels, labels)]
    new_labels = np.array([labels.index(label) for label in found.labels], np.int64)
    return replace(found, boxes=found.boxes.round(2), labels=new_labels)
