"""`Draft`: what a reader collects from label files, before it is checked against the images."""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from boxwood.data.dataset import Dataset, MaskFile, Problem, TaskName
from boxwood.data.formats.matching import ImageMatcher, folder_split
from boxwood.data.formats.tree import Tree
from boxwood.data.names import PathIndex, clean_class_name, split_in_name, standard_split
from boxwood.errors import LabelError, PictureError
from boxwood.io.video.clips import Span
from boxwood.runtime.scratch import scratch_folder
from boxwood.runtime.text import abbreviate
from boxwood.structures.detections import EVERY_CLASS, NO_TRACK, BoxFlag
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.outlines import Outline

_CLASS_WORDS = ("class", "label", "labels", "category", "choice")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read labels whose files are ambiguous. `read_dataset` describes each field."""

    need_pictures: bool
    voc_pixels: Literal["devkit", "as-written"]
    boxes_on: Literal["auto", "upright", "stored"]
    wrong_size: Literal["skip", "scale", "keep"]
    point_size: float
    subset: str
    every: int | None
    unlabelled: Literal["auto", "background", "skip"]
    class_field: str | None
    box_layout: Literal["auto", "xywh", "xyxy", "cxcywh"]
    yolo_rows: Literal["auto", "boxes", "polygons", "rotated"]
    mask_values: Literal["auto", "classes", "instances"]
    clips: Literal["auto", "skip"] = "auto"
    class_cells: Literal["auto", "whole", "split"] = "auto"
    rle_order: Literal["auto", "columns", "rows"] = "auto"
    classes_per_image: Literal["auto", "one", "several"] = "auto"


@dataclass(slots=True, eq=False)
class Entry:
    """One image, as a label file describes it."""

    file: Path  # the label file
    name: str  # what that file calls the image
    path: Path | None  # None where the image was not found
    size: tuple[int, int] | None = None  # width and height as declared; zeros mean unknown
    source_id: int | str | None = None
    splits: list[str] = field(default_factory=list)  # if empty, its folders' names decide
    unit: str = "line"  # what a box's position in the file is counted in, for messages
    fractions: bool = False  # coordinates are fractions of the image's size, not pixels
    is_crop: bool = False
    is_embedded: bool = False  # extracted to a temporary file, so `name` identifies it
    label: int | None = None  # of the whole image
    labels: tuple[int, ...] | None = None  # likewise, in a multi-label set
    frame: int | None = None  # if `path` is a video; `name` and `size` are then the frame's
    tags: tuple[tuple[str, str], ...] = ()  # (field, value) pairs that may give its class
    masks: tuple[Path, ...] = ()  # images that mark its defective pixels
    span: Span | None = None  # if it is a clip; `size` is then that of its frames
    mask_files: tuple[MaskFile, ...] = ()

    @property
    def is_classified(self) -> bool:
        """Whether the image is labelled as a whole."""
        return self.label is not None or self.labels is not None


class Pose(NamedTuple):
    """One object's key points, as its label file lists them."""

    names: tuple[str, ...]
    values: Sequence[float]  # x, y and COCO's visibility of each: 0 absent, 1 occluded, 2 visible

    @property
    def coordinates(self) -> list[float]:
        """x0, y0, x1, y1 and so on, of the points that are labelled."""
        starts = (n for n in range(0, len(self.values), 3) if self.values[n + 2] > 0)
        return [value for start in starts for value in self.values[start : start + 2]]


class Draft:
    """The images, boxes and problems that a reader has found. `build_dataset` checks them.

    Boxes are kept in columns, so that a million of them stay small and are checked at once.
    """

    def __init__(
        self, requested: Path, tree: Tree, images: list[Path], options: ReadOptions
    ) -> None:
        self.requested = requested  # the file or folder that the user gave
        self.tree = tree
        self.origin = tree.root  # where the user has it: for a zip, not where it was unpacked
        self.images = images
        self.options = options
        self.task: TaskName = "detect"
        self.videos: list[Path] = []
        self.dataset_type: Callable[..., Dataset] = Dataset  # a format may use a subclass
        self.ignores_most_boxes = False  # suppresses the warning about ignored boxes
        self.classes: dict[str, int] = {}
        self.class_ids: dict[str, int | str] = {}
        self.entries: list[Entry] = []
        self.label_files: list[Path] = []
        self.listed_splits: set[str] = set()  # even those whose lists name no image
        self.problems: list[Problem] = []
        self.errors: list[Problem] = []  # bad labels, which stop a strict reading
        self.corners = array("d")
        self.areas = array("d")
        self.tracks = array("q")
        self.keys = array("q")  # four values per box: entry, label, flag, place
        self.outlines: list[Outline | None] = []
        # Few data sets have these, so they are kept by the index of their box.
        self.rotated: dict[int, Sequence[float]] = {}  # x and y of four corners
        self.poses: dict[int, Pose] = {}
        self.skeletons: list[Skeleton] = []  # those that the label files declare
        self.boxes_can_rotate = False  # so that an upright box is a rotated box at 0 degrees
        self.left_out: set[Path] = set()  # images that are reported as unlabelled
        self.unused: Counter[str] = Counter()  # objects by what was skipped, such as "key points"
        self._matcher = ImageMatcher(images)

    @cached_property
    def scratch(self) -> Path:
        """A temporary folder for images that are embedded in label files."""
        return scratch_folder()

    def locate(self, file: Path, *names: str) -> Path | None:
        """The image that a label `file` refers to, by the first of `names` that matches one."""
        return self._matcher.locate(file, *names)

    def exclude_images(self, paths: Collection[Path]) -> None:
        """Keep image files such as masks from being matched to labels."""
        self.images = [path for path in self.images if path not in paths]
        self._matcher = ImageMatcher(self.images)

    def leave_out(self, path: Path, cause: str, remedy: str = "") -> None:
        """Report an image as unlabelled, once."""
        if path not in self.left_out:
            self.left_out.add(path)
            self.note("unlabelled picture", path, "", f"{cause}; left out. {remedy}".strip())

    def add_image(self, entry: Entry) -> int:
        """Add an image, and return its index in `entries`."""
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_class(self, name: str, source_id: int | str | None = None) -> int:
        """Return the label of a class name, adding the class if it is new."""
        if source_id is not None:
            self.class_ids.setdefault(name, source_id)
        return self.classes.setdefault(name, len(self.classes))

    def order_classes(self, names: list[str]) -> None:
        """Set the classes and their order. `names` must include every class that has a box."""
        self._relabel(names, [*self.classes])

    def merge_equal_classes(self) -> None:
        """Make one class of names that look the same."""
        cleaned = [clean_class_name(name) or name for name in self.classes]
        if cleaned != [*self.classes]:
            ids = {clean_class_name(name): id for name, id in self.class_ids.items()}
            self.class_ids = {name: ids[name] for name in ids if cleaned.count(name) == 1}
            self._relabel([*dict.fromkeys(cleaned)], cleaned)

    def _relabel(self, names: list[str], current: list[str]) -> None:
        """Make `names` the classes, where `current` is the name of each label so far."""
        self.classes = {name: label for label, name in enumerate(names)}
        table = [*(self.classes.get(name, 0) for name in current), EVERY_CLASS]
        labels = np.frombuffer(self.keys, np.int64)[1::4]
        labels[:] = np.array(table)[labels]
        for entry in self.entries:
            if entry.mask_files:
                entry.mask_files = tuple(file.relabelled(table) for file in entry.mask_files)
            if entry.label is not None:
                entry.label = table[entry.label]
            if entry.labels:
                entry.labels = tuple(sorted({table[label] for label in entry.labels}))

    def add_box(
        self,
        image: int,
        name: str | None,
        corners: Sequence[float],
        place: int,
        flag: BoxFlag = BoxFlag.OBJECT,
        area: float | None = None,
        outline: Outline | None = None,
        track: int = NO_TRACK,
        rotated: Sequence[float] | None = None,
        pose: Pose | None = None,
    ) -> None:
        """Add x0, y0, x1, y1 in edge coordinates. With no `name`, it applies to every class."""
        label = EVERY_CLASS if name is None else self.classes.setdefault(name, len(self.classes))
        if rotated:
            self.rotated[len(self.outlines)] = rotated
        if pose:
            self.poses[len(self.outlines)] = pose
        self.corners.fromlist([*corners])
        self.keys.fromlist([image, label, flag, place])
        self.areas.append(-1 if area is None else area)
        self.outlines.append(outline)
        self.tracks.append(track)

    def add_split(self, split: str, file: Path, lines: Iterable[tuple[int, str]]) -> None:
        """Put the images that `file` lists, by line number, into a split."""
        self.listed_splits.add(standard_split(split) or split)
        entries = [entry for entry in self.entries if entry.path or not self.options.need_pictures]
        index = PathIndex(str(entry.path or entry.name) for entry in entries)
        for line, name in lines:
            rows = index.match(name) or index.match(name.split()[0])
            if listed := folder_split(Path(name.replace("\\", "/"))):  # skip other splits' images
                rows = [
                    r for r in rows if folder_split(entries[r].path or Path()) in (listed, None)
                ]
            if len(rows) == 1:
                entries[rows[0]].splits.append(standard_split(split) or split)
            elif rows:
                self.refuse(file, f"line {line}", f"'{name}' fits several images. Give its path.")
            else:
                message = f"'{name}' is not a labelled image; left out of the split."
                self.note("unknown in split", file, f"line {line}", message)

    def note(self, kind: str, file: Path, place: str, message: str) -> None:
        """Record something that was repaired or skipped."""
        self.problems.append(Problem(kind, str(file), place, message))

    def note_box(self, kind: str, row: int, message: str) -> None:
        """Record something about the box with this index, at its place in its label file."""
        entry = self.entries[self.keys[4 * row]]
        self.note(kind, entry.file, f"{entry.unit} {self.keys[4 * row + 3]}", message)

    def note_unreadable(self, path: Path, error: PictureError) -> None:
        """Record an image or a video that cannot be decoded."""
        self.note("unreadable picture", path, "", str(error).removeprefix(f"{path}: "))

    def refuse(self, file: Path, place: str, message: str) -> None:
        """Record a label that cannot be read. Reading goes on, to report all of them at once."""
        self.errors.append(Problem("bad label", str(file), place, message))

    @contextmanager
    def reading(self, file: Path, place: str = "") -> Iterator[None]:
        """Record a LabelError or ValueError in the block as a bad label in this file or place."""
        if not place:
            self.label_files.append(file)
        try:
            yield
        except (LabelError, OverflowError, ValueError) as error:
            self.refuse(file, place, str(error).removeprefix(f"{file}: "))


def splits_in(file: Path) -> list[str]:
    """The split, if any, that a label file is named for, as `instances_val2017.json` is."""
    split = split_in_name(file.stem)
    return [split] if split else []


def enclosing(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The bounding box of the points x0, y0, x1, y1, x2, ..."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def choose_class_field(draft: Draft, fields: Collection[str]) -> str:
    """Choose which of a tool's free-form attributes holds the class, or ask the user."""
    if requested := draft.options.class_field:
        matches = [field for field in fields if field.casefold() == requested.casefold()]
    elif len(fields) == 1:
        matches = [*fields]
    else:
        matches = [field for field in fields if field.casefold() in _CLASS_WORDS]
    if len(matches) != 1:
        raise LabelError(
            f"which of {abbreviate(sorted(fields), 20)} is the class? "
            "Say with --read class_field=NAME."
        )
    return matches[0]
