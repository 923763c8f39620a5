"""Teaching the default detector from a large model's pseudo-labels, within one time limit.

The teacher is a zero-shot detector that was given names, or the large model that has won "auto".
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset
from boxwood.errors import DataError, PictureError
from boxwood.io.image_sample import spread
from boxwood.io.inputs import InputFile
from boxwood.io.source import EVERY_FRAME
from boxwood.io.video.reader import frame_range, read_video
from boxwood.io.video.sources import is_video
from boxwood.labelling.teacher import LabelOptions, label_images
from boxwood.models.context import TrainContext
from boxwood.models.model import Model
from boxwood.models.time_budget import Share
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS, auto
from boxwood.tasks.loading import as_detector
from boxwood.tasks.splits import SplitRequest, Splits

log = logging.getLogger(__name__)

MIN_UNLABELLED = 10  # images; fewer would teach the student little that its own labels do not
_MAX_LABELLED = 300  # images
MAX_CANDIDATES = 1000  # images or frames, to select those from


def teaching_options(files: Sequence[InputFile], context: TrainContext) -> LabelOptions:
    """How a teacher labels these files, so that most of the time is left for its student."""
    frames = 0
    for file in files:
        if is_video(file.path):
            with suppress(PictureError), read_video(file.path) as video:  # labelling reports it
                frames += video.expected or 0
    every = frames // MAX_CANDIDATES
    return LabelOptions(
        most=_MAX_LABELLED,
        frames=frame_range(every=every) if every > 1 else EVERY_FRAME,
        context=context.phase(Share.LABELLING),
    )


def as_student(model: Model, teacher: str, started: float, notes: Sequence[str] = ()) -> Model:
    """The model with its teacher, the time since `started`, and notes on its scores in its card."""
    card = model.card
    seconds = max(card.training["seconds"], round(time.monotonic() - started, 1))
    training = card.training | {"teacher": teacher, "model_labelled": True, "seconds": seconds}
    validation = card.validation | {"notes": [*card.validation["notes"], *notes]}
    return replace(model, card=replace(card, training=training, validation=validation))


def train_fast_model(
    splits: Splits,
    default: Method,
    context: TrainContext,
    unlabelled: Sequence[Path],
    winner: str | None = None,
) -> Model:
    """Train as "auto" does. If a large model wins, it teaches the default on `unlabelled` images.

    Args:
        winner: A large method that has won already, and is not compared again.
    """
    task, started = TASKS[default.task], time.monotonic()
    can_teach = len(unlabelled) >= MIN_UNLABELLED and context.has_time_limit
    # Only the default's full run can be resumed.
    choosing = replace(context.phase(Share.CHOICE), checkpoint=None) if can_teach else context
    if winner:
        best = task.train(splits, METHODS[winner], METHODS[winner].defaults, choosing)
    elif can_teach and not auto.will_compare(default, splits.train, choosing):
        return task.train(splits, default, default.defaults, context)
    else:
        best = auto.train_best_in_time(splits, default, choosing)

    if best.card.is_interrupted:
        return best
    if best.method != default.name:
        if can_teach:
            return _teach(best, splits, default, context, unlabelled, started)
        log.info(
            "It is large and slow. Put %d or more unlabelled images beside the labelled ones, and "
            "it teaches the fast %s.",
            MIN_UNLABELLED,
            default.name,
        )
    elif can_teach:
        log.info("No teacher is needed, so %s gets the rest of the time.", default.name)
        longer = task.train(splits, default, default.defaults, context)
        return max(longer, best, key=lambda model: (model.card.is_interrupted, _ap(model)))
    return best


def _teach(
    teacher: Model,
    splits: Splits,
    method: Method,
    context: TrainContext,
    unlabelled: Sequence[Path],
    started: float,
) -> Model:
    """Train on the user's labels as they are, and on the teacher's for the other images."""
    log.info("It is large and slow, so it labels the other images to teach %s.", method.name)
    paths = spread(unlabelled, MAX_CANDIDATES)
    files = [InputFile(path, str(path), Path(f"{n}{path.suffix}")) for n, path in enumerate(paths)]
    task, options = TASKS[method.task], teaching_options(files, context)
    with TemporaryDirectory(prefix="boxwood-") as folder:
        try:
            taught = label_images(as_detector(teacher), files, Path(folder), options)
        except (DataError, PictureError):
            log.warning("Keeping %s, which found nothing in the other images.", teacher.method)
            return teacher
        request = SplitRequest(_joined(splits.train, taught), val=splits.val)
        joined = replace(task.split(request, context), notes=splits.notes, held_out=splits.held_out)
        student = task.train(joined, method, method.defaults, replace(context, checkpoint=None))
    if task.chance_level_score(student) and not student.card.is_interrupted:
        log.warning("Keeping %s, since its student learnt nothing in this time.", teacher.method)
        return teacher
    note = (
        f"It also learnt from {plural(len(taught), 'image')} that {teacher.method} labelled. That "
        f"large model had AP {_ap(teacher):.2f}; to get it instead, add --method {teacher.method}."
    )
    return as_student(student, teacher.method, started, [note])


def _joined(own: Dataset, taught: Dataset) -> Dataset:
    """Both sets of images. It has no model-labelled notice, since only `own` images are scored."""
    added = (
        replace(sample, name=f"model-labelled/{sample.path.name}")
        for sample in taught.with_classes(own.classes).with_skeleton(own.skeleton)
    )
    return own.subset([*own, *added])


def _ap(model: Model) -> float:
    return float(model.card.validation["ap"] or 0)
