"""Tying a model to the data that it is scored on."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import Fingerprints, among, fingerprint
from boxwood.data.names import some
from boxwood.errors import DataError
from boxwood.media.pictures import Rgb
from boxwood.model.trained import Model
from boxwood.workflows.pictures import over_pictures, with_white

Result = TypeVar("Result")


def run_tied(
    model: Model, data: Dataset, look: Callable[[Rgb], Result], doing: str
) -> tuple[Dataset, list[Result], tuple[str, ...]]:
    """The readable pictures with the model's classes, what `look` makes of each, and notes."""
    classes, notes = tie_classes(model.classes, data)
    if not (data := with_white(data.with_classes(classes), model.card.white)):
        raise DataError(
            f"{data.root}: these pictures show none of the model's classes. Use another split."
        )
    readable, both = over_pictures(
        data, lambda rgb: (look(rgb), fingerprint(rgb)), doing, model.threads
    )
    results, prints = zip(*both, strict=True)
    return readable, [*results], (*notes, *caveats(np.stack(prints), model.fingerprints, len(data)))


def tie_classes(known: tuple[str, ...], data: Dataset) -> tuple[list[str], list[str]]:
    """The data set's name for each of a model's classes, and notes on what does not pair up."""
    counts = data.counts_by_name()
    spare = {name.casefold(): name for name in data.classes if name not in known}
    # Splits may spell a class differently, and then this one has no use for the model's spelling.
    names = [name if counts.get(name) else spare.pop(name.casefold(), name) for name in known]
    if set(names).isdisjoint(data.classes):
        if len(known) == len(data.classes) == 1 and "object" in (*known, *data.classes):
            return [*data.classes], []  # what formats without class names call their one class
        raise DataError(
            f"{data.root}: has none of the model's classes. The model knows {some(known)}, "
            f"and the labels have {some(data.classes)}. Rename the classes, or use another model."
        )
    unknown = [name for name in data.classes if counts[name] and name not in names]
    return names, [f"Not scored, since the model does not know them: {some(unknown)}."] * bool(
        unknown
    )


def caveats(read: Fingerprints, learnt: Fingerprints, listed: int) -> list[str]:
    """Notes on the pictures that were `read`, of those `listed`, for a reader of their score."""
    notes = []
    if seen := among(read, learnt).sum():
        notes.append(
            f"The model was trained on {seen} of these {len(read)} pictures, or on near "
            "copies, so the score flatters it."
        )
    if len(read) < listed:
        notes.append(f"{listed - len(read)} pictures could not be read and are left out.")
    return notes
