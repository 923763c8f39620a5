"""From pictures and video to a model-labelled data set."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.names import some
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.formats import read_dataset
from boxwood.learning.doubt import FAINTEST, Verdict, sure_scores
from boxwood.media.inputs import InputPicture
from boxwood.media.sources import is_camera_or_stream, is_video
from boxwood.model.detector import Detector
from boxwood.results import Detections
from boxwood.storage import digest
from boxwood.workflows.cluster.detecting import Remote, remotely
from boxwood.workflows.labelling.journal import Journal, locked
from boxwood.workflows.labelling.picking import Pick, Picker
from boxwood.workflows.labelling.publishing import publish
from boxwood.workflows.loading import ModelSource
from boxwood.workflows.pictures import files_in
from boxwood.workflows.running import EVERY_FRAME, Run, check_frames

log = logging.getLogger(__name__)

MOST_PICTURES = 20_000
_LABELS = "annotations.xml"  # a folder that was written with `force` may hold other labels too

Given = str | os.PathLike[str]


def label(
    inputs: Given | Sequence[Given],
    model: Given,
    out: Given,
    *,
    classes: Sequence[str] | None = None,
    most: int = 150,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    force: bool = False,
    **settings: object,
) -> Dataset:
    """Have a model label varied pictures and frames, and write them as a data set.

    Called again with the same arguments, it goes on where it was, or leaves finished labels alone.

    Args:
        inputs: Pictures, videos, folders or patterns.
        model: The teacher, as `load` takes it.
        out: A new or empty folder.
        classes: The teacher's classes to label. By default all that it finds.
        most: The most pictures to label. Near-duplicates are left out in any case.
        threshold: The score from which a detection is an object; from half of it on, it is an
            ignore region. By default it follows from the teacher's scores.
        frames: Those of each video to choose from.
        cluster: A Ray cluster to run the teacher on: "HOST:PORT", "auto" or "local".
        force: Write into `out` even if it holds other files, replacing those of the same names.
        settings: Changes to the teacher's settings.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    source = ModelSource(model, settings, device)
    wanted = Wanted(classes, most, threshold, frames)
    names = [os.fspath(one) for one in given]
    return label_by(source, names, Path(out), wanted, threads, cluster, force)


@dataclass(frozen=True, slots=True)
class Wanted:
    """What to label; `label` describes the fields."""

    classes: Sequence[str] | None
    most: int
    threshold: float | None
    frames: range

    def __post_init__(self) -> None:
        if not 1 <= self.most <= MOST_PICTURES:
            raise UsageError(f"most must be from 1 to {MOST_PICTURES}, and {self.most} is not.")
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise UsageError(f"threshold must be above 0 and up to 1, and {self.threshold} is not.")
        if self.classes is not None and (isinstance(self.classes, str) or not self.classes):
            raise UsageError("classes must be a list of one or more names, or be left out.")


def label_by(
    source: ModelSource,
    inputs: list[str],
    out: Path,
    wanted: Wanted,
    threads: int | None,
    cluster: str | None,
    force: bool = False,
) -> Dataset:
    files = _files(inputs, out, wanted.frames)
    with locked(out):
        return _label_files(source, files, out, wanted, threads, cluster, force)


def _label_files(
    source: ModelSource,
    files: list[InputPicture],
    out: Path,
    wanted: Wanted,
    threads: int | None,
    cluster: str | None,
    force: bool,
) -> Dataset:
    with remotely(source, cluster, threads) as remote:
        teacher = source.detector(threads)
        labels = _labels_of(wanted.classes, teacher)
        stamps = [_stamp(path) for path in [*source.files, *(one.path for one in files)]]
        request = source.name, teacher.settings, stamps, labels, replace(wanted, classes=None)
        journal = Journal(out, digest(request), force)
        if journal.is_finished:
            log.info("%s: is labelled already, and is left as it is.", out)
            return read_dataset(out)
        if not journal.picks:
            picker = Picker(wanted.frames, teacher.card.white, teacher.threads)
            with journal.starting():
                journal.picks = picker.save_varied(files, wanted.most, journal.pictures)
        is_calibrated = bool(teacher.card.validation)
        own = teacher.thresholds.values() if is_calibrated else [0.5] * len(teacher.classes)
        thresholds = np.array([wanted.threshold or one for one in own])
        found = _ask(teacher, remote, journal, FAINTEST * thresholds)

    is_settled = wanted.threshold or is_calibrated
    sure = thresholds if is_settled else sure_scores([*found.values()], thresholds)
    every = Detections.join([*found.values()])
    seen = set(every.labels[every.scores >= sure[every.labels]].tolist())
    if not seen & {*labels}:
        journal.discard()
        raise DataError(_nothing_found(source, teacher, wanted, len(found), seen))
    if not wanted.classes:
        labels = sorted(seen)
    elif unseen := [teacher.classes[one] for one in labels if one not in seen]:
        log.warning("The teacher found no %s.", " and no ".join(unseen))
    verdicts = {
        pick: Verdict.of(_of_classes(one, labels), sure[labels]) for pick, one in found.items()
    }
    names = tuple(teacher.classes[one] for one in labels)
    publish(out, journal.pictures, verdicts, names, source.name, replace=journal.replaces_files)
    journal.finish()
    return read_dataset(out / _LABELS if journal.replaces_files else out)


def _files(inputs: list[str], out: Path, frames: range) -> list[InputPicture]:
    """The inputs, less the pictures that an earlier run has put in `out`."""
    if any(map(is_camera_or_stream, inputs)):
        raise UsageError("Frames are chosen from a whole recording. Record a clip, and give that.")
    folder = out.resolve()
    files = [
        one
        for one in files_in(inputs)
        if not Path(os.path.realpath(one.path)).is_relative_to(folder)
    ]
    if not files:
        raise OutputError(f"{out}: holds the inputs themselves. Choose a new folder.")
    check_frames(frames, any(is_video(one.path) for one in files))
    return files


def _stamp(path: Path) -> tuple[str, int, int] | None:
    """Changes when the file does. One that cannot be read is named when its turn comes."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, int(status.st_mtime)


def _labels_of(names: Sequence[str] | None, teacher: Detector) -> list[int]:
    known = {name: label for label, name in enumerate(teacher.classes)}
    known = {name.casefold(): label for name, label in known.items()} | known
    labels = [known.get(name, known.get(name.casefold(), -1)) for name in names or teacher.classes]
    if unknown := [name for name, label in zip(names or (), labels, strict=False) if label < 0]:
        raise UsageError(
            f"The teacher does not know {', '.join(unknown)}. "
            f"Choose from: {', '.join(sorted(teacher.classes))}."
        )
    return list(dict.fromkeys(labels))


def _ask(
    teacher: Detector, remote: Remote | None, journal: Journal, faintest: NDArray[np.float64]
) -> dict[Pick, Detections]:
    """What the teacher finds in each picked picture, from each class's `faintest` score on."""
    left = [pick.file for pick in journal.picks if not journal.has(pick.file)]
    if len(left) < len(journal.picks):
        log.info("Going on: %d of %d pictures are left.", len(left), len(journal.picks))
    files = [InputPicture(journal.pictures / name, name, Path(name)) for name in left]
    run = Run(teacher, float(faintest.min()))
    with closing(remote.over_files(run, files) if remote else run.over_files(files)) as results:
        for name, found, *_ in results:
            journal.note(name, found[found.scores >= faintest[found.labels]])
    return {pick: journal.found_in(pick.file) for pick in journal.picks if journal.has(pick.file)}


def _of_classes(found: Detections, labels: list[int]) -> Detections:
    """Those of `labels`, with labels that index that list, and boxes in hundredths of a pixel."""
    found = found[np.isin(found.labels, labels)]
    own = np.array([labels.index(one) for one in found.labels], np.int64)
    return Detections(found.boxes.round(2), found.scores, own)


def _nothing_found(
    source: ModelSource, teacher: Detector, wanted: Wanted, pictures: int, seen: set[int]
) -> str:
    sought = f"no {' and no '.join(wanted.classes)}" if wanted.classes else "nothing"
    others = f" It did find {some([teacher.classes[one] for one in sorted(seen)])}." * bool(seen)
    return (
        f"{source.model}: found {sought} in {pictures} pictures, so no data set was written."
        f"{others} Try a lower --threshold, or another teacher."
    )
