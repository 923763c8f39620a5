"""Pseudo-labelling images and video with a teacher model, to train a fast student on."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from boxwood.api.load import load
from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.io.inputs import InputFile
from boxwood.io.resuming import run_identity
from boxwood.io.source import EVERY_FRAME, ImageSource, Inputs, find_files, input_names
from boxwood.io.video.sources import is_camera_or_stream
from boxwood.labelling.journal import Journal, lock_folder
from boxwood.labelling.output import write_labelled_set
from boxwood.labelling.teacher import classes_to_write, file_stamp, keep_classes, run_teacher
from boxwood.learning.pseudo_labels import PseudoLabels
from boxwood.models.model import Model
from boxwood.runtime.events import EventHandler, listening
from boxwood.tasks.loading import as_detector

log = logging.getLogger(__name__)

MAX_IMAGES = 20_000
_LABELS = "annotations.xml"  # a folder that was written with `force` may hold other labels too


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
        stamps = [file_stamp(path) for path in [*teacher.files, *(file.path for file in files)]]
        model_identity = teacher.name, teacher.settings, teacher.card.calibrations
        identity = run_identity(model_identity, stamps, labels, most, threshold, frames)
        with lock_folder(out):
            journal = Journal(out, identity, force)
            if journal.is_finished:
                log.info("%s: is labelled already, and is left as it is.", out)
                return read_dataset(out)
            found, thresholds = run_teacher(
                teacher, source, journal, most, threshold, cluster, threads
            )
            try:
                labels = classes_to_write(teacher, found, thresholds, labels, classes)
            except DataError:
                journal.discard()
                raise
            pseudo_labels = {
                image: PseudoLabels.of(keep_classes(detections, labels), thresholds[labels])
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
