"""`Dataset` and `Sample`: labelled images, whatever format they were read from."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.data.names import PathIndex, standard_split
from boxwood.data.skeletons import reorder_keypoints
from boxwood.data.text import read_lines
from boxwood.errors import DataError, UsageError
from boxwood.io.images import Rgb, read_image
from boxwood.io.video.clips import Span, contact_sheet
from boxwood.io.video.seq import open_seq
from boxwood.runtime.scratch import restore_archive_paths
from boxwood.runtime.text import abbreviate, list_counts, plural
from boxwood.structures.detections import EVERY_CLASS, SHAPE_NOUNS, Annotations, Shape
from boxwood.structures.keypoints import Skeleton

TaskName = Literal["detect", "classify", "multi-label", "inspect", "actions", "segment"]


class SampleKind(NamedTuple):
    """What the samples of a task are. This is the part of a task that lower layers look up."""

    noun: str = "image"  # in messages
    is_clip: bool = False
    has_boxes: bool = False  # if not, a sample is labelled as a whole


SAMPLE_KINDS: dict[TaskName, SampleKind] = {
    "detect": SampleKind(has_boxes=True),
    "classify": SampleKind(),
    "multi-label": SampleKind(),
    "inspect": SampleKind(),
    "actions": SampleKind("clip", is_clip=True),
    "segment": SampleKind(has_boxes=True),  # a box and an outline for each part of a region
}

NOTICE = "MODEL-LABELLED.md"  # the file that marks a data set as labelled by a model
_COMMON_SHAPE_COUNT = 20  # objects, unless fewer are half of all
_MODEL_LABELLED = (
    "These images are model-labelled, so a score measures agreement with the model that "
    "labelled them, not with the ground truth."
)


@dataclass(frozen=True, slots=True, eq=False)
class MaskFile:
    """A mask image, and what its values mean. Any other value is the background."""

    path: Path
    labels: Mapping[int, int]  # by value; EVERY_CLASS for void pixels, which are not labelled
    has_instances: bool = False  # it, or a mask beside it, tells objects of one class apart
    orientation: int = 1  # the EXIF orientation that makes it upright

    def relabelled(self, table: Sequence[int] | NDArray[np.int64]) -> Self:
        """A copy with each label looked up in `table`. One below EVERY_CLASS drops its class."""
        labels = {value: int(table[label]) for value, label in self.labels.items()}
        return replace(self, labels={k: v for k, v in labels.items() if v >= EVERY_CLASS})


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Sample:
    """One image or clip, and its labels. The pixels stay on disk until `read`."""

    name: str  # unique in its data set: the path from the root, with forward slashes
    path: Path
    width: int  # pixels, upright
    height: int
    truth: Annotations
    source_id: int | str | None = None  # what the label file calls it, such as COCO's image id
    is_crop: bool = False  # cut out of a larger image
    white: int | None = None  # the 16-bit value that is mapped to 255
    label: int | None = None  # the whole image's class, in a set for classification
    frame: int | None = None  # from 0, where `path` is a .seq video and not an image
    masks: tuple[Path, ...] = ()  # images that mark its defective pixels
    span: Span | None = None  # for a clip, its part of the video at `path`
    tags: tuple[int, ...] | None = None  # the whole image's classes, in a multi-label set
    mask_files: tuple[MaskFile, ...] = ()  # that `truth` was read from

    def __repr__(self) -> str:
        labels = plural(len(self.truth), "box") if self.label is None else f"label {self.label}"
        labels = labels if self.tags is None else f"labels {[*self.tags]}"
        return f"<Sample: {self.name}; {self.width} x {self.height}; {labels}>"

    @property
    def labels(self) -> NDArray[np.int64]:
        """(N,) the class of each box, ignored ones included, or those of the whole image."""
        if self.tags is not None:
            return np.array(self.tags, np.int64)
        return self.truth.labels if self.label is None else np.array([self.label], np.int64)

    @property
    def object_labels(self) -> NDArray[np.int64]:
        """(N,) the labels that a model must predict: `labels` without the ignored boxes."""
        return self.labels[self.truth.is_object] if len(self.truth) else self.labels

    def read(self) -> Rgb:
        """Decode the image as (height, width, 3) RGB; or a clip, as a sheet of a few frames."""
        if self.span:
            return contact_sheet(self.path, self.span)
        if self.frame is not None:
            return open_seq(self.path).read(self.frame)
        return read_image(self.path, white=self.white)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something in the data that was repaired or skipped, or that the user should check."""

    kind: str  # a few fixed words, such as "empty box", by which problems are counted
    file: str
    place: str  # "line 12" or "annotation 7"; empty for the whole file
    message: str  # the cause, and what was done or what to do

    def __post_init__(self) -> None:
        object.__setattr__(self, "file", restore_archive_paths(self.file))
        object.__setattr__(self, "message", restore_archive_paths(self.message))

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.file, self.place, self.message]))


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images with boxes, or with classes as a whole. Labels are indices into `classes`."""

    root: Path
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    splits: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict)  # may overlap
    problems: tuple[Problem, ...] = ()
    class_ids: Mapping[str, int | str] = field(default_factory=dict)  # the label file's ids
    label_files: tuple[Path, ...] = ()  # everything that was read, so that nothing overwrites it
    whole: tuple[Sample, ...] = ()  # all samples of the data set that a subset was taken from
    task: TaskName = "detect"
    notices: tuple[Path, ...] = ()  # the files that say that a model made its labels
    unread_files: tuple[Path, ...] = ()  # files in the given folder that were not read
    unlabelled: tuple[Path, ...] = ()  # further images of the same kind, for a teacher to label
    skeleton: Skeleton | None = None  # if its objects have key points

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __repr__(self) -> str:
        parts = [f"{self.format} in {self.root}", plural(len(self), self.noun)]
        parts.append(f"classes {abbreviate(self.classes, 10)}")
        if self.splits:
            parts.append(f"splits {list_counts((k, len(v)) for k, v in self.splits.items())}")
        return f"<Dataset: {'; '.join(parts)}>"

    @property
    def name(self) -> str:
        """The name of its folder or zip file, without any extension."""
        return self.root.resolve().stem

    @property
    def noun(self) -> str:
        """What messages call one of its samples."""
        return SAMPLE_KINDS[self.task].noun

    @property
    def box_count(self) -> int:
        """The number of labelled boxes, ignored ones included."""
        return sum(len(sample.truth) for sample in self)

    @property
    def has_tracks(self) -> bool:
        """Whether any box has a track id."""
        return any(sample.truth.tracks is not None for sample in self)

    @property
    def files(self) -> list[Path]:
        """Every file of the data set. No output may overwrite one of them."""
        return [*self.label_files, *self.notices, *(sample.path for sample in self)]

    @property
    def caveats(self) -> tuple[str, ...]:
        """Warnings to show beside any score that is measured on these labels."""
        return (_MODEL_LABELLED,) if self.notices else ()

    def subset(self, samples: Iterable[Sample]) -> Self:
        """A data set of only these samples, with the same classes and no splits."""
        return replace(self, samples=tuple(samples), splits={}, whole=self.whole or self.samples)

    def with_samples(self, by_name: Mapping[str, Sample]) -> Self:
        """Replace each sample, in the splits too, by its entry in `by_name`. Drop the others."""
        splits = {
            split: tuple(by_name[sample.name] for sample in samples if sample.name in by_name)
            for split, samples in self.splits.items()
        }
        return replace(self, samples=tuple(by_name.values()), splits=splits)

    def with_white(self, white: int | None) -> Self:
        """A subset of all the images, in which the 16-bit value `white` is read as 255."""
        return self.subset(replace(sample, white=white) for sample in self)

    def split(self, name: str | os.PathLike[str]) -> Self:
        """The split with this name, in any letter case, or the images that a text file lists."""
        wanted = os.fspath(name)
        by_name = {split.casefold(): samples for split, samples in self.splits.items()}
        for key in (wanted.casefold(), standard_split(wanted)):
            if key in by_name:
                return self.subset(by_name[key])
        if os.path.isfile(wanted):  # noqa: PTH113 - Path.is_file raises on an overlong name
            return self.subset(self._read_image_list(Path(wanted)))
        choices = f"one of {', '.join(self.splits)}, or " if self.splits else ""
        raise DataError(
            f"{self.root}: has no split '{wanted}', and there is no such file. "
            f"Give {choices}a text file that lists images, one per line."
        )

    def find(self, name: str | os.PathLike[str]) -> Sample | None:
        """The sample whose path best matches the end of a stem, file name or path.

        A subset gives None for a name that matches an image outside it better, so `train/1.jpg` is
        never taken for `test/1.jpg`. A name that matches two samples equally is a DataError.
        """
        wanted = os.fspath(name)
        if wanted in self._by_name:
            return self._by_name[wanted]
        names, index = self._index
        found = [names[row] for row in index.match(wanted) if names[row] in self._by_name]
        if len(found) > 1:
            raise DataError(
                f"'{wanted}' could be any of {abbreviate(found)}. Give more of its path."
            )
        return self._by_name[found[0]] if found else None

    def with_classes(self, names: Iterable[str]) -> Self:
        """The same images with labels that index `names`. Other classes are dropped."""
        return self._relabel(tuple(names), self.classes)

    def with_skeleton(self, skeleton: Skeleton | None) -> Self:
        """The same images, with their key points in this skeleton's order, matched by name.

        If no name is in both, the points stay as they are: one side may only number them.
        """
        if not (skeleton and self.skeleton) or skeleton.names == self.skeleton.names:
            return self
        if set(skeleton.names).isdisjoint(self.skeleton.names):
            return self
        samples = {sample.name: sample for sample in self}
        for sample in self:
            if (points := sample.truth.keypoints) is not None:
                points = reorder_keypoints(points, self.skeleton.names, skeleton)
                truth = replace(sample.truth, keypoints=points)
                samples[sample.name] = replace(sample, truth=truth)
        return replace(self.with_samples(samples), skeleton=skeleton)

    def rename_classes(self, renames: Mapping[str, str]) -> Self:
        """Rename classes, given `{old: new}`. Classes that get the same name are joined."""
        self.check_classes(renames)
        if not all(isinstance(name, str) and name.strip() for name in renames.values()):
            raise UsageError("A class needs a name. To remove one, use drop_classes or --classes.")
        new_names = tuple(renames.get(name, name) for name in self.classes)
        ids = {renames.get(name, name): id for name, id in reversed(list(self.class_ids.items()))}
        return replace(self._relabel(tuple(dict.fromkeys(new_names)), new_names), class_ids=ids)

    def drop_classes(self, *names: str) -> Self:
        """Remove the boxes of these classes or, in a set for classification, their images."""
        self.check_classes(names)
        return self.with_classes(name for name in self.classes if name not in names)

    def check_classes(self, names: Iterable[str]) -> None:
        """Raise a UsageError if any of `names` is not a class of this data set."""
        if unknown := [name for name in names if name not in self.classes]:
            raise UsageError(
                f"{self.root}: has no class {abbreviate(unknown)}. "
                f"Choose from: {abbreviate(self.classes, 100)}."
            )

    def _relabel(self, classes: tuple[str, ...], new_names: tuple[str, ...]) -> Self:
        """Relabel to index `classes`. `new_names` has the new name of each current class."""
        if classes == self.classes == new_names:
            return self
        dropped = EVERY_CLASS - 1
        position = {name: label for label, name in enumerate(classes)}
        # EVERY_CLASS is -1, so it looks up the last entry.
        table = np.array([*(position.get(name, dropped) for name in new_names), EVERY_CLASS])

        def relabel_sample(sample: Sample) -> Sample:
            if sample.mask_files:
                files = tuple(file.relabelled(table) for file in sample.mask_files)
                sample = replace(sample, mask_files=files)
            truth = replace(sample.truth, labels=table[sample.truth.labels])
            label = None if sample.label is None else int(table[sample.label])
            tags = sample.tags and tuple(sorted({*table[sample.labels].tolist()} - {dropped}))
            return replace(sample, truth=truth[truth.labels != dropped], label=label, tags=tags)

        samples = (sample for sample in map(relabel_sample, self) if sample.label != dropped)
        changed = self.with_samples({sample.name: sample for sample in samples})
        return replace(changed, classes=classes)

    def object_counts(self) -> NDArray[np.int64]:
        """(classes,) the number of objects, without ignored boxes, or of classified images."""
        labels = np.concatenate([np.empty(0, int), *(sample.object_labels for sample in self)])
        return np.bincount(labels, minlength=len(self.classes))

    def presence(self) -> NDArray[np.bool_]:
        """(N, classes) which classes each sample has."""
        is_present = np.zeros((len(self), len(self.classes)), bool)
        for row, sample in zip(is_present, self, strict=True):
            row[sample.object_labels] = True
        return is_present

    def counts_by_name(self) -> dict[str, int]:
        """`object_counts` by class name."""
        return dict(zip(self.classes, self.object_counts().tolist(), strict=True))

    def shape_counts(self) -> dict[Shape, int]:
        """How many objects have a mask, a rotated box or key points, for the shapes that occur."""
        counts = {
            shape: sum(int(s.truth.has_shape(shape)[s.truth.is_object].sum()) for s in self)
            for shape in SHAPE_NOUNS
        }
        return {shape: count for shape, count in counts.items() if count}

    def common_shapes(self) -> tuple[Shape, ...]:
        """The shapes that enough objects have to count as more than a stray outline."""
        least = min(_COMMON_SHAPE_COUNT, self.object_counts().sum() / 2)
        return tuple(shape for shape, count in self.shape_counts().items() if count >= least)

    def with_shapes(self, shapes: Collection[Shape]) -> Self:
        """The same objects, without any shape but these."""
        dropped: dict[str, Any] = {
            "outlines" if shape == "masks" else shape: None
            for shape in SHAPE_NOUNS
            if shape not in shapes
        }
        samples = {one.name: replace(one, truth=replace(one.truth, **dropped)) for one in self}
        skeleton = self.skeleton if "keypoints" in shapes else None
        return replace(self.with_samples(samples), skeleton=skeleton)

    def digest(self) -> str:
        """A SHA-256 hash of the classes, the images' names and their labels."""
        digest = hashlib.sha256(ascii(self.classes).encode())
        for sample in self:
            digest.update(ascii((sample.name, sample.label, *(sample.tags or ()))).encode())
            for part in sample.truth.boxes, sample.truth.labels, sample.truth.flags:
                digest.update(part.tobytes())
        return digest.hexdigest()

    @cached_property
    def _by_name(self) -> dict[str, Sample]:
        return {sample.name: sample for sample in self}

    @cached_property
    def _index(self) -> tuple[list[str], PathIndex]:
        names = list(dict.fromkeys(sample.name for sample in (*self.samples, *self.whole)))
        root = self.root.resolve()
        return names, PathIndex(f"{root}/{name}" for name in names)

    def _read_image_list(self, path: Path) -> list[Sample]:
        listed: dict[Sample, None] = {}
        errors = []
        for number, line in read_lines(path):
            try:
                if sample := self.find(line) or self.find(line.strip("\"',; \t")):
                    listed[sample] = None
                else:
                    errors.append(f"line {number}: '{line}' is not an image of {self.root}.")
            except DataError as error:
                errors.append(f"line {number}: {error}")
        if errors:
            shown = "".join(f"\n  {fault}" for fault in errors[:10])
            raise DataError(f"{path}: correct or remove {len(errors)} of its lines:{shown}")
        if not listed:
            raise DataError(f"{path}: lists no images. Write one name per line.")
        return list(listed)
