"""Everything that is wrong with a data set, in one pass."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.boxes import sizes
from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.fingerprints import FINGERPRINT_BYTES, fingerprint, originals
from boxwood.data.review import SPLITS, class_counts, label_problems
from boxwood.errors import PictureError
from boxwood.formats import read_dataset
from boxwood.machine.scratch import as_given
from boxwood.machine.threads import thread_count
from boxwood.media.pictures import white_level
from boxwood.workflows.pictures import attempts, with_white

UNREAD_KINDS = ("bad label", "missing picture", "unreadable picture")


@dataclass(frozen=True, slots=True, eq=False)
class Duplicate:
    """A picture, and a near copy of it in another split."""

    sample: Sample
    split: str
    original: Sample  # the same as `sample` where two splits list one picture
    original_split: str


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """What `check` found. Counts include boxes that are marked difficult or crowd."""

    data: Dataset
    classes: Mapping[str, int]  # boxes by class; for class folders, pictures
    splits: Mapping[str, Mapping[str, int]]  # the same, for each split
    sizes: Mapping[str, NDArray[np.float64]]  # by class, (N, 2) width and height in pixels
    problems: tuple[Problem, ...]
    duplicates: tuple[Duplicate, ...]  # each is among the problems too

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood check --json` prints them."""
        return {
            "format": self.data.format,
            "model_labelled": bool(self.data.notices),
            "images": len(self.data),
            "boxes": sum(len(sample.truth) for sample in self.data),
            "classes": dict(self.classes),
            "splits": {
                split: {
                    "images": len(samples),
                    "boxes": sum(len(sample.truth) for sample in samples),
                    "classes": dict(self.splits[split]),
                }
                for split, samples in self.data.splits.items()
            },
            "sizes": {name: _spread(own) for name, own in self.sizes.items() if len(own)},
            "unread_files": [as_given(file) for file in self.data.unread_files],
            "problems": [asdict(problem) for problem in self.problems],
        }


def check(data: Dataset | str | os.PathLike[str], threads: int | None = None) -> Findings:
    """Count a data set, decode every picture, and list every problem.

    Args:
        data: A path, or a data set; `read_dataset(path, strict=False)` keeps its bad labels.
        threads: Cores to use; all of them if not given.
    """
    threads = thread_count(threads)
    if not isinstance(data, Dataset):
        data = read_dataset(data, strict=False)
    problems = label_problems(data)
    prints = {}
    scaled = with_white(data, white_level({sample.path for sample in data}))
    for sample, result in attempts(scaled, fingerprint, "Checking pictures", threads):
        if isinstance(result, PictureError):
            cause = str(result).removeprefix(f"{sample.path}: ")
            problems.append(Problem("unreadable picture", str(sample.path), "", cause))
        else:
            prints[sample.name] = result
    duplicates = tuple(_across_splits(data, prints))
    return Findings(
        data,
        class_counts(data),
        {split: class_counts(data.subset(samples)) for split, samples in data.splits.items()},
        _box_sizes(data),
        (*problems, *map(_as_problem, duplicates)),
        duplicates,
    )


def _across_splits(data: Dataset, prints: Mapping[str, NDArray[np.uint8]]) -> Iterator[Duplicate]:
    names = [split for split in SPLITS if split in data.splits]
    members = {split: [s for s in data.splits[split] if s.name in prints] for split in names}
    stacks = {
        split: np.array([prints[s.name] for s in samples], np.uint8).reshape(-1, FINGERPRINT_BYTES)
        for split, samples in members.items()
    }
    for earlier, later in combinations(names, 2):
        shared = set(members[earlier])
        rows = originals(stacks[later], stacks[earlier]).tolist()
        for sample, row in zip(members[later], rows, strict=True):
            if sample in shared:
                yield Duplicate(sample, later, sample, earlier)
            elif row >= 0:
                yield Duplicate(sample, later, members[earlier][row], earlier)


def _as_problem(found: Duplicate) -> Problem:
    relation = "also" if found.original is found.sample else f"a near copy of {found.original.name}"
    message = (
        f"is in {found.split}, and {relation} in {found.original_split}, "
        "which flatters scores. Keep it in one split."
    )
    return Problem("duplicate across splits", str(found.sample.path), "", message)


def _box_sizes(data: Dataset) -> dict[str, NDArray[np.float64]]:
    boxes = np.concatenate([np.empty((0, 4)), *(sample.truth.boxes for sample in data)])
    labels = np.concatenate([np.empty(0, int), *(sample.truth.labels for sample in data)])
    return {name: sizes(boxes[labels == label]) for label, name in enumerate(data.classes)}


def _spread(own: NDArray[np.float64]) -> dict[str, list[float]]:
    """The width and height of the smallest, the median and the largest box, by area."""
    ordered = own[np.argsort(own.prod(axis=1))].round(1).tolist()
    return {"smallest": ordered[0], "median": ordered[len(own) // 2], "largest": ordered[-1]}
