"""Problems that can be found from the labels alone, without decoding an image."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.groups import original_of, video_of
from boxwood.data.recordings import recording_of
from boxwood.data.regions import why_regions
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.detections import SHAPE_NOUNS, SHAPES, Shape
from boxwood.structures.masks import edges_of
from boxwood.structures.outlines import Outline, Polygons, RunLengths
from boxwood.structures.polygons import edges_cross

SPLITS = ("train", "val", "test")  # others, such as VOC's trainval, overlap these by design
UNREAD_KINDS = ("bad label", "missing picture", "unreadable picture")  # problems that lose data
UNUSED_KIND = "unused labels"
DEFAULT_DETECTOR = "anchor-free"
_LEARNT_SHAPES: dict[str, tuple[Shape, ...]] = {
    DEFAULT_DETECTOR: SHAPES,
    "mask-rcnn": ("masks",),
    "unet": ("masks",),
}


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


def learnt_shapes(data: Dataset, method: str = DEFAULT_DETECTOR) -> list[Shape]:
    """The shapes in the labels that this method learns, besides boxes."""
    return [shape for shape in data.shape_counts() if shape in _LEARNT_SHAPES.get(method, ())]


def describe_shapes(data: Dataset) -> str:
    """How many objects have each shape, and what training learns. Empty for plain boxes."""
    if not (counts := data.shape_counts()):
        return ""
    if reason := why_regions(data):
        return f"The masks mark regions: {reason}. Training will give each pixel a class."
    objects = plural(int(data.object_counts().sum()), "object")
    found = ", ".join(f"{SHAPE_NOUNS[shape]} on {count}" for shape, count in counts.items())
    learnt = " and ".join(SHAPE_NOUNS[shape] for shape in learnt_shapes(data))
    return f"Shapes: {found} of {objects}. Training will learn boxes with {learnt}."


def unused_labels(data: Dataset, method: str) -> list[Problem]:
    """The key points, rotated boxes and masks that the data has and this method does not learn."""
    problems = [problem for problem in data.problems if problem.kind == UNUSED_KIND]
    for shape, count in data.shape_counts().items():
        if shape not in _LEARNT_SHAPES.get(method, ()):
            message = (
                f"has {SHAPE_NOUNS[shape]} on {plural(count, 'object')}. They are not used: "
                f"{method} does not learn them, but --method {DEFAULT_DETECTOR} does."
            )
            problems.append(Problem(UNUSED_KIND, str(data.root), "", message))
    return problems


def faulty_outlines(data: Dataset) -> Iterable[Problem]:
    """Polygons that cross themselves, and masks whose runs do not fit their images."""
    for sample in data:
        for row, outline in enumerate(sample.truth.outlines or ()):
            if fault := _outline_fault(outline, sample):
                x0, y0, x1, y1 = sample.truth.boxes[row]
                place = f"object {row + 1}, at {(x0 + x1) / 2:.0f},{(y0 + y1) / 2:.0f}"
                yield Problem(fault[0], str(sample.path), place, fault[1])


def _outline_fault(outline: Outline | None, sample: Sample) -> tuple[str, str] | None:
    """The kind and the message of a problem."""
    if is_damaged(outline, sample):
        size = f"{sample.width} x {sample.height}"
        return "wrong mask size", f"the mask's runs do not fit {size} pixels. Export it again."
    try:
        rings = outline.rings if isinstance(outline, Polygons) else ()
    except LabelError as error:
        return "bad label", str(error)
    if any(edges_cross(np.reshape(ring, (-1, 2))) for ring in rings):
        return "self-crossing polygon", (
            "the polygon's edges cross each other, so parts of the object may be left unfilled. "
            "Redraw it, going round the object in one direction."
        )
    return None


def is_damaged(outline: Outline | None, sample: Sample) -> bool:
    """Whether it is a mask whose runs do not fit the image."""
    # A subclass draws its own runs, so they fit, and computing them would be slow.
    if type(outline) is RunLengths:
        try:
            edges_of(outline, (sample.width, sample.height))
        except (ValueError, OverflowError):
            return True
    return False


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
