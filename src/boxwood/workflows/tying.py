"""Tying a model to the data that it is scored on."""

from boxwood.data.dataset import Dataset
from boxwood.data.fingerprints import Fingerprints, among
from boxwood.data.names import some
from boxwood.errors import DataError


def tie_classes(known: tuple[str, ...], data: Dataset) -> tuple[list[str], list[str]]:
    """The data set's name for each of a model's classes, and notes on what does not pair up."""
    counts = dict(zip(data.classes, data.object_counts(), strict=True))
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
