"""Pseudo-labelling images and video with a teacher model, to train a fast student on."""

import os
from collections.abc import Sequence
from pathlib import Path

from boxwood.api.load import load, refuse_names_for_loaded
from boxwood.data.dataset import Dataset
from boxwood.errors import UsageError
from boxwood.io.source import EVERY_FRAME, Inputs
from boxwood.labelling.teacher import LabelOptions, input_files, label_images
from boxwood.models.model import Model
from boxwood.models.queries import Find
from boxwood.runtime.events import EventHandler, listening
from boxwood.tasks.loading import as_detector

MAX_IMAGES = 20_000


def label(
    inputs: Inputs,
    model: Model | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    find: Find | None = None,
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
        find: Names for a zero-shot detector to find, as `load` takes them. Each name's threshold
            is chosen from the inputs.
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
    if out is None:
        raise UsageError("Give `out`, a new folder for the data set.")
    refuse_names_for_loaded(model, find)
    if not 1 <= most <= MAX_IMAGES:
        raise UsageError(f"most must be from 1 to {MAX_IMAGES}; got {most}.")
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"threshold must be above 0 and up to 1; got {threshold}.")
    if not isinstance(model, Model):
        model = load(model, find=find, threads=threads, device=device, **settings)
    elif settings or device:
        raise UsageError("This model is loaded already. Give its device and settings to `load`.")
    teacher, out = as_detector(model), Path(out)
    options = LabelOptions(classes, most, threshold, frames, cluster, threads, force)
    with listening(on_event):
        return label_images(teacher, input_files(inputs, out), out, options)
