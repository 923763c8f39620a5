"""Pseudo-labelling images and video with a teacher model, to train a fast student on."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.api.load import load
from boxwood.cluster import connect
from boxwood.cluster.detection import detect_on_cluster
from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.io.inputs import InputFile
from boxwood.io.resuming import run_identity
from boxwood.io.source import EVERY_FRAME, ImageSource, Inputs, find_files, input_names
from boxwood.io.video.sources import is_camera_or_stream
from boxwood.labelling.journal import Journal, lock_folder
from boxwood.labelling.output import write_labelled_set
from boxwood.labelling.selection import SelectedImage, save_diverse_images
from boxwood.learning.pseudo_labels import IGNORE_SCORE_RATIO, PseudoLabels, confidence_thresholds
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.pipeline.detection import DetectOptions
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.detections import Detections
from boxwood.tasks.loading import as_detector

log = logging.getLogger(__name__)

MAX_IMAGES = 20_000
_LABELS = "annotations.xml"  # a folder that was written with `force` may hold other labels too
_PRETRAINED_THRESHOLD = 0.5


def label(
    inputs: Inputs,
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    most: int = 150,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
    **settings: object,
) -> Dataset:
    """Pseudo-label diverse images and frames with a teacher, and write them as a data set.

    Called again with the same arguments, it continues, or leaves finished labels alone.

    Args:
        inputs: Images, videos, folders or patterns.
        model: The teacher: a detector, or a path or name that `load` opens.
        out: A new or empty folder.
        classes: The teacher's classes to label. By default all that it finds.
        most: The largest number of images to label. Near-duplicates are left out in any case.
        threshold: The score from which a detection is an object; from half of it on, it is an
            ignore region. By default it follows from the teacher's scores.
        frames: The frames of each video to choose from.
        cluster: A Ray cluster to run the teacher on: "HOST:PORT", "auto" or "local".
        force: Write into `out` even if it holds other files, replacing those of the same names.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        settings: Changes to the settings of a teacher that is loaded here.
    """
    if not 1 <= most <= MAX_IMAGES:
        raise UsageError(f"most must be from 1 to {MAX_IMAGES}; got {most}.")
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"threshold must be above 0 and up to 1; got {threshold}.")
    if not isinstance(model, Model):
        model = load(model, threads=threads, device=device, **settings)
    elif settings or device:
        raise UsageError("This model is loaded already. Give its device and settings to `load`.")
    teacher, out = as_detector(model), Path(out)
    labels = list(range(len(teacher.classes))) if classes is None else teacher.labels_of(classes)

    with listening(on_event):
        files = _input_files(inputs, out)
        source = ImageSource(files, None, frames, teacher.card.white, teacher.threads)
        source.check_frames()
        stamps = [_file_stamp(path) for path in [*teacher.files, *(file.path for file in files)]]
        model_identity = teacher.name, teacher.settings, teacher.card.calibrations
        identity = run_identity(model_identity, stamps, labels, most, threshold, frames)
        with lock_folder(out):
            journal = Journal(out, identity, force)
            if journal.is_finished:
                log.info("%s: is labelled already, and is left as it is.", out)
                return read_dataset(out)
            found, thresholds = _run_teacher(
                teacher, source, journal, most, threshold, cluster, threads
            )
            try:
                labels = _classes_to_write(teacher, found, thresholds, labels, classes)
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
                replace=journal.replaces_files,
            )
            journal.finish()
        return read_dataset(out / _LABELS if journal.replaces_files else out)


def _input_files(inputs: Inputs, out: Path) -> list[InputFile]:
    """The inputs, without the images that an earlier run has put in `out`."""
    if any(map(is_camera_or_stream, input_names(inputs))):
        raise UsageError("Frames are chosen from a whole recording. Record a clip, and give that.")
    folder = out.resolve()
    files = [
        file
        for file in find_files(inputs)
        if not Path(os.path.realpath(file.path)).is_relative_to(folder)
    ]
    if not files:
        raise OutputError(f"{out}: holds the inputs themselves. Choose a new folder.")
    return files


def _file_stamp(path: Path) -> tuple[str, int, int] | None:
    """Values that change when the file does. A file that cannot be read is reported later."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, int(status.st_mtime)


def _run_teacher(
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


def _classes_to_write(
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


def _keep_classes(found: Detections, labels: list[int]) -> Detections:
    """Keep the classes in `labels`, renumber them from 0, and round boxes to 0.01 pixels."""
    found = found[np.isin(found.labels, labels)]
    new_labels = np.array([labels.index(label) for label in found.labels], np.int64)
    return Detections(found.boxes.round(2), found.scores, new_labels)
