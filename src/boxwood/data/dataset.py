"""Labelled pictures, whatever format they came in."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.names import PathIndex, some, standard_split
from boxwood.data.text import read_lines
from boxwood.errors import DataError
from boxwood.machine.scratch import as_given
from boxwood.media.pictures import Rgb, read_picture
from boxwood.media.seq import open_seq
from boxwood.results import EVERY_CLASS, Truth

Task = Literal["detect", "classify"]

_MODEL_LABELLED = (
    "These pictures are model-labelled, so a score measures agreement with the model that "
    "labelled them, and not with the truth."
)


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
    white: int | None = None  # the 16-bit sample that becomes 255
    label: int | None = None  # the whole picture's class, in a set for classification
    frame: int | None = None  # from 0, where `path` is a .seq video and not a picture

    def read(self) -> Rgb:
        if self.frame is not None:
            return open_seq(self.path).read(self.frame)
        return read_picture(self.path, white=self.white)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something in the data that was repaired, skipped, or deserves a look."""

    kind: str  # a few fixed words, such as "empty box", by which problems are counted
    file: str
    place: str  # "line 12" or "annotation 7"; empty for the whole file
    message: str  # the cause, and what was done or what to do

    def __post_init__(self) -> None:
        for name in "file", "message":
            object.__setattr__(self, name, as_given(getattr(self, name)))

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.file, self.place, self.message]))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Pictures with boxes or, to classify, with one label each. Labels index `classes`."""

    root: Path
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    splits: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict)  # may overlap
    problems: tuple[Problem, ...] = ()
    class_ids: Mapping[str, int | str] = field(default_factory=dict)  # the label file's own
    label_files: tuple[Path, ...] = ()  # everything that was read, so that nothing overwrites it
    whole: tuple[Sample, ...] = field(default=(), repr=False)  # what a subset was taken from
    task: Task = "detect"
    pedestrian_heights: tuple[float, float] | None = None  # pixels, of a Caltech subset
    notices: tuple[Path, ...] = ()  # the files that say that a model made its labels
    unread_files: tuple[Path, ...] = ()  # in the folder that was given, but neither image nor label

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @property
    def files(self) -> list[Path]:
        """What no output may land on."""
        return [*self.label_files, *self.notices, *(sample.path for sample in self)]

    @property
    def caveats(self) -> tuple[str, ...]:
        """What must be said beside any score on these labels."""
        return (_MODEL_LABELLED,) if self.notices else ()

    def subset(self, samples: Iterable[Sample]) -> Self:
        """These samples alone, with the same classes and no splits."""
        return replace(self, samples=tuple(samples), splits={}, whole=self.whole or self.samples)

    def split(self, name: str | os.PathLike[str]) -> Self:
        """The split of this name, in any case, or the pictures that a text file lists."""
        wanted = os.fspath(name)
        by_name = {split.casefold(): samples for split, samples in self.splits.items()}
        for key in (wanted.casefold(), standard_split(wanted)):
            if key in by_name:
                return self.subset(by_name[key])
        if os.path.isfile(wanted):  # noqa: PTH113 - Path.is_file raises on an overlong name
            return self.subset(self._listed_in(Path(wanted)))
        choices = f"one of {', '.join(self.splits)}, or " if self.splits else ""
        raise DataError(
            f"{self.root}: has no split '{wanted}', and there is no such file. "
            f"Give {choices}a text file that lists pictures, one a line."
        )

    def find(self, name: str | os.PathLike[str]) -> Sample | None:
        """The sample whose path ends most like this stem, file name or path.

        A subset gives None for a name that fits a picture outside it better, so `train/1.jpg`
        is never taken for `test/1.jpg`. A name that fits two samples alike is a DataError.
        """
        wanted = os.fspath(name)
        if wanted in self._by_name:
            return self._by_name[wanted]
        names, index = self._index
        found = [names[row] for row in index.match(wanted) if names[row] in self._by_name]
        if len(found) > 1:
            raise DataError(f"'{wanted}' could be any of {some(found)}. Give more of its path.")
        return self._by_name[found[0]] if found else None

    def with_classes(self, names: Iterable[str]) -> Self:
        """The same pictures with labels that index `names`. Other classes are dropped."""
        classes = tuple(names)
        if classes == self.classes:
            return self
        dropped = EVERY_CLASS - 1
        position = {name: label for label, name in enumerate(classes)}
        # EVERY_CLASS is -1, so it looks up the last entry.
        table = np.array([*(position.get(name, dropped) for name in self.classes), EVERY_CLASS])

        def relabelled(sample: Sample) -> Sample:
            truth = replace(sample.truth, labels=table[sample.truth.labels])
            label = None if sample.label is None else int(table[sample.label])
            return replace(sample, truth=truth[truth.labels != dropped], label=label)

        changed = {s.name: s for s in map(relabelled, self) if s.label != dropped}
        splits = {
            split: tuple(changed[sample.name] for sample in samples if sample.name in changed)
            for split, samples in self.splits.items()
        }
        return replace(self, classes=classes, samples=tuple(changed.values()), splits=splits)

    def object_counts(self) -> NDArray[np.int64]:
        """(classes,) objects that must be found, less ignored boxes; or pictures to classify."""
        labels = [sample.truth.labels[sample.truth.counted] for sample in self]
        labels.append(np.array([s.label for s in self if s.label is not None], np.int64))
        return np.bincount(np.concatenate([np.empty(0, int), *labels]), minlength=len(self.classes))

    def counts_by_name(self) -> dict[str, int]:
        return dict(zip(self.classes, self.object_counts().tolist(), strict=True))

    def digest(self) -> str:
        """Changes with the classes, the pictures' names and their labels."""
        labels = hashlib.sha256(ascii(self.classes).encode())
        for sample in self:
            labels.update(ascii((sample.name, sample.label)).encode())
            for part in sample.truth.boxes, sample.truth.labels, sample.truth.marks:
                labels.update(part.tobytes())
        return labels.hexdigest()

    @cached_property
    def _by_name(self) -> dict[str, Sample]:
        return {sample.name: sample for sample in self}

    @cached_property
    def _index(self) -> tuple[list[str], PathIndex]:
        names = list(dict.fromkeys(sample.name for sample in (*self.samples, *self.whole)))
        root = self.root.resolve()
        return names, PathIndex(f"{root}/{name}" for name in names)

    def _listed_in(self, path: Path) -> list[Sample]:
        listed: dict[Sample, None] = {}
        faults = []
        for number, line in read_lines(path):
            try:
                if sample := self.find(line) or self.find(line.strip("\"',; \t")):
                    listed[sample] = None
                else:
                    faults.append(f"line {number}: '{line}' is not a picture of {self.root}.")
            except DataError as error:
                faults.append(f"line {number}: {error}")
        if faults:
            shown = "".join(f"\n  {fault}" for fault in faults[:10])
            raise DataError(f"{path}: correct or remove {len(faults)} of its lines:{shown}")
        if not listed:
            raise DataError(f"{path}: lists no pictures. Write one name a line.")
        return list(listed)
