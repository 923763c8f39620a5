"""Running a model on a labelled data set, with the classes of the two matched by name."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.data.phash import has_near_duplicate, phash
from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.models.model import Model
from boxwood.runtime.text import abbreviate, plural

Result = TypeVar("Result")


def predict_dataset(
    model: Model, data: Dataset, predict: Callable[[Rgb], Result], stage: str
) -> tuple[Dataset, list[Result], tuple[str, ...]]:
    """Run `predict` on every image that can be read.

    Returns:
        Those images with labels that index the model's classes, the result for each, and caveats
        to show with their score.
    """
    classes, notes = map_classes(model.classes, data)
    data = data.with_classes(classes).with_skeleton(model.card.skeleton)
    data = data.with_white(model.card.white)
    if not data:
        raise DataError(
            f"{data.root}: these images show none of the model's classes. Use another split."
        )
    readable, outputs = map_readable(
        data, lambda rgb: (predict(rgb), phash(rgb)), stage, model.threads
    )
    results, hashes = zip(*outputs, strict=True)
    is_seen = has_near_duplicate(np.stack(hashes), model.train_hashes)
    return readable, list(results), (*notes, *scoring_notes(data, is_seen))


def map_classes(known: tuple[str, ...], data: Dataset) -> tuple[list[str], list[str]]:
    """The data set's name for each of a model's classes, and notes on classes without a match."""
    counts = data.counts_by_name()
    unmatched = {name.casefold(): name for name in data.classes if name not in known}
    # Splits may spell a class differently, so the model's spelling may have no objects here.
    names = [name if counts.get(name) else unmatched.pop(name.casefold(), name) for name in known]
    if set(names).isdisjoint(data.classes):
        if len(known) == len(data.classes) == 1 and "object" in (*known, *data.classes):
            return [*data.classes], []  # formats without class names call their one class "object"
        raise DataError(
            f"{data.root}: has none of the model's classes. The model knows {abbreviate(known)}, "
            f"and the labels have {abbreviate(data.classes)}. Rename the classes with `boxwood "
            "convert --rename`, or use another model."
        )
    if unknown := [name for name in data.classes if counts[name] and name not in names]:
        return names, [f"Not scored, since the model does not know them: {abbreviate(unknown)}."]
    return names, []


def scoring_notes(data: Dataset, is_seen: NDArray[np.bool_]) -> list[str]:
    """Caveats for a score. `is_seen` marks which of the readable samples were trained on."""
    notes = []
    if is_seen.any():
        notes.append(
            f"The model was trained on {is_seen.sum()} of these {plural(len(is_seen), data.noun)}, "
            "or on near-duplicates, so the score is too high."
        )
    if unreadable := len(data) - len(is_seen):
        notes.append(f"{plural(unreadable, data.noun)} could not be read, and did not count.")
    return notes


def rows_of(data: Dataset, by_name: Mapping[str, Result], file: object, verb: str) -> list[Result]:
    """Each sample's row in a file of predictions. `verb` is the command that makes such rows."""
    if missing := [sample.name for sample in data if sample.name not in by_name]:
        raise DataError(
            f"{file}: has no row for {len(missing)} of the {plural(len(data), data.noun)}, such as "
            f"{missing[0]}. {verb} them all, or name the others with --split."
        )
    return [by_name[sample.name] for sample in data]
