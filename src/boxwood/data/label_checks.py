"""Problems that can be found from the labels alone, without decoding an image."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.groups import original_of, video_of
from boxwood.data.recordings import recording_of
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.outlines import Outline, Polygons

SPLITS = ("train", "val", "test")  # others, such as VOC's trainval, overlap these by design
UNREAD_KINDS = ("bad label", "missing picture", "unreadable picture")  # problems that lose data
UNUSED_KIND = "unused labels"


def class_counts(data: Dataset) -> dict[str, int]:
    """The number of boxes in each class, ignored ones included, or of classified images."""
    labels = np.concatenate([np.empty(0, int), *(sample.labels for sample in data)])
    counts = np.bincount(labels[labels >= 0], minlength=len(data.classes))
    return dict(zip(data.classes, counts.tolist(), strict=True))


def describe_unread(data: Dataset) -> str:
    """How many files in the data set's folder were not read, by extension, and the first few."""
    counts = Counter(file.suffix.lower() or "no extension" for file in data.unread_files)
    kinds = abbreviate(f"{count} {suffix}" for suffix, count in counts.most_common())
    names = abbreviate((file.name for file in data.unread_files), 3)
    return f"Files not read: {len(data.unread_files)} ({kinds}), such as {names}"


def unused_labels(data: Dataset, method: str) -> list[Problem]:
    """The key points, rotated boxes and masks that the data has and this method does not learn."""
    skipped = [problem for problem in data.problems if problem.kind == UNUSED_KIND]
    return [*skipped, *unused_outlines(data, method)]


def unused_outlines(data: Dataset, method: str | None = None) -> Iterable[Problem]:
    """Rotated boxes and masks, which this method or the default one reduces to upright boxes."""
    outlines = (one for sample in data for one in sample.truth.outlines or () if one)
    counts = Counter(map(_outline_kind, outlines))
    if count := counts["rotated box"]:
        message = (
            f"has {plural(count, 'rotated box')}. The rotation is not used: a detector learns the "
            "upright box around each."
        )
        yield Problem(UNUSED_KIND, str(data.root), "", message)
    if (count := counts["mask"]) and method != "mask-rcnn":
        message = (
            f"has masks or polygons on {plural(count, 'object')}. They are not used, only their "
            "boxes, unless you train with --method mask-rcnn."
        )
        yield Problem(UNUSED_KIND, str(data.root), "", message)


def _outline_kind(outline: Outline) -> str:
    # Subclasses parse their points on demand, which would be slow for all of them.
    if type(outline) is not Polygons or [*map(len, outline.rings)] != [8]:
        return "mask"
    xs, ys = outline.rings[0][0::2], outline.rings[0][1::2]
    if len(set(xs)) == len(set(ys)) == 2:
        return "box"
    a, b, c, d = map(complex, xs, ys)
    # A rectangle's diagonals are equally long and halve each other. Drawn ones only nearly do.
    is_rectangle = math.isclose(abs(a - c), abs(b - d), rel_tol=0.1)
    return "rotated box" if is_rectangle and abs(a + c - b - d) < 0.2 * abs(a - c) else "mask"


def repeated_rows(table: NDArray[np.float64]) -> NDArray[np.intp]:
    """(M, 2) the index of each repeated row of an (N, K) table, and of its first occurrence."""
    # Sorting a checksum of each row is much faster than sorting rows, and leaves few candidates.
    with np.errstate(all="ignore"):
        sums = sum(column * np.sqrt(n + 2.5) for n, column in enumerate(table.T))
    _, inverse, counts = np.unique(sums, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[inverse] > 1)
    _, first, inverse = np.unique(table[rows], axis=0, return_index=True, return_inverse=True)
    pairs = np.stack([rows, rows[first[inverse.ravel()]]], axis=1)
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def similar_names(data: Dataset) -> Iterable[Problem]:
    """Classes whose names differ only in case or spaces."""
    spellings = defaultdict(list)
    for name in data.classes:
        words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
        spellings["".join(words)].append(f"'{name}'")
    for names in spellings.values():
        if len(names) > 1:
            message = (
                f"the classes {abbreviate(names)} differ only in case or spaces. "
                "If they are one class, rename them in the labels."
            )
            yield Problem("similar classes", str(data.root), "", message)


def absent_classes(data: Dataset) -> Iterable[Problem]:
    """Splits that lack a class which the data set has."""
    used = [name for name, count in class_counts(data).items() if count]
    for split, samples in data.splits.items():
        counts = class_counts(data.subset(samples))
        if absent := [name for name in used if not counts[name]]:
            effect = "learnt" if split == "train" else "scored"
            message = (
                f"has no {abbreviate(absent, 20)}, which cannot be {effect} there. Add examples."
            )
            yield Problem("class absent from split", str(data.root), f"split {split}", message)


def leaked_images(data: Dataset) -> Iterable[Problem]:
    """Frames of one video, or copies of one image, that their names show to be in two splits."""
    yield from _leaks(data, video_of, "video across splits", "frames of the video")
    yield from _leaks(data, original_of, "copies across splits", "images named as copies of")


def leaked_recordings(data: Dataset) -> Iterable[Problem]:
    """Clips of one recording that are in two splits."""
    recording = partial(recording_of, classes=data.classes)
    return _leaks(data, recording, "recording across splits", "clips of the recording")


def _leaks(
    data: Dataset, source_of: Callable[[Sample], str | None], kind: str, what: str
) -> Iterable[Problem]:
    sources: dict[str, dict[str, Sample]] = defaultdict(dict)
    for split in SPLITS:
        for sample in data.splits.get(split, ()):
            if source := source_of(sample):
                sources[source].setdefault(split, sample)
    for source, first in sources.items():
        if len(first) > 1:
            message = (
                f"{what} {source} are in {' and '.join(first)}, which inflates scores. "
                "Keep them in one split."
            )
            yield Problem(kind, str([*first.values()][-1].path), "", message)
