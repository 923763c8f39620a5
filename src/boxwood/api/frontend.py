"""What a front end, such as the command line, needs besides the public functions.

Importing this loads no heavy library, so that `boxwood --help` stays quick.
"""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxwood.errors import BoxwoodError as BoxwoodError
from boxwood.errors import ConflictError as ConflictError
from boxwood.errors import ImageTooLargeError as ImageTooLargeError
from boxwood.errors import NotFoundError as NotFoundError
from boxwood.errors import NothingLearntError as NothingLearntError
from boxwood.errors import OutputError as OutputError
from boxwood.errors import PictureError as PictureError
from boxwood.errors import ServerError as ServerError
from boxwood.errors import UsageError as UsageError
from boxwood.models.queries import Find as Find
from boxwood.models.queries import parse_queries as parse_queries
from boxwood.runtime.events import Event as Event
from boxwood.runtime.events import Failure as Failure
from boxwood.runtime.events import Progress as Progress
from boxwood.runtime.events import listening as listening
from boxwood.runtime.extras import explain_missing as explain_missing
from boxwood.runtime.extras import require_extra as require_extra
from boxwood.runtime.privacy import use_own_cache as use_own_cache
from boxwood.runtime.scratch import restore_archive_paths as restore_archive_paths
from boxwood.runtime.signals import interrupt as interrupt
from boxwood.runtime.signals import stop_gracefully as stop_gracefully
from boxwood.runtime.signals import stopping_gracefully as stopping_gracefully
from boxwood.runtime.text import format_box as format_box
from boxwood.runtime.text import list_counts as list_counts
from boxwood.runtime.text import plural as plural

if TYPE_CHECKING:
    from boxwood.data.dataset import Dataset, TaskName
    from boxwood.models.model import Model
    from boxwood.tasks.base import ScoreTable

log = logging.getLogger(__name__)


def list_methods() -> list[dict[str, Any]]:
    """Each method's name, task, needed extra and summary. The recommended ones come first."""
    from boxwood.catalog import METHODS, RECOMMENDED

    return [
        {
            "name": name,
            "task": METHODS[name].task,
            "extra": METHODS[name].extra or "",
            "summary": METHODS[name].summary,
            "recommended": name in RECOMMENDED,
        }
        for name in dict.fromkeys([*RECOMMENDED, *METHODS])
    ]


def save_copy(model: "Model", path: Path, *, force: bool) -> None:
    """Save a loaded model under another name than that of its own file."""
    from boxwood.io.files import check_outputs
    from boxwood.io.model_file import model_kind

    check_outputs([(path, model_kind(model.card.task))], model.files, force=force)
    model.save(path, force=force)


def describe_method(name: str) -> dict[str, Any]:
    """A method's summary, and the default and the meaning of each of its settings."""
    from boxwood.catalog import get_method
    from boxwood.models.settings import describe_settings, settings_as_dict

    method = get_method(name)
    meanings, at_load = describe_settings(method.defaults), method.defaults.AT_LOAD
    settings = {
        key: {"default": value, "at_load": key in at_load, "meaning": meanings[key]}
        for key, value in settings_as_dict(method.defaults).items()
    }
    return {"name": method.name, "summary": method.summary, "settings": settings}


def describe_model(model: str, changes: Mapping[str, object]) -> dict[str, Any]:
    """`load(model, **changes).describe()`, without building the model where it has a card."""
    from boxwood.models.source import ModelSource
    from boxwood.tasks import loading

    return loading.describe_model(ModelSource(model, changes))


def check_inputs(inputs: Sequence[str]) -> None:
    """Refuse inputs that give no file at all, before time is spent on loading a model."""
    from boxwood.io.inputs import find_inputs
    from boxwood.io.source import find_files
    from boxwood.io.video.sources import is_camera_or_stream

    if any(os.path.isfile(name) or is_camera_or_stream(name) for name in inputs):  # noqa: PTH113
        return
    if not find_inputs(inputs, videos=True).files:
        find_files(inputs)  # raises the error that names each cause


def score_table(
    task: "TaskName",
    scores: Mapping[str, Any],
    image_noun: str,
    thresholds: Mapping[str, float] | None = None,
) -> "ScoreTable":
    """Lay out the `as_dict()` of some scores. `image_noun` is, say, "validation image"."""
    from boxwood.tasks import TASKS

    noun = image_noun.replace("image", item_noun(task))
    return TASKS[task].score_table(scores, plural(scores["images"], noun), thresholds)


def item_noun(task: "TaskName") -> str:
    """What a task's models are given: "image" or "clip"."""
    from boxwood.data.dataset import SAMPLE_KINDS

    return SAMPLE_KINDS[task].noun


def read_training_data(path: "os.PathLike[str]", method: str, **options: Any) -> "Dataset":
    """`read_dataset`, as `train` calls it for this method, which may need no labels."""
    from boxwood.tasks.training import read_for_method

    return read_for_method(path, method, **options)


def log_dataset_summary(data: "Dataset", name: object) -> None:
    """Log the short form of `check`, which decodes no image."""
    from boxwood.data.label_checks import describe_unread
    from boxwood.tasks import TASKS

    task = TASKS[data.task]
    facts = [data.format, plural(len(data), data.noun), task.describe_labels(data)]
    if data.notices:
        facts.append("model-labelled")
    log.info("%s: %s.", name, ", ".join(facts))
    if data.unread_files:
        log.info("%s", describe_unread(data))
    problems = task.label_problems(data)
    for kind, count in Counter(problem.kind for problem in problems).items():
        example = next(problem for problem in problems if problem.kind == kind)
        log.warning("%s (%d), such as %s", kind, count, example)
    if problems:
        log.info("`boxwood check` lists every problem.")
