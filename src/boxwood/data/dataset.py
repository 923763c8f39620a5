"""Labelled pictures, whatever format they came in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import DataError
from boxwood.media.pictures import Rgb, read_picture
from boxwood.results import Truth


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One picture and its labels. The pixels stay on disk until `read`."""

    name: str  # unique in its data set: the path from the root, with forward slashes
    path: Path
    width: int  # pixels, upright
    height: int
    truth: Truth
    source_id: int | str | None = None  # what the label file calls it, such as COCO's image id
    is_crop: bool = False  # cut out of a larger picture, so its edges are not a camera's

    def read(self) -> Rgb:
        return read_picture(self.path)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something in the data that was repaired, skipped, or deserves a look."""

    kind: str  # a few fixed words, such as "empty box", by which problems are counted
    file: str
    place: str  # "line 12" or "annotation 7"; empty for the whole file
    message: str  # the cause, and what was done or what to do

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.file, self.place, self.message]))


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    """Pictures with boxes. A sample's labels index `classes`."""

    root: Path
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    splits: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict)  # may overlap
    problems: tuple[Problem, ...] = ()
    class_ids: Mapping[str, int | str] = field(default_factory=dict)  # the label file's own
    label_files: tuple[Path, ...] = ()  # everything that was read, so that nothing overwrites it

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def subset(self, samples: Iterable[Sample]) -> Self:
        """These samples alone, with the same classes and no splits."""
        return replace(self, samples=tuple(samples), splits={})

    def split(self, name: str | Path) -> Self:
        """The split of this name, or the pictures that a text file lists."""
        if str(name) not in self.splits:
            raise DataError(f"{self.root}: has no split {name}.")
        return self.subset(self.splits[str(name)])

    def object_counts(self) -> NDArray[np.int64]:
        """(classes,) how many objects must be found; ignored boxes are left out."""
        labels = [sample.truth.labels[sample.truth.counted] for sample in self]
        return np.bincount(np.concatenate([np.empty(0, int), *labels]), minlength=len(self.classes))
